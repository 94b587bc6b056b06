"""Commands that talk to peers."""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import click

from logferry.cli import signals
from logferry.cli.options import (
    compression_option,
    from_option,
    home_option,
    json_option,
    log_level_option,
    ssb_cap_option,
    to_option,
    topic_argument,
)
from logferry.cli.output import plural, progress, report, warn
from logferry.node.home.results import SyncError, SyncResult
from logferry.node.node import Node

ticket_argument = partial(click.argument, "ticket", required=False)


@click.command()
@ticket_argument(help="Or an SSB peer's net:HOST:PORT~shs:KEY. Without it, the joined peers in turn.")
@click.option(
    "--compare",
    default="sets",
    show_default=True,
    metavar="sets|heights",
    help="Reconcile the two sets of logs, or list them all.",
)
@click.option("--deadline", type=float, metavar="SECONDS", help="Give up after this long.")
@ssb_cap_option
@log_level_option(default="warning")
@compression_option
@home_option
@json_option
def sync(
    ticket: str | None,
    compare: str,
    deadline: float | None,
    ssb_cap: str | None,
    log_level: str,
    compression: str | None,
    home: Path,
    as_json: bool,
) -> None:
    """Catch up with a peer both ways, and exit once both sides have committed.

    Without a ticket, it exits with 1 while this node has entries that no peer holds.
    """
    logging.getLogger("logferry").setLevel(log_level.upper())
    with Node(home, create=False, compression=compression, ssb_cap=ssb_cap) as node:
        result = _transfer(
            node, partial(node.sync, ticket, compare=compare.lower(), deadline=deadline), as_json
        )
    if result.unheld and ticket is None:
        raise SystemExit(1)


@click.command()
@topic_argument
@click.option("--author", required=True, metavar="KEY", help="The author's key, in hex.")
@ticket_argument(help="Without it, the joined peers in turn.")
@from_option
@to_option
@compression_option
@home_option
@json_option
def fetch(
    topic: str,
    author: str,
    ticket: str | None,
    first: int,
    last: int | None,
    compression: str | None,
    home: Path,
    as_json: bool,
) -> None:
    """Get part of a log, with just enough to verify it."""
    with Node(home, create=False, compression=compression) as node:
        _transfer(node, partial(node.fetch, topic, ticket, author=author, first=first, last=last), as_json)


@click.command()
@ticket_argument(help="A peer to ask beside the known ones, or an SSB peer's net:HOST:PORT~shs:KEY.")
@click.option("--bundle", type=Path, metavar="FILE", help="A bundle from a peer, in place of a link to it.")
@click.option(
    "--accept-risk", is_flag=True, help="Write again despite doubts: the key never wrote, or a peer is gone."
)
@ssb_cap_option
@home_option
@json_option
def recover(
    ticket: str | None, bundle: Path | None, accept_risk: bool, ssb_cap: str | None, home: Path, as_json: bool
) -> None:
    """Fetch what this key wrote from every known peer, so that a restored home may write again."""
    with Node(home, create=False, ssb_cap=ssb_cap) as node:
        _transfer(node, partial(node.recover, ticket, bundle=bundle, accept_risk=accept_risk), as_json)


def _transfer(node: Node, run: Callable[..., SyncResult], as_json: bool) -> SyncResult:
    so_far = SyncResult(received=0, sent=0, expected=0, bytes_in=0, bytes_out=0, complete=False)
    failure = SystemExit(1)

    def on_progress(now: SyncResult) -> None:
        nonlocal so_far
        so_far = now
        update(now.received + now.sent, now.expected, _traffic(now))

    with progress("syncing") as update:
        try:
            with signals.raised():
                result = run(progress=on_progress)
        except SyncError as error:
            result = error.result
        except signals.Stopped as stop:
            node.close()  # which commits what has arrived, and so counts it
            result = replace(so_far, complete=False, problems=("interrupted; what has arrived is stored",))
            failure = stop
    if result.lacking:
        warn(f"{plural(result.lacking, 'wanted payload')} could not come: the peer has none either")
    for problem in result.problems:
        warn(problem)
    state = "complete" if result.complete else "NOT complete"
    text = f"{state}: received {result.received:,}, sent {result.sent:,} ({_traffic(result)})"
    text += f", {plural(result.delivered, 'record')} delivered" if result.delivered > result.sent else ""
    text += f", {result.unheld:,} NOT delivered" if result.unheld else ""
    text += f", by {result.method}" if result.method not in ("native", "") else ""
    report(as_json, asdict(result), text)
    if not result.complete:
        raise failure
    return result


def _traffic(result: SyncResult) -> str:
    count = result.bytes_in + result.bytes_out
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"
