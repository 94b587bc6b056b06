"""Commands that talk to peers."""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from logferry.cli import signals
from logferry.cli.options import (
    compression_option,
    from_option,
    log_level_option,
    node_command,
    ssb_cap_option,
    to_option,
    topic_argument,
)
from logferry.cli.output import plural, progress, report, warn
from logferry.node.home.results import NOTHING_MOVED, SyncError, SyncResult
from logferry.node.node import Node

ticket_argument = partial(click.argument, "ticket", required=False)


def _set_log_level(_context: object, _param: object, level: str) -> None:
    logging.getLogger("logferry").setLevel(level.upper())


@node_command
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
@log_level_option(default="warning", expose_value=False, callback=_set_log_level)
@compression_option
def sync(node: Node, ticket: str | None, compare: str, deadline: float | None, as_json: bool) -> None:
    """Catch up with a peer both ways, and exit once both sides have committed.

    Without a ticket, it exits with 1 while this node has entries that no peer holds.
    """
    result = _transfer(node, partial(node.sync, ticket, compare=compare.lower(), deadline=deadline), as_json)
    if result.unheld and ticket is None:
        raise SystemExit(1)


@node_command
@topic_argument
@click.option("--author", required=True, metavar="KEY", help="The author's key, in hex.")
@ticket_argument(help="Without it, the joined peers in turn.")
@from_option
@to_option
@compression_option
def fetch(node: Node, as_json: bool, **given: Any) -> None:
    """Get part of a log, with just enough to verify it."""
    _transfer(node, partial(node.fetch, **given), as_json)


@node_command
@ticket_argument(help="A peer to ask beside the known ones, or an SSB peer's net:HOST:PORT~shs:KEY.")
@click.option("--bundle", type=Path, metavar="FILE", help="A bundle from a peer, in place of a link to it.")
@click.option(
    "--accept-risk", is_flag=True, help="Write again despite doubts: the key never wrote, or a peer is gone."
)
@ssb_cap_option
def recover(node: Node, as_json: bool, **given: Any) -> None:
    """Fetch what this key wrote from every known peer, so that a restored home may write again."""
    _transfer(node, partial(node.recover, **given), as_json)


def _transfer(node: Node, run: Callable[..., SyncResult], as_json: bool) -> SyncResult:
    so_far, failure = NOTHING_MOVED, SystemExit(1)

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
