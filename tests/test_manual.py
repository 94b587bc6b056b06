"""The manual's examples run, and what it points to exists."""

import re

import pytest

from support.needs import PROJECT

PAGES = sorted([*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", ["ebt.md", "gossip.md"])
def test_the_example_runs(name):
    example = (PROJECT / "docs" / name).read_text().split("```python\n")[1].split("```")[0]
    assert "assert" in example
    exec(example, {})


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_every_test_that_is_named_exists():
    sources = "".join(path.read_text() for path in PROJECT.glob("tests/**/*.py"))
    named = {name for page in PAGES for name in re.findall(r"`(test_\w+)`", page.read_text())}
    assert len(named) > 50
    assert named - set(re.findall(r"def (test_\w+)", sources)) == set()
