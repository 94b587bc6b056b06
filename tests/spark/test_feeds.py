import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

import logferry.spark
from logferry import Node
from logferry.formats.ssb import ids
from logferry.formats.ssb.canonical import Invalid
from logferry.formats.ssb.format import SSB
from logferry.lake.logs import LogPath
from logferry.spark.sessions import SIGNING_KEY
from logferry.spark.tables.writer import TableWriter

from support.lakes import Hub, flip
from support.logs import key_of
from support.needs import public_file
from support.spark import all_tables, rows_in, sunk
from support.ssb import feed
from support.statements import publish_feed


def id_of(name):
    return ids.feed_id(key_of(name).public)


def found(report):
    return {(f.kind, f.author, f.seq) for f in report.findings}


def contact(name, **stance):
    return {"type": "contact", "contact": id_of(name), **stance}


def test_from_an_archive_to_sql_and_a_stream_through_a_compaction(spark, tmp_path):
    trap = {"type": "post", "text": '\u2028,"signature":"x"} 🌱', "hash": "sha256", "content": 1e21}
    stances = [contact(name, following=True) for name in ("bob", "cat", "dan")]
    stances += [
        contact("cat", following="true"),
        contact("dan", flagged=[]),
        {"type": "contact", "contact": 1},
    ]
    ann, bob = feed("ann", [trap, "c2VjcmV0.box", *stances]), feed("bob", [*stances[1:2], *stances])
    rival = feed("bob", [{"type": "rival"}], after=bob[0])
    lake, archive = tmp_path / "lake", tmp_path / "archive"
    with Node(tmp_path / "home") as node:
        node.log("readings").append({"n": 1})
        for part, exported in ((ann[:3] + bob, 11), (ann, 5), (rival, 1), (ann, 0)):
            archive.write_bytes(b"\n".join(message.encoded for message in part))
            node.import_file(archive, format="ssb")
            assert node.export(lake) == exported

    compaction = logferry.spark.compact(spark, lake)
    assert compaction.merged == 3 and compaction.audit.entries == 10
    assert found(compaction.audit) == {("fork", id_of("bob"), 2)}
    query = "SELECT *, unix_millis(claimed_at) AS millis FROM ssb_messages ORDER BY author, sequence"
    rows = [row for row in logferry.spark.sql(spark, lake, query).collect() if row.author == id_of("ann")]
    assert [(r.sequence, r.hash, r.timestamp, r.millis, json.loads(r.content)) for r in rows] == [
        (m.seq, m.id, m.timestamp, m.timestamp, m.content) for m in ann
    ]
    assert [row.type for row in rows[:3]] == ["post", None, "contact"]
    follows = logferry.spark.read(spark, lake, "ssb_follows").collect()
    assert {(r.author, r.contact, r.state, r.sequence) for r in follows} == {
        (id_of("ann"), id_of("bob"), "follow", 3),
        (id_of("ann"), id_of("dan"), "block", 7),
        (id_of("bob"), id_of("cat"), "follow", 1),
    }
    assert min(row.claimed_at for row in follows).astimezone(UTC) == datetime.fromtimestamp(1.7e9, UTC)
    streamed = sunk(logferry.spark.read_stream(spark, lake, "ssb_messages"), tmp_path / "sink")
    assert sorted(row.hash for row in streamed) == sorted(message.id for message in ann + bob[:1])
    logs = {(row["format"], row["author"], row["height"]) for row in rows_in(lake / "tables", "logs")}
    assert logs > {("ssb", id_of("ann"), 8), ("ssb", id_of("bob"), 1)}


