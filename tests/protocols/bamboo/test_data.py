"""Each packet of the data channel, in both directions."""

import pytest

from logferry.errors import UsageError
from logferry.formats.forks import find_fork
from logferry.protocols.bamboo import NOTIFY, Interest, Range, Setup

from support.bamboo_wire import ENTRIES, MAX, PAYLOADS, H, M, P, Script, log_of, proposal, whole, wire

# A star marks a backlink on the wire.
ITEM_LISTS = {
    "dense": (proposal("f0", rest="05 05"), "M1 P1 M2 P2 M3 P3 M4 P4 M5 P5"),
    "both-pools": (
        proposal("f0", start="17", lower="0d", rest=f"{H(4)} 19 28"),
        "M13* M17* M21* M22 M23 P23 M24 P24 M25 P25 M26 M39* M40",
    ),
    "part-of-upper-pool": (proposal("f0", start="05", lower="05", rest=f"{H(4)} 05 0b"), "M5 P5 M6 M7 M8"),
    "sparse": (
        proposal("f2", start="07", rest="1e 1e"),
        "M1 M4* M5 M6 M7 P7 M8 P8 M12* P12 M13 P13 M26* P26 M30* P30",
    ),
    "sparse-open": (
        proposal("e2", start="17", lower="17", rest=H(22)),
        "M23 P23 M24 P24 M25 P25 M26 P26 M39* P39 M40 P40",
    ),
    "offset": (proposal("f8", start="03", lower="", rest=f"{H(3)} 06 06 00"), "P3 M4* P4 M5 P5 M6 P6"),
    "payloads-only": (proposal("f4", start="05", rest="07 0d"), "P5 P6 P7"),
    "sparse-payloads": (proposal("f6", start="04", rest="0e 0e"), "P4 P13 P14"),
}


@pytest.mark.parametrize("name", ITEM_LISTS)
def test_item_list(script, name):
    packet, listed = ITEM_LISTS[name]
    items = [(item[0] == "M", int(item.strip("MP*")), "*" in item) for item in listed.split()]
    packets = [M(seq, backlink=star) if is_entry else P(seq) for is_entry, seq, star in items]
    assert script().accept(packet, held=ENTRIES).offer() == wire("00 00", *packets)

    coming = {seq for is_entry, seq, _ in items if is_entry}
    limit = min(coming, default=41)
    listener = script().accept(packet, held={seq: entry for seq, entry in ENTRIES.items() if seq < limit})
    assert listener.data("00 00", *packets) == [whole(seq)[not is_entry] for is_entry, seq, _ in items]
    assert listener.request.next_to_receive == ((121, False) if name == "sparse-open" else None)


def test_the_last_sequence_number_ends_an_open_range(script):
    peer = script().accept(proposal("a0", start=MAX), Interest(NOTIFY))
    while (item := peer.request.next_to_receive) != (2**64 - 1, True):
        assert not item.is_payload
        peer.data("00 00", "02")
    peer.data("02")
    assert peer.request.next_to_receive is None


def test_switch(script):
    peer = script().accept()
    first = peer.request
    second = peer.accept(proposal(number="02")).request
    assert peer.data("00 00", M(1), "08 02 7265") == [whole(1)[0], ("Payload", 1, 0, b"re")]
    assert (peer.data("00 02", M(1), P(1)), peer.request) == (whole(1), second)
    assert (peer.data("00 00", "08 04 63203031"), peer.request) == ([("Payload", 1, 2, b"c 01")], first)
    for request in (first, first, second, first):
        peer.session.sender.offer(request, ENTRIES[request.next_to_send.seq], b"")
    assert peer.sent()[1] == wire("00 00 03 02", M(2), "00 02 03 02")


def test_notify(script):
    peer = script().accept(proposal("a0"), Interest(NOTIFY))
    assert peer.offer(through=3) == wire("00 00 03 06")
    assert peer.data("00 00", "02", "03 f90100") == [("Notified", 1), ("Notified", 256)]
    assert peer.request.next_to_receive == (129, True)


def test_notify_of_payloads_above_the_eager_size(script):
    assert script().accept(proposal("c0", rest="06")).offer(through=1) == wire("00 00", M(1), P(1))
    peer = script().accept(proposal("c0", rest="05"), Interest(5))
    assert peer.offer(through=1) == wire("00 00", M(1), "02")
    listener = script().accept(interest=Interest(5))
    assert listener.data("00 00", M(1), "02") == [whole(1)[0], ("Notified", 1)]


