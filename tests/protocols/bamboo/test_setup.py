"""The bytes before bymux, and the two channels inside it."""

import pytest

from logferry.errors import PeerError
from logferry.protocols.bamboo import Interest, Setup

from support.bamboo_wire import M, Script, breaks, wire


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        (Setup(), "00 f9ffff f9ffff"),
        (Setup(True, False, 0, 247), "02 00 f7"),
        (Setup(False, True, 248, 65536), "01 f8f8 fa010000"),
    ],
)
def test_setup_and_credit_go_out_before_anything_is_heard(setup, expected):
    data_credit, proposal_credit = "02 01 00100000", "20 00 04 00 f90400"
    assert Script("whole", setup=setup).first_bytes == wire(expected, data_credit, proposal_credit)


@pytest.mark.parametrize("ours", range(4))
@pytest.mark.parametrize("theirs", [0, 1, 2, 3, 0xFC, 0xFF])
def test_a_direction_is_greedy_only_if_both_ends_say_so(verifying, ours, theirs):
    session = verifying(
        setup=Setup(bool(ours & 2), bool(ours & 1)), their_setup=f"{theirs:02x} 00 00"
    ).session
    assert session.sender.is_greedy == bool(ours & 2 and theirs & 1)
    assert session.receiver.is_greedy == bool(ours & 1 and theirs & 2)


def test_each_window_is_the_smaller_of_two():
    assert Setup(False, False, 10, 20).agreed_with(Setup.read(wire("00 1e 05"))[0])[2:] == (5, 20)
    assert Setup(False, False, 10, 20).agreed_with(Setup.read(wire("00 07 1e"))[0])[2:] == (10, 7)


def test_data_waits_for_credit_and_control_does_not():
    script = Script("whole", data_credit="").accept()
    assert script.offer(through=1) == b""
    script.session.adjust(script.request, Interest(max_size=9))
    script.session.receive(wire("00 01 05"), 0.0)
    assert script.sent() == (wire("01 00 09"), wire("00 00", M(1))[:5])


def test_credit_returns_only_for_data_that_was_decoded():
    session = Script("whole").accept().session
    idle = wire("00 00") + wire("03 00") * (2**18 - 1)
    session.receive(wire("22 01 00080000") + idle, 0.0)
    assert session.data_to_send() == b""
    for _ in range(2**17 - 1):
        session.next_event()
    assert session.data_to_send() == wire("02 01 00040000")
    with breaks("mux-write-beyond-credit"):
        session.receive(wire("22 01 000c0001"), 0.0)


def test_silence_draws_a_ping_and_then_ends_the_connection():
    session = Script("whole").session
    session.tick(30.0)
    assert session.data_to_send() == wire("50")
    session.receive(wire("70"), 31.0)
    session.tick(61.0)
    assert session.deadline == 91.0
    with pytest.raises(PeerError, match="nothing came"):
        session.tick(91.0)


@pytest.mark.parametrize("packet", ["80 00", "80 01", "a0 00", "a0 01"])
def test_closing_a_channel_ends_the_connection(packet):
    with pytest.raises(PeerError, match="closed one"):
        Script("whole").session.receive(wire(packet), 0.0)
