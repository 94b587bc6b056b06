"""Retention also removes old entries, and the log still goes on, verifies and delivers."""

import shutil

import pytest

from logferry import Node, SyncError
from logferry.formats import statements
from logferry.replica.old_entries import SPARED

from support.carrying import held
from support.commands import Cli
from support.logs import numbered

COUNT = 4 * SPARED


@pytest.fixture
def hub(nodes):
    return nodes.serving("hub", checkpoint_every=0)


@pytest.fixture
def edge(nodes, hub):
    return nodes("edge", join=hub.ticket)


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


@pytest.fixture(params=["link", "bundles"])
def deliver(request, tmp_path):
    def by_bundles(edge, hub):
        edge.bundle(tmp_path / "stick", peer=hub.id)
        assert not hub.import_file(tmp_path / "stick").problems
        hub.bundle(tmp_path / "stick", receipt_only=True)
        assert edge.import_file(tmp_path / "stick").receipts

    def by_link(edge, hub):
        try:
            edge.sync(hub.ticket)
        except SyncError as error:
            assert "has forked" in str(error)

    return by_bundles if request.param == "bundles" else by_link


def write(node, count=COUNT, prefix="record"):
    return node.log("readings").extend(numbered(count, prefix))


def entries(node, topic="readings"):
    return sum(log["entries"] for log in node.status()["logs"] if log["topic"] == topic)


def into_lake(hub, lake):
    """Returns the records that this moves there."""
    records = [record.payload for record in hub.read("readings")]
    hub.export(lake)
    hub.retain(lake=lake)
    assert not held(hub, "readings")
    return records


def test_a_device_and_its_hub_stay_level_and_deliver_everything(edge, hub, lake, deliver):
    edge.retain(hub=hub.id)
    exported, sizes = [], []
    for turn in range(6):
        assert write(edge, prefix=str(turn))[-1] == (turn + 1) * COUNT
        deliver(edge, hub)
        exported += into_lake(hub, lake)
        sizes.append([node.status()["retention"]["size"] for node in (edge, hub)])
        assert max(entries(edge), entries(hub)) < SPARED + 20 and edge.status()["undelivered"] == 0
    assert exported == [record for turn in range(6) for record in numbered(COUNT, str(turn))]
    assert all(last < 1.1 * second for last, second in zip(sizes[-1], sizes[1], strict=True))
    assert not (edge.check().damage or hub.check().damage)


def test_pruning_costs_no_sync_and_is_told_as_dropping(edge, hub, lake, caplog):
    write(edge)
    edge.sync()
    before = edge.sync()
    edge.retain(hub=hub.id)
    into_lake(hub, lake)
    after = edge.sync()
    assert (after.lacking, after.undelivered) == (0, ()) and after.bytes_in < before.bytes_in + 20
    caplog.clear()
    assert not held(edge) and caplog.messages[0].split(": ")[1].startswith(f"{COUNT} of the entries")
    assert len(caplog.messages) == 1
    assert (hub.forget("readings", last=100), hub.forget("readings", last=110)) == (100, 10)


def test_nothing_is_pruned_while_the_home_has_room_or_the_hub_lacks_it(nodes, edge, hub):
    write(edge)
    edge.retain(hub=hub.id, max_size=1 << 30)
    edge.sync()
    write(edge)
    assert entries(edge) == 2 * COUNT
    assert (edge.retain(hub=hub.id), len(held(edge))) == (COUNT, COUNT)


def test_fetch_brings_pruned_records_back(edge, hub):
    write(edge)
    edge.sync()
    edge.retain(hub=hub.id)
    edge.retain()
    edge.fetch("readings", author=edge.id, first=30, last=130)
    assert list(held(edge).values()) == numbered(130)[29:]
    assert not edge.check().damage and edge.sync().unheld == 0
    assert edge.retain(hub=hub.id) == 101


def test_a_new_hub_gets_the_rest_and_frees_the_device(nodes, edge, hub, deliver, lake):
    write(edge)
    edge.sync()
    edge.retain(hub=hub.id)
    successor = nodes.member("successor", hub.invite(reader=True))
    edge.retain(hub=successor.id)
    for turn in range(2):
        write(edge, prefix=str(turn))
        deliver(edge, successor)
        assert (held(edge), edge.status()["undelivered"]) == ({}, 0)
        assert into_lake(successor, lake) == numbered(COUNT, str(turn))
    assert max(entries(edge), entries(successor)) < SPARED + 20


