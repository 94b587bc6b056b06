"""Allowing and blocking, between nodes on real sockets."""

import shutil
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from logferry import SyncError
from logferry.errors import UsageError
from logferry.formats import statements
from logferry.node.net import access_rules

from support.commands import eventually


def held(node, author, topic="readings"):
    return [record.payload for record in node.read(topic, author=author.id)]


def blocked(node):
    return [row["key"] for row in node.access()["blocked"]]


@pytest.mark.among_readers
def test_a_blocked_key_gets_nothing_and_gives_nothing_also_through_a_relay(nodes):
    hub, relay, thief, honest = nodes.serving("hub"), nodes.serving("relay"), nodes("thief"), nodes("honest")
    thief.follow("readings")
    thief.log("readings").extend([b"1", b"2"])
    thief.sync(hub.ticket)
    assert hub.block(thief.id)
    hub.log("readings").append(b"the hub's")
    honest.log("readings").append(b"honest")
    thief.log("readings").append(b"stolen")
    thief.log("other").append(b"stolen")
    with pytest.raises(SyncError, match=f"the key {thief.id[:12]} is blocked by {hub.id[:12]}"):
        thief.sync(hub.ticket)

    for node in (hub, honest, thief, hub):  # the relay has not joined the hub, so it still lets the thief in
        node.sync(relay.ticket)
    with pytest.raises(SyncError, match="not all here"):
        thief.fetch("readings", relay.ticket, author=hub.id)
    assert held(relay, thief) == [b"1", b"2", b"stolen"]
    assert held(relay, hub) == [b"the hub's"]
    assert (held(hub, thief), held(hub, thief, "other")) == ([b"1", b"2"], [])
    assert (held(thief, hub), held(thief, honest)) == ([], [b"honest"])
    honest.follow("readings")
    honest.sync(hub.ticket)
    assert held(honest, thief) == [b"1", b"2"]

    hub.connect(relay.ticket)
    thief.connect(relay.ticket)
    honest.log("readings").append(b"live")
    honest.sync(relay.ticket)
    eventually(lambda: len(held(hub, honest)) == len(held(thief, honest)) == 2)
    assert hub.unblock(thief.id)
    eventually(lambda: held(hub, thief, "other") and held(thief, hub))


@pytest.mark.among_readers
def test_an_early_fork_does_not_reach_the_blocker_by_link_or_bundle(nodes, tmp_path):
    hub, second, device = nodes.serving("hub"), nodes.serving("second"), nodes("device")
    device.log("readings").append(b"1")
    device.close()
    shutil.copytree(tmp_path / "device", tmp_path / "thief")
    device, thief = nodes("device"), nodes("thief")
    device.log("readings").extend([b"2", b"3"])
    thief.log("readings").extend([b"forged"] * 4)
    device.sync(hub.ticket)
    hub.block(device.id)

    thief.sync(second.ticket)
    assert hub.sync(second.ticket).forks == ()
    assert second.sync(hub.ticket).complete
    assert second.status()["forks"], "the second hub has not joined the first, and sees both histories"
    assert hub.sync(second.ticket).forks == ()

    second.bundle(tmp_path / "proof")
    thief.bundle(tmp_path / "branch")
    assert any(
        "fork proof" in text and "blocks" in text for text in hub.import_file(tmp_path / "proof").problems
    )
    result = hub.import_file(tmp_path / "branch")
    assert (result.stored, result.duplicate, result.invalid) == (0, 1, 4)
    assert "entries 2-5: this node blocks its author" in result.problems[0]
    assert (held(hub, device), hub.status()["forks"]) == ([b"1", b"2", b"3"], [])


def test_blocking_twice_signs_one_statement_with_the_heads(nodes, tmp_path):
    hub, device = nodes.serving("hub"), nodes("device")
    device.log("readings").extend([b"1", b"2"])
    device.sync(hub.ticket)
    assert (hub.block(device.ssb_id), hub.block(device.id.upper())) == (True, False)
    [statement] = map(statements.decode, held(hub, hub, statements.TOPIC))
    assert statement.key.hex() == device.id
    assert [(head.topic, head.seq) for head in statement.heads] == [("readings", 2)]
    with pytest.raises(UsageError, match="own key"):
        hub.block(hub.id)
    with pytest.raises(UsageError, match="no bundle"):
        hub.bundle(tmp_path / "stick", peer=device.id)


@pytest.mark.parametrize("is_other_branch", [False, True])
@pytest.mark.among_readers
def test_only_what_leads_to_the_pin_fills_a_gap_below_it(nodes, tmp_path, is_other_branch):
    hub, relay, device = nodes.serving("hub"), nodes.serving("relay"), nodes("device")
    device.log("readings").append(b"1")
    device.close()
    shutil.copytree(tmp_path / "device", tmp_path / "thief")
    device, thief = nodes("device"), nodes("thief")
    device.log("readings").extend([b"true"] * 12)
    thief.log("readings").extend([b"forged"] * 20)
    hub.follow("readings", tail=1)
    device.sync(hub.ticket)
    hub.block(device.id)
    device.log("readings").append(b"later")
    (thief if is_other_branch else device).sync(relay.ticket)

    hub.follow("readings")
    assert hub.sync(relay.ticket).complete
    assert set(held(hub, device)) <= {b"1", b"true"}
    assert (len(held(hub, device)) == 13) != is_other_branch
    assert hub.status()["forks"] == []


