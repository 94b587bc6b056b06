"""Who reads: a peer gets its own logs and what is shared with it, and a reader gets everything."""

import logging
import os
import shutil
from contextlib import suppress
from unittest.mock import patch

import pytest

from logferry import InputError, LakeError, Node, SyncError, UsageError
from logferry.bundles import outbox
from logferry.mesh.link import Link
from logferry.node.home.ticket import Ticket

from support.commands import Cli, eventually
from support.secrets import files_with

MARKER, CONFIG = b"marker-7f3a9c51e2", b"config-of-one-04be77d1"


def payloads(node, topic="readings", **options):
    return [record.payload for record in node.read(topic, **options)]


def carried(node):
    return node.status()["envelopes"]["count"]


def readings(station, count=20, first=0):
    records = [b"%s %d" % (MARKER, number) for number in range(first, first + count)]
    station.log("readings").extend(records)
    return records


def relay_of(nodes, hub, name="relay"):
    """It serves, and links to its hub only when the test says so."""
    with Node(nodes.folder / name, join=hub.ticket) as relay:
        relay.sync()
    settings = nodes.folder / name / "config.toml"
    settings.write_text(settings.read_text().replace(f'"{hub.ticket}"', ""))
    return nodes.serving(name)


@pytest.fixture
def hub(nodes):
    return nodes.serving("hub")


@pytest.fixture
def station(nodes, hub):
    return nodes("station", join=hub.ticket)


def test_a_marker_is_nowhere_but_with_its_station_the_readers_and_the_lake(nodes, hub, station, tmp_path):
    other, laptop = nodes("other", join=hub.ticket), nodes("laptop", join=hub.ticket)
    analyst = nodes("analyst", join=hub.invite(reader=True))
    near, far = relay_of(nodes, hub, "near"), relay_of(nodes, hub, "far")
    other.log("readings").append(b"another station's")
    other.sync()

    records = readings(station)
    station.sync()
    records += readings(station, first=20)
    station.sync(near.ticket)
    near.sync(far.ticket)
    records += readings(station, first=40)
    station.bundle(tmp_path / "up.bundle")
    laptop.follow(everything=True)
    laptop.import_file(tmp_path / "up.bundle")
    laptop.bundle(tmp_path / "on.bundle")

    hub.log("config").append(CONFIG)
    hub.share("config", peer=station.id)
    station.follow("config", author=hub.id)
    hub.bundle(tmp_path / "down.bundle", topics="config", peer=station.id)
    laptop.import_file(tmp_path / "down.bundle")
    near.sync(hub.ticket)
    assert files_with(tmp_path, MARKER, CONFIG) == {"station": {MARKER}, "hub": {MARKER, CONFIG}}

    station.sync(near.ticket)
    assert payloads(station, "config") == [CONFIG]
    far.sync(hub.ticket)
    hub.import_file(tmp_path / "on.bundle")
    assert payloads(hub, author=station.id) == records
    hub.export(tmp_path / "lake")
    analyst.follow("readings")
    analyst.sync()

    other.close()
    shutil.copytree(tmp_path / "other", tmp_path / "thief")
    thief, outputs = Cli(tmp_path / "thief"), []
    thief("follow", "--all")
    outputs.append(thief("sync"))
    assert "invite --reader" in outputs[0].stderr
    for arguments in [
        ("fetch", "readings", "--author", station.id),
        ("fetch", "config", "--author", hub.id),
        ("cat", "readings", "--author", station.id),
    ]:
        outputs.append(done := thief(*arguments, expect=1))
        assert "invite --reader" in done.stderr
    hub.bundle(tmp_path / "all.bundle", peer=other.id)
    outputs += [thief("sync", near.ticket), thief("import", tmp_path / "all.bundle")]
    outputs += [thief("import", tmp_path / "up.bundle"), thief("cat"), thief("status", "--json")]
    with suppress(SyncError):
        laptop.sync()
    (tmp_path / "outputs").write_text("".join(done.stdout + done.stderr for done in outputs))

    both = {MARKER, CONFIG}
    expected = {"station": both, "hub": both, "lake": both, "analyst": {MARKER}}
    assert files_with(tmp_path, MARKER, CONFIG) == expected


def test_the_search_for_a_marker_finds_it_in_a_plain_bundle(station, tmp_path):
    readings(station)
    station.bundle(tmp_path / "plain.bundle", plain=True)
    assert "plain.bundle" in files_with(tmp_path, MARKER)


