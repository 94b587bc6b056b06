"""Receipts and retention, between real nodes."""

import random
import shutil

import pytest

from logferry import Node, SyncError, UsageError
from logferry.bundles import frames
from logferry.node.ops.retain import make_room

from support.carrying import END, START, frame, held
from support.commands import Cli, eventually

LIMIT = 1_000_000


@pytest.fixture
def hub(nodes):
    hub = nodes("hub", listen="127.0.0.1:0")
    hub.follow("readings")
    return hub


@pytest.fixture
def edge(nodes, hub):
    return nodes("edge", join=hub.ticket)


@pytest.fixture
def stick(tmp_path):
    return tmp_path / "stick"


@pytest.fixture(params=["link", "bundles"])
def deliver(request, stick):
    def by_bundles(edge, hub):
        edge.bundle(stick, peer=hub.id)
        assert not hub.import_file(stick).problems
        hub.bundle(stick, receipt_only=True)
        assert edge.import_file(stick).receipts == (hub.id,)

    return by_bundles if request.param == "bundles" else lambda edge, hub: edge.sync(hub.ticket)


def write(node, count):
    node.log("readings").extend(b"%d" % n for n in range(count))


def on_disk(node):
    return sum(path.stat().st_size for path in node._home.path.rglob("*") if path.is_file())


def lake_rows(lake):
    from pyarrow import parquet

    return [row for path in lake.rglob("*.parquet") for row in parquet.ParquetFile(path).read().to_pylist()]


def test_a_small_device_and_a_small_hub_deliver_everything_to_the_lake(edge, hub, deliver, tmp_path):
    dice, written = random.Random(0), []
    edge.retain(hub=hub.id, max_size=LIMIT)
    hub.retain(lake=tmp_path / "lake", max_size=LIMIT)
    for _ in range(5):
        written += (batch := [dice.randbytes(size) for size in (300_000, *[70_000] * 10)])
        edge.log("readings").extend(batch)
        deliver(edge, hub)
        hub.export(tmp_path / "lake")
        for each in (edge, hub):
            kept = list(held(each, "readings"))
            assert kept == list(range(kept[0], len(written) + 1)) and len(kept) >= 5
            assert each.status()["retention"]["size"] <= LIMIT
    rows = sorted(lake_rows(tmp_path / "lake"), key=lambda row: row["seq"])
    files = {path.read_bytes() for path in (tmp_path / "lake").rglob("*") if path.stat().st_size == 300_000}
    assert len(rows) == len(written)
    assert all(row["payload"] == data or data in files for row, data in zip(rows, written, strict=True))
    assert edge.status()["undelivered"] == 0
    for each in (edge, hub):
        each.close()
        assert on_disk(each) < 1.05 * LIMIT


def test_nothing_unacknowledged_is_dropped_and_that_is_said(nodes, edge, hub, deliver, caplog):
    other = nodes.member("other", hub.ticket)
    edge.retain(hub="ab" * 32, max_size=1)
    write(edge, 5)
    deliver(edge, other)
    assert len(held(edge)) == 5
    assert caplog.text.count("over its limit of 1 bytes") == 1


def test_an_entry_without_its_payload_releases_nothing(edge, hub, stick):
    hub.follow("readings", max_payload=1)
    edge.retain(hub=hub.id)
    edge.log("readings").extend([b"1", b"large", b"3"])
    for forgets in (False, True):
        if forgets:
            hub.forget("readings", first=2, last=2)
        for _ in range(2):
            edge.sync()
        hub.bundle(stick, receipt_only=True)
        assert edge.import_file(stick).receipts
        assert (list(held(edge)), edge.status()["undelivered"]) == ([2, 3], 2)


def test_a_payload_forgotten_before_delivery_holds_up_no_others(edge, hub, deliver):
    edge.retain(hub=hub.id)
    write(edge, 6)
    edge.forget("readings", first=2, last=2)
    edge.forget("readings", first=4, last=5)
    deliver(edge, hub)
    assert (list(held(hub)), held(edge), edge.status()["undelivered"]) == ([1, 3, 6], {}, 0)


