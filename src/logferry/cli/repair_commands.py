"""Commands that keep a home safe, and mend it."""

import sys
from pathlib import Path

import click

from logferry.cli.options import home_option, json_option, ssb_cap_option
from logferry.cli.output import plural, printable, progress, report, warn
from logferry.node.node import Node


@click.command()
@click.argument("dest", type=Path, help="A new folder.")
@home_option
@json_option
def backup(dest: Path, home: Path, as_json: bool) -> None:
    """Copy the home as it is at one moment, with its key. The copy is a home that must `recover` to append."""
    with Node(home, create=False) as node, progress("bytes copied") as show:
        result = node.backup(dest, progress=show)
    report(as_json, result, f"{dest} holds {plural(result.entries, 'entry', 'entries')}, and the secret key")


@click.command()
@click.argument("ticket", required=False, help="A peer to ask first; also net:HOST:PORT~shs:KEY.")
@click.option("--accept-loss", is_flag=True, help="Give up what no peer has, and stop reporting it.")
@ssb_cap_option
@home_option
@json_option
def check(ticket: str | None, accept_loss: bool, ssb_cap: str | None, home: Path, as_json: bool) -> None:
    """Verify all that the home holds, and fetch again what is damaged."""
    with Node(home, create=False, ssb_cap=ssb_cap) as node, progress("entries checked") as show:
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
        sys.exit(1)
