import math
import random
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logferry.errors import Violation
from logferry.protocols.p2panda import Index, Reconciler, codec, lift, union
from logferry.protocols.p2panda import messages as m
from logferry.protocols.p2panda import reconciler as reconciler_module

from support.p2panda import vectors

AUTHOR = b"\x07" * 32
WRONG = b"\xee" * 16


def index_of(logs):
    """`logs` maps (author, log id) to (value, head)."""
    return Index((*log, value, lift(*log, value, head)) for log, (value, head) in sorted(logs.items()))


def counted(count):
    return index_of({(AUTHOR, log_id): (1, b"") for log_id in range(1, count + 1)})


def drain(side):
    return list(iter(side.next_message, None))


def reconcile(requesting, accepting):
    """Returns both sides, and each round's sender and encoded messages."""
    sides = {
        "acceptor": Reconciler(accepting, is_acceptor=True),
        "requester": Reconciler(requesting, is_acceptor=False),
    }
    rounds, (sender, receiver) = [], sides
    while sent := [codec.encode(message) for message in drain(sides[sender])]:
        rounds.append((sender, sent))
        for data in sent:
            sides[receiver].receive(codec.decode(data))
        sender, receiver = receiver, sender
    assert all(side.is_finished for side in sides.values())
    return sides["requester"], sides["acceptor"], rounds


def framed_bytes(rounds):
    return sum(1 + len(data) for _, sent in rounds for data in sent)


def most_rounds(count):
    return math.ceil(math.log(max(count, 4) / 4, 16)) + 2


def test_every_public_transcript_is_matched_byte_for_byte():
    rows = vectors("reconciliation")
    assert len(rows) == 8
    for row in rows:
        roles = row["requester"], row["acceptor"]
        indexes = [
            index_of({(bytes.fromhex(k), n): (seq, bytes.fromhex(head)) for k, n, seq, head in role["logs"]})
            for role in roles
        ]
        *sides, rounds = reconcile(*indexes)
        assert [[sender, b"".join(sent).hex()] for sender, sent in rounds] == row["rounds"], row["what"]
        for role, index, side in zip(roles, indexes, sides, strict=True):
            found = [(author.hex(), *rest) for author, *rest in side.differences()]
            assert index.fingerprint().hex() == role["fingerprint"]
            assert [[k, n, theirs + 1] for k, n, ours, theirs in found if ours > theirs] == role["sends_from"]
            assert [[k, n] for k, n, ours, theirs in found if ours == theirs] == role["sends_heads"]


