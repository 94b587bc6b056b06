"""`logferry serve`."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import click

from logferry.cli import signals
from logferry.cli.options import (
    compression_option,
    home_option,
    interval_of,
    json_option,
    log_level_option,
    roster_option,
    ssb_cap_option,
)
from logferry.cli.output import report
from logferry.cli.serve_log import start_log
from logferry.errors import HomeError, LakeError, UsageError
from logferry.node.home.folder import Home
from logferry.node.home.ticket import Ticket
from logferry.node.node import Node
from logferry.node.ssb.addresses import SsbAddress, looks_like_ssb_address

_RETRY_SECONDS = 30.0  # at the latest, after an export that failed

logger = logging.getLogger("logferry")


@click.command()
@click.option("--listen", metavar="HOST:PORT", help="Port 0 picks one. [default: 127.0.0.1:7654]")
@click.option("--advertise", metavar="HOST:PORT", help="The address for tickets, if it is another.")
@click.option("--peer", multiple=True, metavar="TICKET", help="Keep a live link; repeatable.")
@click.option("--lake", metavar="LAKE", help="Export to this lake as entries arrive.")
@click.option(
    "--export-every",
    type=interval_of,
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
@click.option("--http", metavar="HOST:PORT", help="Also serve a status page, /metrics and /healthz.")
@roster_option
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    show_default=True,
    help="Of the log on standard error.",
)
@log_level_option(default="info")
@compression_option
@home_option
@json_option
def serve(
    listen: str | None,
    peer: tuple[str, ...],
    lake: str | None,
    export_every: float,
    http: str | None,
    roster: Path | None,
    log_format: str,
    log_level: str,
    home: Path,
    as_json: bool,
    **settings: Any,
) -> None:
    """Run the node: take links from peers, and pass new entries on at once."""
    start_log(log_format, log_level)
    if roster and http is None:
        raise UsageError(
            "--roster names the devices on the page of --http; `allow --roster` limits who may link"
        )
    peers = [
        str(SsbAddress.parse(each)) if looks_like_ssb_address(each) else Ticket.parse(each).encode()
        for each in peer
    ]
    with closing(Home(home)) as opened, opened.reading() as store:
        listen, collections = listen or str(opened.config.listen), opened.config.collect
        if not collections and not any(
            logs.interests.follows(limit=1) for logs in (store, store.p2panda, store.ssb)
        ):
            logger.warning(
                "this node follows nothing, so it will store no peer's entries; see `logferry follow`"
            )

    with signals.deferred() as stop:
        with Node(home, create=False, listen=listen, **settings) as node, _collecting(node, collections):
            http_address = None if http is None else node.serve_http(http, roster=roster)
            if lake is not None:
                node.export(lake)  # a lake that cannot work should stop the start, not fail in the background
            for ticket in peers:
                node.connect(ticket)
            _report_ready(node, http_address, as_json)
            if lake:
                _keep_exporting(node, lake, export_every, stop)
            stop.wait(None)
            logger.info("stopping")
        if lake:
            with Node(home, create=False) as node:
                node.export(lake)


@contextmanager
def _collecting(node: Node, collections: tuple[dict[str, Any], ...]) -> Iterator[None]:
    """One that fails ends the process, rather than leave a station that collects nothing."""
    stop = threading.Event()

    def collect(topic: str, sources: list[str], **options: Any) -> None:
        try:
            node.collect(topic, *sources, stop=stop, **options)
        except BaseException:
            os.kill(os.getpid(), signal.SIGTERM)
            raise

    with ThreadPoolExecutor(max(1, len(collections))) as pool:
        running = [pool.submit(collect, **each) for each in collections]
        try:
            yield
        finally:
            stop.set()
    for each in running:
        each.result()


def _report_ready(node: Node, http_address: str | None, as_json: bool) -> None:
    ready = {
        "id": node.id,
        "ticket": node.ticket,
        "address": node.address,
        "ssb_address": node.ssb_address,
        "http_address": http_address,
    }
    text = f"serving on {node.address}"
    text += f", and SSB on {node.ssb_address}" if node.ssb_address else ""
    text += f", with its status at http://{http_address}/" if http_address else ""
    report(as_json, ready, f"{text}; `logferry invite` prints the ticket")


def _keep_exporting(node: Node, lake: str, every: float, stop: signals.Stop) -> None:
    pause = every
    while not stop.wait(pause):
        try:
            node.export(lake)
            pause = every
        except (LakeError, HomeError) as error:
            logger.warning("%s; the entries are safe in the home, and the export will be tried again", error)
            pause = min(every, _RETRY_SECONDS)