def test_dropping_costs_no_sync_and_only_fetch_undoes_it(edge, hub, stick, caplog):
    edge.log("readings").extend([b"a", bytes(300_000), b"c", b"d"])
    edge.checkpoint()
    edge.sync()
    before = edge.sync()
    assert edge.retain(hub=hub.id) == 4
    after = edge.sync()
    assert (after.lacking, after.undelivered) == (0, ()) and after.bytes_in < before.bytes_in + 200
    hub.bundle(stick)
    assert not edge.import_file(stick).gaps
    assert [record.topic for record in edge.read()] == ["checkpoints"]
    assert "4 of the entries in this range were dropped" in caplog.text
    edge.retain()
    edge.fetch("readings", author=edge.id, first=2, last=3)
    assert held(edge, "readings") == {2: bytes(300_000), 3: b"c"}
    edge.fetch("readings", author=edge.id, first=4)
    assert edge.retain(hub=hub.id) == 3 and len(held(hub, "readings")) == 4


@pytest.mark.among_readers
def test_no_third_peer_or_second_lake_takes_dropped_payloads_for_delivered(
    nodes, edge, hub, tmp_path, caplog
):
    write(edge, 3)
    edge.sync()
    hub.export(tmp_path / "other")
    assert hub.retain(lake=tmp_path / "lake") == 0
    hub.export(tmp_path / "lake")
    assert held(hub) == {}
    hub.export(tmp_path / "second")
    assert {row["presence"] for row in lake_rows(tmp_path / "second")} == {"absent"}
    assert "does not get 3 payloads" in caplog.text
    third = nodes("third", join=hub.ticket)
    third.follow("readings")
    assert (third.sync().received, third.sync().lacking) == (3, 0)
    assert third.status()["logs"][0]["absent_payloads"] == 3
    assert [peer["behind"] for peer in hub.status()["peers"]] == [0, 0], "it has all that the hub can give"
    third.bundle(tmp_path / "stick")
    edge.import_file(tmp_path / "stick")
    assert edge.retain(hub=third.id) == 0
    [gap] = nodes("fourth").import_file(tmp_path / "stick").gaps
    assert gap.endswith("lacks the payloads of entries 1-3")


@pytest.mark.among_readers
def test_two_nodes_that_name_each_other_keep_a_copy(edge, hub, deliver, stick):
    edge.retain(hub=hub.id)
    hub.retain(hub=edge.id)
    write(edge, 3)
    for _ in range(2):
        deliver(edge, hub)
    assert (hub.retain(hub=edge.id), len(held(hub)), held(edge)) == (0, 3, {})


@pytest.fixture
def carriers(nodes):
    """Hubs that each hold the three readings of a device, which has dropped its own."""

    def make(count):
        hubs = [nodes.serving("hub0")]
        hubs += [nodes.member(f"hub{n}", hubs[0].ticket) for n in range(1, count)]
        device = nodes("device", join=hubs[0].ticket)
        write(device, 3)
        for each in hubs:
            device.sync(each.ticket)
        assert device.retain(hub=hubs[0].id) == 3
        return hubs

    return make


def readings(*nodes):
    return [len(held(node, "readings")) for node in nodes]


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("in_turn", [False, True])
@pytest.mark.among_readers
def test_hubs_that_name_each_other_in_a_ring_keep_a_copy(carriers, deliver, size, in_turn, caplog):
    hubs = carriers(size)
    ring = list(zip(hubs, hubs[1:] + hubs[:1], strict=True))
    for pair in ring:
        deliver(*pair)
    for one, following in ring:
        one.retain(hub=following.id)
        if in_turn:
            deliver(one, following)
    for pair in ring * 2:
        deliver(*pair)
    assert 3 in readings(*hubs)
    assert "counts on this node" in caplog.text