@settings(max_examples=80)
@given(
    seed=st.integers(),
    count=st.sampled_from([0, 1, 3, 20, 100, 700]),
    shares=st.tuples(*[st.sampled_from([0, 0, 0.01, 0.3, 1])] * 3),
    parts=st.sampled_from([1, 1, 5]),
    branching=st.sampled_from([2, 16, 16]),
)
def test_reconciliation_finds_exactly_the_plain_difference(seed, count, shares, parts, branching):
    rng = random.Random(seed)
    authors = [bytes(32), b"\xff" * 32, *(rng.randbytes(32) for _ in range(count // 10))]
    logs = sorted(
        {(rng.choice(authors), rng.choice([0, 2**64 - 1, rng.randrange(999)])) for _ in range(count)}
    )
    one = {log: (5, b"") for log in logs if rng.random() >= shares[0]}
    other = {log: (rng.choice([1, 9]) if rng.random() < shares[2] else 5, b"") for log in logs}
    other = {log: state for log, state in other.items() if rng.random() >= shares[1]}
    views = [
        union(index_of({log: held[log] for log in held if log[1] % parts == part}) for part in range(parts))
        for held in (one, other)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reconciler_module, "BRANCHING", branching)
        *sides, rounds = reconcile(*views)

    for side, ours, theirs in zip(sides, (one, other), (other, one), strict=True):
        plain = [
            (*log, value, theirs.get(log, [0])[0])
            for log, (value, _) in sorted(ours.items() - theirs.items())
        ]
        assert list(side.differences()) == plain
        assert side.missing_count == len(ours.keys() - theirs.keys())
    if branching == 16:
        differing = len({log for log, _ in one.items() ^ other.items()})
        assert len(rounds) <= 2 * most_rounds(min(len(one), len(other))) + 1
        assert framed_bytes(rounds) <= 200 + min(1300 * differing * len(rounds), 250 * len(logs))


@settings(max_examples=30)
@given(st.integers(1, 400), st.data())
def test_a_fork_at_equal_height_shows_on_both_sides_among_at_most_four_logs(count, data):
    forked = data.draw(st.integers(1, count))
    other = counted(count).updated([(AUTHOR, forked, 1, lift(AUTHOR, forked, 1, b"other"))])
    for side in reconcile(counted(count), other)[:2]:
        assert (AUTHOR, forked, 1, 1) in side.changed()
        assert len(list(side.differences())) <= 4


@cache
def fleet():
    """The widest items: an author for each log, and 64-bit ids and values."""
    rng = random.Random(1)
    authors = sorted(rng.randbytes(32) for _ in range(100_000))
    items = [(author, rng.getrandbits(63), rng.getrandbits(64), rng.randbytes(16)) for author in authors]
    return items, Index(items)


@pytest.mark.parametrize(("differing", "most_bytes"), [(0, 200), (1, 5500), (10, 34_000)])
def test_bytes_follow_the_difference_among_100_000_logs(differing, most_bytes):
    items, index = fleet()
    for seed in range(5):
        changes = sorted(
            (*log[:2], log[2] ^ 1, WRONG) for log in random.Random(seed).sample(items, differing)
        )
        requester, _, rounds = reconcile(index.updated(changes), index)
        assert [log[:3] for log in requester.differences()] == [log[:3] for log in changes]
        assert framed_bytes(rounds) < most_bytes
        assert len(rounds) <= 8


def test_one_log_against_very_many_costs_little_in_either_role():
    items, index = fleet()
    device = Index([(*items[500][:2], 1, WRONG)])
    small, large, rounds = reconcile(device, index)
    assert framed_bytes(rounds) < 500
    assert (len(small.changed()), len(large.changed()), large.missing_count) == (1, 1, 99_999)
    large, small, rounds = reconcile(index, device)
    assert framed_bytes(rounds) < 2600
    assert (len(small.changed()), len(large.changed()), large.missing_count) == (1, 1, 99_999)


@pytest.mark.parametrize("count", [1, 4, 5, 64, 80, 1024, 1280])
def test_a_peer_that_never_agrees_is_cut_off_within_the_bound(count):
    side, rounds, ranges = Reconciler(counted(count), is_acceptor=True), 0, 0
    with pytest.raises(Violation, match="endless-range"):
        while sent := [message for message in drain(side) if getattr(message, "upper", None)]:
            rounds, ranges = rounds + 1, ranges + len(sent)
            side.receive(m.LowerBound(0))
            for message in sent:
                side.receive(m.Fingerprint(0, WRONG, message.upper))
            side.receive(m.Terminal(0))
    assert rounds == most_rounds(count)
    assert ranges <= 2 * count + 1


def at(log_id):
    return (AUTHOR, log_id)


BEGIN = m.LowerBound(0)


@pytest.mark.parametrize(
    ("rule", "messages"),
    [
        ("ranges-out-of-order", [BEGIN, m.Fingerprint(0, WRONG, at(9)), m.Fingerprint(0, WRONG, at(8))]),
        ("ranges-out-of-order", [BEGIN, m.Done(0, at(9)), m.EmptyPayload(0, at(9))]),
        ("ranges-out-of-order", [BEGIN, m.Done(0, m.ZERO), m.Done(0, m.ZERO)]),
        ("round-incomplete", [BEGIN, m.Done(0, at(9)), m.Terminal(0)]),
        ("round-incomplete", [m.LowerBound(0, at(1))]),
        ("round-incomplete", [m.Done(0, m.ZERO)]),
        ("items-out-of-order", [BEGIN, m.Payload(0, (*at(2), 1)), m.Payload(0, (*at(2), 2))]),
        ("items-out-of-order", [BEGIN, m.Done(0, at(9)), m.Payload(0, (*at(8), 1))]),
        ("items-out-of-order", [BEGIN, m.Payload(0, (*at(9), 1), True, at(9))]),
        ("empty-log", [BEGIN, m.Payload(0, (*at(2), 0))]),
        ("unfinished-payload", [BEGIN, m.Payload(0, (*at(2), 1)), m.Done(0, m.ZERO)]),
        ("too-many-items", [BEGIN, *(m.Payload(0, (*at(n), 1)) for n in range(257))]),
        ("too-many-ranges", [BEGIN, *(m.Fingerprint(0, WRONG, at(n)) for n in range(257))]),
        ("too-many-ranges", [BEGIN, *(m.Done(0, at(n)) for n in range(257))]),
        ("out-of-turn", [BEGIN, BEGIN]),
        ("out-of-turn", [BEGIN, m.EmptySet(0, False)]),
        ("out-of-turn", [BEGIN, m.Fingerprint(0, WRONG, m.ZERO), m.Terminal(0), BEGIN]),
        ("out-of-turn", [BEGIN, m.Done(0, m.ZERO), m.Terminal(0), BEGIN]),
    ],
)
def test_a_broken_round_is_refused_at_the_message_that_breaks_it(rule, messages):
    side = Reconciler(counted(100), is_acceptor=False)
    for message in messages[:-1]:
        side.receive(message)
    with pytest.raises(Violation) as refusal:
        side.receive(messages[-1])
    assert refusal.value.rule == rule


@pytest.mark.parametrize(
    ("rule", "messages"),
    [
        ("range-not-open", [m.Fingerprint(0, WRONG, at(10))]),
        ("range-not-open", [m.Done(0, at(50)), m.Fingerprint(0, WRONG, m.ZERO)]),
        ("too-many-ranges", [m.Done(0, at(50)), *(m.EmptyPayload(0, at(n)) for n in range(51, 308))]),
    ],
)
def test_a_peer_may_not_reopen_widen_or_shred_a_range(rule, messages):
    side = Reconciler(index_of({at(n * 1000): (1, b"") for n in range(1, 100)}), is_acceptor=False)
    for message in (BEGIN, m.Done(0, at(50)), m.Fingerprint(0, WRONG, m.ZERO), m.Terminal(0)):
        side.receive(message)
    drain(side)
    for message in (BEGIN, *messages[:-1]):
        side.receive(message)
    with pytest.raises(Violation) as refusal:
        side.receive(messages[-1])
    assert refusal.value.rule == rule
