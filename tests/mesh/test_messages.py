"""The link's own messages. The bytes here are the wire format, so they may never change."""

from hashlib import blake2b

import cbor2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from logferry.errors import Violation
from logferry.formats import varu64
from logferry.formats.scopes import Scope
from logferry.formats.topics import LogName
from logferry.mesh import messages as m
from logferry.mesh.catalog import Catalog
from logferry.protocols.p2panda.messages import Terminal

KEY = bytes(range(32))
HEAD = [KEY, "t", 0, bytes(16), 3, 2, 1, 3, 0, None]
INTERESTS = m.Interests(frozenset([Scope(None, KEY)]), frozenset([Scope("t")]))
SCOPES = f"8182f65820{KEY.hex()} 81826174f6"
WIRE = {
    f"86 1840 01 816473657473 f5 {SCOPES}": m.Hello(True, INTERESTS, 1, ("sets",)),
    f"83 1841 {SCOPES}": INTERESTS,
    f"82 1842 818a 5820{KEY.hex()} 6174 00 50{'00' * 16} 0302010300f6": m.Heads(
        [m.Head(LogName(KEY, "t"), *HEAD[3:])]
    ),
    "81 1843": m.Listed(),
    "82 1844 f6": m.Settled(None),
    "82 1845 626e6f": m.Failed("no"),
    "83 1845 626e6f f5": m.Failed("no", may_pass=True),
    "84 1846 01 02 81 4482181a00": m.Ranges((1, 2), [Terminal(0)]),
    f"86 1848 5820{'ff' * 32} 01 02 03 81 5820{KEY.hex()}": m.Secret(b"\xff" * 32, 1, 2, 3, (KEY,)),
}


def framed(body):
    return varu64.encode(len(body)) + body


def read(items):
    return list(m.MessageReader().receive(framed(cbor2.dumps(items))))


@pytest.mark.parametrize("step", [1, 7, 1000])
def test_the_bytes_of_each_message(step):
    data, reader = b"".join(framed(bytes.fromhex(text)) for text in WIRE), m.MessageReader()
    assert b"".join(map(m.encode, WIRE.values())) == data
    heard = [each for at in range(0, len(data), step) for each in reader.receive(data[at : at + step])]
    assert [(type(each), each) for each in heard] == [(type(each), each) for each in WIRE.values()]


def test_a_later_release_can_add_types_items_and_features():
    assert read([99, "anything"]) == []
    assert read([64, 7, ["new", 1], False, [], [["t", None, "more"]], "more"]) == [
        m.Hello(False, m.Interests(frozenset(), INTERESTS.wants), 7, ("new",))
    ]


@pytest.mark.parametrize(
    ("at", "value"),
    [(0, b"short"), (1, "Not A Topic"), (2, -1), (3, b""), (4, 4), (5, 2**63), (7, 1.5), (9, 2)],
)
def test_an_impossible_head_is_refused(at, value):
    with pytest.raises(Violation, match="malformed head"):
        read([66, [[*HEAD[:at], value, *HEAD[at + 1 :]]]])


@pytest.mark.parametrize(
    ("start", "limit"),
    [(b"", 64 << 20), (b"\x82\x18\x42", 64 << 10), (b"\x84\x02", 1 << 20), (b"\x83\x0a", 64 << 20)],
)
def test_a_large_message_is_refused_before_it_has_come(start, limit):
    assert not list(m.MessageReader().receive(varu64.encode(limit) + start))
    with pytest.raises(Violation, match=f"the limit is {limit} "):
        list(m.MessageReader().receive(varu64.encode(limit + 1) + start))


@pytest.mark.parametrize(("at", "value"), [(0, b"short"), (1, 2**63), (2, -1), (3, 2**40), (4, ["text"])])
def test_an_impossible_secret_is_refused(at, value):
    fields = [KEY, 1, 2, 3, [KEY]]
    with pytest.raises(Violation, match="malformed message of type 72"):
        read([72, *fields[:at], value, *fields[at + 1 :]])


def test_the_most_barred_keys_fit_one_message():
    largest = m.Secret(KEY, m.MAX_SERIAL, m.MAX_SERIAL, m.MAX_GRACE_SECONDS, (KEY,) * m.MAX_BARRED)
    assert list(m.MessageReader().receive(m.encode(largest))) == [largest]


def test_a_peers_text_cannot_steer_a_terminal():
    assert read([69, "a\x1b[2J\nb"]) == [m.Failed("a?[2J?b")]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.binary(), st.lists, max_leaves=8
)


@given(st.integers(63, 71), st.lists(VALUES, max_size=6))
def test_any_message_is_understood_ignored_or_refused(kind, fields):
    try:
        assert len(read([kind, *fields])) == (64 <= kind <= 70)
    except Violation as error:
        assert error.rule in ("malformed-message", "unknown-message")


def test_what_stands_for_a_log_in_reconciliation(peer):
    alice = peer("alice")
    alice.append([b"one", b"two"])
    log, everything = alice.log(), m.Interests(frozenset([Scope()]), frozenset([Scope()]))
    [item] = Catalog(KEY).shared(everything, everything, alice.store).logs
    state = alice.key.public + log.name.key.log_id.to_bytes(8) + (2).to_bytes(8) + bytes(8) + log.head
    assert item.lift == blake2b(state, digest_size=16).digest()
    assert item.value == int.from_bytes(item.lift[:8]) | 1
