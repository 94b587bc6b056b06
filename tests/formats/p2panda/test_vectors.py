import random
from functools import cache

import pytest

from logferry.formats.forks import ForkProof
from logferry.formats.keys import KeyPair
from logferry.formats.p2panda import entries, operations
from logferry.formats.p2panda.operations import Action, Operation
from logferry.formats.p2panda.records import in_delivery_order
from logferry.formats.p2panda.validation import DUPLICATE, Accepted, judge
from logferry.formats.varu64 import Malformed

from support.p2panda import Replica, record_of, vectors

REASONS = {
    "signature altered": "signature is wrong",
    "entry cut short": "cut off",
    "payload hash differs": "size or hash",
    "version 2": "version is not 1",
    "action 3": "action is not",
    "field names unsorted": "not in order",
    "field name twice": "uplicate",
    "null value": "is not a bool",
    "integer above i64": "is not a bool, 64-bit integer",
    "create with previous": "items that its action needs",
    "update with empty previous": "`previous` is not",
    "unknown system schema": "neither a system schema",
    "create lacks a schema field": "is missing",
    "value has the wrong type": "not of the type",
    "previous unsorted": "`previous` is not",
    "delete with fields": "items that its action needs",
    "previous spans two documents": "more than one document",
    "schema differs from the document": "not its document's",
    "log belongs to another document": "belongs to another document",
    "second log for one author and document": "already writes this document",
}


@cache
def full_replica():
    return Replica(held=map(record_of, vectors("entries")))


def from_hex(value):
    return [from_hex(item) for item in value] if isinstance(value, list) else bytes.fromhex(value)


def values_of(fields):
    readers = {"bool": bool, "int": int, "float": float, "str": str}
    return {name: readers.get(field["type"], from_hex)(field["value"]) for name, field in fields.items()}


def id_text(digest):
    return digest and entries.id_of(digest).hex()


def test_every_entry_decodes_to_its_parts_and_is_rebuilt_byte_for_byte():
    rows, hashes = vectors("entries"), {}
    assert len(rows) == 64
    for row in rows:
        entry, payload, decoded = record_of(row)
        parts = {
            "entry_hash": id_text(entry.hash),
            "public_key": entry.author.hex(),
            "log_id": entry.log_id,
            "seq_num": entry.seq,
            "skiplink": id_text(entry.lipmaa_link),
            "backlink": id_text(entry.backlink),
            "payload_size": entry.size,
            "payload_hash": id_text(entry.payload_hash),
            "signature": entry.signature.hex(),
        }
        assert parts == {name: row[name] for name in parts}

        previous, fields = tuple(from_hex(row["previous"] or [])), values_of(row["fields"] or {})
        operation = Operation(Action[row["action"].upper()], row["schema_id"], previous, fields)
        assert decoded == operation
        assert operations.encode(operation) == payload
        earlier = hashes.setdefault(entry.log, {})
        key = KeyPair(bytes.fromhex(row["private_key"]))
        assert entries.sign(key, entry.log_id, entry.seq, earlier.__getitem__, payload) == entry
        earlier[entry.seq] = entry.hash


def test_every_entry_is_accepted_into_its_document_and_then_is_a_duplicate():
    rows, replica = vectors("entries"), full_replica()
    assert replica.verdicts == [Accepted(bytes.fromhex(row["document_id"]), is_checked=True) for row in rows]
    assert {judge(record_of(row), replica) for row in rows} == {DUPLICATE}


@pytest.mark.parametrize("why", REASONS)
def test_every_invalid_row_is_refused_for_its_own_reason(why):
    [row] = [row for row in vectors("invalid") if row["why"] == why]
    try:
        reason = judge(record_of(row), full_replica()).reason
    except Malformed as error:
        reason = str(error)
    assert REASONS[why] in reason


def test_the_one_other_invalid_row_proves_a_fork():
    [row] = [row for row in vectors("invalid") if row["why"] not in REASONS]
    proof = judge(record_of(row), full_replica())
    assert isinstance(proof, ForkProof)
    assert (proof.position, proof.is_signed()) == (record_of(row).entry.seq, True)


@pytest.mark.parametrize("seed", range(4))
def test_every_document_has_its_order_view_and_fields_whatever_the_arrival_order(seed):
    arrivals = [record_of(row) for row in vectors("entries")]
    random.Random(seed).shuffle(arrivals)
    replica, rows = Replica(held=arrivals), vectors("documents")
    documents = replica.documents()
    assert len(documents) == len(rows) == 21
    for row in rows:
        document = documents[bytes.fromhex(row["document_id"])]
        assert (list(document.order), list(document.view_id)) == from_hex_pair(row), row["what"]
        assert (document.schema_id, document.is_deleted) == (row["schema_id"], row["deleted"])
        assert document.fields == (row["fields"] and values_of(row["fields"]))
        types = replica.schema(document.schema_id).fields
        assert all(types[name].kind == field["type"] for name, field in (row["fields"] or {}).items())


def from_hex_pair(row):
    return from_hex(row["order"]), from_hex(row["view_id"])


def test_in_delivery_order_nothing_waits_definitions_lead_and_deletes_come_last():
    arrivals = [record_of(row) for row in vectors("entries")] * 2
    random.Random(1).shuffle(arrivals)
    ordered = in_delivery_order(arrivals)
    replica = Replica(held=ordered)
    assert [verdict.is_checked for verdict in replica.verdicts] == [True] * 64
    are_deletes = [record.operation.action is Action.DELETE for record in ordered]
    assert are_deletes == sorted(are_deletes)
    for document in replica.documents().values():
        if not document.is_deleted:
            assert tuple(record.id for record in ordered if record.id in document.order) == document.order
