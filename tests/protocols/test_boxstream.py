import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nacl.secret import SecretBox

from logferry.errors import UsageError, Violation
from logferry.protocols.boxstream import BoxStream
from logferry.protocols.handshake import SessionKeys

KEY = b"k" * 32
UNUSED = b"u" * 32, b"u" * 24


def secretbox(nonce, message):
    return SecretBox(KEY).encrypt(message, bytes.fromhex(nonce).rjust(24, b"\0")).ciphertext


def chunk(header_nonce, body_nonce, length, plain):
    """One chunk by the format's description. Nonces and the length are hex."""
    body = secretbox(body_nonce, plain)
    return secretbox(header_nonce, bytes.fromhex(length) + body[:16]) + body[16:]


def sender(nonce="01fe"):
    return BoxStream(SessionKeys(b"", KEY, bytes.fromhex(nonce).rjust(24, b"\0"), *UNUSED))


def receiver(nonce="01fe"):
    return BoxStream(SessionKeys(b"", *UNUSED, KEY, bytes.fromhex(nonce).rjust(24, b"\0")))


HELLO = chunk("01fe", "01ff", "0005", b"hello")
FULL = chunk("0200", "0201", "1000", b"x" * 4096)
REST = chunk("0202", "0203", "0001", b"y")
GOODBYE = secretbox("0204", bytes(18))


def broken_rule(data):
    with pytest.raises(Violation) as caught:
        receiver().open(data)
    return caught.value.rule


def test_sealing_gives_the_transcript():
    box = sender()
    assert box.seal(b"hello") == HELLO
    assert box.seal(b"") == b""
    assert box.seal(b"x" * 4096 + b"y") == FULL + REST
    assert box.goodbye() == GOODBYE


@pytest.mark.parametrize("step", [1, 33, 10_000])
@pytest.mark.parametrize("extra", [b"", b"ignored" * 10])
def test_opening_the_transcript(step, extra):
    box, wire = receiver(), HELLO + FULL + REST + GOODBYE + extra
    plain = b"".join(box.open(wire[at : at + step]) for at in range(0, len(wire), step))
    assert plain == b"hello" + b"x" * 4096 + b"y"
    assert box.ended


def test_bytes_left_over_wait_for_the_rest_of_their_chunk():
    box = receiver()
    assert box.open(HELLO + FULL[:-1]) == b"hello"
    assert box.open(FULL[-1:] + REST + GOODBYE[:-1]) == b"x" * 4096 + b"y"
    assert not box.ended


def test_the_nonce_wraps_around():
    wire = chunk("ff" * 24, "00", "0001", b"a") + chunk("01", "02", "0001", b"b")
    box = sender("ff" * 24)
    assert box.seal(b"a") + box.seal(b"b") == wire
    assert receiver("ff" * 24).open(wire) == b"ab"


def test_every_altered_byte_is_refused():
    for at in range(len(HELLO)):
        altered = HELLO[:at] + bytes([HELLO[at] ^ 1]) + HELLO[at + 1 :]
        assert broken_rule(altered) == ("box-bad-header" if at < 34 else "box-bad-body")


@pytest.mark.parametrize(
    "wire", [HELLO + HELLO, HELLO + REST, HELLO + FULL + GOODBYE], ids=["repeated", "dropped", "cut short"]
)
def test_chunks_cannot_be_repeated_or_dropped(wire):
    assert broken_rule(wire) == "box-bad-header"


@pytest.mark.parametrize("length", ["0000", "1001", "ffff"])
def test_a_bad_length_is_refused_before_its_body(length):
    assert broken_rule(chunk("01fe", "01ff", length, b"")) == "box-bad-length"


def test_nothing_follows_our_goodbye():
    box = sender()
    box.goodbye()
    assert box.goodbye() == b""
    with pytest.raises(UsageError, match="after the goodbye"):
        box.seal(b"this would use the goodbye's nonce again")


@given(st.lists(st.integers(0, 10_000), max_size=6), st.integers(20, 9000))
def test_any_writes_survive_any_cuts(sizes, step):
    messages = [random.Random(size).randbytes(size) for size in sizes]
    ours, theirs = sender(), receiver()
    wire = b"".join(map(ours.seal, messages))
    assert len(wire) == sum(size + 34 * -(-size // 4096) for size in sizes)
    assert b"".join(theirs.open(wire[at : at + step]) for at in range(0, len(wire), step)) == b"".join(
        messages
    )


SHORT = chunk("01fe", "01ff", "c005", b"hello") + b"\0\1" + secretbox("0200", b"y")
SHORT_GOODBYE = b"\0\0" + secretbox("0201", b"")


def native_receiver():
    return BoxStream(SessionKeys(b"", *UNUSED, KEY, bytes.fromhex("01fe").rjust(24, b"\0")), takes_short=True)


@pytest.mark.parametrize("step", [1, 7, 1000])
def test_short_boxes_follow_the_header_that_announces_them(step):
    ours, theirs, wire = sender(), native_receiver(), SHORT + SHORT_GOODBYE
    assert ours.seal(b"hello", shorten=True) + ours.seal(b"y") + ours.goodbye() == wire
    assert b"".join(theirs.open(wire[at : at + step]) for at in range(0, len(wire), step)) == b"helloy"
    assert theirs.ended
    assert broken_rule(wire) == "box-bad-length"  # on a Scuttlebutt link


def test_no_altered_byte_of_a_short_box_passes():
    for at in range(39, len(SHORT)):
        with pytest.raises(Violation):
            native_receiver().open(SHORT[:at] + bytes([SHORT[at] ^ 1]) + SHORT[at + 1 :] + bytes(300))
