"""An operator can follow one link from its Hello to its end."""

import re

from logferry import Node
from logferry.node.home.ticket import Ticket

from support.commands import Cli


def test_each_step_is_logged_under_the_peers_key_and_no_secret_is(tmp_path):
    device = Cli(tmp_path / "device")
    with Node(tmp_path / "hub", listen="127.0.0.1:0") as hub:
        hub.follow("readings")
        with Node(tmp_path / "device", join=hub.ticket) as node:
            node.log("readings").append("a private reading")
        hub.allow(node.id)
        hub.rotate()
        secret = Ticket.parse(hub.ticket).network
        log = device("sync", "--log-level", "debug").stderr
        assert device("sync").stderr == ""
    steps = [
        "said Hello",
        "said Heads: readings by",
        "was asked for entries 1 to 1",
        "heard Settled",
        "sent 1",
    ]
    assert re.search(".*".join(steps), log, re.S), log
    assert "heard Secret\n" in log
    assert all(hub.id[:12] in line for line in log.splitlines() if "said" in line or "heard" in line)
    assert not any(text in log for text in ("private", secret.hex(), repr(secret)))