def test_a_station_reached_directly_gives_another_station_nothing_to_read(nodes, hub):
    first, second = relay_of(nodes, hub, "first"), relay_of(nodes, hub, "second")
    records = readings(first)
    second.sync(first.ticket)
    assert (payloads(second), carried(second)) == ([], 1)
    second.sync(hub.ticket)
    assert payloads(hub) == records


def test_a_live_relay_carries_records_up_and_the_receipt_down(nodes, hub):
    relay = nodes.serving("relay", join=hub.ticket)
    station = nodes.serving("station", join=relay.ticket)
    station.retain(hub=hub.id)
    records = readings(station)
    eventually(lambda: payloads(hub) == records)
    eventually(lambda: station.status()["undelivered"] == 0)
    records += readings(station, first=20)
    eventually(lambda: payloads(hub) == records)
    assert payloads(relay) == []


def test_envelopes_are_stored_once_by_any_route_and_freed_by_the_hubs_word(nodes, hub, station):
    one, two = relay_of(nodes, hub, "one"), relay_of(nodes, hub, "two")
    records = readings(station)
    assert station.sync(one.ticket).unheld == 0
    station.sync(two.ticket)
    one.sync(two.ticket)
    assert (carried(one), carried(two), station.status()["carried"]) == (1, 1, 20)
    assert station.sync(one.ticket).sent == 0

    assert one.sync(hub.ticket).sent == 20
    assert payloads(hub) == records
    two.sync(one.ticket)
    assert two.sync(hub.ticket).sent == 0
    assert max(node.status()["envelopes"]["size"] for node in (one, two)) < 1000, "only the receipt is left"
    station.sync(two.ticket)
    two.sync(one.ticket)
    assert (carried(one), carried(two), station.status()["undelivered"]) == (0, 0, 0)


def test_envelopes_reach_the_hub_in_any_order(nodes, hub, station):
    early, late = relay_of(nodes, hub, "early"), relay_of(nodes, hub, "late")
    records = readings(station)
    station.sync(early.ticket)
    records += [large := os.urandom(3 << 20)]
    station.log("readings").append(large)
    records += readings(station, first=20)
    station.sync(late.ticket)
    late.sync(hub.ticket)
    early.sync(hub.ticket)
    assert payloads(hub) == records


def test_a_hub_that_has_lost_a_whole_log_gets_it_again_through_a_carrier(nodes, hub, station):
    relay = relay_of(nodes, hub)
    hub.backup(nodes.folder / "restored")

    def carry_to(reader):
        for _ in range(2):
            station.sync(relay.ticket)
            reader.sync(relay.ticket)
        station.sync(relay.ticket)

    records = readings(station)
    carry_to(hub)
    assert station.status()["undelivered"] == 0
    hub.close()
    records += readings(station, first=20)
    carry_to(restored := nodes("restored"))
    assert payloads(restored) == records


def test_a_carrier_that_has_heard_a_stations_block_hears_its_end(nodes, hub, station):
    relay, records = relay_of(nodes, hub), readings(station)
    for say in (station.block, station.unblock):
        say(hub.id)
        station.sync(relay.ticket)
    relay.sync(hub.ticket)
    assert payloads(hub) == records


def test_a_carriers_word_drops_nothing(nodes, hub, station):
    relay = relay_of(nodes, hub)
    records = readings(station)
    station.retain(hub=hub.id)
    station.sync(relay.ticket)
    with pytest.raises(UsageError, match="is no reader"):
        station.retain(hub=relay.id)
    assert payloads(station) == records
    relay.sync(hub.ticket)
    station.sync(relay.ticket)
    assert (payloads(station), payloads(hub)) == ([], records)


def test_a_relay_that_has_joined_nobody_carries_too(nodes, hub, station):
    relay, records = nodes.serving("relay"), readings(station)
    station.sync(relay.ticket)
    assert payloads(relay) == []
    relay.sync(hub.ticket)
    assert payloads(hub) == records


def test_a_sync_to_a_carrier_that_does_not_follow_says_so(nodes, hub, station, caplog):
    relay = relay_of(nodes, hub)
    relay.unfollow(everything=True)
    readings(station)
    with caplog.at_level(logging.WARNING):
        assert station.sync(relay.ticket).unheld == 20
    assert "does not follow that topic" in caplog.text


