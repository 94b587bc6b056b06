"""Writes docs/reference/commands.md from the commands' own help: `python -m support.reference`, in `tests`."""

import inspect

import click

from logferry.cli.app import app
from logferry.cli.catalog import GROUPS

from support.needs import PROJECT

PAGE = PROJECT / "docs/reference/commands.md"
_COMMON = ("home", "as_json", "help")
_OPENING = """\
# Commands

This page is generated from `logferry COMMAND --help`.
Every command works while `serve` runs on the same home. Most take
`--home DIR` (or `LOGFERRY_HOME`; by default `~/.logferry`) and `--json`, whose keys are in
[Results](results.md).
"""


def _section(name, example):
    command = app.get_command(None, name)
    context = click.Context(command, info_name=name, **app.context_settings)
    usage = " ".join(
        [name, *(piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]")]
    )
    records = [param.get_help_record(context) for param in command.params if param.name not in _COMMON]
    rows = [
        "| `{}` | {} |".format(*(" ".join(cell.replace("|", "\\|").split()) for cell in row))
        for row in records
        if row
    ]
    parts = [
        f"### {name}",
        f"`{usage}`: {inspect.cleandoc(command.help)}",
        f"```sh\nlogferry {name} {example}\n```",
    ]
    return "\n\n".join([*parts, "\n".join(["| Argument | Meaning |", "|---|---|", *rows])] if rows else parts)


def page():
    groups = [
        "\n\n".join([f"## {heading}", *(_section(name, listing.example) for name, listing in group.items())])
        for heading, group in GROUPS.items()
    ]
    return "\n".join([_OPENING, *(group + "\n" for group in groups)])


if __name__ == "__main__":
    PAGE.write_text(page())
