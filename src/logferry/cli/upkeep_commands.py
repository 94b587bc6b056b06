"""Commands that a device or a hub runs to account for its data, and to make room."""

from pathlib import Path

import click

from logferry.cli.options import home_option, json_option, size_of
from logferry.cli.output import plural, report
from logferry.errors import UsageError
from logferry.node.node import Node


@click.command()
@home_option
@json_option
def checkpoint(home: Path, as_json: bool) -> None:
    """Sign the time and the heads of this node's logs, so that an audit can tell that nothing is missing."""
    with Node(home, create=False) as node:
        signed = node.checkpoint()
    text = f"checkpoint {signed.seq} names {plural(signed.logs, 'log')} at {signed.time:%Y-%m-%dT%H:%M:%SZ}"
    report(as_json, signed, text)


@click.command()
@click.option("--hub", metavar="KEY", help="Drop payloads that this node has acknowledged.")
@click.option("--lake", metavar="LAKE", help="Drop payloads that were exported to this lake.")
@click.option(
    "--max-size",
    type=size_of,
    metavar="SIZE",
    help="Such as 20MB: drop the oldest, to keep the home under it.",
)
@click.option("--all", "everything", is_flag=True, help="Drop nothing from now on.")
@home_option
@json_option
def retain(
    hub: str | None, lake: str | None, max_size: int | None, everything: bool, home: Path, as_json: bool
) -> None:
    """Keep payloads only until they are safe elsewhere. This erases nothing on any peer or in any lake."""
    if everything == (hub is not None or lake is not None):
        raise UsageError(
            "name a --hub, a --lake or both, or else keep --all; `status` shows the present rule"
        )
    with Node(home, create=False) as node:
        count = node.retain(hub=hub, lake=lake, max_size=max_size)
    text = "every payload is kept from now on" if everything else f"dropped {plural(count, 'payload')} so far"
    report(as_json, {"dropped": count}, text)