def test_gaps_damage_and_forgeries_and_an_audit_of_only_what_is_new(spark, tmp_path):
    lake = tmp_path / "lake"
    hub, other = Hub(lake, "hub"), Hub(lake, "other")
    long, bob, cat = feed("ann", 2100), feed("bob", 5), feed("cat", 3)
    twin = SSB.decode(cat[1].encoded.replace(b"cat 1", "c\u0161t 1".encode()))
    assert twin.id == cat[1].id
    publish_feed(other, [twin])
    publish_feed(hub, [*long[:1023], *long[1024:], *cat])
    flip(publish_feed(hub, bob), b"bob 2")
    first = logferry.spark.audit(spark, lake)
    lasting = {("forged", id_of("cat"), 2), ("damaged", id_of("bob"), 3), ("gap", id_of("bob"), 3)}
    lasting |= {("unlinked", id_of("bob"), 4)}
    assert found(first) == lasting | {("gap", id_of("ann"), 1024), ("unlinked", id_of("ann"), 1025)}
    assert first.entries == 1023 + 3 + 2

    publish_feed(other, [long[1023], *cat])
    second = logferry.spark.audit(spark, lake)
    assert (second.checked, second.entries, found(second)) == (4, 2105, lasting)
    incremental = all_tables(lake / "tables")
    logferry.spark.audit(spark, lake, full=True)
    assert all_tables(lake / "tables") == incremental


@pytest.fixture
def cases():
    return list(map(json.loads, public_file("vectors/ssb/tricky.jsonl").read_text().splitlines()))


def row_of(number, case):
    """With the text just as the case has it, which no home would export."""
    wire = case["wire"].encode()
    try:
        message = SSB.decode(wire)
    except Invalid:
        message = feed(f"stand-in {number}", 1)[0]
    kept = {name: getattr(message, name) for name in ("author", "log", "seq", "hash", "fingerprint")}
    return SimpleNamespace(**kept, encoded=wire)


def test_every_vector_has_its_verdict_and_id(spark, tmp_path, cases):
    """A case gives only the id of the message before it, so the audit starts from an outline that holds that."""
    from logferry.lake.folder import Folder
    from logferry.spark.audits.outline import Outline
    from logferry.spark.tables import parquet, versions

    lake, rows = tmp_path / "lake", [row_of(*pair) for pair in enumerate(cases)]
    hub = Hub(lake, "hub")
    publish_feed(hub, [row for row, case in zip(rows, cases, strict=True) if "hmac_key" not in case])
    writer = TableWriter(folder := Folder(lake / "tables"))
    for row, head in zip(rows, (case["previous"] for case in cases), strict=True):
        if head:
            held, claims = [(1, head["sequence"])], {head["sequence"]: ids.message_hash(head["id"])}
            outline = Outline(held, held, held, claims=claims, is_chain=True)
            writer.add(
                parquet.OUTLINES, (str(LogPath("ssb_messages", row.author.hex(), 0)), outline.encode())
            )
    seeded = versions.Version(1, files={file.name: file for file in writer.close()})
    versions.commit(folder, seeded, versions.derived_files(folder))

    report = logferry.spark.audit(spark, lake)
    plain = [(row, case) for row, case in zip(rows, cases, strict=True) if "hmac_key" not in case]
    verified = logferry.spark.read(spark, lake, "ssb_messages", partial=True).collect()
    assert sorted(row.hash for row in verified) == sorted(case["id"] for _, case in plain if case["valid"])
    assert all(row.type or row.content.startswith('"') for row in verified)
    assert {f.author for f in report.findings} == {ids.feed_id(r.author) for r, c in plain if not c["valid"]}


def test_a_network_with_a_signing_key(spark, tmp_path, cases):
    [case] = [case for case in cases if "hmac_key" in case]
    publish_feed(Hub(tmp_path, "hub"), [row_of(0, case), *feed("ann", 1)])
    spark.conf.set(SIGNING_KEY, case["hmac_key"])
    try:
        assert found(logferry.spark.audit(spark, tmp_path)) == {("forged", id_of("ann"), 1)}
    finally:
        spark.conf.unset(SIGNING_KEY)
    assert [row["hash"] for row in rows_in(tmp_path / "tables", "entries")] == [case["id"]]
