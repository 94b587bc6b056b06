"""`logferry demo`: the whole story on loopback. It uses only the public API, so it also serves as an example."""

import math
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from logferry.cli.options import unused_home_option
from logferry.cli.output import print_table
from logferry.errors import LogferryError, UsageError
from logferry.node.node import Node

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_SITES = {"glacier": -4.0, "harbour": 11.0, "orchard": 17.0}  # and their mean temperatures
_HOURS = 30 * 24
_QUERY = """SELECT data.site, count(*) AS readings, round(avg(data.celsius), 1) AS mean_celsius
FROM readings GROUP BY data.site ORDER BY data.site"""


@click.command()
@click.option("--keep", type=Path, metavar="DIR", help="Leave the homes and lakes in this new folder.")
@unused_home_option
def demo(keep: Path | None) -> None:
    """Carry three devices' logs through a relay into Spark, then catch a tampered lake."""
    import logferry.spark

    if keep and keep.exists() and any(keep.iterdir()):
        raise UsageError(f"{keep} is not empty")
    print("Starting Spark ...", flush=True)
    spark = logferry.spark.session()
    with ExitStack() as stack:
        folder = keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="logferry-demo-")))
        _carry(folder)
        _query(spark, folder / "lake")
        _catch_tampering(spark, folder / "lake", folder / "tampered")
    print(f"\nTry: logferry sql {keep / 'lake'} 'SELECT * FROM logs'" if keep else "\nDone.")


def _step(text: str) -> None:
    print(f"\n{text}", flush=True)


def _carry(folder: Path) -> None:
    with ExitStack() as stack:
        hub = stack.enter_context(Node(folder / "hub", listen="127.0.0.1:0"))
        hub.follow("readings")

        _step("1. Three devices sign a month of readings, with no network.")
        devices = {site: stack.enter_context(Node(folder / site, join=hub.ticket)) for site in _SITES}
        for site, device in devices.items():
            appended = device.log("readings").extend(
                {
                    "site": site,
                    "hour": hour,
                    "celsius": round(_SITES[site] + 5 * math.sin(hour * math.tau / 24), 1),
                }
                for hour in range(_HOURS)
            )
            print(f"   {site} ({device.id[:12]}) appended {len(appended)}")

        _step("2. A relay, which nobody has to trust, visits each device and then the hub.")
        with Node(folder / "relay", listen="127.0.0.1:0") as relay:
            relay.follow("readings")
            for site, device in devices.items():
                print(f"   {site} -> relay: {device.sync(relay.ticket).sent} entries")
            sealed, readable = relay.status()["envelopes"], sum(1 for _ in relay.read("readings"))
            print(f"   the relay holds {sealed['count']} sealed envelopes, and can read {readable} readings")
            carried = relay.sync(hub.ticket)
            print(f"   relay -> hub: {carried.sent:,} entries in {carried.bytes_out / 1e3:.0f} kB")

        _step("3. The hub publishes them into a lake.")
        print(f"   exported {hub.export(folder / 'lake'):,}")


def _query(spark: "SparkSession", lake: Path) -> None:
    import logferry.spark

    _step("4. Spark checks every signature, link and payload hash, then answers a query.")
    report = logferry.spark.audit(spark, lake)
    print(f"   verified {report.entries:,} entries, with {len(report.findings)} findings\n\n{_QUERY}\n")
    answer = logferry.spark.sql(spark, lake, _QUERY)
    print_table(answer.columns, answer.collect())


def _catch_tampering(spark: "SparkSession", lake: Path, copy: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    import logferry.spark

    _step("5. Someone changes one reading in a copy of the lake.")
    shutil.copytree(lake, copy)
    segment = next((copy / "segments").rglob("*.parquet"))
    table = pq.ParquetFile(segment).read()
    payloads = table["payload"].to_pylist()
    honest, payloads[99] = (
        payloads[99],
        payloads[99].replace(b'"celsius":', b'"celsius":1').replace(b"1-", b"1"),
    )
    pq.write_table(
        table.set_column(table.column_names.index("payload"), "payload", pa.array(payloads)), segment
    )
    print(f"   {honest.decode()} becomes {payloads[99].decode()}")

    report = logferry.spark.audit(spark, copy)
    if not report.findings:
        raise LogferryError("the audit missed the change")
    for finding in report.findings:
        print(
            f"   caught: {finding.kind}, entry {finding.seq} by {str(finding.author)[:12]}: {finding.detail}"
        )
    sound = logferry.spark.read(spark, copy, topic="readings", partial=True).count()
    print(f"   A query now fails, unless it asks for what is sound: Spark then serves {sound:,} rows.")
