import json
import random

import pytest

from logferry.mesh.context import LinkOptions
from logferry.replica import Piece

from support.homes import give
from support.logs import signed_log
from support.wires import Wires

LARGE = random.Random(0).randbytes(3_000_000)


@pytest.fixture
def alice(peer):
    alice = peer("alice", None)
    alice.append([b"before", LARGE])
    return alice


def held_bytes(peer):
    return max((part.length for part in peer.store.files.parts(peer.log().id, 2)), default=0)


def cut_short(wires, receiver, sender, allowance, **options):
    near, far = wires.connect(receiver, sender, **options)
    near.allowance = allowance
    wires.run()
    return near, far


def test_a_payload_resumes_at_the_byte_from_another_peer(peer, wires, alice):
    relay, hub = peer("relay"), peer("hub")
    wires.sync(relay, alice)
    near, _ = cut_short(wires, hub, alice, 2_000_000)
    near.link.connection_lost()
    wires.run()
    held = held_bytes(hub)
    assert held > 1_950_000 and hub.payloads() == {1: b"before", 2: None}
    assert wires.sync(hub, relay).bytes_in < (len(LARGE) - held) * 1.015 + 2000
    assert hub.payloads()[2] == LARGE


def test_a_spoiled_part_is_fetched_again_without_blaming_the_honest_peer(peer, wires, alice):
    hub = peer("hub")
    give(hub.store, signed_log([b"before", LARGE]), [b"before", Piece(0, bytes(1_000_000))], source=b"liar")
    assert wires.sync(hub, alice).is_complete
    assert hub.payloads()[2] == LARGE


def test_a_greedy_relay_forwards_while_it_still_receives(peer, wires, alice):
    relay, hub = peer("relay"), peer("hub")
    wires.connect(hub, relay, is_live=True)
    near, _ = cut_short(wires, relay, alice, 1_500_000, is_live=True)
    assert held_bytes(hub) == held_bytes(relay) > 1_400_000
    assert hub.payloads()[2] is None
    near.allowance = float("inf")
    wires.run()
    assert hub.payloads()[2] == LARGE


def test_a_one_shot_link_gets_no_unverified_bytes(peer, wires, alice):
    relay, hub = peer("relay"), peer("hub")
    cut_short(wires, relay, alice, 1_500_000)
    assert wires.sync(hub, relay).lacking == 1
    assert held_bytes(hub) == 0


def test_a_relay_that_forwarded_bad_bytes_apologizes_and_keeps_its_link(peer, wires, alice):
    liar, relay, hub = peer("liar"), peer("relay"), peer("hub")
    wires.sync(liar, alice)
    liar.store.files.whole(liar.log().id, 2).write_bytes(LARGE[::-1])
    downstream, _ = wires.connect(hub, relay, is_live=True)
    upstream, _ = cut_short(wires, relay, liar, 1_500_000, is_live=True)
    assert held_bytes(hub) > 0
    upstream.allowance = float("inf")
    wires.run()
    assert "invalid-data" in upstream.link.failure
    assert held_bytes(hub) == held_bytes(relay) == 0

    wires.sync(relay, alice)
    assert hub.payloads()[2] == LARGE
    assert not downstream.link.is_closed


def test_a_part_that_stalls_does_not_hold_back_later_entries(peer, wires, alice):
    relay, hub = peer("relay"), peer("hub")
    wires.connect(hub, relay, is_live=True)
    cut_short(wires, relay, alice, 1_500_000)
    give(relay.store, signed_log([b"before", LARGE, b"after"])[2:], [b"after"])
    wires.run()
    assert hub.payloads() == {1: b"before", 2: None, 3: b"after"}


def bytes_to_carry(peer, payloads, name, **options):
    sender, hub = peer(f"sender-{name}", None, key="alice"), peer(f"hub-{name}")
    sender.append(payloads)
    report = Wires().sync(sender, hub, **options)
    assert list(hub.payloads().values()) == payloads
    return report.bytes_out


def test_compression_pays_on_text_and_either_side_can_turn_it_off(peer):
    rows = [
        json.dumps({"station": "north ridge", "note": "all is well " * 15, "n": n}).encode()
        for n in range(500)
    ]
    off = bytes_to_carry(peer, rows, "off", compression="off")
    assert bytes_to_carry(peer, rows, "auto") < 0.5 * off
    assert bytes_to_carry(peer, rows, "far", listener_options=LinkOptions(compression="off")) > 0.99 * off


def test_random_payloads_grow_by_under_one_percent(peer):
    rows = [random.Random(n).randbytes(200) for n in range(2000)]
    assert bytes_to_carry(peer, rows, "on", compression="on") < 1.01 * bytes_to_carry(
        peer, rows, "off", compression="off"
    )
