import contextlib
import subprocess
import sys

import cbor2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logferry.formats import bamboo
from logferry.formats.keys import KeyPair
from logferry.formats.p2panda import entries, ids, operations
from logferry.formats.p2panda.operations import MAX_OPERATION_BYTES, Action, Operation
from logferry.formats.varu64 import Malformed

LOW, HIGH = (entries.id_of(bytes([byte]) * 32) for byte in (1, 2))
CREATE = bytes.fromhex("840100") + cbor2.dumps("blob_v1")

some_ids = st.binary(min_size=32, max_size=32).map(entries.id_of)
view_ids = st.sets(some_ids, min_size=1, max_size=3).map(sorted)
values = st.one_of(
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False),
    st.text(),
    st.binary(),
    st.lists(some_ids, max_size=3),
    st.lists(view_ids, max_size=3),
)


def with_value(value):
    return CREATE + b"\xa1\x61a" + value


@settings(max_examples=60)
@given(view_ids, st.dictionaries(st.sampled_from(["Z", "aa", "b", "b_1"]), values))
def test_operations_round_trip_with_their_types(previous, fields):
    operation = Operation(Action.UPDATE, "blob_v1", tuple(previous), fields)
    decoded = operations.decode(operations.encode(operation))
    assert decoded == operation
    assert all(type(decoded.fields[name]) is type(value) for name, value in fields.items())


@pytest.mark.parametrize(
    ("value", "written"), [(1.0, "f93c00"), (100000.0, "fa47c35000"), (3.1, "fb4008cccccccccccd")]
)
def test_floats_take_their_shortest_exact_form(value, written):
    operation = Operation(Action.CREATE, "blob_v1", (), {"a": value})
    assert operations.encode(operation) == with_value(bytes.fromhex(written))


def test_longer_forms_are_accepted():
    data = b"\x9f\x18\x01\x00" + cbor2.dumps("blob_v1") + b"\xbf\x61a\x19\x00\x07\xff\xff"
    assert operations.decode(data) == Operation(Action.CREATE, "blob_v1", (), {"a": 7})


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (with_value(b"\x01") + b"\x00", "bytes follow"),
        (with_value(b"\x81" * 100_000), "depth"),
        (with_value(b"\xc2\x41\x01"), "tag"),
        (with_value(b"\xd9\x03\xe7\x01"), "tag"),
        (with_value(b"\x9b" + b"\x7f" * 8), "CBOR is refused"),
        (with_value(b"\x5b" + b"\x7f" * 8), "CBOR is refused"),
        (with_value(b"\x61\xff"), "CBOR is refused"),
        (with_value(cbor2.dumps(bytes(MAX_OPERATION_BYTES))), "the limit is"),
        (with_value(b"\xf7"), "is not a bool"),
        (with_value(b"\xa0"), "is not a bool"),
        (with_value(cbor2.dumps([[HIGH, LOW]])), "is not a bool"),
        (with_value(cbor2.dumps([LOW, [HIGH]])), "is not a bool"),
        (CREATE + cbor2.dumps({"a\n": 1}), "not a field name"),
        (CREATE + cbor2.dumps({f"a{n:04}": 1 for n in range(1025)}), "the limit is 1024"),
        (cbor2.dumps([True, 0, "blob_v1", {}]), "version"),
        (cbor2.dumps([1, False, "blob_v1", {}]), "action"),
        (cbor2.dumps([1, 2, "blob_v1", [LOW, LOW]]), "`previous`"),
        (cbor2.dumps([1, 2, "blob_v1", [LOW.hex()]]), "`previous`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_operations_are_refused_with_the_cause(data, reason):
    with pytest.raises(Malformed, match=reason):
        operations.decode(data)


@settings(max_examples=300)
@given(st.integers(0, 200), st.binary(min_size=1, max_size=3))
def test_damaged_operations_raise_nothing_but_malformed(at, noise):
    data = operations.encode(Operation(Action.UPDATE, "blob_v1", (LOW,), {"a": [[LOW, HIGH]], "b": 1.5}))
    at %= len(data)
    with contextlib.suppress(Malformed):
        decoded = operations.decode(data[:at] + noise + data[at + 1 :])
        assert operations.decode(operations.encode(decoded))[:3] == decoded[:3]


def test_schema_ids_are_parsed_from_the_right_and_sorted_as_the_reference_node_does():
    assert ids.parse_schema_id(f"a_v1_{LOW.hex()}_{HIGH.hex()}") == ("a_v1", (LOW, HIGH))
    expected = (*ids.SYSTEM_SCHEMA_IDS, f"aa_{LOW.hex()}", f"aa_{HIGH.hex()}", f"aaB_{LOW.hex()}")
    assert ids.in_wire_order(sorted(expected * 2)) == expected


@pytest.mark.parametrize(
    "text", ["", "note", "note_v1", LOW.hex(), f"a_{LOW.hex()}", f"aa_{HIGH.hex()}_{LOW.hex()}", "a" * 9000]
)
def test_other_schema_ids_are_refused(text):
    with pytest.raises(Malformed):
        ids.parse_schema_id(text)


def test_neither_format_takes_the_other_s_entries():
    key = KeyPair(bytes(32))
    ours, theirs = bamboo.sign(key, 0, 1, None, b"x"), entries.sign(key, 0, 1, None, b"x")
    assert isinstance(theirs, bamboo.Entry)
    assert (theirs.matches(b"x"), theirs.matches(b"y"), theirs.is_signed()) == (True, False, True)
    for decode, data in [
        (entries.decode, ours.encoded),
        (bamboo.decode, theirs.encoded),
        (entries.decode, b"\x01" + theirs.encoded[1:]),
    ]:
        with pytest.raises(Malformed):
            decode(data)


def test_the_largest_entry_has_the_stated_size():
    seq = (3**41 - 1) // 2
    entry = entries.sign(KeyPair(bytes(32)), 2**64 - 1, seq, lambda _: bytes(32), b"")
    assert len(entry.encoded) + 8 == entries.MAX_ENTRY_BYTES  # a payload's size can take 8 bytes more


def test_p2panda_needs_no_numpy():
    code = "import sys; sys.modules['numpy'] = None; import logferry.protocols.p2panda"
    subprocess.run([sys.executable, "-c", code + ", logferry.formats.p2panda.edits"], check=True)
