"""Commands that talk to peers."""

import logging
import signal
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click

from logferry.cli.options import (
    from_option,
    home_option,
    json_option,
    ssb_cap_option,
    to_option,
    topic_argument,
)
from logferry.cli.output import plural, progress, report, warn
from logferry.errors import HomeError, LakeError
from logferry.node.home import Home
from logferry.node.node import Node
from logferry.node.results import SyncError, SyncResult
from logferry.node.ssb.addresses import SsbAddress, looks_like_ssb_address
from logferry.node.ticket import Ticket

ticket_argument = click.argument(
    "ticket",
    required=False,
    help="Without it, the joined peer. `sync` and `recover` also take net:HOST:PORT~shs:KEY.",
)
compression_option = click.option(
    "--compression", metavar="auto|on|off", help="Compress payloads. [default: auto, where it pays]"
)


@click.command()
@click.option("--listen", metavar="HOST:PORT", help="Port 0 picks one. [default: 127.0.0.1:7654]")
@click.option("--advertise", metavar="HOST:PORT", help="The address for tickets, if it is another.")
@click.option("--peer", multiple=True, metavar="TICKET", help="Keep a live link; repeatable.")
@click.option("--lake", metavar="DIR", help="Export to this lake as entries arrive.")
@click.option(
    "--export-every",
    type=click.FloatRange(min=0.1, max=86400),
    default=5.0,
    show_default=True,
    metavar="SECONDS",
    help="How often to export to --lake.",
)
@click.option(
    "--checkpoint-every",
    type=float,
    metavar="SECONDS",
    help="How often to sign a checkpoint; 0 for never. [default: 21600]",
)
@click.option("--ssb", metavar="HOST:PORT", help="Also serve Scuttlebutt peers.")
@ssb_cap_option
@click.option("--ssb-lan", is_flag=True, help="Announce --ssb on the local network, and link to peers there.")
@compression_option
@home_option
@json_option
def serve(
    listen: str | None,
    advertise: str | None,
    peer: tuple[str, ...],
    lake: str | None,
    export_every: float,
    checkpoint_every: float | None,
    ssb: str | None,
    ssb_cap: str | None,
    ssb_lan: bool,
    compression: str | None,
    home: Path,
    as_json: bool,
) -> None:
    """Run the node: take links from peers, and pass new entries on at once."""
    peers = [
        str(SsbAddress.parse(each)) if looks_like_ssb_address(each) else Ticket.parse(each).encode()
        for each in peer
    ]
    with closing(Home(home)) as opened, opened.reading() as store:
        listen = listen or str(opened.config.listen)
        if not any(logs.interests.follows(limit=1) for logs in (store, store.p2panda, store.ssb)):
            warn("this node follows nothing, so it will store no peer's entries; see `logferry follow`")
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())  # `set` takes a lock
    logging.getLogger("logferry").setLevel(logging.INFO)

    with Node(
        home,
        create=False,
        listen=listen,
        advertise=advertise,
        compression=compression,
        ssb=ssb,
        ssb_cap=ssb_cap,
        ssb_lan=ssb_lan,
        checkpoint_every=checkpoint_every,
    ) as node:
        if lake is not None:
            node.export(lake)  # a lake that cannot work should stop the start, not fail in the background
        for ticket in peers:
            node.connect(ticket)
        ready = {
            "id": node.id,
            "ticket": node.ticket,
            "address": node.address,
            "ssb_address": node.ssb_address,
        }
        also = f", and SSB on {node.ssb_address}" if ssb else ""
        report(as_json, ready, f"serving on {node.address}{also}; `logferry invite` prints the ticket")
        while not stop.wait(export_every if lake else None):
            _export(node, lake)
    if lake:
        with Node(home, create=False) as node:
            node.export(lake)


@click.command()
@ticket_argument
@click.option(
    "--compare",
    default="sets",
    show_default=True,
    metavar="sets|heights",
    help="Reconcile the two sets of logs, or list them all.",
)
@click.option("--deadline", type=float, metavar="SECONDS", help="Give up after this long.")
@ssb_cap_option
@compression_option
@home_option
@json_option
def sync(
    ticket: str | None,
    compare: str,
    deadline: float | None,
    ssb_cap: str | None,
    compression: str | None,
    home: Path,
    as_json: bool,
) -> None:
    """Catch up with a peer both ways, and exit once both sides have committed."""
    with Node(home, create=False, compression=compression, ssb_cap=ssb_cap) as node:
        _transfer(partial(node.sync, ticket, compare=compare.lower(), deadline=deadline), as_json)


@click.command()
@topic_argument
@click.option("--author", required=True, metavar="KEY", help="The author's key, in hex.")
@ticket_argument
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
        _transfer(partial(node.fetch, topic, ticket, author=author, first=first, last=last), as_json)


@click.command()
@ticket_argument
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
    """Fetch what this key wrote from every known peer, so that a home made with --key may write again."""
    with Node(home, create=False, ssb_cap=ssb_cap) as node:
        _transfer(partial(node.recover, ticket, bundle=bundle, accept_risk=accept_risk), as_json)


def _export(node: Node, lake: str | None) -> None:
    assert lake is not None
    try:
        node.export(lake)
    except (LakeError, HomeError) as error:
        logging.getLogger("logferry").warning(
            "%s; the entries are safe in the home, and the export will be tried again", error
        )


def _transfer(run: Callable[..., SyncResult], as_json: bool) -> None:
    with progress("syncing") as update:
        try:
            result = run(progress=lambda now: update(now.received + now.sent, now.expected, _traffic(now)))
        except SyncError as error:
            result = error.result
    if result.lacking:
        warn(f"{plural(result.lacking, 'wanted payload')} could not come: the peer has none either")
    for problem in result.problems:
        warn(problem)
    state = "complete" if result.complete else "NOT complete"
    text = f"{state}: received {result.received:,}, sent {result.sent:,} ({_traffic(result)})"
    text += f", by {result.method}" if result.method not in ("native", "") else ""
    report(as_json, asdict(result), text)
    if not result.complete:
        raise SystemExit(1)


def _traffic(result: SyncResult) -> str:
    count = result.bytes_in + result.bytes_out
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"