@pytest.mark.among_readers
def test_a_hub_that_has_dropped_a_payload_does_not_release_its_last_copy(carriers, deliver):
    north, south = carriers(2)
    north.retain(hub=south.id)
    deliver(north, south)
    assert readings(north, south) == [0, 3]
    north.retain()
    deliver(north, south)
    south.retain(hub=north.id)
    for _ in range(2):
        deliver(south, north)
    assert readings(north, south) == [0, 3]


@pytest.mark.among_readers
def test_a_ring_that_is_opened_makes_room_again(carriers, deliver, stick):
    north, south = carriers(2)
    north.retain(hub=south.id)
    south.retain(hub=north.id)
    south.bundle(stick)
    north.import_file(stick)
    deliver(north, south)
    assert readings(north, south) == [3, 3]
    south.retain()
    deliver(south, north)
    deliver(north, south)
    assert readings(north, south) == [0, 3]


@pytest.mark.among_readers
def test_a_handover_that_a_backup_may_act_on_is_not_taken_back(nodes, carriers, deliver, tmp_path, caplog):
    north, south = carriers(2)
    north.retain(hub=south.id)
    north.retain(hub=south.id, max_size=LIMIT)
    deliver(north, south)
    north.backup(tmp_path / "restored")
    north.retain()
    deliver(north, south)
    south.retain(hub=north.id)
    deliver(south, north)
    assert readings(north, south) == [3, 3]
    north.close()
    assert nodes("restored").retain(hub=south.id) == 0
    assert "until `logferry recover`" in caplog.text


def copy_of(node, folder):
    """As `cp -a` leaves it, with no guard."""
    node.backup(folder)
    with Node(folder) as copy, copy._home.writing() as store:
        store.own.set_unrecovered(())


@pytest.mark.among_readers
def test_a_copy_that_is_put_back_does_not_drop_on_a_stale_word(nodes, carriers, deliver, tmp_path):
    north, south = carriers(2)
    north.retain(hub=south.id)
    north.retain(hub=south.id, max_size=LIMIT)
    deliver(north, south)
    copy_of(north, tmp_path / "restored")
    north.retain()
    deliver(north, south)
    south.retain(hub=north.id)
    deliver(south, north)
    north.close()
    (north := nodes("restored")).retain(hub=south.id)
    assert readings(north, south) == [0, 3]


@pytest.mark.among_readers
def test_a_hub_that_has_forgotten_a_handover_does_not_close_the_ring(
    nodes, carriers, stick, tmp_path, caplog
):
    def tell(one, other):
        one.bundle(stick)
        other.import_file(stick)
        other.bundle(stick, receipt_only=True)
        one.import_file(stick)

    first, middle, last = carriers(3)
    copy_of(last, tmp_path / "restored")
    for one, following in ((middle, last), (first, middle)):
        one.retain(hub=following.id)
        tell(one, following)
    last.close()
    (last := nodes("restored")).retain(hub=middle.id)
    tell(last, middle)
    assert readings(first, middle, last) == [3, 0, 3]
    assert "the hub counts on another node" in caplog.text


@pytest.mark.among_readers
def test_a_restored_hub_learns_who_has_come_to_count_on_it(nodes, carriers, stick, tmp_path):
    north, south = carriers(2)
    south.checkpoint()
    south.sync(north.ticket)
    south.backup(tmp_path / "restored")
    north.retain(hub=south.id)
    north.sync(south.ticket)
    south.close()
    (south := nodes("restored")).recover(north.ticket)
    south.retain(hub=north.id)
    south.bundle(stick)
    north.import_file(stick)
    north.bundle(stick, receipt_only=True)
    south.import_file(stick)
    assert readings(north, south) == [0, 3]


@pytest.mark.among_readers
def test_what_is_fetched_back_waits_for_a_hub_that_never_had_it(nodes, edge, hub, deliver):
    write(edge, 3)
    edge.sync()
    assert edge.retain(hub=hub.id) == 3
    successor = nodes.member("successor", hub.ticket)
    deliver(edge, successor)
    edge.retain()
    edge.fetch("readings", author=edge.id)
    assert edge.retain(hub=successor.id) == 0
    deliver(edge, successor)
    assert readings(edge, successor) == [0, 3]


