import contextlib

import cbor2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logferry.errors import Violation
from logferry.protocols.p2panda import codec, have
from logferry.protocols.p2panda import messages as m
from logferry.protocols.p2panda.stream import MessageReader

from support.p2panda import vectors

KEY = bytes(range(32))
BOUND = (KEY, 2**64 - 1)
MESSAGES = [
    m.Announce(5, ("schema_definition_v1", "blob_v1")),
    m.SyncRequest(0, 1, ("blob_v1",)),
    m.Entry(1, b"e" * 200, b"o" * 300),
    m.SyncDone(2**64 - 1, True),
    m.Have(0, [(KEY, 1, 2), (KEY, 300, 4), (bytes(32), 0, 1)]),
    m.EmptySet(0, True),
    m.LowerBound(0),
    m.Payload(0, (KEY, 1, 2)),
    m.Payload(0, (KEY, 1, 2), True, BOUND),
    m.EmptyPayload(0, BOUND),
    m.Done(0, m.ZERO),
    m.Fingerprint(0, bytes(16), BOUND),
    m.Terminal(0),
]
WIRE = b"".join(map(codec.encode, MESSAGES))


def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    return bytes.fromhex(value["hex"]) if isinstance(value, dict) else value


def expected(value):
    match plain(value):
        case [0, version, timestamp, schema_ids]:
            return m.Announce(timestamp, tuple(schema_ids), version)
        case [1, session, mode, schema_ids]:
            return m.SyncRequest(session, mode, tuple(schema_ids))
        case [2, *fields]:
            return m.Entry(*fields)
        case [3, *fields]:
            return m.SyncDone(*fields)
        case [10, session, authors]:
            return m.Have(session, [(key, *log) for key, logs in authors for log in logs])


def test_every_public_message_gives_its_result():
    rows = vectors("messages")
    assert (len(rows), sum(row["valid"] for row in rows)) == (16, 8)
    for row in rows:
        data = bytes.fromhex(row["hex"])
        if row["valid"]:
            assert list(MessageReader().receive(data)) == [expected(row["value"])]
            assert codec.encode(expected(row["value"])) == data
            continue
        with pytest.raises(Violation):
            codec.decode(data)
        with pytest.raises(Violation):
            list(MessageReader().receive(data))


@pytest.mark.parametrize("size", [1, 7, len(WIRE)])
def test_messages_are_found_however_the_bytes_are_cut(size):
    reader = MessageReader()
    found = [message for at in range(0, len(WIRE), size) for message in reader.receive(WIRE[at : at + size])]
    assert (found, reader.is_between_messages) == (MESSAGES, True)
    assert list(reader.receive(WIRE + WIRE[:3])) == MESSAGES
    assert not reader.is_between_messages


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (cbor2.dumps([2, 0, b"e", None]), m.Entry(0, b"e", None)),
        (cbor2.dumps([2, 0, b"e"]), m.Entry(0, b"e", None)),
        (cbor2.dumps([24, 0, [KEY.hex(), 1, 99]]), m.Done(0, (KEY, 1))),
        (cbor2.dumps([10, 0, [[KEY.hex(), [[1, 2]]]]]), m.Have(0, [(KEY, 1, 2)])),
        (cbor2.dumps([0, 1, 5, ["blob_v1", "schema_definition_v1", "blob_v1"]]), MESSAGES[0]),
        (cbor2.dumps([0, 2, 5, ["a later kind of id"]]), m.Announce(5, (), 2)),
        (cbor2.dumps([0, 2, 5, ["blob_v1"], ["a later filter"]]), m.Announce(5, (), 2)),
        (cbor2.dumps([0, 2, 5]), m.Announce(5, (), 2)),
        (cbor2.dumps([10, 0, [[KEY, [[1, 2]]]]], indefinite_containers=True), m.Have(0, [(KEY, 1, 2)])),
        (b"\x9f\x18\x02\x00\x5f\x41a\x41b\xff\x40\xff", m.Entry(0, b"ab", b"")),
    ],
)
def test_other_spellings_are_accepted(data, message):
    assert list(MessageReader().receive(data * 2)) == [message] * 2


def test_schemas_are_written_in_the_reference_node_s_order():
    message = m.Announce(5, ("blob_v1", "schema_definition_v1", "blob_v1"))
    assert cbor2.loads(codec.encode(message))[3] == ["schema_definition_v1", "blob_v1"]


@pytest.mark.parametrize(
    "items",
    [
        [3, True, True],
        [3, -1, True],
        [3, 2**64, True],
        [3, 0, 1],
        [True, 0, 0, ["blob_v1"]],
        [1, 0, 0, ["note"]],
        [1, 0, 0, [7]],
        [0, 1, 0],
        [0, True, 0, []],
        [0, 1, 0, ["blob_v1"] * 4097],
        [25, 0, bytes(15), [KEY, 0, 0]],
        [24, 0, [KEY[1:], 0, 0]],
        [22, 0, [KEY, 0, 1], True],
        [26, 0, {}],
        [10, 0, [[KEY, 1, 2]]],
        [10, 0, [[KEY, [[1, -2]]]]],
        [10, 0, [["z" * 64, []]]],
        [10, 0, [], 0],
        3,
    ],
    ids=lambda items: str(items)[:30],
)
def test_misshapen_messages_are_refused(items):
    for read in (codec.decode, lambda data: list(MessageReader().receive(data))):
        with pytest.raises(Violation, match="malformed-message"):
            read(cbor2.dumps(items))


@pytest.mark.parametrize(
    ("start", "reason"),
    [
        (b"\x84\x02\x00\x5a\x00\x10\x00\x00", "more than 1048576 bytes"),
        (b"\x84\x00\x01\x00\x9a\x00\x10\x00\x00", "more than 1048576 bytes"),
        (b"\x83\x0a\x00\x9a\x04\x00\x00\x00", "more than 67108864 bytes"),
        (b"\x83\x0a" + b"\x81" * 8, "nested more than 8"),
        (b"\x83\x03\xff", "ends an array"),
    ],
)
def test_a_limit_is_enforced_before_the_rest_arrives(start, reason):
    with pytest.raises(Violation, match=reason):
        list(MessageReader().receive(start))


def test_a_have_may_be_larger_than_other_messages_up_to_its_own_limit(monkeypatch):
    message = m.Have(0, [(n.to_bytes(32), 0, 1) for n in range(28_000)])
    data = codec.encode(message)
    assert len(data) > codec.MAX_MESSAGE_BYTES
    assert list(MessageReader().receive(data)) == [message]
    monkeypatch.setattr(have, "MAX_HAVE_LOGS", 100)
    with pytest.raises(Violation, match="more than 100 logs"):
        codec.decode(data)


@settings(max_examples=400)
@given(st.sampled_from(MESSAGES), st.integers(0, 100), st.binary(max_size=3))
def test_damaged_messages_raise_nothing_but_violations(message, at, noise):
    data = codec.encode(message)
    at %= len(data)
    damaged = data[:at] + noise + data[at + 1 :]
    with contextlib.suppress(Violation):
        list(MessageReader().receive(damaged))
    with contextlib.suppress(Violation):
        decoded = codec.decode(damaged)
        assert list(MessageReader().receive(damaged)) == [decoded]
