"""The manual's examples run, and what it points to exists."""

import re
import shlex
from contextlib import chdir

import pytest

from logferry import Log, Node
from logferry.cli.app import app
from logferry.node.home.config import Config

from support import reference
from support.needs import PROJECT

PAGES = sorted([*PROJECT.glob("*.md"), *PROJECT.glob("docs/**/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", ["reference/documents.md", "spec/ebt.md", "spec/gossip.md"])
def test_the_example_runs(name, tmp_path):
    example = (PROJECT / "docs" / name).read_text().split("```python\n")[1].split("```")[0]
    assert "assert" in example
    with chdir(tmp_path):
        exec(example, {"Node": Node})


def test_every_command_that_is_shown_parses():
    """Many need the reader's own keys and paths, so only the walks through can be run."""
    blocks = [
        block
        for page in PAGES
        for block in re.findall(r"```(?:sh|console)\n(.*?)```", page.read_text(), re.S)
    ]
    text = re.sub(r"\$\([^)]*\)", "VALUE", "".join(blocks).replace("\\\n", ""))
    lines = re.findall(r"^(?:\$ |.*\| )?logferry ([a-z].*?)(?: [&>|].*)?$", text, re.M)
    assert len(lines) > 80
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        app.get_command(None, name).make_context(name, arguments, **app.context_settings)


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_no_page_names_a_test():
    assert [page.name for page in PAGES if re.search(r"`test_\w+", page.read_text())] == []


def test_the_page_of_commands_is_what_their_help_says():
    assert reference.PAGE.read_text() == reference.page(), "run `python -m support.reference` in tests/"


def test_the_reference_names_every_setting_and_every_member():
    def unnamed(names, page):
        text = (PROJECT / "docs/reference" / page).read_text()
        return [name for name in names if not name.startswith("_") and not re.search(rf"`\[*{name}\b", text)]

    assert unnamed(Config.__annotations__, "settings.md") == []
    assert unnamed([*vars(Node), *vars(Log)], "python.md") == []