@pytest.mark.among_readers
def test_a_payload_that_a_repair_brings_back_waits_too(nodes, edge, hub):
    write(edge, 3)
    edge.sync()
    assert edge.retain(hub=hub.id) == 3
    successor = nodes.member("successor", hub.ticket)
    edge.retain(hub=successor.id)
    edge.sync(successor.ticket)
    with edge._home.writing() as store:
        store.connection.execute("DELETE FROM entries WHERE seq = 2")
    assert edge.check().repaired
    assert (edge.retain(hub=successor.id), readings(edge, successor)) == (0, [1, 0])


def test_a_node_that_closes_after_an_append_does_not_warn_of_room(edge, caplog):
    edge.close()
    make_room(edge._home)
    assert not caplog.text


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.among_readers
def test_no_order_of_rules_and_receipts_loses_a_payload(carriers, stick, seed):
    dice, hubs = random.Random(seed), carriers(3)
    for _ in range(40):
        one, other = dice.sample(hubs, 2)
        if dice.random() < 0.4:
            one.retain(hub=dice.choice([other.id, other.id, None]))
        else:
            one.bundle(stick)
            other.import_file(stick)
        assert 3 in readings(*hubs)


@pytest.mark.among_readers
def test_a_device_a_relay_and_a_hub_all_make_room_once_the_lake_has_it(nodes, hub, deliver, tmp_path):
    relay = nodes.member("relay", hub.ticket)
    edge = nodes("edge", join=relay.ticket)
    edge.retain(hub=relay.id)
    relay.retain(hub=hub.id)
    hub.retain(lake=tmp_path / "lake")
    for _ in range(2):
        write(edge, 3)
        edge.bundle(tmp_path / "out")
        relay.import_file(tmp_path / "out")
        relay.bundle(tmp_path / "out")
        hub.import_file(tmp_path / "out")
        hub.export(tmp_path / "lake")
        assert readings(edge, relay, hub) == [3, 3, 0]
        deliver(relay, hub)
        deliver(edge, relay)
        assert readings(edge, relay, hub) == [0, 0, 0]
    rows = [row for row in lake_rows(tmp_path / "lake") if row["topic"] == "readings"]
    assert [row["presence"] for row in rows] == ["inline"] * 6
    assert [record.author for record in hub.read("checkpoints")] == [relay.id], "one handover serves for good"


@pytest.mark.among_readers
def test_a_hub_that_is_counted_on_still_drops_its_own_logs_and_other_topics(nodes, carriers, deliver):
    first, middle, last = carriers(3)
    first.retain(hub=middle.id)
    deliver(first, middle)
    pump = nodes("pump", join=middle.ticket)
    pump.log("flows").append(b"1")
    deliver(pump, middle)
    write(middle, 1)
    middle.retain(hub=last.id)
    deliver(middle, last)
    assert [record.author == middle.id for record in middle.read("readings")] == [False] * 3
    assert (len(held(middle, "flows")), len(held(last, "flows"))) == (0, 1)


def test_a_live_link_makes_room_and_signs_checkpoints_unaided(nodes, hub):
    edge = nodes("edge", join=hub.ticket, checkpoint_every=0.1)
    edge.retain(hub=hub.id)
    edge.connect(hub.ticket)
    write(edge, 3)
    eventually(lambda: not held(edge, "readings") and len(held(hub, "checkpoints")) >= 2)
    assert len(held(hub, "readings")) == 3


def test_an_old_receipt_does_not_overrule_a_hub_that_was_restored(nodes, tmp_path, stick, caplog):
    edge, hub = nodes("edge"), nodes("hub")
    hub.close()
    shutil.copytree(tmp_path / "hub", tmp_path / "backup")
    hub, restored = nodes("hub"), nodes("backup")
    write(edge, 3)
    edge.bundle(stick)
    hub.import_file(stick)
    hub.bundle(tmp_path / "old", receipt_only=True)
    restored.bundle(tmp_path / "new", receipt_only=True)
    for name, undelivered in (("old", 0), ("new", 3), ("old", 3)):
        edge.import_file(tmp_path / name)
        assert edge.status()["undelivered"] == undelivered
    assert "is passed over" in caplog.text and edge.retain(hub=hub.id) == 0


