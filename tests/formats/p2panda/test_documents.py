import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logferry.errors import UsageError
from logferry.formats.forks import ForkProof
from logferry.formats.p2panda import edits, entries, ids, operations, records
from logferry.formats.p2panda.documents import reduce, view_at
from logferry.formats.p2panda.operations import Action, Operation
from logferry.formats.p2panda.schemas import SYSTEM_SCHEMAS
from logferry.formats.p2panda.validation import Accepted, Invalid, Waits

from support.p2panda import Replica


@pytest.fixture
def alice():
    replica = Replica("alice")
    replica.note = replica.define(title="str", n="int", heat="float")
    replica.first = replica.create(replica.note, title="one", n=1, heat=20)
    return replica


def test_a_document_is_created_updated_pinned_and_deleted(alice):
    assert Replica(held=alice.records()).schema(alice.note.id) == alice.note
    second = alice.update(alice.first, n=2)
    document = alice.documents()[alice.first]
    assert (document.view_id, document.fields) == ((second,), {"title": "one", "n": 2, "heat": 20.0})
    assert type(document.fields["heat"]) is float

    deleted = alice.publish(edits.delete(document))
    assert alice.documents()[alice.first][2:4] == ((deleted,), None)
    assert view_at((alice.first,), alice.operations.get, alice.schema).fields["n"] == 1
    with pytest.raises(UsageError, match="is deleted"):
        alice.update(alice.first, n=3)


def test_relations_take_ids_and_view_ids_as_documents_give_them(alice):
    kinds = ["relation", "relation_list", "pinned_relation", "pinned_relation_list"]
    schema = alice.define("link", **{kind: f"{kind}({alice.note.id})" for kind in kinds})
    first, view = alice.first, alice.documents()[alice.first].view_id
    link = alice.create(schema, **dict(zip(kinds, [first, [first, first], view, [view]], strict=True)))
    expected = dict(zip(kinds, [first, [first, first], [first], [[first]]], strict=True))
    assert alice.documents()[link].fields == expected
    with pytest.raises(UsageError, match="not of the type pinned_relation"):
        alice.update(link, pinned_relation=[])


@settings(max_examples=20)
@given(st.integers())
def test_writers_who_edit_apart_and_meet_in_any_order_show_one_view(seed):
    rng = random.Random(seed)
    writers = [Replica(name) for name in "abc"]
    document_id = writers[0].create(writers[0].define(), title="", n=0)

    def hear(listener, speaker):
        for record in rng.sample(speaker.records(), len(speaker.records())):
            listener.add(record)

    for writer in writers:
        hear(writer, writers[0])
    for step in range(12):
        rng.choice(writers).update(document_id, **rng.choice([{"n": step}, {"title": str(step)}]))
        if rng.random() < 0.4:
            hear(*rng.sample(writers, 2))
    for listener in writers:
        for speaker in rng.sample(writers, 3):
            hear(listener, speaker)

    document, *others = (writer.documents()[document_id] for writer in writers)
    assert others == [document, document]
    assert len(document.order) == 13
    for place, own_id in enumerate(document.order):
        assert set(writers[0].operations[own_id].previous) <= set(document.order[:place])


def test_a_long_history_needs_no_recursion():
    chain = [entries.id_of(n.to_bytes(32)) for n in range(5000)]
    history = {chain[0]: Operation(Action.CREATE, "blob_v1", (), {})}
    for n in range(1, len(chain)):
        history[chain[n]] = Operation(Action.UPDATE, "blob_v1", (chain[n - 1],), {"length": n})
    assert view_at((chain[-1],), history.get, lambda _: None).fields == {"length": 4999}


def test_a_misfit_taken_before_its_schema_is_left_out_once_the_schema_is_known(alice):
    *definitions, create = alice.records()
    bob = Replica("bob", [create])
    misfit = bob.publish(Operation(Action.UPDATE, alice.note.id, (alice.first,), {"n": "text"}))
    bob.publish(Operation(Action.UPDATE, alice.note.id, (misfit,), {"title": "built on it"}))
    assert bob.verdicts == [Accepted(alice.first, is_checked=False)] * 3
    for record in bob.records():
        alice.add(record)
    for record in definitions:
        bob.add(record)
    assert Invalid("field n is not of the type int") in alice.verdicts
    assert bob.documents() == alice.documents()


