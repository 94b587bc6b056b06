"""One gossiper, spoken to by hand."""

from random import Random
from zlib import crc32

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logferry.errors import UsageError
from logferry.protocols.gossip import Gossiper, Settings, Status, codec, events, next_generation
from logferry.protocols.gossip.codec import Kind
from logferry.protocols.gossip.identity import claim
from logferry.protocols.gossip.members import MAX_KEYS, MAX_MEMBERS

from support.logs import key_of

REQUEST, RESPONSE = Kind.DIGEST_REQUEST, Kind.DIGEST_RESPONSE


class Probe:
    def __init__(self, seeds=("a",), **settings):
        """It has asked "a", and "a" has answered."""
        self.node = Gossiper("us", 0, Random(0), 0, seeds=seeds, settings=Settings(**settings))
        self.now = 0
        self.round()
        self.delta()
        self.node.take_events()

    def sent(self):
        return [(to, codec.decode(data)) for to, data in self.node.take_datagrams()]

    def round(self, count=1):
        for _ in range(count):
            self.now = self.node.deadline
            self.node.tick(self.now)
        return [to for to, _ in self.sent()]

    def digest(self, versions, kind=REQUEST, source="a"):
        self.node.receive(
            codec.packet(kind, (codec.version_bytes(*v) for v in versions.items())), source, self.now
        )
        return [packet for _, packet in self.sent()]

    def delta(self, *updates):
        self.node.receive(codec.packet(Kind.DELTA, (codec.update_bytes(*u) for u in updates)), "a", self.now)

    def learn(self, *updates):
        self.digest({address: 0 for address, *_ in updates})
        self.delta(*updates)

    def changes(self):
        return [(e.address, e.key, e.value) for e in self.node.take_events() if isinstance(e, events.Changed)]


def test_each_change_takes_the_next_version():
    probe = Probe()
    for key, value in [(b"a", b"1"), (b"b", b"1"), (b"a", b"2"), (b"a", b"2"), (b"b", b"")]:
        probe.node.set(key, value)
    assert probe.digest({"us": 1})[0].updates == [("us", b"a", b"2", 4), ("us", b"b", b"", 5)]


def test_a_request_gets_a_delta_even_if_empty_and_a_digest_that_starts_with_what_we_lack():
    probe = Probe()
    probe.digest({str(n): 1 for n in range(100)})
    delta, digest = probe.digest({"77": 9})
    assert (delta.updates, digest.kind, digest.versions[:2]) == ([], RESPONSE, [("us", 1), ("77", 0)])


def test_a_response_gets_a_delta_and_no_digest():
    assert Probe().digest({"us": 0}, RESPONSE) == [codec.Delta([("us", b"hb", b"\xec\xbb", 1)])]


