"""A checkpoint must not vouch for less than its device has signed."""

import sqlite3
from contextlib import closing

import pytest

from logferry import HomeError


def execute(node, statement):
    with closing(sqlite3.connect(node._home.path / "logferry.db")) as db, db:
        db.execute(statement)


@pytest.mark.parametrize("kept", [0, 3])
@pytest.mark.parametrize("format", ["native", "ssb"])
def test_a_device_that_has_lost_the_end_of_a_log_signs_none_until_that_is_accepted(nodes, format, kept):
    device = nodes("device")
    for n in range(5):
        device.publish({"type": "post"}) if format == "ssb" else device.log("readings").append({"n": n})
    execute(device, f"DELETE FROM entries WHERE seq > {kept}")
    if format == "native":
        with pytest.raises(HomeError, match=r"no checkpoint was signed: entry 5 of .*logferry check"):
            device.checkpoint()
    assert device.check().remaining
    with pytest.raises(HomeError, match="no checkpoint was signed: entry 5 of"):
        device.checkpoint()
    device.check(accept_loss=True)
    assert device.checkpoint().seq == (2 if format == "native" else 1), "after the statement of the loss"


def test_a_hole_below_the_head_is_for_the_audit_to_find(nodes):
    device = nodes("device")
    device.log("readings").extend([b"a", b"b", b"c"])
    execute(device, "DELETE FROM entries WHERE seq = 2")
    assert device.check().remaining
    assert device.checkpoint().logs == 1