def test_reduction_leaves_out_orphans_and_operations_that_join_two_documents(alice):
    other, before = alice.create(alice.note, title="two", n=2, heat=0.5), list(alice.documents().values())
    both, absent = tuple(sorted([alice.first, other])), entries.id_of(bytes(32))
    strays = [
        Operation(Action.DELETE, alice.note.id, both, {}),
        Operation(Action.DELETE, alice.note.id, (absent, alice.first), {}),
        Operation(Action.DELETE, "blob_v1", (alice.first,), {}),
    ]
    keyed = {entries.id_of(bytes([n]) * 32): stray for n, stray in enumerate(strays, 1)}
    assert reduce(alice.operations | keyed, alice.schema) == before
    assert view_at(both, alice.operations.get, alice.schema) is None


def test_a_schema_id_pins_its_definition(alice):
    name, (definition,) = ids.parse_schema_id(alice.note.id)
    renamed = alice.update(definition, name="memo")
    assert alice.schema(alice.note.id) == alice.note
    assert alice.schema(ids.schema_id_of("memo", (renamed,))).fields == alice.note.fields
    assert alice.schema(ids.schema_id_of(name, (renamed,))) is None
    assert alice.schema(ids.schema_id_of(name, (alice.first,))) is None
    assert Replica(held=alice.records()[1:]).schema(alice.note.id) is None


@pytest.mark.parametrize(
    ("name", "description", "fields", "reason"),
    [
        ("x", "", {"a": "int"}, "2 to 64 letters"),
        ("ok", "é" * 257, {"a": "int"}, "256 characters"),
        ("ok", "", {}, "at least one field"),
        ("ok", "", {"a": "int", "1b": "int"}, "must be a letter"),
        ("ok", "", {"a": "integer"}, "the types are bool, int"),
        ("ok", "", {"a": "relation(note)"}, "neither a system schema"),
        ("ok", "", {f"a{n}": "int" for n in range(1025)}, "1024 fields"),
    ],
)
def test_a_bad_schema_is_refused_before_anything_is_published(name, description, fields, reason):
    published = []
    with pytest.raises(UsageError, match=reason):
        edits.define_schema(name, description, fields, published.append)
    assert published == []


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({}, "at least one field"),
        ({"colour": "red"}, "no field colour"),
        ({"n": True}, "not of the type int"),
        ({"n": 2**63}, "64-bit integer"),
        ({"heat": 2**53 + 1}, "not of the type float"),
        ({"title": None}, "not of the type str"),
        ({"title": "\ud800"}, "not valid Unicode"),
        ({"title": "x" * (1 << 20)}, "the limit is"),
    ],
)
def test_a_bad_update_is_refused_with_the_cause(alice, fields, reason):
    with pytest.raises(UsageError, match=reason):
        alice.update(alice.first, **fields)


def test_a_blob_is_pieces_of_limited_size(alice):
    piece = alice.create(SYSTEM_SCHEMAS["blob_piece_v1"], data=bytes(256_000))
    blob = alice.create(SYSTEM_SCHEMAS["blob_v1"], length=256_000, mime_type="image/png", pieces=[[piece]])
    assert alice.documents()[blob].fields["pieces"] == [[piece]]
    with pytest.raises(UsageError, match="type/subtype"):
        alice.update(blob, mime_type="a picture")
    with pytest.raises(UsageError, match="256000 bytes"):
        alice.update(piece, data=bytes(256_001))


def test_a_gap_waits_and_a_wrong_link_proves_a_fork(alice):
    bob = Replica(held=alice.records())
    for n in range(3):
        alice.update(alice.first, n=n)
    *_, first, second, third, fourth = alice.records()
    assert (bob.add(third), bob.add(second)) == (Waits(second.id), Accepted(alice.first, True))
    assert bob.height(first.entry.log) == 3

    payload = operations.encode(fourth.operation)
    for wrong in (1, 3):
        hashes = {1: first.entry.hash, 3: third.entry.hash, wrong: bytes(32)}
        entry = entries.sign(alice.key, first.entry.log_id, 4, hashes.get, payload)
        proof = bob.add(records.decode(entry.encoded, payload))
        assert (type(proof), proof.position) == (ForkProof, wrong)


def test_delivery_keeps_a_log_s_order_where_the_graph_does_not_ask_for_it(alice):
    for n in range(6):
        alice.publish(Operation(Action.UPDATE, alice.note.id, (alice.first,), {"n": n}))
    ordered = records.in_delivery_order(reversed(alice.records()))
    assert [record.entry.seq for record in ordered[-7:]] == list(range(1, 8))