@pytest.mark.parametrize("theirs", [2, 3, 5])
def test_a_receipt_for_another_branch_releases_nothing(nodes, tmp_path, stick, theirs):
    nodes("edge").close()
    shutil.copytree(tmp_path / "edge", tmp_path / "clone")
    edge, clone, hub = nodes("edge"), nodes("clone"), nodes("hub")
    clone.log("readings").extend([b"other"] * theirs)
    write(edge, 3)
    clone.bundle(stick)
    hub.import_file(stick)
    hub.bundle(stick, receipt_only=True)
    assert edge.import_file(stick).receipts
    write(edge, 3)
    assert (edge.retain(hub=hub.id), edge.status()["undelivered"]) == (0, 6)


def test_an_altered_receipt_is_not_believed(nodes, stick):
    edge, hub = nodes("edge"), nodes("hub")
    write(edge, 3)
    edge.bundle(stick)
    with stick.open("rb") as file:
        [own] = [each.body for each in frames.read(file) if each.kind == 128]
    stick.write_bytes(START + frame(128, bytes.fromhex(hub.id) + own[32:]) + END)
    assert "its signature is wrong" in edge.import_file(stick).problems[0]
    assert edge.retain(hub=hub.id) == 0


def test_a_blocked_key_acknowledges_nothing(nodes, stick):
    edge, thief = nodes("edge"), nodes("thief")
    write(edge, 3)
    edge.bundle(stick)
    thief.import_file(stick)
    thief.bundle(stick, receipt_only=True)
    edge.block(thief.id)
    assert (edge.import_file(stick).receipts, edge.retain(hub=thief.id)) == ((), 0)


@pytest.mark.parametrize("blocker", ["edge", "spare", "stranger"])
@pytest.mark.among_readers
def test_what_a_stolen_hub_acknowledged_before_its_block_is_kept(nodes, hub, stick, caplog, blocker):
    spare, stranger = nodes("spare"), nodes("stranger")
    nodes("edge", join=hub.ticket).close()
    edge = nodes("edge", join=spare.ticket)
    write(edge, 3)
    edge.sync(hub.ticket)
    node = {"edge": edge, "spare": spare, "stranger": stranger}[blocker]
    node.block(hub.id)
    node.bundle(stick)
    edge.import_file(stick)
    is_heeded = node is not stranger
    assert edge.retain(hub=hub.id) == (0 if is_heeded else 3)
    assert (f"while the hub {hub.id[:12]} is blocked" in caplog.text) == is_heeded


def test_forget_counts_the_dropped_payloads_that_it_erases_from_the_lake(hub, tmp_path):
    write(hub, 3)
    hub.export(tmp_path / "lake")
    assert hub.retain(lake=tmp_path / "lake") == 3
    write(hub, 1)
    assert "Erase 4 records" in Cli(hub._home.path)("forget", "readings", input="n\n", expect=1).stderr
    assert (hub.forget("readings"), hub.forget("readings")) == (4, 0)


@pytest.mark.among_readers
def test_payloads_that_a_hub_has_dropped_leave_it_not_ahead_and_count_in_forget(nodes, hub, tmp_path):
    write(hub, 3)
    hub.export(tmp_path / "lake")
    hub.retain(lake=tmp_path / "lake")
    (late := nodes("late", join=hub.ticket)).follow("readings")
    assert late.sync().received == 3
    assert [(peer["behind"], peer["ahead"]) for peer in late.status()["peers"]] == [(0, 0)]
    write(hub, 5)
    late.follow("readings", tail=1)
    late.sync()
    assert late.status()["peers"][0]["ahead"] == 4  # entry 4 came as a link of entry 8
    assert (late.forget("readings", last=3), late.forget("readings", last=3)) == (3, 0)


