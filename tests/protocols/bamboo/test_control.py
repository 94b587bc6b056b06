"""Each message of the control channel, in both directions."""

import pytest

from logferry.errors import UsageError
from logferry.formats.forks import find_fork
from logferry.protocols.bamboo import ALL, NOTIFY, Held, Interest, Range, Reason

from support.bamboo_wire import (
    BRANCH,
    ENTRIES,
    KEY,
    LOG,
    MAX,
    H,
    M,
    P,
    Script,
    breaks,
    proposal,
    whole,
    wire,
    yamf,
)

PROOF = find_fork(ENTRIES[2], BRANCH[2])
BOTH = f"{PROOF.first.encoded.hex()} {PROOF.second.encoded.hex()}"

PROPOSALS = {
    "whole-log": (f"e0 00 {KEY} 05 01 01 00 {MAX}", Range(), Interest()),
    "notify": (f"a0 00 {KEY} 05 01 01 00 {MAX}", Range(), Interest(NOTIFY)),
    "up-to-size": (f"c0 00 {KEY} 05 01 01 00 {MAX} f90100", Range(), Interest(256)),
    "finite": (f"f0 00 {KEY} 05 17 01 00 {MAX} 19 28", Range(23, 25, upper=40), Interest()),
    "lower-pool": (f"e0 00 {KEY} 05 17 0d 00 {MAX} {H(4)}", Range(23, lower=13), Interest()),
    "offset": (f"e8 00 {KEY} 05 0d 00 {MAX} {H(13)} 06", Range(13, offset=6), Interest()),
    "offset-zero": (f"e8 00 {KEY} 05 01 00 {MAX} {H(1)} 00", Range(offset=0), Interest()),
    "payloads-only": (
        f"f4 00 {KEY} 05 01 01 00 {MAX} 02 02",
        Range(1, 2, 1, 2, payloads_only=True),
        Interest(),
    ),
    "sparse": (f"e2 00 {KEY} 05 01 01 00 {MAX}", Range(sparse=True), Interest()),
    "mandatory": (f"e1 00 {KEY} 05 01 01 00 {MAX}", Range(), Interest(mandatory=True)),
    "sizes": (f"e0 00 {KEY} 05 01 01 02 f8f8", Range(), Interest(ALL, 2, 248)),
    "every-field": (
        f"df 00 {KEY} 05 07 01 09 {H(7)} 08 1e 22 03",
        Range(7, 30, upper=34, offset=3, payloads_only=True, sparse=True),
        Interest(8, 1, 9, True),
    ),
}

ADJUSTMENTS = {
    "notify": ("20 00", Interest(NOTIFY, mandatory=True)),
    "up-to-size": ("40 00 f903e8", Interest(1000, mandatory=True)),
    "allow-skips": ("10 00", Interest()),
    "minimum": ("02 00 07", Interest(min_size=7, mandatory=True)),
    "maximum": ("01 00 09", Interest(max_size=9, mandatory=True)),
    "together": ("53 00 08 07 09", Interest(8, 7, 9)),
}


def test_credit(script):
    peer = script()
    assert not peer.session.can_propose(LOG, Range())
    peer.control("00 01", "00 f90100", "00 f802")  # the last is over-long, which is allowed
    for _ in range(259):
        peer.session.propose(LOG, Range(), Interest(), Held())
    with pytest.raises(UsageError, match="no proposal credit"):
        peer.session.propose(LOG, Range(), Interest(), Held())


def test_answered_proposals_earn_new_credit():
    peer = Script("whole")
    for number in range(0, 1024, 2):
        peer.control(proposal(number=f"f9{number:04x}"))
        peer.session.cancel(peer.request, Reason.REFUSED)
        peer.control(f"83 f9{number:04x}")
        peer.data(f"20 f9{number:04x}")
    assert peer.sent()[0].endswith(wire("80 f903fe", "00 f90200"))


@pytest.mark.parametrize("name", PROPOSALS)
def test_proposal(script, name):
    packet, span, interest = PROPOSALS[name]
    listener, speaker = script(), script(proactive=True)
    assert listener.control(packet) == [("Proposed",)]
    request = listener.request
    assert (request.number, request.log, request.span, request.their_interest) == (0, LOG, span, interest)
    assert listener.session.accept(request, Interest(), Held(ENTRIES.get))
    speaker.propose(span, interest, ENTRIES)
    assert speaker.sent() == (wire(packet), b"")


