"""A link so slow that one entry takes longer than any timeout. The sender must not take that for silence."""

from random import Random

import pytest

from logferry.replica import ingest, p2panda

from support.p2panda import Replica
from support.wires import Wires

BYTES_A_SECOND = 125


def one_entry(peer):
    peer.append([Random(0).randbytes(200_000)])
    return 1


def one_document(peer):
    source = Replica()
    source.create(source.define(raw="bytes"), raw=Random(0).randbytes(200_000))
    with peer.store.transaction():
        ingest(peer.store, b"", p2panda.check(p2panda.Arrivals(source.records(), asked_for=True)), 0)
    return 3


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("write", [one_entry, one_document])
def test_a_trickle_is_neither_silence_nor_a_stall(peer, write, is_live):
    alice, hub, wires = peer("alice"), peer("hub"), Wires()
    count = write(alice)
    near, far = wires.connect(alice, hub, is_live=is_live)
    for _ in range(400):
        far.allowance = 5 * BYTES_A_SECOND
        wires.wait(5)
    assert (near.link.failure, far.link.failure) == (None, None)
    assert near.link.report.sent == count
