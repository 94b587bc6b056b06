import os

from logferry import Node

from support.ssb import feed, hold, id_of


def test_status_takes_names_from_a_roster_or_from_the_one_that_was_allowed(home, tmp_path):
    hub, roster, odd = home("hub", follow="readings"), tmp_path / "fleet.csv", "\x1b[2J[red]pier"
    with Node(hub.home, listen="127.0.0.1:0") as node, Node(tmp_path / "device", join=node.ticket) as device:
        device.log("readings").append({"n": 1})
        device.sync()
        hold(node, feed("ann", 1))
        assert [log["name"] for log in node.status()["logs"]] == [None, None]
        roster.write_text(
            f"key,name,from,until\n{device.id},mill,2020-01-02,\n{device.id},shed,,2020-01-01\n"
        )
        node.allow(roster=roster)
        state = node.status()
        assert [row["name"] for row in state["logs"] + state["peers"]] == ["mill", None, "mill"]
        roster.write_text(f"key,name\n{device.id},{odd}\n{id_of('ann')},Ann\n")
    printed = hub("status", "--roster", roster).stdout
    assert "\x1b" not in printed and printed.count("\\u001b[2J[red]pier") == 2 and "\nAnn " in printed


def test_a_name_that_the_locale_cannot_spell_is_still_shown(home, tmp_path):
    hub, roster = home("hub"), tmp_path / "fleet.csv"
    roster.write_text(f"key,name\n{'ab' * 32},Zürich\n", "utf-8")
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert hub.json("allow", "--roster", roster, env=env, encoding="utf-8")["allowed"][0]["name"] == "Zürich"
    assert "Z\\xfcrich" in hub("access", env=env).stdout