def test_a_block_cannot_be_forgotten(nodes):
    hub = nodes("hub")
    hub.block("ab" * 32)
    with pytest.raises(UsageError, match="blocks cannot be forgotten"):
        hub.forget("checkpoints")
    assert list(held(hub, "checkpoints")) == [1]


def test_a_rule_that_may_be_mistyped_is_doubted(edge, hub, tmp_path, caplog):
    write(edge, 1)
    edge.export(tmp_path / "lake")
    edge.retain(hub=hub.id, lake=tmp_path / "lake")
    assert not caplog.text
    edge.retain(hub="ab" * 32, lake=tmp_path / "lak")
    assert "check that key" in caplog.text and f"has exported to {tmp_path / 'lak'}" in caplog.text


def test_a_receipt_in_parts_counts_only_whole(nodes, stick):
    edge, hub = nodes("edge"), nodes("hub")
    write(edge, 1)
    edge.checkpoint()
    edge.bundle(stick, topics="readings")
    assert hub.import_file(stick).stored == 2
    for n in range(512):  # as many logs as fill one part
        hub.log(f"own-{n}").append("")
    hub.bundle(stick, receipt_only=True)
    with stick.open("rb") as file:
        first, second = [frame(128, each.body) for each in frames.read(file) if each.kind == 128]
    for parts, undelivered in ((first + first, 2), (second + first, 0)):
        stick.write_bytes(START + parts + END)
        assert bool(edge.import_file(stick).problems) == bool(undelivered)
        assert edge.status()["undelivered"] == undelivered


def test_recovery_from_a_bundle_needs_all_that_its_receipt_shows(nodes, edge, hub, stick, tmp_path):
    write(edge, 3)
    edge.checkpoint()
    edge.sync()
    eventually(lambda: hub.status()["peers"])
    edge.bundle(stick)
    hub.import_file(stick)
    spare = nodes("spare", key=tmp_path / "edge" / "key", join=hub.ticket)
    for options, cause in (
        ({"peer": edge.id}, "shows 1 entries"),
        ({"topics": "checkpoints"}, "without --topic"),
    ):
        hub.bundle(stick, **options)
        with pytest.raises(SyncError, match=cause):
            spare.recover(bundle=stick)
    hub.bundle(stick)
    hub.close()
    assert spare.recover(bundle=stick).received == 3
    assert (spare.log("readings").append(b"next"), spare.checkpoint().seq) == (4, 2)


def test_checkpoints_are_recovered_by_link_and_wait_for_that(nodes, edge, hub, tmp_path, caplog):
    write(edge, 1)
    assert [edge.checkpoint().logs for _ in range(2)] == [1, 1]
    edge.sync()
    edge.close()
    spare = nodes("spare", key=tmp_path / "edge" / "key", join=hub.ticket, checkpoint_every=0.1)
    spare._upkeep.start()
    eventually(lambda: "a checkpoint is due" in caplog.text)
    spare.recover()
    eventually(lambda: 3 in held(spare, "checkpoints"))
    assert spare.sync().forks == ()


def test_rules_that_could_never_be_right_are_refused(edge):
    for options in ({"max_size": 5}, {"hub": edge.id}, {"hub": "hub"}, {"hub": "ab" * 32, "max_size": -1}):
        with pytest.raises(UsageError):
            edge.retain(**options)
    assert edge.status()["retention"] is None


def test_the_commands(edge, hub, stick):
    cli = Cli(edge._home.path)
    write(edge, 2)
    assert cli.json("checkpoint")["logs"] == 1
    edge.sync()
    assert "such as 500kB" in cli("retain", "--hub", hub.id, "--max-size", "1,5 GB", expect=2).stderr
    assert cli.json("retain", "--hub", hub.id, "--max-size", "1.5 KiB") == {"dropped": 2}
    assert "OVER its limit of 1,536" in cli("status").stdout
