"""p2panda's entries and documents, from a home to Spark's tables."""

import json
import math
import shutil

import pytest

import logferry.spark
from logferry import Node
from logferry.formats.p2panda import edits
from logferry.formats.p2panda.texts import for_json
from logferry.lake import manifests, marker, p2panda

from support.logs import key_of
from support.p2panda import Replica, expected_fields, line_of, vectors


def imported(home, lines):
    node = Node(home)
    (path := home / "lines.jsonl").write_text("\n".join(lines))
    node.import_file(path, format="p2panda")
    return node


def publish(lake, hub, rows):
    """As a hub that says what it likes. Each row is a record and the document that it is said to belong to."""
    part, key = marker.create_lake(lake).child(p2panda.FOLDER), key_of(hub)
    cells = [p2panda.Row(claim, 1, record.entry.encoded, record.payload) for record, claim in rows]
    segment = p2panda.write(part, key.public.hex(), cells)
    part.write(*manifests.sign(manifests.Manifest(key.public.hex(), "0" * 16, 1, [], [segment], {}), key))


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

    shutil.rmtree(lake / p2panda.FOLDER / "manifests" / two.id)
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
    forged = edit._replace(entry=edit.entry._replace(encoded=edit.entry.encoded[:-64] + bytes(64)))
    damaged = edit._replace(payload=edit.payload[:-1] + b"\x09")
    publish(lake, "liar", [(edit, other), (forged, one), (damaged, one), (signed, one)])

    report = logferry.spark.audit(spark, lake)
    assert [finding.kind for finding in report.findings] == [
        "fork",
        "invalid",
        "forged",
        "damaged",
        "unlinked",
    ]
    assert (report.findings[0].author, report.findings[0].seq) == (alice.key.public.hex(), 2)
    assert report.entries == 7
    rows = logferry.spark.read(spark, lake, edit.operation.schema_id).collect()
    assert {row.fields.title: row.fields.n for row in rows} == {"one": 1, "other": 0}


def test_a_lost_segment_is_found_with_the_gap_that_it_leaves(spark, tmp_path, history):
    alice, one, _ = history
    lake = tmp_path / "lake"
    publish(lake, "first", [(record, alice.places[record.id].document_id) for record in alice.records()])
    [segment] = (lake / p2panda.FOLDER).glob("segments/*/*")
    segment.unlink()
    alice.update(one, n=2)
    publish(lake, "second", [(alice.logs[alice.key.public, 3][2], one)])
    report = logferry.spark.audit(spark, lake)
    assert [(f.kind, f.seq, f.last_seq) for f in report.findings] == [("missing", None, None), ("gap", 1, 2)]
    assert report.entries == 0