def test_notify_acknowledges_what_the_other_side_sent(script):
    peer = script().accept(held=ENTRIES)
    peer.offer(through=2)
    assert peer.data("00 00", "03 04", M(3), P(3)) == [("Notified", 4), *whole(3)]
    assert peer.offer(through=4) == wire("03 02", M(4), P(4))


def test_notify_of_nothing_says_idle(script):
    peer = script().accept()
    assert peer.data("00 00", "03 00") == [("Idle",)]
    assert peer.request.next_to_receive == (1, False)


@pytest.mark.parametrize(
    ("byte", "sizes", "interest", "payloads"),
    [
        ("04", f"07 {MAX}", Interest(min_size=7, mandatory=True), PAYLOADS),
        ("05", "00 05", Interest(max_size=5, mandatory=True), PAYLOADS),
        ("06", "06 06", Interest(min_size=6, max_size=6), {}),
    ],
    ids=["too-small", "too-large", "unavailable"],
)
def test_skip(script, byte, sizes, interest, payloads):
    assert script().accept(proposal(sizes=sizes)).offer(payloads=payloads, through=1) == wire(
        "00 00", M(1), byte
    )
    listener = script().accept(interest=interest)
    assert listener.data("00 00", M(1), byte, M(2)) == [whole(1)[0], ("PayloadSkipped", 1), whole(2)[0]]


def test_a_mandatory_payload_is_waited_for(script):
    peer = script().accept(proposal("e1"))
    assert peer.offer(payloads={}) == wire("00 00", M(1))
    peer.control("10 00")
    assert peer.offer(payloads={}, through=1) == wire("06")


def test_a_payload_that_the_peer_skipped_is_sent_to_it(script):
    peer = script().accept()
    peer.data("00 00", M(1), "06")
    assert peer.offer(through=1) == wire("00 00 02", P(1))
    peer.session.sender.offer(peer.request, ENTRIES[2], b"")
    peer.data("02", "06")
    assert peer.offer(through=2) == wire(M(2), P(2))


def test_skip_bytes(script):
    speaker, listener = script().accept(), script().accept(held=ENTRIES)
    speaker.data("00 00", M(1), "08 04 72656320")
    assert speaker.offer(through=1) == wire("00 00 02", "07 04", "08 02 3031")
    listener.offer(payloads={1: b"rec "})
    assert listener.data("00 00", "02", "07 04", "08 02 3031") == [("Notified", 1), ("Payload", 1, 4, b"01")]


def test_uncompressed_payload(script):
    speaker, listener = script().accept(), script().accept()
    for piece in (b"rec", b"", b" 01"):
        speaker.session.sender.offer(speaker.request, ENTRIES[1], piece)
    assert speaker.sent()[1] == wire("00 00", M(1), "08 03 726563", "08 03 203031")
    assert listener.data("00 00", M(1), "08 03 726563", "08 00", "08 f803 203031") == whole(1)


def test_a_huge_packet_is_passed_on_as_it_comes(script):
    entry = log_of({1: b""})[1]
    huge = entry._replace(size=2**60)
    peer = script().accept(proposal("f4", rest="01 01"), held={1: huge})
    assert peer.data("00 00", "08 ff1000000000000000 616263", is_cut=True) == [("Payload", 1, 0, b"abc")]
    assert peer.session.receiver.buffered == 0


def test_an_empty_payload_or_remainder_takes_one_packet(script):
    payloads = {1: b"x", 2: b""}
    entries = log_of(payloads)
    resume = proposal("e8", lower="", rest=f"0040{entries[1].hash.hex()} 01")
    packets = ["00 00", "08 00", M(2, entries=entries, payloads=payloads), "08 00"]
    assert script().accept(resume, held=entries).offer(entries, payloads) == wire(*packets)
    assert script().accept(resume, held={1: entries[1]}).data(*packets) == [
        ("Payload", 1, 1, b""),
        ("Metadata", entries[2]),
        ("Payload", 2, 0, b""),
    ]


def test_an_offset_resumes_at_the_byte(script):
    resume = proposal("e8", start="02", lower="", rest=f"{H(2)} 04")
    assert script().accept(resume, held=ENTRIES).offer(through=2) == wire("00 00", "08 02 3032")
    assert script().accept(resume, held=ENTRIES).data("00 00", "08 02 3032") == [("Payload", 2, 4, b"02")]