def test_a_carrier_that_becomes_a_reader_opens_what_it_holds(nodes, hub, station, tmp_path):
    laptop, records = nodes("laptop", join=hub.ticket), readings(station)
    station.bundle(tmp_path / "stick")
    assert laptop.import_file(tmp_path / "stick").envelopes
    assert "invite --reader" in Cli(tmp_path / "laptop")("cat", "readings", expect=1).stderr
    with pytest.raises(LakeError, match="invite --reader"):
        laptop.export(tmp_path / "lake")
    laptop.close()
    assert payloads(nodes("laptop", join=hub.invite(reader=True))) == records


def test_a_second_hub_with_a_plain_ticket_does_not_export_in_silence(nodes, hub, station, tmp_path):
    readings(station)
    station.sync()
    second = nodes.serving("second", join=hub.ticket)
    eventually(lambda: second.status()["withheld"])
    with pytest.raises(LakeError, match="invite --reader"):
        second.export(tmp_path / "lake")


def test_only_a_reader_invites_one(station):
    with pytest.raises(UsageError, match="only a reader"):
        station.invite(reader=True)


def test_a_configuration_reaches_all_stations_by_link_carrier_and_stick(nodes, hub, tmp_path):
    relay = relay_of(nodes, hub)
    direct, behind, offline = (nodes(name, join=hub.ticket) for name in ("direct", "behind", "offline"))
    hub.log("config").extend([b"old", b"new"])
    hub.share("config")
    for each in (direct, behind, offline):
        each.follow("config")
    direct.sync()
    relay.sync(hub.ticket)
    behind.sync(relay.ticket)
    hub.bundle(tmp_path / "stick", topics="config")
    offline.import_file(tmp_path / "stick")
    assert [payloads(each, "config") for each in (direct, behind, offline)] == [[b"old", b"new"]] * 3
    assert hub.access()["shares"] == [{"topic": "config", "with": None, "all_authors": False}]


def test_no_station_passes_its_record_off_as_the_hubs(nodes, hub, station, tmp_path):
    liar = relay_of(nodes, hub, "liar")
    hub.log("config").append(b"the hub's")
    hub.share("config")
    liar.log("config").append(b"forged")
    liar.sync(hub.ticket)
    liar.share("config")
    station.follow("config")
    station.sync()
    with suppress(SyncError):
        station.sync(liar.ticket)
    liar.bundle(tmp_path / "stick", peer=station.id)
    station.import_file(tmp_path / "stick")
    assert payloads(station, "config") == [b"the hub's"]


def test_nor_by_a_stick_that_comes_before_the_hubs_record(nodes, hub, station, tmp_path):
    liar = nodes("liar", join=hub.ticket)
    liar.log("config").append(b"forged")
    liar.bundle(tmp_path / "stick", plain=True)
    station.follow("config")
    [problem] = station.import_file(tmp_path / "stick").problems
    assert "comes from the hub" in problem and payloads(station, "config") == []
    station.follow("config", author=liar.id)
    station.import_file(tmp_path / "stick")
    assert payloads(station, "config") == [b"forged"]


@pytest.mark.parametrize("plain", [False, True])
def test_no_carrier_brings_in_a_key_that_is_not_on_the_roster(nodes, hub, station, tmp_path, caplog, plain):
    laptop, stranger = nodes("laptop", join=hub.ticket), nodes("stranger", join=hub.ticket)
    (tmp_path / "fleet.csv").write_text(f"key,name\n{station.id},pier\n")
    hub.allow(roster=tmp_path / "fleet.csv")
    hub.allow(laptop.id)
    laptop.follow(everything=True)
    for each in (station, stranger):
        each.log("readings").append(each.id)
        each.bundle(tmp_path / each.id, plain=plain)
        laptop.import_file(tmp_path / each.id)
    with suppress(SyncError):
        laptop.sync()
    assert "not on the roster" in caplog.text
    assert "not on the roster" in hub.import_file(tmp_path / stranger.id).problems[0]
    assert payloads(hub) == [station.id.encode()]
    hub.allow(stranger.id)
    laptop.sync()
    assert sorted(payloads(hub)) == sorted(each.id.encode() for each in (station, stranger))