def test_the_reactive_side_counts_in_odd_numbers():
    peer = Script("whole")
    peer.propose(Range(1, 1))
    peer.propose(Range(2, 2))
    one, three = proposal("f0", "01", rest="01 01"), proposal("f0", "03", start="02", rest="02 02")
    assert peer.sent()[0] == wire(one, three)


@pytest.mark.parametrize(
    ("packet", "interest", "shorter"),
    [
        ("60 00", Interest(mandatory=True), {}),
        ("70 00", Interest(), {}),
        ("30 00", Interest(NOTIFY), {}),
        ("5f 00 08 17 1a 07 09", Interest(8, 7, 9), {"end": 23, "upper": 26}),
    ],
)
def test_confirmation(script, packet, interest, shorter):
    speaker, listener = script(), script(proactive=True)
    speaker.control(proposal())
    speaker.session.accept(speaker.request, interest, Held(), **shorter)
    assert speaker.sent() == (wire(packet), b"")
    request = listener.propose()
    assert listener.control(packet) == [("Confirmed",)]
    assert (request.is_open, request.their_interest, request.span) == (True, interest, Range(**shorter))


@pytest.mark.parametrize("name", ADJUSTMENTS)
def test_adjustment(script, name):
    packet, interest = ADJUSTMENTS[name]
    peer = script().accept(proposal("e1"), Interest(mandatory=True))
    assert peer.control(packet) == [("Adjusted",)]
    assert peer.request.their_interest == interest
    peer.session.adjust(peer.request, interest)
    assert peer.sent() == (wire(packet), b"")


def test_end_and_upper_pool_can_only_fall(script):
    peer = script().accept(proposal("f0", rest="19 28"))
    for packet, expected in [("0c 00 1a 29", (25, 40)), ("08 00 17", (23, 40)), ("04 00 1a", (23, 26))]:
        peer.control(packet)
        assert (peer.request.span.end, peer.request.span.upper) == expected


def test_a_range_cut_below_a_cursor_is_cancelled(script):
    peer = script().accept()
    peer.offer(through=3)
    peer.data("00 00", "03 06")
    peer.control("0c 00 03 03")
    assert peer.sent() == (b"", b"")
    peer.control("0c 00 02 02")
    assert peer.sent() == (wire("82 00"), wire("20 00"))


def test_a_raised_eagerness_applies_from_the_next_entry(script):
    peer = script().accept(proposal("c1", rest="00"))
    assert peer.offer(payloads={}) == wire("00 00", M(1))
    peer.control("60 00")
    assert peer.offer(through=2) == wire("02", M(2), P(2))

    peer = script().accept(proposal("b4", rest="02 02"))
    assert peer.offer(through=1) == wire("00 00 02")
    peer.control("60 00")
    assert peer.offer() == wire(P(2))


@pytest.mark.parametrize(
    ("byte", "reason"),
    [
        ("80", Reason.REFUSED),
        ("81", Reason.RESOURCE_LIMIT),
        ("82", Reason.DONE),
        ("83", Reason.CONFIRMING),
        ("84", Reason.PAYLOAD_MISSING),
    ],
)
def test_plain_cancellation(script, byte, reason):
    listener, speaker = script().accept(), script().accept()
    assert listener.control(f"{byte} 00") == [("Cancelled", reason, None, None)]
    assert listener.sent() == (wire("83 00"), wire("00 00 20 00"))
    speaker.session.cancel(speaker.request, reason)
    speaker.control("83 00")
    assert speaker.sent() == (wire(f"{byte} 00"), wire("00 00 20 00"))


def test_cancellation_for_a_hash_mismatch(script):
    speaker, listener = script(), script(proactive=True)
    speaker.control(proposal("e8", start="02", lower="", rest=f"{yamf(BRANCH[2].encoded)} 00"))
    assert not speaker.session.accept(speaker.request, Interest(), Held(ENTRIES.get))
    assert speaker.sent()[0] == wire("85 00", ENTRIES[2].encoded.hex())
    assert speaker.control(f"87 00 {BOTH}") == [("Cancelled", Reason.FORKED, PROOF, None)]

    listener.propose(Range(2, offset=0), held=BRANCH)
    listener.sent()
    assert listener.control(f"85 00 {ENTRIES[2].encoded.hex()}") == [
        ("Cancelled", Reason.HASH_MISMATCH, PROOF, None)
    ]
    assert listener.sent()[0] == wire("87 00", BOTH)


