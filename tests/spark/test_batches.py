"""The tables and streams see records, not batches."""

import json
import random

from logferry.formats.bamboo import LogKey
from logferry.formats.batches import Batch, Origin, mark, open_batch, pack
from logferry.formats.topics import log_id
from logferry.lake.folder import Folder
from logferry.lake.segments import MAX_INLINE_BYTES
from logferry.spark import audit, compact, read, read_stream, sql
from logferry.spark.audits import pipeline
from logferry.spark.tables import parquet

from support.lakes import NOON_US, Hub
from support.logs import key_of, signed_log
from support.spark import all_tables, rows_in, sunk

KEY = LogKey(key_of("alice").public, log_id("readings"))


def readings(first, last):
    return [b'{"n": %d, "site": "s%d"}' % (n, n % 3) for n in range(first, last + 1)]


def payloads_of(*items):
    return [
        mark(KEY, seq) + pack(item) if isinstance(item, Batch) else item for seq, item in enumerate(items, 1)
    ]


def test_records_rejects_and_a_bad_batch_through_a_late_payload_a_fork_and_an_erasure(spark, tmp_path):
    lake, hub = tmp_path / "lake", Hub(tmp_path / "lake", "hub")
    reject = json.dumps({"source": "a.csv", "reason": "torn", "line": "1,SECRET"}).encode()
    items = [
        Batch(readings(1, 50)),
        *readings(51, 51),
        Batch([reject], None, True),
        mark(KEY, 4) + b"\0\5junk",
    ]
    payloads = payloads_of(*items, Batch(readings(52, 60)))
    rival = payloads_of(*items[:2], Batch(readings(61, 63)))

    def streamed():
        stream = read_stream(spark, lake, "readings", schema="n int")
        return sorted(row.data.n for row in sunk(stream, tmp_path / "job"))

    hub.publish(signed_log(payloads), [*payloads[:4], None])
    assert streamed() == list(range(1, 52))
    assert [(f.kind, f.seq, f.last_seq) for f in audit(spark, lake).findings] == [("invalid", 4, 4)]
    hub.publish(signed_log(payloads), payloads)
    hub.publish(signed_log(rival), rival, at=NOON_US + 1)
    assert streamed() == list(range(1, 64))
    rows = read(spark, lake, "readings").orderBy("data.n").collect()
    assert [row.payload for row in rows] == readings(1, 63)
    assert [(r.seq, r.item, r.branch, r.size) for r in (rows[49], rows[50], rows[59], rows[62])] == [
        (1, 49, 0, 23),
        (2, 0, 0, 23),
        (5, 8, 0, 23),
        (3, 2, 1, 23),
    ]
    query = "SELECT topic, seq, source, reason, line FROM logferry_rejects"
    assert sql(spark, lake, query).collect() == [("readings", 3, "a.csv", "torn", "1,SECRET")]

    hub.forget("alice", 3, 4)
    done = compact(spark, lake)
    assert ([f.kind for f in done.audit.findings], done.audit.entries) == (["fork"], 60 + 3)
    assert not list(lake.glob("tables/rejects/*/*/*"))
    audit(spark, lake, tables=tmp_path / "full")
    assert all_tables(tmp_path / "full") == all_tables(lake / "tables")


def test_large_batches_are_opened_and_spread_over_tasks(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "MIN_TASK_ROWS", 100)
    chance, lake = random.Random(1), tmp_path / "lake"
    records = [[chance.randbytes(size) for _ in range(10)] for size in (MAX_INLINE_BYTES // 8, *[5000] * 60)]
    payloads = payloads_of(*map(Batch, records))
    (large := tmp_path / "large").write_bytes(payloads[0])
    Hub(lake, "hub").publish(signed_log(payloads), [large, *payloads[1:]])
    rows = read(spark, lake).orderBy("seq", "item").collect()
    assert [row.payload for row in rows] == [record for batch in records for record in batch]
    assert len(list(lake.glob("tables/entries/*/*/*"))) > 1 and not audit(spark, lake).findings


def test_lines_that_were_signed_again_are_one_record_each(spark, tmp_path):
    hub = Hub(lake := tmp_path / "lake", "hub")

    def lines(first, last, source=b"a"):
        return Batch(readings(first, last), Origin(source * 12, range(first * 30, last * 30 + 1, 30)))

    def served():
        audit(spark, lake)
        rows = rows_in(lake / "tables", "entries")
        return sorted(
            (json.loads(r["payload"])["n"], r["branch"], r["seq"], r["item"]) for r in rows if r["payload"]
        )

    first = payloads_of(lines(1, 3), lines(4, 6), lines(7, 8))
    changed = lines(8, 10)._replace(records=readings(88, 88) + readings(9, 10))  # the file was written anew
    again = payloads_of(lines(1, 3), lines(4, 5), lines(6, 9), changed, lines(1, 1, b"b"))
    hub.publish(signed_log(again), again, at=NOON_US + 1)
    assert [n for n, *_ in served()] == [1, *range(1, 11), 88]
    hub.publish(signed_log(first), first)
    expected = [
        (1, 0, 1, 0),
        (1, 1, 5, 0),
        (2, 0, 1, 1),
        (3, 0, 1, 2),
        (4, 0, 2, 0),
        (5, 0, 2, 1),
        (6, 0, 2, 2),
    ]
    assert served() == [*expected, (7, 0, 3, 0), (8, 0, 3, 1), (9, 1, 3, 3), (10, 1, 4, 2), (88, 1, 4, 0)]
    assert len(sunk(read_stream(spark, lake, "readings"), tmp_path / "job")) == 12

    hub.forget("alice", 3, 3)
    assert compact(spark, lake).doubles == [
        f"readings/{KEY.author.hex()}/0/{seq}" for seq in (2, 4)
    ]  # 6 and 9
    assert [n for n, *_ in served()] == [1, 1, 2, 3, 4, 5, 10, 88]
    folder, tables = Folder(lake / "tables"), all_tables(lake / "tables")
    held = [
        record
        for name in folder.files("entries") | folder.files("doubles")
        for copies in parquet.read_copies(folder, name).values()
        for copy in copies
        if copy.payload
        for record in open_batch(KEY, copy.entry.seq, copy.payload).records
    ]
    assert set(held) == {b"", *readings(1, 5), *readings(10, 10), *readings(88, 88)}
    hub.publish(signed_log(again), again, at=NOON_US + 2)
    assert [n for n, *_ in served()] == [1, 1, 2, 3, 4, 5, 10, 88]
    audit(spark, lake, full=True)
    assert all_tables(lake / "tables") == tables
