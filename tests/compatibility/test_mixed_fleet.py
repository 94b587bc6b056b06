"""A fleet that is being upgraded, with real processes of release 0.1.0."""

from subprocess import PIPE

import pytest

from logferry import InputError, LakeError, Node, SyncError

from support import released
from support.commands import eventually


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return released.unpack(tmp_path_factory.mktemp("released"))


@pytest.fixture
def old(environment, tmp_path):
    def make(name, *flags):
        (cli := released.OldCli(tmp_path / name, environment))("init", *flags)
        return cli

    return make


def payloads(node):
    return sorted(record.payload for record in node.read("readings"))


def test_an_upgraded_hub_takes_from_old_stations_and_gives_them_nothing_of_others(old, tmp_path):
    (old_hub := old("hub"))("follow", "readings")
    with old_hub.serving() as server:
        station, thief = old("station", "--join", server.ticket), old("thief", "--join", server.ticket)
        station("append", "readings", input='{"n":1}\n')
        station("sync")

    with Node(tmp_path / "hub", listen=server.address) as hub:
        station("append", "readings", input='{"n":2}\n')
        station("sync")
        thief("follow", "--all")
        assert "invite --reader" in thief("sync", expect=1).stderr
        with thief.serving(stderr=PIPE) as second_hub:
            assert any("invite --reader" in line for line in second_hub.stderr)
        assert (payloads(hub), thief("cat", "readings").stdout) == ([b'{"n":1}', b'{"n":2}'], "")

        with Node(tmp_path / "station") as upgraded:
            with pytest.raises(InputError, match="--plain"):
                upgraded.bundle(tmp_path / "stick")
            upgraded.sync()
            upgraded.log("readings").append({"n": 3})
            assert upgraded.bundle(tmp_path / "stick").sealed
        assert hub.import_file(tmp_path / "stick").stored == 1


def test_an_old_device_takes_a_new_ticket_and_a_carrier_refuses_it(old, tmp_path):
    with (
        Node(tmp_path / "hub", listen="127.0.0.1:0") as hub,
        Node(tmp_path / "relay", join=hub.ticket, listen="127.0.0.1:0") as relay,
    ):
        hub.follow("readings")
        relay.follow("readings")
        station = old("station", "--join", hub.ticket)
        station("append", "readings", input='{"n":1}\n')
        assert "upgrade that node" in station("sync", relay.ticket, expect=1).stderr
        station("sync")
        assert (payloads(hub), payloads(relay)) == ([b'{"n":1}'], [])


def test_an_upgraded_station_delivers_to_an_old_hub(old, tmp_path):
    (hub := old("hub"))("follow", "readings")
    with hub.serving() as server, Node(tmp_path / "station", join=server.ticket) as station:
        station.log("readings").append({"n": 1})
        assert station.sync().sent == 1
    assert hub("cat", "readings").stdout == '{"n":1}\n'


def test_a_second_hub_fails_its_export_until_it_has_a_readers_ticket(old, tmp_path):
    (first := old("first"))("append", "readings", input='{"n":1}\n')
    second = old("second", "--join", first("invite").stdout)
    second("follow", "readings")

    with Node(tmp_path / "first", listen="127.0.0.1:0") as founder:
        with Node(tmp_path / "second", join=founder.ticket) as hub:
            with pytest.raises(SyncError, match="invite --reader"):
                hub.sync()
            with pytest.raises(LakeError, match="invite --reader"):
                hub.export(tmp_path / "lake")
        with Node(tmp_path / "second", join=founder.invite(reader=True), listen="127.0.0.1:0") as hub:
            eventually(lambda: payloads(hub))
            assert hub.export(tmp_path / "lake")


def test_an_old_hub_carries_batches_intact(old, tmp_path):
    (hub := old("hub"))("follow", "readings")
    records = [b'{"n":%d}' % n for n in range(10, 99)]
    with hub.serving() as server, Node(tmp_path / "station", join=server.ticket) as station:
        station.log("readings").extend(records, batch=True)
        assert station.sync().undelivered == ()
    hub("bundle", tmp_path / "stick")
    with Node(tmp_path / "elsewhere") as elsewhere, Node(tmp_path / "hub") as upgraded:
        elsewhere.follow("readings")
        elsewhere.import_file(tmp_path / "stick")
        assert payloads(elsewhere) == payloads(upgraded) == records
