"""Each rule of the control channel: the last thing allowed, and then the breach."""

import pytest

from logferry.protocols.bamboo import Held, Interest, Range

from support.bamboo_wire import BRANCH, ENTRIES, MAX, H, Script, breaks, log_of, proposal


def test_credit_stays_within_64_bits(script):
    peer = script()
    peer.control("00 fffffffffffffffffe", "00 01")
    with breaks("credit-overflow"):
        peer.control("00 01")


def test_a_proposal_needs_credit():
    peer = Script("whole")
    for number in range(0, 2048, 2):
        peer.control(proposal(number=f"f9{number:04x}"))
    with breaks("proposal-without-credit"):
        peer.control(proposal(number="f90800"))


@pytest.mark.parametrize(("proactive", "number"), [(True, "02"), (False, "03")])
def test_numbers_have_their_senders_parity(script, proactive, number):
    with breaks("wrong-parity"):
        script(proactive=proactive).control(proposal(number=number))


@pytest.mark.parametrize("state", ["proposed", "confirmed", "cancelled-by-us"])
def test_a_number_in_use_is_not_proposed(script, state):
    peer = script()
    peer.control(proposal())
    if state != "proposed":
        peer.session.accept(peer.request, Interest(), Held())
    if state == "cancelled-by-us":
        peer.session.cancel(peer.request)
    with breaks("number-in-use"):
        peer.control(proposal())


@pytest.mark.parametrize("first", ["60", "82"])
@pytest.mark.parametrize("number", ["00", "01", "02"], ids=["released", "ours", "theirs"])
def test_only_an_active_request_is_adjusted_or_cancelled(script, first, number):
    peer = script().accept()
    peer.control("82 00")
    peer.data("20 00")
    with breaks("inactive-request"):
        peer.control(f"{first} {number}")


@pytest.mark.parametrize("packet", ["60 00", "83 00"])
def test_nothing_follows_a_cancellation(script, packet):
    peer = script().accept()
    peer.control("82 00")
    with breaks("after-cancel"):
        peer.control(packet)


def test_a_confirmation_sets_an_eagerness(script):
    peer = script(proactive=True)
    peer.propose()
    with breaks("confirmation-without-eagerness"):
        peer.control("10 00")


def five_to(end, upper):
    return proposal("f0", start="05", rest=f"{end} {upper}")


def test_an_end_is_not_below_the_start(script):
    with breaks("end-below-start"):
        script().control(five_to("04", "04"))
    peer = script().accept(five_to("05", "05"))
    with breaks("end-below-start"):
        peer.control("08 00 04")


def test_an_upper_pool_is_not_below_the_end(script):
    with breaks("upper-below-end"):
        script().control(five_to("07", "06"))
    for peer in (script().accept(five_to("07", "07")), script().accept()):
        with breaks("upper-below-end"):
            peer.control("04 00 06")


def test_a_lower_pool_is_not_above_the_start(script):
    script().accept(proposal(start="05", lower="05", rest=H(4)), held=ENTRIES)
    with breaks("lower-above-start"):
        script().control(proposal(start="05", lower="06", rest=H(5)))


def test_a_lower_pool_begins_at_one_of_its_members(script):
    with breaks("lower-outside-pool"):
        script().control(proposal(start="05", lower="03", rest=H(2)))


def test_a_minimum_never_falls(script):
    peer = script().accept(proposal(sizes=f"05 {MAX}"))
    peer.control("02 00 05")
    with breaks("minimum-lowered"):
        peer.control("02 00 04")


def test_a_maximum_never_rises(script):
    peer = script().accept(proposal(sizes="00 05"))
    peer.control("01 00 05")
    with breaks("maximum-raised"):
        peer.control("01 00 06")


@pytest.mark.parametrize(
    "packet",
    [
        proposal(number="02", start="00"),
        proposal(number="02", lower="00"),
        proposal("f0", "02", rest="00 01"),
        proposal("f0", "02", rest="01 00"),
        "08 00 00",
        "04 00 00",
        "86 00 00",
    ],
    ids=["start", "lower", "end", "upper", "adjusted-end", "adjusted-upper", "end-of-log"],
)
def test_sequence_numbers_are_not_zero(script, packet):
    peer = script().accept()
    with breaks("zero-sequence-number"):
        peer.control(packet)


def test_unused_control_bytes(script):
    for byte in range(136, 160):
        with breaks("unused-control-byte"):
            script().control(f"{byte:02x}")


def test_an_offset_is_within_its_payload(script):
    script().accept(proposal("e8", lower="", rest=f"{H(1)} 06"), held=ENTRIES)
    with breaks("offset-beyond-payload"):
        script().accept(proposal("e8", lower="", rest=f"{H(1)} 07"), held=ENTRIES)


OURS, THEIRS = ENTRIES[2].encoded.hex(), BRANCH[2].encoded.hex()
FORGED = THEIRS[:-128] + OURS[-128:]
ELSEWHERE = [log_of({1: payload}, log_id=6)[1].encoded.hex() for payload in (b"a", b"b")]


@pytest.mark.parametrize(
    "packet",
    [
        f"85 00 {OURS}",
        f"85 00 {FORGED}",
        f"85 00 {ELSEWHERE[0]}",
        f"87 00 {OURS} {OURS}",
        f"87 00 {OURS} {ENTRIES[3].encoded.hex()}",
        f"87 00 {OURS} {FORGED}",
        f"87 00 {ELSEWHERE[0]} {ELSEWHERE[1]}",
    ],
    ids=["no-mismatch", "forged", "other-log", "one-entry", "one-history", "forged-pair", "other-logs-fork"],
)
def test_evidence_proves_a_fork(script, packet):
    peer = script(proactive=True)
    peer.propose(Range(2, offset=0), held=ENTRIES)
    with breaks("false-fork-proof"):
        peer.control(packet)


@pytest.mark.parametrize(
    "packet",
    [proposal("e8", "02", lower="", rest=f"01{H(1)[2:]} 00"), f"87 00 02{OURS[2:]} {THEIRS}"],
    ids=["hash-function", "entry-tag"],
)
def test_hashes_and_entries_are_well_formed(script, packet):
    peer = script().accept()
    with breaks("malformed-metadata"):
        peer.control(packet)