def test_digests_are_shuffled_and_cut_to_the_limit():
    probe = Probe(payload_limit=512)
    probe.digest({f"10.0.0.{n}:8119": 1 for n in range(100, 200)})
    named = [{address for address, _ in probe.digest({})[1].versions} for _ in range(5)]
    assert {len(each) for each in named} == {1 + (511 - 11) // 24}
    assert len(set().union(*named)) > 50


def test_a_full_delta_starts_with_the_peer_most_behind_and_never_skips_a_version():
    probe = Probe(payload_limit=512)
    probe.learn(
        ("x", b"k", b"", 3), ("y", b"1", bytes(255), 7), ("y", b"2", bytes(255), 8), ("y", b"3", b"", 9)
    )
    assert [(u[0], u[3]) for u in probe.digest({"x": 0, "y": 0})[0].updates] == [("y", 7), ("x", 3)]


def test_only_a_newer_version_of_a_known_other_peer_is_applied_and_only_changes_are_reported():
    probe = Probe()
    probe.learn(("x", b"k", b"new", 5))
    probe.delta(("x", b"k", b"old", 4), ("x", b"k", b"new", 6), ("y", b"k", b"v", 1), ("us", b"k", b"v", 9))
    probe.delta(("x", b"k", b"", 7))
    assert probe.changes() == [("x", b"k", b"new"), ("x", b"k", b"")]
    assert probe.node.members["x"].version == 7


def test_all_seeds_are_tried_while_alone_and_then_one_lost_seed_each_round():
    probe = Probe(seeds=("a", "b", "c", "us"))
    assert probe.round() == ["a", "b", "c"]
    probe.digest({"a": 1})
    assert [probe.round() in (["a", "b"], ["a", "c"]) for _ in range(4)] == [True] * 4


def test_an_answer_gives_the_round_trip_time():
    probe = Probe()
    probe.digest({"a": 1})
    probe.round()
    probe.now += 0.125
    probe.delta()
    assert probe.node.members["a"].round_trip == pytest.approx(0.125)


def test_hearsay_is_up_only_once_its_version_rises():
    probe = Probe()
    probe.digest({"x": 5})
    assert probe.node.members["x"].status is Status.CANDIDATE
    probe.digest({"x": 6})
    assert probe.node.take_events() == [events.Joined("x")]


def test_a_silent_peer_is_asked_when_critical_then_down_unlisted_removed_and_not_brought_back_by_hearsay():
    probe = Probe(expiry=30)
    for version in (1, 2):
        probe.digest({"x": version})
    probe.node.take_events()
    asked = []
    for version in range(17):
        probe.digest({str(other): version for other in range(3)})
        asked.append("x" in probe.round())
        assert probe.node.members["x"].status is (Status.UP if version < 16 else Status.DOWN)
    assert all(asked[8:16]) and not all(asked[:8])
    assert events.Left("x") in probe.node.take_events()
    assert "x" not in dict(probe.digest({"x": 2})[1].versions)
    probe.round(45)
    probe.digest({"x": 2})
    assert "x" not in probe.node.members
    probe.digest({"x": 3})
    assert probe.node.members["x"].status is Status.UP


def test_a_late_delta_that_skips_entries_is_noticed():
    probe, checksum = Probe(), crc32((5).to_bytes(16)).to_bytes(4)[:2]
    probe.learn(("x", b"hb", checksum, 9))
    assert probe.node.members["x"].version == 0
    probe.delta(("x", b"k", b"v", 5), ("x", b"hb", checksum, 9))
    assert (probe.node.members["x"].version, probe.changes()) == (9, [("x", b"k", b"v")])


def test_a_deletion_that_a_late_delta_skipped_is_still_reported():
    probe, checksum = Probe(), crc32((4 + 7).to_bytes(16)).to_bytes(4)[:2]
    probe.learn(("x", b"kept", b"v", 4), ("x", b"gone", b"v", 5))
    probe.delta(("x", b"hb", checksum, 9))
    probe.delta(("x", b"kept", b"v", 4), ("x", b"gone", b"", 7), ("x", b"hb", checksum, 9))
    assert {key: value for _, key, value in probe.changes()} == {b"kept": b"v", b"gone": b""}


def test_our_own_pause_convicts_nobody():
    probe = Probe()
    probe.digest({"a": 1})
    probe.node.tick(1e6)
    assert probe.node.members["a"].status is Status.UP and probe.node.deadline > 1e6


def test_a_digest_that_is_ahead_of_us_starts_a_new_generation():
    probe = Probe()
    probe.node.set(b"k", b"v")
    assert probe.digest({"us": 50})[0].updates[-1] == ("us", b"k", b"v", 50 + 2**32 + 1)
    assert probe.node.take_events() == [events.NewGeneration("us", 50 + 2**32)]
    probe.digest({"us": 2**64 - 1})
    assert probe.node.take_events() == []
    assert (next_generation(7, 0), next_generation(7, 1e9)) == (7 + 2**32, 10**15)


def test_an_identity_holds_only_for_its_own_address_and_a_restart_clears_older_keys():
    probe, key = Probe(), key_of("alice")
    probe.learn(("x", b"k", b"v", 11), ("y", b"id", claim(key, "x", 10, "there"), 10))
    assert probe.node.members["y"].identity is None
    probe.changes()
    probe.delta(("x", b"id", claim(key, "x", 20, "there"), 20), ("x", b"k", b"late", 12))
    assert probe.node.members["x"].identity == (key.public, 20, "there")
    assert probe.changes()[1:] == [("x", b"k", b"")]


@pytest.mark.parametrize("order", [1, -1])
def test_a_key_is_listed_at_its_newest_address_only(order):
    probe = Probe()
    for address, generation in [("old", 10), ("new", 20)][::order]:
        probe.learn((address, b"id", claim(key_of("alice"), address, generation, address), generation))
    assert list(probe.node.members) == ["new"]


def test_a_stranger_gets_little_back_and_no_source_gets_many_replies():
    probe = Probe()
    probe.digest({str(n): 1 for n in range(200)})
    probe.node.receive(request := codec.packet(REQUEST, [codec.version_bytes("us", 0)]), "stranger", 0)
    assert 0 < sum(len(data) for _, data in probe.node.take_datagrams()) <= 3 * len(request)
    assert sum(bool(probe.digest({}, source="other")) for _ in range(20)) == 8


def test_nothing_is_sent_to_an_address_outside_the_allowed_ones():
    probe = Probe(may_send_to=lambda address: address != "x")
    probe.digest({"x": 1, "y": 1})
    assert set(probe.round(100)) == {"a", "y"}


def test_members_and_keys_are_capped():
    probe = Probe()
    probe.learn(*(("x", bytes([n]), b"v", n) for n in range(1, 100)))
    probe.digest({str(n): 0 for n in range(2000)})
    assert (len(probe.node.members), len(probe.node.members["x"].entries)) == (MAX_MEMBERS, MAX_KEYS)
    for key, value, cause in [
        (b"k", bytes(256), "255 bytes"),
        (bytes(200), bytes(200), "400"),
        (b"id", b"v", "own"),
    ]:
        with pytest.raises(UsageError, match=cause):
            probe.node.set(key, value)


@pytest.mark.parametrize(
    ("address", "options", "cause"),
    [
        ("x" * 256, {}, "255 characters"),
        ("\u0100", {}, "Latin-1"),
        ("us", {"key": key_of("us"), "dial_address": "\u0100"}, "Latin-1"),
        ("us", {"key": key_of("us"), "dial_address": "x" * 151}, "150 characters"),
        ("x" * 133, {"key": key_of("us"), "dial_address": "x" * 150}, "400"),
        ("us", {"settings": Settings(secret=bytes(31))}, "32 bytes"),
        ("us", {"settings": Settings(secret=b"")}, "32 bytes"),
    ],
    ids=range(7),
)
def test_what_no_datagram_could_carry_is_refused_at_the_start(address, options, cause):
    with pytest.raises(UsageError, match=cause):
        Gossiper(address, 1, Random(0), 0, **options)


def test_the_longest_identity_fills_one_entry():
    address = "x" * 132
    node = Gossiper(address, 1, Random(0), 0, key=key_of("us"), dial_address="y" * 150)
    node.receive(codec.packet(RESPONSE, [codec.version_bytes(address, 0)]), "a", 0)
    assert [len(data) for _, data in node.take_datagrams()] == [1 + 400]


def test_a_sealed_node_drops_plain_altered_and_foreign_datagrams():
    node, plain = (
        Gossiper("us", 0, Random(0), 0, settings=Settings(secret=bytes(32))),
        b"\x01\x01x" + bytes(8),
    )
    sealed = codec.seal(plain, bytes(32), bytes(24))
    for data in (plain, sealed[:-1] + b"x", sealed[:30], codec.seal(plain, b"x" * 32, bytes(24))):
        node.receive(data, "x", 0)
    assert (node.dropped, node.members) == (4, {})
    node.receive(sealed, "x", 0)
    assert (list(node.members), len(sealed)) == (["x"], len(plain) + 41)


@given(st.integers(0, 4), st.binary(max_size=60))
def test_no_datagram_raises(kind, body):
    node = Probe().node
    node.receive(bytes([kind]) + body, "a", 0)
    assert node.dropped or 1 <= kind <= 3
