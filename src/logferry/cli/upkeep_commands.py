"""Commands that keep a home in order: accounted for, within its size, backed up and sound."""

from pathlib import Path

import click

from logferry.cli.options import node_command, size_of, ssb_cap_option
from logferry.cli.output import plural, printable, progress, report, warn
from logferry.errors import UsageError
from logferry.node.node import Node


@node_command
def checkpoint(node: Node, as_json: bool) -> None:
    """Sign the time and the heads of this node's logs, so that an audit can tell that nothing is missing."""
    signed = node.checkpoint()
    text = f"checkpoint {signed.seq} names {plural(signed.logs, 'log')} at {signed.time:%Y-%m-%dT%H:%M:%SZ}"
    report(as_json, signed, text)


@node_command
@click.option("--hub", metavar="KEY", help="Drop payloads that this node has acknowledged.")
@click.option("--lake", metavar="LAKE", help="Drop payloads that were exported to this lake.")
@click.option(
    "--max-size",
    type=size_of,
    metavar="SIZE",
    help="Such as 20MB: drop the oldest, to keep the home under it.",
)
@click.option("--all", "everything", is_flag=True, help="Drop nothing from now on.")
def retain(
    node: Node, hub: str | None, lake: str | None, max_size: int | None, everything: bool, as_json: bool
) -> None:
    """Keep payloads only until they are safe elsewhere. This erases nothing on any peer or in any lake."""
    if everything == (hub is not None or lake is not None):
        raise UsageError(
            "name a --hub, a --lake or both, or else keep --all; `status` shows the present rule"
        )
    count = node.retain(hub=hub, lake=lake, max_size=max_size)
    text = "every payload is kept from now on" if everything else f"dropped {plural(count, 'payload')} so far"
    report(as_json, {"dropped": count}, text)


@node_command
@click.argument("dest", type=Path, help="A new folder.")
def backup(node: Node, dest: Path, as_json: bool) -> None:
    """Copy the home as it is at one moment, with its key. The copy is a home that must `recover` to append."""
    with progress("bytes copied") as show:
        result = node.backup(dest, progress=show)
    report(as_json, result, f"{dest} holds {plural(result.entries, 'entry', 'entries')}, and the secret key")


@node_command
@click.argument("ticket", required=False, help="A peer to ask first; also net:HOST:PORT~shs:KEY.")
@click.option("--accept-loss", is_flag=True, help="Give up what no peer has, and stop reporting it.")
@ssb_cap_option
def check(node: Node, ticket: str | None, accept_loss: bool, as_json: bool) -> None:
    """Verify all that the home holds, and fetch again what is damaged."""
    with progress("entries checked") as show:
        result = node.check(ticket, accept_loss=accept_loss, progress=show)
    for item in () if as_json else result.damage:
        print(printable(f"{item.state}: {item.description}"))
    counts = {"repaired": result.repaired, "still damaged": result.remaining, "given up": result.lost}
    verdict = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count) or "no damage"
    checked = f"{plural(result.entries, 'entry', 'entries')} in {plural(result.logs, 'log')}"
    report(as_json, result, f"checked {checked}: {verdict}")
    if result.remaining:
        if any(item.author and item.state == "remains" for item in result.damage):
            warn("a later sync or import repairs what it can; --accept-loss gives up what nobody has")
        raise SystemExit(1)
