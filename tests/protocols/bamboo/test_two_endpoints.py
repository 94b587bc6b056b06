"""Two honest endpoints under seeded chaos. Neither may fault the other, and they must end in agreement."""

import random
from collections import Counter

import pytest

from logferry.formats.lipmaa import lower_pool, path, upper_pool
from logferry.protocols.bamboo import ALL, NOTIFY, Endpoint, Interest, Range, Reason, Session, Setup

from support.bamboo_peer import Peer
from support.bamboo_wire import log_of

LENGTH = 45


def make_truth(log_id, ended):
    rng = random.Random(log_id)
    payloads = {
        n: (b"%d sensor " % n * 60)[: rng.choice([0, 1, 20, 20, 90, 300])] for n in range(1, LENGTH + 1)
    }
    entries = log_of(payloads, ended=ended, log_id=log_id)
    return {(entry.log, seq): (entry, payloads[seq]) for seq, entry in entries.items()}


TRUTH = make_truth(1, ended=False) | make_truth(2**63, ended=True)
LOGS = sorted({log for log, _ in TRUTH})


class World:
    """Over bymux, or over two bare channels of which either may overtake the other."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.is_muxed = rng.random() < 0.5
        setups = [
            Setup(rng.random() < 0.7, rng.random() < 0.7, *rng.choices([0, 500, 65535, 2**40], k=2))
            for _ in "ab"
        ]
        self.peers = [self._peer(side == 0, setups[side], setups[1 - side]) for side in (0, 1)]
        self._pipes = {(side, channel): bytearray() for side in (0, 1) for channel in ("control", "data")}

    def _peer(self, proactive, setup, other):
        rng, verify = self.rng, self.rng.random() < 0.6
        if self.is_muxed:
            endpoint = Session(proactive, 0.0, setup, verify=verify)
        else:
            endpoint = Endpoint(proactive, setup, verify=verify)
            endpoint.agree(other)
        endpoint.sender.writer.compress = rng.random() < 0.7
        heights = {log: rng.choice([0, LENGTH, rng.randint(1, LENGTH)]) for log in LOGS}
        entries = {key: entry for key, (entry, _) in TRUTH.items() if key[1] <= heights[key[0]]}
        return Peer(
            endpoint, rng, TRUTH, entries, {key: TRUTH[key][1] for key in entries if rng.random() < 0.8}
        )

    def carry(self, side, channel, length=None):
        source, target, pipe = (
            self.peers[side].endpoint,
            self.peers[1 - side].endpoint,
            self._pipes[side, channel],
        )
        if self.is_muxed:
            pipe, take, give = (
                self._pipes[side, "data"],
                source.data_to_send,
                lambda d: target.receive(d, 0.0),
            )
        elif channel == "control":
            take, give = source.control_to_send, target.receive_control
        else:
            take, give = source.sender.writer.take, target.receiver.receive
        pipe += take()
        if data := bytes(pipe[:length]):
            del pipe[:length]
            give(data)
        return bool(data)

    def carry_some(self):
        self.carry(*self.rng.choice(list(self._pipes)), self.rng.choice([1, 2, 40, 150, 900, None]))

    def settle(self, answer):
        is_moving = True
        while is_moving:
            for peer in self.peers:
                peer.hear()
                while peer.unanswered:
                    answer(peer, peer.unanswered.pop())
                for request in peer.open_requests():
                    while peer.send(request):
                        pass
                    peer.endpoint.sender.idle(request)
            is_moving = sum(self.carry(*pipe) for pipe in self._pipes)


def any_interest(rng):
    sizes = rng.choice([0, 0, 0, 1, 21]), rng.choice([ALL, ALL, 90, 20])
    return Interest(rng.choice([ALL, ALL, ALL, 20, NOTIFY]), *sizes, mandatory=rng.random() < 0.2)


def any_range(peer, log, rng):
    start = rng.randint(1, LENGTH)
    end = rng.choice([None, start, rng.randint(start, LENGTH)])
    span = Range(start, end, upper=end and end + rng.choice([0, 3, 99]), sparse=rng.random() < 0.3)
    anchor = peer.entries.get((log, start))
    if anchor and rng.random() < 0.4:
        span = span._replace(offset=rng.choice([0, anchor.size, rng.randint(0, anchor.size)]))
    else:
        lacking = (seq for seq in lower_pool(start) if (log, seq) not in peer.entries)
        span = span._replace(lower=next(lacking, start))
    knows_sizes = end and all((log, seq) in peer.entries for seq in range(start, end + 1))
    return span._replace(payloads_only=bool(knows_sizes) and rng.random() < 0.3)


def propose_anything(peer, rng):
    log = rng.choice(LOGS)
    if peer.endpoint.can_propose(log, span := any_range(peer, log, rng)):
        peer.endpoint.propose(log, span, any_interest(rng), peer.held(log))


def answer_anyhow(peer, request, rng):
    span, held = request.span, peer.held(request.log)
    lacks_sizes = span.payloads_only and not all(map(held.entry, range(span.start, span.end + 1)))
    if lacks_sizes or rng.random() < 0.1:
        peer.endpoint.cancel(request, Reason.REFUSED)
        return
    end = rng.randint(span.start, span.end or LENGTH) if rng.random() < 0.2 else None
    peer.endpoint.accept(request, any_interest(rng), held, end=end, upper=rng.choice([None, end]))


def narrow(peer, request, rng):
    old, other = request.our_interest, any_interest(rng)
    sizes = max(old.min_size, other.min_size), min(old.max_size, other.max_size)
    peer.endpoint.adjust(
        request, Interest(min(old.eagerness, other.eagerness), *sizes, old.mandatory and other[3])
    )


def act(peer, rng):
    requests, open_requests, roll = list(peer.endpoint.requests), peer.open_requests(), rng.random()
    if roll < 0.1:
        propose_anything(peer, rng)
    elif roll < 0.12 and requests:
        peer.endpoint.cancel(rng.choice(requests), Reason(rng.choice([128, 129, 130, 132])))
    elif roll < 0.16 and (adjustable := [r for r in requests if not r.ending and (r.is_ours or r.is_open)]):
        narrow(peer, rng.choice(adjustable), rng)
    elif roll < 0.3 and peer.unanswered:
        answer_anyhow(peer, peer.unanswered.pop(rng.randrange(len(peer.unanswered))), rng)
    elif roll < 0.55 or not open_requests:
        peer.hear(rng.choice([1, 3, None]))
    elif roll < 0.65 and peer.endpoint.sender.is_greedy:
        peer.err_and_apologize(rng.choice(open_requests))
    else:
        request, in_pieces = rng.choice(open_requests), rng.random() < 0.5
        for _ in range(rng.choice([1, 1, 2, 6])):
            peer.send(request, in_pieces=in_pieces)


def view(endpoint, is_mirrored):
    """All that one end believes of each request, as the other end should see it."""
    flip = slice(None, None, -1 if is_mirrored else 1)
    return {
        request.number: (
            request.log,
            request.span._replace(upper=request.span.upper or request.span.end),
            [request.our_interest, request.their_interest][flip],
            [(cursor.index, cursor.offset) for cursor in (request.ours, request.theirs)][flip],
        )
        for request in endpoint.requests
    }


def run_chaos(seed):
    world = World(seed)
    rng, (one, other) = world.rng, world.peers
    for _ in range(500):
        act(rng.choice(world.peers), rng) if rng.random() < 0.7 else world.carry_some()
    world.settle(lambda peer, request: answer_anyhow(peer, request, rng))
    assert view(one.endpoint, False) == view(other.endpoint, True)
    assert all(request.is_open for peer in world.peers for request in peer.endpoint.requests)

    for peer in world.peers:
        for request in peer.endpoint.requests:
            if rng.random() < 0.7 or peer is other:
                peer.endpoint.cancel(request)
    world.settle(None)
    assert (len(one.endpoint.requests), len(other.endpoint.requests)) == (0, 0)
    assert one.endpoint.requests.our_credit == other.endpoint.requests.their_credit
    assert other.endpoint.requests.our_credit == one.endpoint.requests.their_credit
    return world


def accept_all(peer, request):
    peer.endpoint.accept(request, Interest(), peer.held(request.log))


def sync_everything(world):
    """Both propose both logs at once, so the proposals cross."""
    one, other = world.peers
    expected = set(one.payloads) | set(other.payloads), set(one.entries) | set(other.entries)
    for peer in world.peers:
        for log in LOGS:
            peer.endpoint.propose(log, Range(), Interest(), peer.held(log))
        peer.endpoint.finish_proposing()
    world.settle(accept_all)
    assert one.endpoint.is_caught_up
    assert other.endpoint.is_caught_up
    return expected


@pytest.mark.parametrize("first_seed", range(0, 200, 40))
def test_random_proposals_adjustments_cancellations_and_byte_boundaries(first_seed):
    seen = Counter()
    for seed in range(first_seed, first_seed + 40):
        print("seed", seed)
        world = run_chaos(seed)
        seen.update(kind for peer in world.peers for kind in peer.seen)
        expected_payloads, _ = sync_everything(world)
        for peer in world.peers:
            reached = {r.log: r.next_to_send.seq if r.next_to_send else ALL for r in peer.endpoint.requests}
            assert {key for key in expected_payloads if key[1] < reached[key[0]]} <= set(peer.payloads)
    assert len(seen) == 13, f"some kind of event never came: {seen}"


@pytest.mark.parametrize("seed", range(30))
def test_both_ends_gain_all_that_either_held(seed):
    world = World(seed)
    world.settle(None)
    payloads, entries = sync_everything(world)
    for peer in world.peers:
        assert (set(peer.payloads), set(peer.entries)) == (payloads, entries)


@pytest.mark.parametrize("seed", range(100))
def test_a_request_brings_exactly_what_it_asked_for(seed):
    world = World(seed)
    rng, (asker, holder), log = world.rng, world.peers, LOGS[0]
    holder.entries, holder.payloads = ({key: pair[part] for key, pair in TRUTH.items()} for part in (0, 1))
    asker.entries, asker.payloads = {}, {}
    span, interest = any_range(asker, log, rng), any_interest(rng)
    world.settle(None)
    asker.endpoint.propose(log, span, interest, asker.held(log))
    for _ in range(100):
        world.carry_some()
    world.settle(accept_all)

    body = path(span.end or 121, span.start) if span.sparse else range(span.start, (span.end or LENGTH) + 1)
    above = [seq for seq in upper_pool(span.end) if seq <= span.upper] if span.end else []
    listed = {seq for seq in (*lower_pool(span.start), *body, *above) if seq <= LENGTH}
    sizes = range(interest.min_size, min(interest.max_size, interest.eagerness, 999) + 1)
    assert {seq for _, seq in asker.entries} == (set() if interest.eagerness == NOTIFY else listed)
    assert {seq for _, seq in asker.payloads} == {
        n for n in listed & set(body) if TRUTH[log, n][0].size in sizes
    }
