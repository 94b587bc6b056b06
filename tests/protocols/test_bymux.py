"""Wire bytes are hex, worked out from the header layout `tttg iiww`."""

import random
from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logferry.errors import UsageError, Violation
from logferry.protocols.bymux import INFINITE, Closed, Credit, Data, Mux, Opened, Pong, StoppedReading

wire = bytes.fromhex
MAX = "ff" * 8


def mux():
    """Proactive, and the peer may create two streams."""
    side = Mux(True, {0: INFINITE, 1: 0, 2: 5, 256: 5, 65536: 5, 2**32: 5})
    side.grant(None, 2)
    assert side.data_to_send() == wire("10 02")
    return side


def feed(side, data, step):
    return [event for at in range(0, len(data), step) for event in side.receive(data[at : at + step])]


def bytewise(events):
    """The same events, however the input was cut."""
    split = ([Data(e.stream, bytes([b])) for b in e.data] if isinstance(e, Data) else [e] for e in events)
    return [event for group in split for event in group]


# name: what arrives, the events, and our answer
PACKETS = {
    "credit": ("00 01 07", [Credit(1, 7)], ""),
    "credit-widths": (
        "05 0100 0100  0a 00010000 00010000  0f 0000000100000000 0000000100000000",
        [Credit(256, 256), Credit(65536, 65536), Credit(2**32, 2**32)],
        "",
    ),
    "credit-zero": ("00 01 00  00 01 00  00 00 00", [Credit(1, INFINITE)], ""),
    "credit-sum-infinite": ("03 02 fffffffffffffffa  00 02 00", [Credit(2, INFINITE)], ""),
    "global-credit": ("11 0100  10 00", [Credit(None, 256)], ""),
    "write": ("20 02 05 68656c6c6f  20 00 01 21", [Data(2, b"hello"), Data(0, b"!")], ""),
    "write-empty": ("20 01 00", [], ""),
    "write-over-wide": ("2f 0000000000000002 0000000000000001 61", [Data(2, b"a")], ""),
    "global-write": ("30 03  31 0101  40 03", [Opened(3), Opened(257)], "60 03"),
    "ping": ("40 01  44 0100", [], "60 01  64 0100"),
    "global-ping": ("50", [], "70"),
    "pong": ("60 01", [Pong(1)], ""),
    "global-pong": ("70", [Pong(None)], ""),
    "unused-bits": ("5f  43 01  1c 01", [Credit(None, 1)], "70  60 01"),
    "close": ("80 01  00 01 01  40 01", [Closed(1), Credit(1, 1)], "a0 01  60 01"),
    "global-close": ("90  20 00 01 61", [Closed(None), Data(0, b"a")], "b0"),
    "stop-read": ("a0 02  20 02 01 61", [StoppedReading(2), Data(2, b"a")], "80 02"),
    "global-stop-read": ("b0  30 03", [StoppedReading(None), Opened(3)], "90"),
    "id-reused": ("80 01  a0 01  30 01", [Closed(1), StoppedReading(1), Opened(1)], "a0 01  80 01"),
}

# The last packet of each breaks the rule.
BREACHES = [
    ("mux-unknown-type", "c0"),
    ("mux-unknown-type", "ff"),
    *[("mux-inactive-stream", p) for p in ["00 09 01", "20 09 00", "40 09", "60 09", "80 09", "a0 09"]],
    ("mux-inactive-stream", "80 01  a0 01  40 01"),
    ("mux-write-beyond-credit", "20 01 01"),
    ("mux-write-beyond-credit", "20 02 03 616263  20 02 03"),
    ("mux-write-beyond-credit", "30 03  20 03 01"),
    ("mux-create-beyond-credit", "30 03  30 05  30 07"),
    ("mux-create-wrong-parity", "30 04"),
    ("mux-create-active", "30 01"),
    ("mux-create-active", "80 01  30 01"),
    ("mux-credit-overflow", "03 02 fffffffffffffffb"),
    ("mux-credit-overflow", f"13 {MAX}  10 01"),
    ("mux-credit-on-infinite", "00 00 01"),
    ("mux-credit-on-infinite", f"03 01 {MAX}  00 01 01"),
    ("mux-write-after-close", "80 02  20 02 01"),
    ("mux-write-after-close", "90  30 03"),
    ("mux-close-after-close", "80 02  80 02"),
    ("mux-close-after-close", "90  90"),
    ("mux-credit-after-stop", "a0 02  00 02 01"),
    ("mux-credit-after-stop", "b0  10 01"),
    ("mux-stop-after-stop", "a0 02  a0 02"),
    ("mux-stop-after-stop", "b0  b0"),
    ("mux-heartbeat-after-end", "90  b0  50"),
    ("mux-heartbeat-after-end", "b0  90  70"),
]


@pytest.mark.parametrize("name", PACKETS)
@pytest.mark.parametrize(("step", "extra"), [(1000, ""), (1, ""), (1000, "2f 0000")])
def test_packet(name, step, extra):
    arriving, events, answer = PACKETS[name]
    side = mux()
    assert bytewise(feed(side, wire(arriving + extra), step)) == bytewise(events)
    assert side.data_to_send() == wire(answer)


