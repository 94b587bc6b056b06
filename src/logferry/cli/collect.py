"""`logferry collect`."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click

from logferry.cli import signals
from logferry.cli.advice import commands_for
from logferry.cli.options import home_option, input_options, json_option, topic_argument
from logferry.cli.output import plural, report, warn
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
@click.option("--finished", is_flag=True, help="With --once: take a last line that has no line end.")
@input_options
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
        for advice in filter(None, (commands_for(each, options) for each in result.problems[:3])):
            warn(advice)
        raise SystemExit(1)
