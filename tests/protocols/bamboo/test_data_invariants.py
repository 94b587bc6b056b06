"""Each rule of the data channel: the last thing allowed, and then the breach."""

import pytest

from logferry.protocols.bamboo import NOTIFY, Interest, Range, Setup

from support.bamboo_wire import ENTRIES, H, M, P, Script, breaks, log_of, proposal, wire

FIRST_TWO = ("00 00", M(1), P(1), M(2), P(2))
FORGED = M(3, entries={3: ENTRIES[9]})


def after_two(peer, packet=None, interest=None):
    """Entries 1 and 2 have come, so the next would be read as part of a run."""
    peer.accept(packet, interest, held={}).data(*FIRST_TWO)
    return peer


def refuses(peer, rule, *packets):
    with breaks(rule):
        peer.data(*packets)


@pytest.mark.parametrize("number", ["00", "01"], ids=["released", "never-proposed"])
def test_a_switch_names_an_active_request(script, number):
    peer = script().accept()
    peer.control("82 00")
    peer.data("20 00")
    refuses(peer, "inactive-request", f"00 {number}")


def test_data_needs_a_confirmed_request(script):
    peer = script()
    peer.control(proposal())
    refuses(peer, "inactive-request", "00 00", M(1))

    peer = script(proactive=True)
    peer.propose(Range())
    peer.control("80 00")
    refuses(peer, "inactive-request", "00 00", M(1))


def test_data_does_not_wait_for_ever_for_its_proposal():
    peer = Script("whole")
    peer.data("00 00")
    peer.session.receive(wire("70"), 1.0)
    peer.session.receive(wire("70"), 30.0)
    with breaks("inactive-request"):
        peer.session.receive(wire("70"), 31.0)


@pytest.mark.parametrize("number", ["00", "01"], ids=["twice", "never-proposed"])
def test_an_end_of_data_names_an_active_request(script, number):
    peer = script().accept()
    peer.data("20 00")
    refuses(peer, "inactive-request", f"20 {number}")


@pytest.mark.parametrize(
    "packet", ["02", "03 00", "04", "05", "06", "07 01", P(1), "09 01 02 0161", "10", M(1)]
)
@pytest.mark.parametrize("before", [(), ("00 00", "20 00")], ids=["at-first", "after-its-end"])
def test_data_needs_a_current_request(script, before, packet):
    refuses(script().accept(), "no-current-request", *before, packet)


@pytest.mark.parametrize(
    "packets",
    [
        (P(3),),
        ("09 01 02 0161",),
        ("04",),
        ("05",),
        ("06",),
        ("07 01",),
        (M(3), M(4)),
        (M(3), "08 01 72", M(4)),
    ],
)
def test_metadata_and_payloads_take_turns(script, packets):
    refuses(after_two(script()), "out-of-turn", *packets)


def test_compression_keeps_within_the_window(script):
    copy_from_six_back = (M(1), "09 06 07 06 726563203031", M(2), "09 06 04 85 06 01 32")
    script(setup=Setup(receive_window=6)).accept().data("00 00", *copy_from_six_back)
    for narrow in ({"setup": Setup(receive_window=5)}, {"their_setup": "00 05 f9ffff"}):
        refuses(script(**narrow).accept(), "lzfoo-beyond-window", "00 00", *copy_from_six_back)


@pytest.mark.parametrize("closed", [{"setup": Setup(receive_window=0)}, {"their_setup": "00 00 f9ffff"}])
def test_compression_needs_a_window(script, closed):
    refuses(after_two(script(**closed)), "compression-without-window", M(3), "09 06 07 06 726563203033")


@pytest.mark.parametrize("header", ["09 fa100001 01", "09 06 fa100001"])
def test_a_compressed_packet_is_refused_by_its_header(script, header):
    refuses(after_two(script()), "packet-too-large", M(3), header)


@pytest.mark.parametrize("packets", [(M(3), P(3)), (P(3),), ("02",), ("03 01",), ("06",), ("07 01",)])
def test_nothing_moves_past_the_end(script, packets):
    refuses(after_two(script(), proposal("f0", rest="02 02")), "past-end", *packets)


def test_a_notification_stops_at_the_end(script):
    script().accept(proposal("f0", rest="02 04"), Interest(NOTIFY)).data("00 00", "03 06")
    refuses(script().accept(proposal("f0", rest="02 04"), Interest(NOTIFY)), "past-end", "00 00", "03 07")


@pytest.mark.parametrize("adjustments", [(), ("08 00 09",)], ids=["plain", "then-shortened"])
@pytest.mark.parametrize("packets", [(M(3), P(3)), ("02",)])
def test_nothing_follows_an_end_of_log(script, adjustments, packets):
    payloads = {1: b"rec 01", 2: b"rec 02"}
    peer = script().accept()
    peer.data("00 00", M(1), P(1), M(2, entries=log_of(payloads, ended=True), first="81"), P(2))
    peer.control(*adjustments)
    refuses(peer, "past-end", *packets)


@pytest.mark.parametrize(
    "packets",
    [("08 07",), ("08 ffffffffffffffffff",), ("09 07 03",), ("07 07",), ("08 04 72656320", "08 03")],
)
def test_a_payload_keeps_to_its_size(script, packets):
    refuses(after_two(script()), "payload-too-long", M(3), *packets)