@pytest.mark.parametrize("count", [0, 2, 100])
def test_a_restored_device_delivers_what_the_hub_can_no_longer_compare(
    edge, hub, lake, deliver, tmp_path, count
):
    write(edge, 13)
    deliver(edge, hub)
    edge.close()
    shutil.copytree(tmp_path / "edge", tmp_path / "copy")
    with Node(tmp_path / "edge") as edge:
        write(edge)
        deliver(edge, hub)
    into_lake(hub, lake)
    with Node(tmp_path / "copy") as restored:
        write(restored, count, "other")
        deliver(restored, hub)
        deliver(restored, hub)
        records = [record.payload for record in hub.read("readings")]
        assert sorted(each for each in records if each.startswith(b"other")) == sorted(
            numbered(count, "other")
        )
        assert restored.status()["undelivered"] == 0
    assert not hub.check().damage


@pytest.mark.parametrize("kept", [0, 13])
def test_a_device_says_once_that_a_restored_hub_has_lost_what_is_pruned(edge, hub, tmp_path, caplog, kept):
    write(edge, kept)
    edge.sync()
    hub.backup(tmp_path / "copy")
    edge.retain(hub=hub.id)
    write(edge)
    edge.sync()
    with Node(tmp_path / "copy", listen="127.0.0.1:0", checkpoint_every=0) as restored:
        for _ in range(2):
            write(edge, 1)
            edge.sync(restored.ticket)
    [problem] = [each["cause"] for each in edge.status()["problems"]]
    assert (
        f"has lost entries {max(kept, 1) + 1} to " in problem and caplog.text.count("has lost entries") == 1
    )


def test_a_reader_that_was_away_does_not_send_the_past_back(nodes, edge, hub, lake):
    reader = nodes("reader", join=hub.invite(reader=True))
    reader.follow("readings")
    for _ in range(2):
        write(edge)
        edge.sync()
        if not held(reader):
            reader.sync()
    into_lake(hub, lake)
    assert [reader.sync().sent for _ in range(2)] == [0, 0]
    assert len(held(reader)) == COUNT and not held(hub, "readings")


def test_a_whole_bundle_that_comes_again_stores_nothing_twice(edge, hub, lake, tmp_path):
    for turn in range(3):
        write(edge, prefix=str(turn))
        edge.bundle(tmp_path / "stick")
        hub.import_file(tmp_path / "stick")
        assert into_lake(hub, lake) == numbered(COUNT, str(turn))
        assert entries(hub) < SPARED + 20


def test_what_a_hub_pruned_without_having_had_it_still_comes(nodes, edge, hub, lake):
    hub.follow("readings", max_payload=100)
    edge.log("readings").extend([b"1", b"2", b"large" * 100, b"large" * 200, *numbered(COUNT)])
    edge.sync()
    into_lake(hub, lake)
    assert (edge.sync().complete, edge.retain(hub=hub.id)) == (True, 2)
    hub.follow("readings")
    edge.sync()
    assert (held(hub, "readings"), held(edge, "readings")) == ({3: b"large" * 100, 4: b"large" * 200}, {})


@pytest.mark.parametrize("by_bundle", [False, True])
def test_a_key_recovers_from_a_hub_that_has_pruned_its_log(nodes, edge, hub, lake, tmp_path, by_bundle):
    write(edge)
    edge.sync()
    into_lake(hub, lake)
    spare = nodes("spare", key=tmp_path / "edge" / "key", join=hub.ticket)
    hub.bundle(tmp_path / "stick", peer=None)
    spare.recover(bundle=tmp_path / "stick" if by_bundle else None)
    spare.retain(hub=hub.id)
    assert write(spare)[0] == COUNT + 1
    assert spare.sync().forks == () and len(held(hub, "readings")) == COUNT
    assert entries(spare) < SPARED + 20 and not spare.check().damage


def test_old_checkpoints_go_but_a_block_stays_and_reaches_a_newcomer(nodes, hub, lake, tmp_path):
    hub.checkpoint()
    hub.block("ab" * 32)
    for _ in range(2 * SPARED + 10):
        hub.checkpoint()
    into_lake(hub, lake)
    said = [statements.decode(payload) for payload in held(hub, "checkpoints").values()]
    assert isinstance(said[0], statements.Block) and len(said) == SPARED + 1
    linked, carried = nodes("linked", join=hub.ticket), nodes("carried", join=hub.ticket)
    assert linked.sync().lacking == 0
    hub.bundle(tmp_path / "stick", peer=carried.id)
    carried.import_file(tmp_path / "stick")
    for node in (linked, carried):
        assert [each["key"] for each in node.access()["blocked"]] == ["ab" * 32]


@pytest.mark.parametrize("seq", [40, COUNT - SPARED, COUNT - 5])
def test_damage_to_what_is_left_is_found_and_repaired(edge, hub, seq):
    write(edge)
    edge.sync()
    edge.retain(hub=hub.id)
    with edge._home.writing() as store:
        assert store.connection.change("DELETE FROM entries WHERE seq = ?", (seq,)) == 1
    assert [(each.seq, each.state) for each in edge.check().damage] == [(seq, "repaired")]
    assert not edge.check().damage and write(edge)[0] == COUNT + 1
    Cli(edge._home.path)("sync")