def test_a_thief_reads_nothing_that_is_shared_after_the_block(nodes, hub, station, tmp_path):
    relay = nodes.serving("relay", join=hub.ticket)
    thief, offline = nodes("thief", join=hub.ticket), nodes("offline", join=hub.ticket)
    behind = nodes("behind", join=relay.ticket)
    for each in (thief, offline, behind, relay):
        each.follow("config")
    hub.share("config")
    relay.sync()
    behind.sync()
    hub.block(thief.id)
    hub.rotate()
    hub.log("config").append(CONFIG)
    hub.bundle(tmp_path / "all", topics="config")
    hub.bundle(tmp_path / "one", topics="config", peer=offline.id)
    thief.import_file(tmp_path / "all")
    offline.import_file(tmp_path / "one")
    assert not files_with(nodes.folder / "thief", CONFIG) and payloads(offline, "config") == [CONFIG]
    eventually(lambda: payloads(relay, "config"))
    behind.sync()
    assert payloads(behind, "config") == [CONFIG]


def test_unshare_ends_it(hub, station):
    hub.log("config").append(b"first")
    hub.share("config")
    station.follow("config", author=hub.id)
    station.sync()
    assert hub.unshare("config")
    hub.log("config").append(b"second")
    with pytest.raises(SyncError, match="share"):
        station.sync()
    assert payloads(station, "config") == [b"first"]


def test_after_a_theft_the_old_secret_opens_nothing_new_and_the_other_readers_go_on(
    nodes, hub, station, tmp_path
):
    ticket = hub.invite(reader=True)
    stolen, honest = nodes("stolen", join=ticket), nodes("honest", join=ticket)
    for reader in (stolen, honest):
        reader.follow("readings")
        reader.sync()
    assert {stolen.id, honest.id} < set(hub.access()["readers"])
    on_the_way = readings(station)
    station.bundle(tmp_path / "before")

    hub.block(stolen.id)
    hub.rotate()
    hub.bundle(tmp_path / "receipt", peer=station.id, receipt_only=True)
    station.import_file(tmp_path / "receipt")
    later = readings(station, first=20)
    station.bundle(tmp_path / "after")
    stolen.import_file(tmp_path / "after")
    assert payloads(stolen) == []

    honest.sync()
    honest.import_file(tmp_path / "before")
    assert payloads(honest) == on_the_way
    honest.import_file(tmp_path / "after")
    honest.sync()
    assert payloads(honest) == payloads(hub) == on_the_way + later

    fresh_key = nodes("fresh", join=ticket)
    fresh_key.follow("readings")
    with pytest.raises(SyncError):
        fresh_key.sync()
    assert payloads(fresh_key) == []
    assert stolen.id not in hub.access()["readers"]


def test_a_bundle_for_a_key_opens_there(nodes, station, tmp_path):
    auditor, records = nodes("auditor"), readings(station)
    station.bundle(tmp_path / "stick", peer=auditor.id)
    auditor.import_file(tmp_path / "stick")
    assert payloads(auditor) == records


def test_a_lone_home_writes_a_plain_bundle_and_says_so(nodes, tmp_path, caplog):
    readings(lone := nodes("lone"))
    with caplog.at_level(logging.WARNING):
        lone.bundle(tmp_path / "stick")
    assert "not sealed" in caplog.text
    assert MARKER in (tmp_path / "stick").read_bytes()


def test_a_station_with_a_version_1_ticket_learns_the_reading_key(nodes, hub, tmp_path):
    ticket = Ticket.parse(hub.ticket)._replace(grant=None).encode()
    by_link, by_receipt = nodes("by_link", join=ticket), nodes("by_receipt", join=ticket)
    for station in (by_link, by_receipt):
        readings(station)
        with pytest.raises(InputError, match="--for HUB_KEY, or --plain"):
            station.bundle(tmp_path / "stick")
    by_link.sync()
    hub.bundle(tmp_path / "receipt", peer=by_receipt.id, receipt_only=True)
    by_receipt.import_file(tmp_path / "receipt")
    for station in (by_link, by_receipt):
        station.bundle(tmp_path / "stick")
        assert "stick" not in files_with(tmp_path, MARKER)
        hub.import_file(tmp_path / "stick")
    assert len(payloads(hub)) == 40


def test_a_reader_that_dials_a_stranger_says_what_it_withholds(nodes, hub, station, caplog):
    readings(station)
    station.sync()
    with caplog.at_level(logging.WARNING):
        hub.sync((stranger := nodes.serving("stranger")).ticket)
    assert payloads(stranger) == []
    assert "it has not got others' logs" in caplog.text