def test_compressed_payloads_share_one_history_that_raw_ones_stay_out_of(script):
    peer = script().accept().accept(proposal(number="02"))
    literal, copy_then_literal = "09 06 07 06 726563203031", "09 06 04 85 06 01 33"
    assert peer.data("00 00", M(1), literal, M(2), P(2), M(3), copy_then_literal) == whole(1, 2, 3)
    assert peer.data("00 02", M(1), "09 02 02 82 06", "09 04 02 84 0c") == whole(1)


@pytest.mark.parametrize("window", ["00", "f9ffff"])
def test_we_compress_only_if_the_peer_gave_a_window(window):
    payloads = {1: b"a" * 100}
    entries, peer = log_of(payloads), Script("whole", their_setup=f"00 00 {window}").accept()
    peer.session.sender.writer.compress = True
    # LZ4 leaves the last five bytes as a literal.
    packet = P(1, payloads) if window == "00" else "09 64 0a 01 61 de 01 05 6161616161"
    assert peer.offer(entries, payloads) == wire("00 00", M(1, entries=entries, payloads=payloads), packet)


def test_discarded_data_still_feeds_the_history(script):
    peer = script().accept()
    peer.session.adjust(peer.request, Interest(max_size=5))
    peer.accept(proposal(number="02"))
    assert peer.data("00 00", M(1), "09 06 07 06 726563203031") == [whole(1)[0], ("PayloadSkipped", 1)]
    assert peer.data("00 02", M(1), "09 06 02 86 06") == whole(1)


def test_apology_inside_a_payload(script, greedy):
    peer = script(**greedy).accept()
    peer.session.sender.offer(peer.request, ENTRIES[1], b"bad")
    peer.session.sender.apologize(peer.request)
    assert peer.offer(through=1) == wire("00 00", M(1), "08 03 626164", "10", P(1))
    heard = script(**greedy).accept().data("00 00", M(1), "08 03 626164", "03 00", "10", P(1))
    assert heard[1:] == [("Payload", 1, 0, b"bad"), ("Idle",), ("Apologized", (1, True)), whole(1)[1]]


def test_apology_for_a_whole_payload(script, greedy):
    heard = script(**greedy).accept().data("00 00", M(1), P(1), M(2), P(9), "10", P(2), M(3), P(3))
    assert heard[-4:] == [("Apologized", (2, True)), *whole(2, 3)[1:]]


def test_an_invalid_payload_is_never_reported_as_finished(verifying, greedy):
    heard = verifying(**greedy).accept().data("00 00", M(1), P(9))
    assert sum(len(event[3]) for event in heard[1:]) < 6


@pytest.mark.parametrize("first", ["80", "81"])
def test_apology_for_metadata(script, greedy, first):
    peer = script(**greedy).accept()
    peer.data("00 00", *(packet(seq) for seq in (1, 2, 3) for packet in (M, P)))
    forged = M(4, entries={4: ENTRIES[9]}, first=first)
    heard = peer.data(forged, "10", M(4), P(4), M(5), P(5))
    assert heard[-5:] == [("Apologized", (4, False)), *whole(4, 5)]
    assert peer.request.next_to_receive == (6, False)


def test_an_apology_returns_to_the_offset(script, greedy):
    peer = script(**greedy).accept(proposal("e8", lower="", rest=f"{H(1)} 04"), held=ENTRIES)
    assert peer.data("00 00", "08 01 ff", "10", "08 02 3031")[-1] == ("Payload", 1, 4, b"01")


@pytest.mark.parametrize(("offered", "reply"), [(b"bad", "07 03"), (b"bad 01", "02")], ids=["skip", "notify"])
def test_the_peer_may_have_passed_data_before_it_hears_our_apology(script, greedy, offered, reply):
    peer = script(**greedy).accept(held=ENTRIES)
    peer.session.sender.offer(peer.request, ENTRIES[1], offered)
    peer.session.sender.apologize(peer.request)
    peer.data("00 00", "02", reply)
    assert (peer.request.theirs.index, peer.request.theirs.offset) == ((2, 0) if reply == "02" else (1, 3))