@pytest.mark.parametrize(("rule", "arriving"), BREACHES)
def test_breach(rule, arriving):
    side = mux()
    feed(side, wire(arriving)[:-1], 1)
    for victim, data in [(side, wire(arriving)[-1:]), (mux(), wire(arriving))]:
        with pytest.raises(Violation) as caught:
            victim.receive(data)
        assert caught.value.rule == rule


@pytest.mark.parametrize("heartbeat", ["40 02", "60 02"])
def test_heartbeat_on_a_stream_that_only_the_peer_has_ended(heartbeat):
    side = mux()
    side.write(2, b"holds our Close back")
    with pytest.raises(Violation) as caught:
        side.receive(wire("80 02  a0 02" + heartbeat))
    assert caught.value.rule == "mux-heartbeat-after-end"


def test_a_body_is_delivered_as_it_comes():
    side = mux()
    assert side.receive(wire("23 00 4000000000000000 6162")) == [Data(0, b"ab")]
    assert side.receive(wire("50")) == [Data(0, b"P")]


@pytest.mark.parametrize(
    ("method", "arguments", "sent"),
    [
        ("grant", (1, 255), "00 01 ff"),
        ("grant", (256, 256), "05 0100 0100"),
        ("grant", (1, 65535), "01 01 ffff"),
        ("grant", (65536, 65536), "0a 00010000 00010000"),
        ("grant", (1, 2**32 - 1), "02 01 ffffffff"),
        ("grant", (2**32, 2**32), "0f 0000000100000000 0000000100000000"),
        ("grant", (2, INFINITE), "00 02 00"),
        ("grant", (1, 0), ""),  # a zero on the wire would mean infinite
        ("grant", (0, 7), ""),  # and this would end the connection
        ("grant", (None, 300), "11 012c"),
        ("write", (2, b"hi"), "20 02 02 6869"),
        ("write", (2, b""), ""),
        ("write", (0, bytes(256)), "21 00 0100" + "00" * 256),
        ("ping", (), "50"),
        ("ping", (256,), "44 0100"),
        ("close", (), "90"),
        ("close", (1,), "80 01"),
        ("stop_reading", (), "b0"),
        ("stop_reading", (1,), "a0 01"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_sending(method, arguments, sent):
    side = mux()
    getattr(side, method)(*arguments)
    assert side.data_to_send() == wire(sent)
    assert side.data_to_send() == b""


@pytest.mark.parametrize(
    ("proactive", "ids", "sent"), [(True, [2, 4], "30 02  30 04"), (False, [1, 5], "30 01  30 05")]
)
def test_opening_takes_free_ids_of_our_parity_and_costs_credit(proactive, ids, sent):
    side = Mux(proactive, {0: 0, 3: 0})
    side.receive(wire("10 02"))
    assert [side.open(), side.open()] == ids
    assert side.data_to_send() == wire(sent)
    with pytest.raises(UsageError, match="no global credit"):
        side.open()


def test_we_never_reuse_an_id():
    side = Mux(True, {0: 0})
    side.receive(wire("10 02  80 00  a0 00"))
    assert side.open() == 2
    side.receive(wire("80 02  a0 02"))
    assert side.open() == 4


def test_writes_wait_for_credit_and_close_waits_for_writes():
    side = mux()
    side.write(2, b"abcdefg")
    side.close(2)
    assert (side.queued(2), side.credit(2)) == (7, 5)
    assert side.data_to_send() == wire("20 02 05") + b"abcde"
    assert (side.queued(2), side.credit(2), side.data_to_send()) == (2, 0, b"")
    side.receive(wire("00 02 09"))
    assert side.data_to_send() == wire("20 02 02") + b"fg" + wire("80 02")


def test_stop_read_drops_only_what_can_never_be_sent():
    side = mux()
    side.write(2, b"abcdefg")
    assert side.receive(wire("a0 02")) == [StoppedReading(2)]
    assert side.data_to_send() == wire("20 02 05") + b"abcde" + wire("80 02")


def test_control_goes_first_then_infinite_streams_then_the_rest_in_turn():
    side, full = Mux(True, {1: 2**20, 2: 2**20, 4: INFINITE}), 16384
    side.write(2, b"b" * (full + 1))
    side.write(1, b"a" * (2 * full + 1))
    side.write(4, b"c" * (full + 1))
    side.ping()
    packets = [
        wire("50"),
        wire("21 04 4000") + b"c" * full,
        wire("20 04 01") + b"c",
        wire("21 01 4000") + b"a" * full,
        wire("21 02 4000") + b"b" * full,
        wire("21 01 4000") + b"a" * full,
        wire("20 02 01") + b"b",
        wire("20 01 01") + b"a",
    ]
    assert side.data_to_send() == b"".join(packets)
    assert side.credit(4) == INFINITE


@pytest.mark.parametrize(
    ("stream", "ours", "theirs"), [(1, "80 01  a0 01", "40 01  a0 01  80 01"), (None, "90 b0", "50 b0 90")]
)
def test_after_our_close_and_stop_nothing_is_answered_or_repeated(stream, ours, theirs):
    side = mux()
    for _ in range(2):
        side.close(stream)
        side.stop_reading(stream)
    assert side.data_to_send() == wire(ours)
    assert side.receive(wire(theirs)) == [StoppedReading(stream), Closed(stream)]
    assert side.data_to_send() == b""


def test_a_peer_cannot_turn_the_answer_to_an_event_into_our_mistake():
    side = mux()
    assert side.receive(wire("20 02 01 61  80 02  a0 02"))[0] == Data(2, b"a")
    side.grant(2, 1)
    side.write(2, b"reply")
    side.ping(2)
    assert (side.credit(2), side.queued(2)) == (0, 0)
    assert side.data_to_send() == wire("a0 02  80 02")
    side.receive(b"")
    with pytest.raises(UsageError, match="stream 2 is not open"):
        side.write(2, b"the caller has seen the end by now")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda m: m.write(9, b"a"), "not open"),
        (lambda m: (m.close(2), m.write(2, b"a")), "after closing"),
        (lambda m: (m.stop_reading(2), m.grant(2, 1)), "after stop_reading"),
        (lambda m: (m.close(), m.stop_reading(), m.ping()), "cannot ping"),
        (lambda m: (m.receive(wire("10 01")), m.close(), m.open()), "closed"),
        (lambda m: m.grant(2, -1), "cannot grant"),
        (lambda m: m.grant(2, INFINITE - 1), "cannot grant"),
        (lambda m: Mux(True, {0: -1}), "unsigned"),
    ],
)
def test_the_callers_mistakes(mistake, words):
    with pytest.raises(UsageError, match=words):
        mistake(mux())