def test_cancellation_for_an_ended_log(script):
    speaker, listener = script(), script(proactive=True)
    speaker.control(proposal(start="09"))
    assert not speaker.session.accept(speaker.request, Interest(), Held(end=8))
    assert speaker.sent()[0] == wire("86 00 08")
    speaker.control(proposal(number="02", start="08"))
    assert speaker.session.accept(speaker.request, Interest(), Held(end=8))
    listener.propose(Range(9))
    assert listener.control("86 00 08") == [("Cancelled", Reason.LOG_ENDED, None, 8)]


def test_cancellation_for_a_fork(script):
    peer = script()
    peer.control(proposal("f0", rest="01 01"))
    assert peer.session.accept(peer.request, Interest(), Held(fork=PROOF))
    peer.control(proposal("f0", "02", rest="02 02"))
    assert not peer.session.accept(peer.request, Interest(), Held(fork=PROOF))
    assert peer.sent()[0] == wire("70 00 87 02", BOTH)
    assert peer.control(f"87 00 {BOTH}") == [("Cancelled", Reason.FORKED, PROOF, None)]


def test_a_proposal_whose_anchor_we_lack_is_refused(script):
    peer = script()
    peer.control(PROPOSALS["offset"][0])
    assert not peer.session.accept(peer.request, Interest(), Held())
    assert peer.sent()[0] == wire("80 00")


def test_a_proposal_that_was_withdrawn_meanwhile_is_not_accepted(script):
    peer = script()
    peer.control(proposal(), "82 00")
    assert not peer.session.accept(peer.request, Interest(), Held())
    assert peer.sent()[0] == wire("83 00")


@pytest.mark.parametrize("is_confirmed", [True, False])
@pytest.mark.parametrize("order", ["ocd", "odc", "doc", "dc", "cd"])
def test_four_messages_release_a_request_in_any_order(script, order, is_confirmed):
    peer = script(proactive=True)
    request = peer.propose()
    if is_confirmed:
        peer.control("70 00")
    peer.sent()
    steps = {
        "o": lambda: peer.session.cancel(request) or [],
        "c": lambda: peer.control("82 00"),
        "d": lambda: peer.data("00 00", "20 00"),
    }
    assert [("Released",) in steps[step]() for step in order] == [False] * (len(order) - 1) + [True]
    assert peer.sent() == (wire("82 00" if "o" in order else "83 00"), wire("00 00 20 00"))
    assert not peer.session.requests


@pytest.mark.parametrize("is_overtaken", [False, True])
def test_a_released_number_may_be_used_again(script, is_overtaken):
    peer = script().accept()
    old, last_data = peer.request, ("00 00", M(1), P(1), "20 00")
    peer.control("82 00")
    if not is_overtaken:
        peer.data(*last_data)
    peer.accept()
    if is_overtaken:
        assert peer.data(*last_data) == [*whole(1), ("Released",)]
    assert peer.data("00 00", M(1), P(1)) == whole(1)
    assert (old.is_released, peer.request.is_open, len(peer.session.requests)) == (True, True, 1)


@pytest.mark.parametrize(
    ("proactive", "our_start", "their_start", "we_win"),
    [(True, 3, 3, True), (False, 3, 3, False), (False, 2, 3, True), (True, 3, 2, False)],
)
def test_crossing_proposals(script, proactive, our_start, their_start, we_win):
    peer, number = script(proactive=proactive), "01" if proactive else "00"
    ours = peer.propose(Range(our_start))
    peer.sent()
    heard = peer.control(proposal(number=number, start=f"{their_start:02x}"))
    assert heard == ([] if we_win else [("Superseded",), ("Proposed",)])
    assert (ours.is_released, peer.session.requests.our_credit) == (not we_win, int(not we_win))
    assert peer.sent() == (b"", b"")
    if we_win:  # what they said of their proposal before they knew that it had lost
        assert peer.control(f"10 {number}", f"82 {number}") + peer.data(f"00 {number}", f"20 {number}") == []


