"""p2panda's entries and documents, from a home to Spark's tables."""

import json
import math
import shutil

import pytest

import logferry.spark
from logferry import Node
from logferry.formats.p2panda import edits, entries
from logferry.formats.p2panda.texts import for_json

from support.lakes import Hub
from support.p2panda import Replica, expected_fields, line_of, vectors
from support.spark import all_tables, sunk
from support.statements import publish_documents


def imported(home, lines):
    node = Node(home)
    (path := home / "lines.jsonl").write_text("\n".join(lines))
    node.import_file(path, format="p2panda")
    return node


def test_the_documents_table_equals_the_public_vectors(spark, tmp_path):
    lines, lake = [json.dumps(row) for row in vectors("entries")], tmp_path / "lake"
    with imported(tmp_path / "one", lines[:40]) as one, imported(tmp_path / "two", lines) as two:
        one.log("readings").append({"n": 1})
        assert [one.export(lake), two.export(lake), two.export(lake)] == [41, 64, 0]
    report = logferry.spark.audit(spark, lake)
    assert (report.entries, report.logs, report.findings) == (65, 35, [])
    assert logferry.spark.audit(spark, lake, expect=report.digest).checked == 0

    found = {row.document_id: row for row in logferry.spark.sql(spark, lake, "FROM documents").collect()}
    assert len(found) == len(vectors("documents"))
    for expected in vectors("documents"):
        row, fields = found[expected["document_id"]], expected_fields(expected)
        assert (row.schema_id, row.deleted) == (expected["schema_id"], expected["deleted"])
        assert row.view_id == "_".join(expected["view_id"])
        assert json.loads(row.fields_json or "{}") == {
            name: for_json(value) for name, value in fields.items()
        }
        assert {name: row.fields[name] for name in fields} == fields
    hashes = logferry.spark.sql(spark, lake, "SELECT hash FROM entries WHERE format = 'p2panda'").collect()
    assert sorted(row.hash for row in hashes) == sorted(row["entry_hash"] for row in vectors("entries"))

    shutil.rmtree(lake / "manifests" / two.id)
    shutil.rmtree(lake / "tables")
    assert [finding.kind for finding in logferry.spark.audit(spark, lake, expect=report.digest).findings] == [
        "rollback"
    ]


def test_fields_are_typed_by_their_schema_and_later_edits_arrive(spark, tmp_path):
    lake = tmp_path / "lake"
    with Node(tmp_path / "hub") as hub:
        one, other = (
            hub.define_schema("one", {"v": "float"}),
            hub.define_schema("other", {"v": "bytes", "V": "int"}),
        )
        document = hub.create_document(one, {"v": 1})
        hub.create_document(other, {"v": b"\xff", "V": 7})
        hub.export(lake)
        both = logferry.spark.read(spark, lake, other).select("fields.v", "fields.V_2")
        assert both.collect() == [(b"\xff", 7)]
        hub.update_document(document.id, {"v": -math.inf})
        assert hub.export(lake) == 1
    assert [row.fields.v for row in logferry.spark.read(spark, lake, one).collect()] == [-math.inf]
    assert (
        logferry.spark.read(spark, lake, "documents").schema["fields"].dataType["v"].dataType.typeName()
        == "string"
    )


@pytest.fixture
def history():
    alice = Replica("alice")
    schema = alice.define()
    one, other = (alice.create(schema, title=title, n=0) for title in ("one", "other"))
    alice.update(one, n=1)
    return alice, one, other


def test_a_hubs_lies_and_an_authors_fork_are_found_and_change_no_other_view(spark, tmp_path, history):
    alice, one, other = history
    lake, edit = tmp_path / "lake", alice.logs[alice.key.public, 3][1]
    twin = Replica("alice", alice.records())
    alice.update(other, n=2)
    twin.update(other, n=3)
    with imported(tmp_path / "honest", map(line_of, [*alice.records(), *twin.records()])) as honest:
        honest.export(lake)
    bob = Replica("bob", alice.records())
    unfit = edits.update(alice.schema(edit.operation.schema_id), alice.documents()[one], {"n": 5})
    signed = edits.sign(bob.key, unfit._replace(fields={"n": "five"}), bob)
    forged = edit._replace(entry=entries.decode(edit.entry.encoded[:-64] + bytes(64)))
    damaged = edit._replace(payload=edit.payload[:-1] + b"\x09")
    cat = Replica("cat", twin.records())
    cat.update(other, n=4)  # on an edit that the fork withholds
    unbuilt = cat.logs[cat.key.public, 0][0]
    publish_documents(Hub(lake, "liar"), [edit, forged, damaged, signed, unbuilt])

    report = logferry.spark.audit(spark, lake)
    assert [finding.kind for finding in report.findings] == [
        "fork",
        "invalid",
        "forged",
        "damaged",
        "unlinked",
    ]
    assert (report.findings[0].author, report.findings[0].seq) == (alice.key.public.hex(), 2)
    assert report.entries == 8
    rows = logferry.spark.read(spark, lake, edit.operation.schema_id).collect()
    assert {row.fields.title: row.fields.n for row in rows} == {"one": 1, "other": 0}


def test_a_lost_segment_is_found_with_the_gap_that_it_leaves(spark, tmp_path, history):
    alice, one, _ = history
    lake = tmp_path / "lake"
    publish_documents(Hub(lake, "first"), alice.records()).unlink()
    alice.update(one, n=2)
    publish_documents(Hub(lake, "second"), [alice.logs[alice.key.public, 3][2]])
    report = logferry.spark.audit(spark, lake)
    of_that_log = [
        (f.kind, f.seq, f.last_seq) for f in report.findings if "log 3:" in f.detail or not f.author
    ]
    assert of_that_log == [("missing", None, None), ("missing", 1, 2), ("gap", 1, 2), ("unlinked", 3, 3)]
    assert report.entries == 0


def test_operations_are_audited_once_compacted_and_streamed(spark, tmp_path, history):
    alice, one, _ = history
    hub, published = Hub(lake := tmp_path / "lake", "hub"), alice.records()
    publish_documents(hub, published)
    assert len(sunk(logferry.spark.read_stream(spark, lake, "documents"), tmp_path / "job")) == 6
    bob = Replica("bob", published)
    bob.update(one, n=2)
    cat = Replica("cat", bob.records())
    cat.update(one, title="by a third")
    publish_documents(hub, [each for each in cat.records() if each not in published])
    report = logferry.spark.audit(spark, lake)
    assert (report.checked, report.rebuilt_because, report.findings) == (2, None, [])
    streamed = sunk(logferry.spark.read_stream(spark, lake, "documents"), tmp_path / "job")
    assert sorted(row.hash for row in streamed) == sorted(each.id.hex() for each in cat.records())

    before = all_tables(lake / "tables")
    assert logferry.spark.compact(spark, lake).merged == 2 and not list(lake.glob("segments/*/*"))
    assert logferry.spark.audit(spark, lake, full=True).digest == report.digest
    assert all_tables(lake / "tables") == before
    rows = logferry.spark.read(spark, lake, published[-1].operation.schema_id).collect()
    assert {row.fields.title: row.fields.n for row in rows} == {"by a third": 2, "other": 0}