def test_a_ping_flood_queues_no_more_than_it_sent():
    side = mux()
    assert side.receive(wire("50  40 01") * 5000) == []
    assert side.data_to_send() == wire("70  60 01") * 5000


@given(st.lists(st.sampled_from(wire("00 01 02 03 10 20 30 40 50 60 70 80 90 a0 b0 2f ff")), max_size=30))
def test_any_input_gives_the_same_outcome_however_it_is_cut(data):
    def outcome(step):
        side = mux()
        try:
            return bytewise(feed(side, bytes(data), step)), side.data_to_send()
        except Violation as violation:
            return violation.rule

    assert outcome(1) == outcome(3) == outcome(100)


class End:
    """A caller that does, at random, whatever its own calls and the events so far allow."""

    def __init__(self, proactive, generator):
        self.mux, self.random = Mux(proactive, {0: INFINITE, 1: 3}), generator
        self.mux.grant(None, 3)
        self.writable, self.readable = {0, 1}, {0, 1}
        self.written, self.read, self.in_flight = defaultdict(bytes), defaultdict(bytes), b""
        self.closed, self.cut_short = set(), set()

    def act(self):
        roll = self.random.random()
        if roll < 0.1 and self.mux.credit(None):
            self.track(self.mux.open())
        elif roll < 0.6 and self.writable:
            self.use_writing_half(self.random.choice(sorted(self.writable)))
        elif self.readable:
            self.use_reading_half(self.random.choice(sorted(self.readable)))

    def track(self, stream):
        self.writable.add(stream)
        self.readable.add(stream)

    def use_writing_half(self, stream):
        data = self.random.randbytes(self.random.randrange(20))
        self.mux.write(stream, data)
        self.written[stream] += data
        self.mux.ping(stream)
        if self.random.random() < 0.15:
            self.mux.close(stream)
            self.writable.remove(stream)

    def use_reading_half(self, stream):
        self.mux.grant(stream, self.random.randrange(20))
        if self.random.random() < 0.1:
            self.mux.stop_reading(stream)
            self.readable.remove(stream)
            self.cut_short.add(stream)

    def hear(self, other, size):
        other.in_flight += other.mux.data_to_send()
        data, other.in_flight = other.in_flight[:size], other.in_flight[size:]
        for event in self.mux.receive(data):
            match event:
                case Data(stream, body):
                    self.read[stream] += body
                case Opened(stream):
                    self.track(stream)
                case StoppedReading(stream):
                    self.writable.discard(stream)
                case Closed(stream):
                    self.readable.discard(stream)
                    self.closed.add(stream)


@pytest.mark.parametrize("seed", range(60))
def test_two_honest_ends_break_no_rule_and_lose_nothing(seed):
    generator = random.Random(seed)
    ends = [End(True, generator), End(False, generator)]
    for _ in range(150):
        one, other = generator.sample(ends, 2)
        one.act()
        one.hear(other, generator.randrange(30))
    for one, other in [ends, ends[::-1]] * 4:
        one.hear(other, 10**6)
        for stream in sorted(one.readable):
            one.mux.grant(stream, INFINITE)
        while one.writable:
            one.mux.close(one.writable.pop())
    for one, other in [ends, ends[::-1]]:
        assert one.closed == other.closed >= set(other.written)
        for stream, data in other.written.items():
            assert one.read[stream] == (data[: len(one.read[stream])] if stream in one.cut_short else data)
