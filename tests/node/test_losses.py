"""An accepted loss holds up nothing, and its author says what it was."""

import pytest

from logferry.formats import statements

from support.carrying import held
from support.commands import Cli
from support.logs import numbered


@pytest.fixture
def hub(nodes):
    return nodes.serving("hub")


@pytest.fixture
def edge(nodes, hub):
    edge = nodes("edge", join=hub.ticket)
    edge.log("readings").extend(numbered(1000))
    edge.retain(hub=hub.id)
    return edge


@pytest.fixture(params=["link", "bundles"])
def deliver(request, tmp_path):
    def by_bundles(edge, hub):
        edge.bundle(tmp_path / "stick", peer=hub.id)
        hub.import_file(tmp_path / "stick")
        hub.bundle(tmp_path / "stick", receipt_only=True)
        assert edge.import_file(tmp_path / "stick").receipts

    return by_bundles if request.param == "bundles" else lambda edge, hub: edge.sync(hub.ticket)


def destroy(node, seqs, with_entries=False):
    place = f"SELECT arrival FROM entries WHERE log = 1 AND seq IN ({', '.join(map(str, seqs))})"
    with node._home.writing() as store:
        store.connection.execute(f"UPDATE payloads SET data = x'00' WHERE arrival IN ({place})")
        if with_entries:
            store.connection.execute(f"DELETE FROM entries WHERE arrival IN ({place})")
    assert node.check(accept_loss=True).lost


def losses(node):
    said = (statements.decode(record.payload) for record in node.read("checkpoints"))
    return [each[1:] for each in said if isinstance(each, statements.Loss)]


@pytest.mark.parametrize("seqs", [[50], range(2, 1000, 10)], ids=["one", "a hundred"])
def test_lost_payloads(edge, hub, deliver, seqs):
    destroy(edge, seqs)
    deliver(edge, hub)
    assert (len(held(hub, "readings")), held(edge, "readings")) == (1000 - len(seqs), {})
    assert edge.status()["undelivered"] == 0
    assert losses(hub) == [("readings", 0, tuple((seq, seq) for seq in seqs), ())]
    assert Cli(edge._home.path)("sync").stderr == ""


@pytest.mark.parametrize("seq", [50, 40, 1])
def test_a_lost_entry_even_if_later_ones_link_to_it(edge, hub, deliver, seq):
    destroy(edge, [seq], with_entries=True)
    deliver(edge, hub)
    assert (len(held(hub, "readings")), held(edge, "readings")) == (999, {})
    assert edge.status()["undelivered"] == 0
    assert losses(hub) == [("readings", 0, (), ((seq, seq),))]


@pytest.mark.parametrize("with_entries", [False, True])
def test_a_relay_is_not_held_up_either(nodes, edge, hub, with_entries):
    relay = nodes.member("relay", hub.ticket)
    destroy(edge, [40], with_entries)
    edge.sync(relay.ticket)
    relay.retain(hub=hub.id)
    relay.sync(hub.ticket)
    assert (len(held(hub, "readings")), held(relay, "readings")) == (999, {})


def test_a_loss_on_the_hub_does_not_make_the_device_undelivered(edge, hub):
    edge.sync()
    destroy(hub, [50])
    assert (edge.sync().unheld, edge.status()["undelivered"], losses(hub)) == (0, 0, [])


def test_a_home_that_may_not_sign_states_its_loss_with_its_next_checkpoint(nodes, edge, hub, tmp_path):
    edge.backup(tmp_path / "restored")
    destroy(restored := nodes("restored"), [50])
    restored.recover(accept_risk=True)
    for _ in range(2):
        restored.checkpoint()
    assert losses(restored) == [("readings", 0, ((50, 50),), ())]