@pytest.mark.among_readers
def test_a_joined_hubs_block_cuts_a_relays_open_link_and_a_strangers_does_not(nodes, caplog):
    hub = nodes.serving("hub")
    relay = nodes.serving("relay", join=hub.ticket)
    thief, honest = nodes("thief", join=relay.ticket), nodes("honest", join=relay.ticket)
    honest.follow("readings")
    hub.log("readings").append(b"the hub's")
    for victim in (honest, hub):
        thief.block(victim.id)
    thief.connect(relay.ticket)
    eventually(lambda: len(held(relay, thief, statements.TOPIC)) == 2 and held(relay, hub))
    honest.sync()
    assert (blocked(relay), held(honest, hub)) == ([], [b"the hub's"])

    hub.block(thief.id)
    eventually(lambda: f"is blocked by {hub.id[:12]}; trying again" in caplog.text)
    assert blocked(relay) == [thief.id]
    hub.unblock(thief.id)
    eventually(lambda: not blocked(relay))
    assert thief.sync().complete


def test_a_stolen_hub_cannot_cut_a_device_off_from_its_other_hub(nodes):
    hub = nodes.serving("hub")
    stolen = nodes.serving("stolen", join=hub.ticket)
    nodes("device", join=hub.ticket).close()
    device = nodes("device", join=stolen.ticket)
    stolen.block(hub.id)
    device.sync(stolen.ticket)
    assert held(device, stolen, statements.TOPIC)
    assert device.sync(hub.ticket).complete


@pytest.mark.among_readers
def test_a_blocked_keys_documents_and_feed_stop_at_the_pin(nodes):
    hub, relay = nodes("hub", ssb="127.0.0.1:0"), nodes.serving("relay", ssb="127.0.0.1:0")
    thief = nodes("thief")
    schema = thief.define_schema("sites", {"name": "str"})
    site = thief.create_document(schema, {"name": "true"})
    thief.publish({"type": "post", "text": "true"})
    for node in (hub, relay):
        node.follow(schema)
        node.follow(author=thief.ssb_id)
    thief.follow(author=hub.ssb_id)
    relay.follow(author=hub.ssb_id)

    def spread():
        for node in (hub, thief, hub):
            node.sync(relay.ticket)
            node.sync(relay.ssb_address)

    spread()
    hub.block(thief.id)
    hub.publish({"type": "post", "text": "the hub's"})
    own = hub.create_document(schema, {"name": "the hub's"})
    thief.update_document(site.id, {"name": "stolen"})
    thief.publish({"type": "post", "text": "stolen"})
    spread()
    relay.update_document(site.id, {"name": "built on the stolen edit"})
    spread()

    def posts(node, author):
        return len(list(node.read(author=author.ssb_id)))

    assert (posts(relay, thief), posts(relay, hub), posts(hub, thief), posts(thief, hub)) == (2, 1, 1, 0)
    assert hub.document(site.id).fields == {"name": "true"}
    assert relay.document(own.id)
    assert thief.document(own.id) is None
    with pytest.raises(SyncError, match="refused our key"):
        thief.sync(hub.ssb_address)


def test_a_block_ends_an_open_ssb_link(nodes, caplog):
    hub, thief = nodes("hub", ssb="127.0.0.1:0"), nodes("thief")
    hub.follow(author=thief.ssb_id)
    thief.publish({"type": "post", "text": "true"})
    thief.connect(hub.ssb_address)
    eventually(lambda: list(hub.read(author=thief.ssb_id)))
    hub.block(thief.id)
    eventually(lambda: "refused our key" in caplog.text)


def test_an_open_link_ends_when_its_keys_period_does(nodes, tmp_path, caplog, monkeypatch):
    hub = nodes.serving("hub")
    device, roster = nodes("device", join=hub.ticket), tmp_path / "roster.csv"
    roster.write_text(f"key,name,until\n{device.id},a,{datetime.now(UTC).date() + timedelta(2)}\n")
    hub.allow(roster=roster)
    device.log("readings").append(b"1")
    device.connect(hub.ticket)
    eventually(lambda: held(hub, device))
    monkeypatch.setattr(
        access_rules, "time", SimpleNamespace(time_ns=lambda: time.time_ns() + 4 * 86400 * 10**9)
    )
    eventually(lambda: "at this time; trying again" in caplog.text)


def test_only_listed_keys_link_and_only_in_their_period(nodes, tmp_path, caplog):
    hub = nodes.serving("hub")
    named, current, retired, early = (nodes(name, join=hub.ticket) for name in "abcd")
    today, roster = datetime.now(UTC).date(), tmp_path / "roster.csv"
    past, future = today - timedelta(2), today + timedelta(2)
    rows = [f"{current.id},b,{past},{future}", f"{retired.id},c,,{past}", f"{early.id},d,{future},"]
    roster.write_text("\n".join(["key,name,from,until", *rows]))
    hub.allow(named.ssb_id, roster=roster)
    for node in (retired, early):
        with pytest.raises(SyncError, match=f"not allowed by {hub.id[:12]} at this time"):
            node.sync()
    current.log("readings").append(b"1")
    current.connect(hub.ticket)
    eventually(lambda: held(hub, current))

    roster.write_text(f"key,name\n{early.id},d\n")
    hub.allow(roster=roster)
    eventually(lambda: f"{current.id[:12]} is not allowed by {hub.id[:12]}; trying again" in caplog.text)
    assert named.sync().complete
    assert early.sync().complete
    assert [hub.disallow(node.id) for node in (named, early, early)] == [True, True, False]
    with pytest.raises(SyncError, match="not allowed"):  # an empty list is not an open door
        named.sync()
    hub.allow(everyone=True)
    assert retired.sync().complete


def test_a_list_does_not_keep_a_node_from_the_peers_that_its_user_names(nodes):
    hub, other = nodes.serving("hub"), nodes.serving("other")
    device = nodes("device", join=hub.ticket)
    device.allow("00" * 32)
    assert device.sync().complete
    assert device.sync(other.ticket).complete
    device.block(other.id)
    with pytest.raises(SyncError, match="is blocked"):
        device.sync(other.ticket)