def test_a_hub_that_lacks_the_newest_secret_frees_no_envelope_that_it_has_not_stored(
    nodes, hub, station, tmp_path
):
    second = nodes("second", join=hub.invite(reader=True))
    hub.appoint(second.id)
    second.follow("readings")
    second.sync()
    relay, records = relay_of(nodes, hub), readings(station)
    station.sync(relay.ticket)
    hub.rotate()
    hub.bundle(tmp_path / "receipt", receipt_only=True)
    second.import_file(tmp_path / "receipt")
    assert not second.access()["is_reader"]
    second.sync(relay.ticket)
    second.sync()
    assert payloads(second) == records


def test_no_reader_hands_the_new_secret_to_one_that_the_founder_has_blocked(nodes, hub, station, tmp_path):
    second = nodes.serving("second", join=hub.invite(reader=True))
    third = nodes.serving("third", join=second.invite(reader=True))
    stolen = nodes.serving("stolen", join=second.invite(reader=True))
    honest = nodes("honest", join=third.invite(reader=True))
    for reader in (second, third, stolen, honest):
        reader.sync()
    for other in (hub, third):
        stolen.sync(other.ticket)
    hub.block(stolen.id)
    for reader in (second, third, honest):
        reader.sync()
    stolen.sync(third.ticket)

    station.sync()
    records = readings(station)
    station.bundle(tmp_path / "after")
    for reader in (stolen, honest):
        reader.import_file(tmp_path / "after")
    assert (payloads(stolen), payloads(honest)) == ([], records)


def test_envelopes_that_have_waited_for_their_turn_count_against_the_quota(nodes, hub, station, monkeypatch):
    early, late = relay_of(nodes, hub, "early"), relay_of(nodes, hub, "late")
    hub.close()
    settings = nodes.folder / "hub" / "config.toml"
    settings.write_text("author_quota = 100000\n" + settings.read_text())
    hub = nodes("hub")
    # A greedy station leaves out the entries that would let a stretch be stored as it comes.
    monkeypatch.setattr("logferry.bundles.stretches.lower_pool", lambda seq: [seq])
    readings(station, 1)
    station.sync(early.ticket)
    station.log("readings").extend([bytes(20_000)] * 50)
    with monkeypatch.context() as patch:
        due = outbox.due
        patch.setattr(outbox, "due", lambda *given: [each for each in due(*given) if each.label.order > 1])
        station.sync(late.ticket)
    hub.sync(late.ticket)
    assert payloads(hub) == []
    with pytest.raises(SyncError, match="author_quota"):
        hub.sync(early.ticket)
    assert 0 < sum(map(len, payloads(hub))) < 100_000


def test_a_station_on_a_live_link_seals_again_what_a_restored_hub_has_lost(nodes, tmp_path):
    with Node(tmp_path / "hub") as first:
        first.follow("readings")
        ticket = first.invite()
    shutil.copytree(tmp_path / "hub", tmp_path / "restored")
    hub = nodes.serving("hub")
    relay = relay_of(nodes, hub)
    station = nodes("station", join=ticket)
    station.connect(relay.ticket)
    records = readings(station)
    eventually(lambda: carried(relay))
    with patch("logferry.bundles.inbox.send_receipt"):  # as if a later one had replaced it on the way
        relay.sync(hub.ticket)
    hub.close()

    restored = nodes.serving("restored")

    def deliver_more():
        records.extend(readings(station, 1, len(records)))
        relay.sync(restored.ticket)
        return payloads(restored)[:20] == records[:20]

    eventually(deliver_more, 20)


def test_a_stations_live_link_is_not_woken_for_other_stations(nodes, monkeypatch):
    hub, woken, logs_changed = nodes.serving("hub", checkpoint_every=0), set(), Link.logs_changed
    monkeypatch.setattr(
        Link, "logs_changed", lambda link, *rest: (woken.add(link.peer), logs_changed(link, *rest))
    )
    idle, busy = (nodes(name, join=hub.ticket) for name in ("idle", "busy"))
    idle.connect(hub.ticket)
    idle.log("readings").append({"n": 1})
    eventually(lambda: bytes.fromhex(idle.id) in woken)
    woken.clear()
    busy.connect(hub.ticket)
    busy.log("readings").append({"n": 1})
    eventually(lambda: bytes.fromhex(busy.id) in woken)
    assert bytes.fromhex(idle.id) not in woken
