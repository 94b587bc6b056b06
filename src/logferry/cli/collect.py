"""`logferry collect`."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click

from logferry.cli import signals
from logferry.cli.options import home_option, json_option, topic_argument
from logferry.cli.output import plural, report
from logferry.node.node import Node


@click.command()
@topic_argument
@click.argument(
    "sources", nargs=-1, required=True, help="Files, folders, quoted patterns, - or mqtt://HOST/FILTER."
)
@click.option("--once", is_flag=True, help="Take what is there, deliver it, and exit.")
@click.option(
    "--every", type=float, default=60, show_default=True, metavar="SECONDS", help="Close a batch so often."
)
@click.option("--format", metavar="jsonl|csv|lines", help="[default: by the extension]")
@click.option(
    "--encoding", default="utf-8-sig", show_default=True, metavar="NAME", help="The text's encoding."
)
@click.option("--delimiter", metavar="CHAR", help="CSV: the separator, or 'tab'.")
@click.option("--decimal", metavar=".|,", help="CSV: the decimal mark.")
@click.option("--header-line", type=int, metavar="N", help="CSV: the header's line; 0 for none.")
@click.option("--text", "text_columns", multiple=True, metavar="COLUMN", help="CSV: keep a column as text.")
@click.option("--date-order", metavar="dmy|mdy|ymd", help="CSV: how to read 01/02/2024.")
@click.option(
    "--number", "number_columns", multiple=True, metavar="COLUMN", help="CSV: read a column as numbers."
)
@click.option("--missing", multiple=True, metavar="MARKER", help="CSV: a cell that means no value.")
@click.option("--names", metavar="A,B,C", help="CSV: the columns' names.")
@home_option
@json_option
def collect(topic: str, sources: tuple[str, ...], home: Path, as_json: bool, **options: Any) -> None:
    """Run a station: read sources, sign their records in batches, and deliver those to the joined hubs."""
    stop = threading.Event()
    with signals.deferred() as signal, Node(home, create=False) as node, ThreadPoolExecutor(1) as pool:
        running = pool.submit(node.collect, topic, *sources, stop=stop, **options)
        while not (running.done() or signal.wait(0.05 if options["once"] else 0.5)):
            pass
        stop.set()
        result = running.result()
    rejected = f", and {plural(result.rejected, 'reject')}" * bool(result.rejected)
    report(as_json, result, f"appended {plural(result.appended, 'record')} to {topic}{rejected}")
    if signal.signal and options["once"]:  # 0 would say that a hub has it all
        raise signals.Stopped(signal.signal)
    if result.problems and not signal.signal:
        raise SystemExit(1)
