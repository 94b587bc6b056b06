"""A theft, from the shell, while the hub and a device serve in processes of their own."""

from logferry import Node
from logferry.node.home.ticket import Ticket

from support.commands import Cli, eventually


def test_a_running_hub_drops_the_thief_and_the_fleet_follows_its_new_secret(home, tmp_path):
    hub = home("hub", follow="readings")
    with (
        hub.serving() as served,
        Node(hub.home) as at_hub,
        Node(tmp_path / "thief", join=served.ticket, listen="127.0.0.1:0") as thief,
        Node(tmp_path / "live", join=served.ticket) as live,
        Node(tmp_path / "offline", join=served.ticket) as offline,
        Cli(tmp_path / "live").serving(),
    ):

        def up(node):
            return {peer["id"] for peer in node.peers() if peer["state"] == "up"}

        thief.log("readings").append(b"true")
        eventually(lambda: list(at_hub.read("readings")) and up(at_hub) == {thief.id, live.id})
        roster = tmp_path / "roster.csv"
        roster.write_text(f"key,name\n{thief.id},a\n{live.id},b\n{offline.id},c\n")
        assert "3 listed keys" in hub("allow", "--roster", roster).stdout
        assert hub.json("block", thief.id)["changed"]
        thief.log("readings").append(b"stolen")
        assert hub.json("rotate", "--grace-days", 7)["in_grace"] == sorted([live.id, offline.id])

        new = Ticket.parse(at_hub.ticket).network
        eventually(lambda: Ticket.parse(live.ticket).network == new)
        offline.log("readings").append(b"late")
        Cli(tmp_path / "offline")("sync")
        assert "is blocked by" in Cli(tmp_path / "thief")("sync", expect=1).stderr
        assert Ticket.parse(offline.ticket).network == new != Ticket.parse(thief.ticket).network
        assert {record.payload for record in at_hub.read("readings")} == {b"true", b"late"}

        # It never links to the device, so only gossip under the new seal can tell it of that one.
        with Node(tmp_path / "newcomer", join=at_hub.ticket, listen="127.0.0.1:0") as newcomer:
            at_hub.allow(newcomer.id)
            eventually(lambda: up(newcomer) == {at_hub.id, live.id} and thief.id not in up(at_hub))
        assert "no longer work" in hub("rotate", "--end-grace").stdout
        shown = hub("access").stdout
        assert f"{thief.id}  {at_hub.id}" in shown
        assert offline.id in shown
