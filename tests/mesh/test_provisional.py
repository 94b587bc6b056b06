"""`verify = "chain"`: what a hub stores on the strength of a batch's last signature, and what it does with that."""

from contextlib import contextmanager, nullcontext

import pytest

from logferry import InputError, Node
from logferry.formats import bamboo
from logferry.formats.topics import LogName
from logferry.mesh.context import LinkOptions
from logferry.replica import Arrival, Arrivals, Checked, ingest
from logferry.replica.arrivals import check_chain
from logferry.replica.delivery import best_delivered
from logferry.replica.provisional import check_pages

from support.commands import eventually
from support.homes import give
from support.logs import key_of, numbered, signed_log
from support.wires import Peer, Wires

ALICE = key_of("alice")
NAME = LogName(ALICE.public, "readings")
PAYLOADS = numbered(20)


def missigned_at(wrong):
    entries = []
    for seq, payload in enumerate(PAYLOADS, 1):
        sign = key_of("bob").sign if seq == wrong else ALICE.sign
        parts = len(payload), bamboo.digest(payload), False, sign
        entries.append(bamboo.assemble(NAME.key, seq, lambda n: entries[n - 1].hash, *parts))
    return entries


def batch_of(entries, payloads=PAYLOADS):
    return Arrivals(NAME, list(map(Arrival, entries, payloads)), asked_for=True)


def take_by_chain(store, entries):
    with store.transaction():
        ingest(store, b"", check_chain(batch_of(entries)), 0.0)


def check_all(store):
    @contextmanager
    def writing():
        with store.transaction():
            yield store

    list(check_pages(lambda: nullcontext(store), writing))


def test_only_an_unbroken_run_with_a_good_last_signature_is_provisional():
    entries = missigned_at(None)
    assert check_chain(batch_of(missigned_at(7))) == Checked(batch_of(missigned_at(7)), {}, True)
    assert check_chain(batch_of(missigned_at(20))).flaws == {19: "its signature is wrong"}
    assert list(check_chain(batch_of(entries, [b"record 0", *PAYLOADS[1:]])).flaws) == [0]
    forged = [*entries[:6], missigned_at(7)[6], *entries[7:]]  # as a carrier would have to put it in
    assert check_chain(batch_of(forged)).flaws == {6: "its signature is wrong"}


def test_a_provisional_entry_is_not_acknowledged_until_it_is_checked(tmp_path):
    device, hub, wires = Peer(tmp_path, "alice", follow=None), Peer(tmp_path, "hub"), Wires()
    wires.random.choice = lambda options: options[-1]  # large reads, so that entries come in runs
    device.append(PAYLOADS)

    def delivered():
        assert wires.sync(device, hub, listener_options=LinkOptions(verify="chain")).is_complete
        return best_delivered(device.store, ALICE.public)[device.log().id]

    assert delivered() == delivered() == hub.log().unchecked - 1 < 20
    assert list(hub.payloads().values()) == PAYLOADS
    check_all(hub.store)
    assert delivered() == 20


@pytest.mark.parametrize("is_checked", [False, True])
def test_a_wrong_signature_is_never_relayed(tmp_path, is_checked):
    hub, other = Peer(tmp_path, "hub"), Peer(tmp_path, "other")
    take_by_chain(hub.store, missigned_at(7))
    if is_checked:
        check_all(hub.store)
        assert (hub.log().unchecked, hub.log().missigned) == (7, True)
    report = Wires().sync(other, hub)
    assert list(other.payloads().values()) == PAYLOADS[:6]
    assert "announced entry 7" in report.problems[0]


def test_a_wrong_signature_proves_no_fork(tmp_path):
    hub = Peer(tmp_path, "hub")
    take_by_chain(hub.store, missigned_at(7))
    assert give(hub.store, signed_log(PAYLOADS)[6:7], PAYLOADS[6:7]) == ["refused"]
    assert hub.log().fork is None


def test_bundles_and_proofs_hold_checked_entries_only(tmp_path, caplog):
    with Node(tmp_path / "hub") as hub:
        with hub._home.borrow() as store:
            take_by_chain(store, missigned_at(7))
        assert hub.bundle(tmp_path / "stick").entries == 6
        assert "entry 7 has a wrong signature" in caplog.text
        assert hub.prove("readings", 6, tmp_path / "proof")
        with pytest.raises(InputError, match=r"entry 7 .* is provisional"):
            hub.prove("readings", 13, tmp_path / "proof")


def test_a_serving_hub_checks_them_by_itself(tmp_path):
    with Node(tmp_path / "hub") as hub:
        hub.follow("readings")
    config = tmp_path / "hub" / "config.toml"
    config.write_text(config.read_text().replace('verify = "all"', 'verify = "chain"'))
    with Node(tmp_path / "alice", listen="127.0.0.1:0") as device:
        device.log("readings").extend(numbered(500))
        with Node(tmp_path / "hub") as hub:
            hub.sync(device.invite(reader=True))
            assert sum(log["provisional"] for log in hub.status()["logs"]) > 400
    with Node(tmp_path / "hub", listen="127.0.0.1:0") as hub:
        eventually(lambda: not any(log["provisional"] for log in hub.status()["logs"]))
