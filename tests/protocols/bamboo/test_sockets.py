"""The protocol in place: alone on a socket pair, and inside a node's link."""

import random
import selectors
import socket
from contextlib import closing

import pytest

from logferry.protocols.bamboo import Interest, Range, Session

from support import wires
from support.bamboo_peer import Peer
from support.bamboo_wire import LOG, log_of


def test_a_payload_larger_than_the_window_crosses_a_socket_pair():
    rng = random.Random(1)
    payloads = {1: b"text " * 100_000, 2: rng.randbytes(2_500_000), 3: b""}
    truth = {(LOG, seq): (entry, payloads[seq]) for seq, entry in log_of(payloads).items()}
    entries, held = ({key: pair[part] for key, pair in truth.items()} for part in (0, 1))
    holder, asker = (
        Peer(Session(False, 0.0), rng, truth, entries, held),
        Peer(Session(True, 0.0), rng, truth, {}, {}),
    )
    holder.endpoint.sender.writer.compress = True

    def work(peer):
        session = peer.endpoint
        peer.hear()
        if peer is asker and not session.requests and session.can_propose(LOG, Range()):
            session.propose(LOG, Range(), Interest(), peer.held(LOG))
        while peer.unanswered:
            session.accept(peer.unanswered.pop(), Interest(), peer.held(LOG))
        for request in peer.open_requests():
            while peer.send(request):
                pass
        return session.data_to_send()

    one, other = socket.socketpair()
    unsent, moved = {holder: bytearray(), asker: bytearray()}, 0
    with one, other, selectors.DefaultSelector() as selector:
        for sock, peer in ((one, holder), (other, asker)):
            sock.setblocking(False)
            selector.register(sock, selectors.EVENT_READ | selectors.EVENT_WRITE, peer)
        for _ in range(2000):
            for (sock, _, _, peer), ready in selector.select(10):
                if ready & selectors.EVENT_READ:
                    moved += len(data := sock.recv(65536))
                    peer.endpoint.receive(data, 0.0)
                unsent[peer] += work(peer)
                if ready & selectors.EVENT_WRITE:
                    del unsent[peer][: sock.send(unsent[peer][:65536])]
    assert asker.payloads == held
    assert 2_500_000 < moved < 2_600_000
    assert [request.theirs.index for request in holder.endpoint.requests] == [6]  # all acknowledged


@pytest.mark.parametrize(
    ("stream", "packet", "rule"), [(0, b"\x90", "unused-control-byte"), (1, b"\x02", "no-current-request")]
)
def test_a_breach_closes_a_nodes_link_with_the_rules_name(tmp_path, stream, packet, rule):
    one, other, joined = wires.Peer(tmp_path, "one"), wires.Peer(tmp_path, "other"), wires.Wires()
    with closing(one.store), closing(other.store):
        near, far = joined.connect(one, other, is_live=True)
        joined.run()
        assert not far.link.is_closed
        near.link._secured[1].session.mux.write(stream, packet)
        joined.run()
    assert (near.link.is_closed, far.link.is_closed) == (True, True)
    assert f"({rule})" in far.link.failure
    assert f"({rule})" in near.link.failure
