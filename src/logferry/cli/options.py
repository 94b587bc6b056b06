"""What many commands share: their options, and the opening of their home."""

from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from logferry.errors import UsageError

HOME_VARIABLE = "LOGFERRY_HOME"
DEFAULT_HOME = Path("~/.logferry")
_NODE_OPTIONS = {"compression", "ssb_cap"}


def parse_home(text: str) -> Path:
    if text == "":  # as an unset shell variable leaves it; `Path` would make it the current folder
        raise click.BadParameter("it is empty")
    return Path(text)


def size_of(text: str) -> int:
    from logferry.node.home.config import parse_size

    try:
        return parse_size(text)
    except UsageError as error:
        raise click.BadParameter(str(error)) from None


def interval_of(text: str) -> float:
    """click's own range lets NaN through."""
    with suppress(ValueError):
        if 0.1 <= (seconds := float(text)) <= 86400:
            return seconds
    raise click.BadParameter("write a number of seconds, from 0.1 to 86400")


home_option = click.option(
    "--home",
    type=parse_home,
    default=DEFAULT_HOME,
    show_default=True,
    envvar=HOME_VARIABLE,
    metavar="DIR",
    help="The node's home.",
)
unused_home_option = click.option("--home", hidden=True, expose_value=False)  # every command takes --home
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
topic_argument = click.argument("topic", help="A name such as 'readings'.")
author_option = click.option("--author", metavar="KEY", help="An author's key in hex, or an SSB feed id.")
native_author_option = click.option("--author", metavar="KEY", help="An author's key, in hex.")
ssb_cap_option = click.option(
    "--ssb-cap", metavar="BASE64", help="The SSB network's key. [default: the main network]"
)
compression_option = click.option(
    "--compression", metavar="auto|on|off", help="Compress payloads. [default: auto, where it pays]"
)
roster_option = click.option(
    "--roster", type=Path, metavar="FILE", help="A CSV file of devices: key, name, from, until."
)
from_option = click.option(
    "--from",
    "first",
    type=click.IntRange(min=1),
    default=1,
    show_default=True,
    metavar="N",
    help="The first sequence number.",
)
to_option = click.option(
    "--to", "last", type=click.IntRange(min=1), metavar="N", help="The last sequence number."
)
log_level_option = partial(
    click.option,
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    show_default=True,
    help="The least that is logged. With debug, each step of each link is.",
)


def home_command(function: Callable[..., None]) -> click.Command:
    """A command with --home and --json, whose function is given the open `Home` first."""

    @wraps(function)
    def run(home: Path, **given: Any) -> None:
        from logferry.node.home.folder import Home

        with closing(Home(home)) as opened:
            function(opened, **given)

    return json_option(home_option(click.command()(run)))


def node_command(function: Callable[..., None]) -> click.Command:
    """The same with a `Node`, which takes the command's --compression and --ssb-cap."""

    @wraps(function)
    def run(home: Path, **given: Any) -> None:
        from logferry.node.node import Node

        settings = {name: given.pop(name) for name in _NODE_OPTIONS & given.keys()}
        with Node(home, create=False, **settings) as node:
            function(node, **given)

    return json_option(home_option(click.command()(run)))


def input_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """How files are read. Each is named as in `records.Options`."""

    def lower(_context: object, _param: object, text: str | None) -> str | None:
        return text and text.lower()

    option, repeated = click.option, partial(click.option, multiple=True)
    for each in reversed(
        [
            option(
                "--format", callback=lower, metavar="jsonl|csv|lines|raw", help="[default: by the extension]"
            ),
            option(
                "--encoding",
                default="utf-8-sig",
                show_default=True,
                metavar="NAME",
                help="The text's encoding.",
            ),
            option("--delimiter", metavar="CHAR", help="CSV: the separator, or 'tab'."),
            option("--decimal", metavar=".|,", help="CSV: the decimal mark."),
            option("--header-line", type=int, metavar="N", help="CSV: the header's line; 0 for none."),
            option("--names", metavar="A,B,C", help="CSV: the columns' names."),
            option(
                "--date-order", callback=lower, metavar="dmy|mdy|ymd", help="CSV: how to read 01/02/2024."
            ),
            repeated("--text", "text_columns", metavar="COLUMN", help="CSV: keep a column as text."),
            repeated("--number", "number_columns", metavar="COLUMN", help="CSV: read a column as numbers."),
            repeated("--missing", metavar="MARKER", help="CSV: a cell that means no value."),
            option("--short-rows", is_flag=True, help="CSV: a row may leave out its last cells."),
        ]
    ):
        command = each(command)
    return command
