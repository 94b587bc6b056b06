"""Changing the network's secret, between nodes on real sockets."""

import time

import pytest

from logferry import SyncError
from logferry.errors import UsageError
from logferry.node.home.ticket import Ticket

from support.commands import Cli, eventually


def secret(node):
    return Ticket.parse(node.ticket).network


def is_refused(node, ticket=None):
    before = secret(node)
    with pytest.raises(SyncError, match=r"new network secret|is blocked"):
        node.sync(ticket)
    return secret(node) == before


def test_an_offline_device_gets_back_in_after_two_rotations_and_no_key_of_the_thiefs_does(nodes, tmp_path):
    hub = nodes.serving("hub")
    device, thief, fresh = (nodes(name, join=hub.ticket) for name in ("device", "thief", "fresh"))
    device.sync()
    thief.sync()
    settings = (tmp_path / "device" / "config.toml").read_bytes()
    hub.block(thief.id)
    hub.rotate()
    hub.rotate()
    assert hub.access()["in_grace"] == [device.id]
    assert is_refused(thief)
    assert is_refused(fresh)

    device.sync()
    device.close()
    hub.end_grace()
    device = nodes("device")
    device.log("readings").append(b"1")
    assert device.sync().sent == 1
    assert secret(device) == secret(hub) != secret(thief)
    assert (tmp_path / "device" / "config.toml").read_bytes() == settings


def test_with_a_list_only_its_keys_get_the_secret_and_only_within_the_grace(nodes):
    hub = nodes.serving("hub")
    never_seen, unlisted, late = (nodes(name, join=hub.ticket) for name in "abc")
    unlisted.sync()
    hub.allow(never_seen.id, late.id)
    hub.rotate()
    never_seen.sync()
    assert secret(never_seen) == secret(hub)
    with pytest.raises(SyncError, match="not allowed"):
        unlisted.sync()
    hub.end_grace()
    assert is_refused(late)

    late.close()
    late = nodes("c", join=hub.ticket)
    assert late.sync().complete
    assert secret(late) == secret(hub)


def test_a_member_that_rotates_changes_nobody_who_has_not_joined_it(nodes):
    hub = nodes.serving("hub")
    thief = nodes("thief", join=hub.ticket)
    thief.sync()
    before = secret(hub)
    thief.rotate()
    assert thief.sync().complete
    assert secret(hub) == before != secret(thief)


def test_relays_follow_and_keep_the_secret_from_a_key_that_only_the_hub_blocked(nodes):
    hub = nodes.serving("hub")
    near = nodes.serving("near", join=hub.ticket)
    far = nodes.serving("far", join=near.ticket)
    device, thief = nodes("device", join=far.ticket), nodes("thief", join=far.ticket)
    for node in (near, far, device, thief):
        node.sync()
    hub.block(thief.id)
    hub.rotate()
    eventually(lambda: secret(far) == secret(hub))
    assert is_refused(thief)
    device.sync()
    assert secret(device) == secret(hub)
    hub.end_grace()
    eventually(lambda: far.access()["grace_until"] is None)


def test_a_hub_that_has_not_heard_is_still_reached_and_takes_nobody_back(nodes):
    hub = nodes.serving("hub")
    second = nodes.member("second", hub.ticket)
    nodes("device", join=hub.ticket).close()
    device, old = nodes("device", join=second.ticket), hub.ticket
    for ticket in (old, second.ticket):
        device.sync(ticket)
    second_ticket = second.ticket
    second.rotate()  # to a secret that the device will skip
    hub.rotate()
    device.sync(old)
    assert secret(device) == secret(hub) != secret(second)
    assert device.sync(second_ticket).complete
    second.end_grace()
    assert device.sync(second_ticket).complete
    assert secret(device) == secret(hub)


def test_a_key_that_reached_a_relay_only_after_the_rotation_is_not_trusted(nodes):
    hub = nodes.serving("hub")
    relay = nodes("relay", join=hub.ticket)
    relay.sync()
    fresh = nodes.member("fresh", hub.ticket)
    hub.rotate()
    time.sleep(0.5)  # a relay dates a rotation late, by as long as the news took to reach its disk
    relay.sync(fresh.ticket)
    relay.sync()
    assert relay.access()["in_grace"] == [hub.id]
    relay.sync(fresh.ticket)
    assert secret(relay) == secret(hub) != secret(fresh)


def test_a_stolen_relay_can_neither_get_nor_set_the_secret_of_a_device_that_joined_both(nodes):
    hub = nodes.serving("hub")
    stolen = nodes.member("stolen", hub.ticket)
    nodes("device", join=hub.ticket).close()
    device, old = nodes("device", join=stolen.ticket), stolen.ticket
    for ticket in (hub.ticket, old):
        device.sync(ticket)
    hub_ticket = hub.ticket
    hub.block(stolen.id)
    hub.rotate()
    device.sync(hub_ticket)
    stolen.rotate()
    device.sync(old)
    assert secret(device) == secret(hub) != secret(stolen)
    assert device.access()["in_grace"] == [hub.id]


@pytest.mark.parametrize("days", [-1, float("nan"), 1e9])
def test_a_grace_must_be_a_period(nodes, days):
    with pytest.raises(UsageError, match="grace period"):
        nodes("hub").rotate(grace_days=days)


def test_a_stale_ticket_is_undone_by_the_right_one_and_undoes_no_rotation(nodes):
    hub = nodes.serving("hub")
    stale = hub.ticket
    hub.rotate(grace_days=0)
    device = Cli(nodes("device", join=hub.ticket)._home.path)
    device("join", stale)
    assert "needs a new ticket" in device("sync", expect=1).stderr
    device("join", hub.ticket)
    device("sync")
    stale = hub.ticket
    hub.rotate()
    device("sync")
    device("join", hub.ticket)
    device("join", stale)
    device("sync")
    assert Ticket.parse(device("invite").stdout).network == Ticket.parse(hub.ticket).network