def test_no_data_where_notifications_were_asked_for(script):
    refuses(script().accept(interest=Interest(NOTIFY)), "eagerness-exceeded", "00 00", M(1))
    peer = script().accept(interest=Interest(NOTIFY), held=ENTRIES)
    refuses(peer, "eagerness-exceeded", "00 00", "02", P(1))
    refuses(script().accept(interest=Interest(5)), "eagerness-exceeded", "00 00", M(1), "02", M(2), P(2))


@pytest.mark.parametrize(
    ("eagerness", "packets"),
    [(6, ("02",)), (6, (M(1), "02")), (5, (M(1), "03 02")), (5, ("03 fc0100000000",))],
)
def test_no_notification_where_data_was_asked_for(script, eagerness, packets):
    refuses(script().accept(interest=Interest(eagerness)), "notified-instead-of-sent", "00 00", *packets)


def test_an_acknowledgement_covers_only_what_we_sent(script):
    peer = script().accept(held=ENTRIES)
    peer.offer(through=2)
    refuses(peer, "notified-instead-of-sent", "00 00", "03 05")


@pytest.mark.parametrize("byte", ["04", "05"])
def test_a_size_skip_agrees_with_the_metadata(script, byte):
    refuses(after_two(script(), interest=Interest(min_size=6, max_size=6)), "false-size-skip", M(3), byte)


@pytest.mark.parametrize(("interest", "skip"), [(Interest(min_size=7), "04"), (Interest(max_size=5), "05")])
def test_a_payload_of_an_unwanted_size_is_not_sent(script, interest, skip):
    refuses(script().accept(interest=interest), "size-not-wanted", "00 00", M(1), skip, M(2), P(2))


def test_a_mandatory_payload_is_not_skipped(script):
    refuses(after_two(script(), interest=Interest(mandatory=True)), "mandatory-payload-skipped", M(3), "06")


def test_bytes_are_skipped_only_to_catch_up(script):
    peer = script().accept(held=ENTRIES)
    peer.offer(payloads={1: b"rec"})
    peer.data("00 00", "02", "07 03")
    refuses(peer, "skip-ahead", "07 01")


@pytest.mark.parametrize("packets", [(), (M(1),), (M(1), "06"), (M(1), P(1)), (M(1), P(1), M(2))])
def test_no_apology_for_valid_data(verifying, greedy, packets):
    refuses(verifying(**greedy).accept(), "apology-for-valid-data", "00 00", *packets, "10")


def test_no_apology_for_valid_metadata_that_the_caller_was_to_check(greedy):
    refuses(Script("unverified", **greedy).accept(), "apology-for-valid-data", "00 00", M(1), "10")


@pytest.mark.parametrize(
    "packets",
    [(FORGED, "10"), (FORGED, "10", FORGED), (M(3), P(9), "10"), (M(3), "08 01 00", "10", "08 01 00")],
)
def test_one_apology_for_one_piece(script, greedy, packets):
    peer = after_two(script(**greedy))
    peer.data(*packets)
    refuses(peer, "repeated-apology", "10")


@pytest.mark.parametrize("packets", [(FORGED, P(3)), (M(3), P(9), M(4)), (M(3), P(9), "03 00")])
def test_an_apology_cannot_come_late(verifying, greedy, packets):
    refuses(after_two(verifying(**greedy)), "missing-apology", *packets)


def test_an_apology_does_not_reach_behind_skipped_bytes(script, greedy):
    peer = script(**greedy).accept(proposal("fc", lower="", rest=f"{H(1)} 02 02 04"), held=ENTRIES)
    peer.offer()
    assert peer.data("00 00", "08 02 ffff", "07 03", "10")[-1] == ("Apologized", (2, True))


@pytest.mark.parametrize("packets", [(FORGED,), (M(3, first="81"),), (M(3), P(9))])
def test_safe_mode_carries_only_valid_data(verifying, packets):
    refuses(after_two(verifying()), "invalid-data", *packets)


def test_the_caller_can_reject_a_payload_that_only_it_could_check(script, greedy):
    resume = proposal("e8", lower="", rest=f"{H(1)} 04")
    safe, eager = script().accept(resume, held=ENTRIES), script(**greedy).accept(resume, held=ENTRIES)
    for peer in (safe, eager):
        peer.data("00 00", "08 02 ffff")
    with breaks("invalid-data"):
        safe.session.receiver.reject(safe.request)
    eager.session.receiver.reject(eager.request)
    refuses(eager, "missing-apology", M(2))


def test_no_apology_in_safe_mode(script):
    refuses(after_two(script()), "apology-in-safe-mode", M(3), "08 01 72", "10")


def test_unused_data_bytes(script):
    for byte in (1, *range(10, 16), *range(17, 32), *range(33, 128), *range(130, 256)):
        refuses(script().accept(), "unused-data-byte", f"{byte:02x}")


@pytest.mark.parametrize(
    "packet", [M(3).replace(" 06 ", " f806 "), M(3).replace(" 0040", " 0140")], ids=["size", "hash-function"]
)
def test_metadata_is_canonical(script, packet):
    refuses(after_two(script()), "malformed-metadata", packet, P(3))


def test_a_payload_needs_its_entry(script):
    refuses(script().accept(proposal("f4", rest="01 01")), "unverifiable-data", "00 00", P(1))