def test_proposals_that_do_not_cross(script):
    peer = script(proactive=True)
    peer.propose(Range(3, 5, upper=13))
    other_log = proposal(number="01").replace(f"{KEY} 05", f"{KEY} 06")
    assert peer.control(other_log, proposal(number="03", start="06")) == [("Proposed",)] * 2
    assert peer.control("70 00", proposal(number="05", start="04")) == [("Confirmed",), ("Proposed",)]
    peer.control("00 01")
    assert (peer.session.can_propose(LOG, Range(1, 3)), peer.session.can_propose(LOG, Range(4))) == (
        True,
        False,
    )


def test_too_many_requests_are_cancelled_for_the_limit():
    peer = Script("whole")
    assert len(peer.control(*(proposal(number=f"f9{2 * n:04x}") for n in range(257)))) == 256
    assert peer.sent()[0] == wire("81 f90200")


def test_caught_up_takes_both_markers_from_both_sides():
    peer = Script("whole").accept()
    session = peer.session
    steps = [
        session.finish_proposing,
        lambda: peer.control("00 00"),
        lambda: session.sender.idle(peer.request),
        lambda: peer.data("00 00", M(1), P(1), "03 00"),
        lambda: session.sender.offer(peer.request, ENTRIES[1], b""),
        lambda: session.sender.idle(peer.request),
    ]
    assert [(step(), session.is_caught_up)[1] for step in steps] == [False] * 5 + [True]
    assert peer.sent() == (wire("00 00"), wire("00 00", "03 00", "03 02", "03 00"))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda session, _: session.propose(LOG, Range(5, 4), Interest(), Held()),
        lambda session, _: session.propose(LOG, Range(5, lower=5), Interest(), Held()),
        lambda session, _: session.propose(LOG, Range(offset=7), Interest(), Held(ENTRIES.get)),
        lambda session, _: session.propose(LOG, Range(payloads_only=True), Interest(), Held()),
        lambda session, _: session.propose(LOG, Range(-1), Interest(), Held()),
        lambda session, _: session.propose(LOG, Range(2**70), Interest(), Held()),
        lambda session, _: session.propose(LOG, Range(), Interest(max_size=2**64), Held()),
        lambda session, _: session.propose(LOG._replace(author=b"short"), Range(), Interest(), Held()),
        lambda session, request: session.accept(request, Interest(), Held()),
        lambda session, request: session.adjust(request, Interest(ALL, max_size=9)),
        lambda session, request: session.adjust(request, Interest(8, max_size=10)),
        lambda session, request: session.adjust(request, Interest(8, max_size=9, mandatory=True)),
        lambda session, request: session.adjust(request, Interest(-2, max_size=9)),
        lambda session, request: session.cancel(request, Reason.HASH_MISMATCH),
        lambda session, request: session.sender.offer(request, ENTRIES[2], b""),
        lambda session, request: session.sender.offer(request, BRANCH[1]._replace(log_id=6), b""),
        lambda session, request: session.sender.offer(request, ENTRIES[1], b"too many bytes"),
        lambda session, request: session.sender.apologize(request),
    ],
)
def test_a_callers_mistake_never_reaches_the_wire(mistake):
    peer = Script("whole").accept(interest=Interest(8, max_size=9))
    peer.control("00 01")
    with pytest.raises(UsageError):
        mistake(peer.session, peer.request)
    assert (peer.sent(), len(peer.session.requests)) == ((b"", b""), 1)
    assert peer.request.our_interest == Interest(8, max_size=9)


@pytest.mark.parametrize(
    ("span", "they_overlap"), [("01 02", False), ("01 03", True), ("05 09", True), ("06 09", False)]
)
def test_one_shared_entry_is_an_overlap(span, they_overlap):
    peer, (start, end) = Script("whole", proactive=True), span.split()
    peer.propose(Range(3, 5))
    heard = peer.control(proposal("f0", "01", start, rest=f"{end} {end}"))
    assert (heard != [("Proposed",)]) == they_overlap


def test_a_peer_that_never_finishes_its_cancellations_gets_no_more_credit():
    peer = Script("whole")
    with breaks("proposal-without-credit"):
        for number in range(0, 8192, 2):
            peer.control(proposal(number=f"f9{number:04x}"), f"82 f9{number:04x}")
            peer.sent()
    assert len(peer.session.requests) <= 2048