def test_we_apologize_only_for_data_and_only_once():
    peer = Script("whole", setup=Setup(True, True), their_setup="03 00 00").accept()
    sender = peer.session.sender
    sender.offer(peer.request, ENTRIES[1], None)
    with pytest.raises(UsageError):
        sender.apologize(peer.request)
    sender.offer(peer.request, ENTRIES[2], b"bad")
    sender.apologize(peer.request)
    sender.offer(peer.request, ENTRIES[2], b"bad")
    with pytest.raises(UsageError):
        sender.apologize(peer.request)


def test_end_of_data(script):
    peer = script().accept().accept(proposal(number="02")).accept(proposal(number="04"))
    peer.control("82 00", "82 02")
    assert peer.sent()[1] == wire("00 00 20 00", "00 02 20 02")
    assert peer.data("00 00", M(1), P(1), "20 00", "20 02") == [*whole(1), ("Released",), ("Released",)]
    assert peer.data("00 04", M(1)) == whole(1)[:1]


def test_end_of_log(script):
    payloads = {1: b"only"}
    entries = log_of(payloads, ended=True)
    packets = ["00 00", M(1, entries=entries, payloads=payloads, first="81"), P(1, payloads)]
    speaker, listener = script().accept(), script().accept()
    assert speaker.offer(entries, payloads) == wire(*packets)
    assert listener.data(*packets) == [("Metadata", entries[1]), ("Payload", 1, 0, b"only")]
    speaker.data("00 00", "03 02")
    assert {
        speaker.request.next_to_send,
        speaker.request.next_to_receive,
        listener.request.next_to_receive,
    } == {None}


def test_entries_beyond_the_end_that_we_sent_are_a_fork_and_no_breach(script):
    ended = log_of({1: b"only"}, ended=True)
    peer = script().accept(held=ended)
    peer.offer(ended, {1: b"only"})
    heard = peer.data("00 00", M(1), P(1), M(2), P(2))
    assert heard == whole(1, 2)
    assert find_fork(heard[0][1], ended[1]).position == 1


def test_data_that_overtakes_the_confirmation_waits_for_it(script):
    peer = script(proactive=True)
    peer.propose(Range())
    assert peer.data("00 00", M(1), P(1)) == []
    assert peer.control("70 00") == [("Confirmed",), *whole(1)]


def test_an_end_of_data_that_overtakes_its_proposal_waits_for_it(script):
    peer = script()
    assert peer.data("00 00", "20 00") == []
    assert [event[0] for event in peer.control(proposal(), "82 00")] == ["Proposed", "Cancelled", "Released"]


def test_data_that_crosses_our_adjustment_is_no_breach(script):
    peer = script().accept()
    peer.session.adjust(peer.request, Interest(NOTIFY))
    assert peer.data("00 00", M(1), P(1), "03 02") == [whole(1)[0], ("PayloadSkipped", 1), ("Notified", 2)]


def test_a_payload_at_each_limit_is_wanted(script):
    assert script().accept(interest=Interest(6, 6, 6)).data("00 00", M(1), P(1), M(2), P(2)) == whole(1, 2)
    assert script().accept(proposal(sizes="06 05")).offer(through=1) == wire("00 00", M(1), "05")


def test_a_run_is_acknowledged_at_once():
    peer = Script("unverified").accept()
    peer.data("00 00", M(1), P(1), M(2), P(2), M(3))
    with pytest.raises(UsageError):
        peer.session.sender.acknowledge(peer.request, 3)
    peer.data(P(3))
    peer.session.sender.acknowledge(peer.request, 3)
    assert peer.sent()[1] == wire("00 00 03 06")


def test_our_apology_returns_to_the_start_of_the_item(script, greedy):
    peer = script(**greedy).accept(proposal("fc", lower="", rest=f"{H(1)} 02 02 04"), held=ENTRIES)
    peer.session.sender.offer(peer.request, ENTRIES[1], b"!!")
    peer.session.sender.apologize(peer.request)
    assert peer.offer() == wire("00 00", "08 02 2121", "10", "08 02 3031", P(2))


def test_a_withdrawn_payload_is_sent_again_even_if_the_peer_has_passed_it(script, greedy):
    peer = script(**greedy).accept(held=ENTRIES)
    peer.offer(payloads={1: b"bad 01"}, through=1)
    peer.data("00 00", "02", "06")
    peer.session.sender.apologize(peer.request)
    assert peer.offer(through=1) == wire("10", P(1))
