"""No wrong clock outlasts its correction."""

import time
from contextlib import contextmanager
from datetime import datetime

import pytest

from logferry import SyncError
from logferry.node.ops.access import redate_rotations

DAY = 86400
YEAR = 365 * DAY
UNSET = -50 * YEAR


@contextmanager
def clock_off_by(seconds):
    true_time, true_time_ns = time.time, time.time_ns
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: true_time() + seconds)
        patch.setattr(time, "time_ns", lambda: true_time_ns() + seconds * 10**9)
        yield


def days_from_now(text):
    return round((datetime.fromisoformat(text).timestamp() - time.time()) / DAY)


@pytest.fixture
def hub(nodes):
    return nodes.serving("hub", checkpoint_every=0)


@pytest.fixture
def edge(nodes, hub):
    edge = nodes("edge", join=hub.ticket)
    edge.retain(hub=hub.id)
    return edge


@pytest.fixture
def stick(tmp_path):
    return tmp_path / "stick"


def is_freed_by_a_receipt(edge, hub, stick, edge_error=0):
    edge.log("readings").append(b"1")
    edge.bundle(stick)
    hub.import_file(stick)
    hub.bundle(stick, receipt_only=True)
    with clock_off_by(edge_error):
        edge.import_file(stick)
    return not list(edge.read("readings"))


@pytest.mark.parametrize("error", [YEAR, 600])
def test_a_link_under_a_clock_that_ran_ahead_shuts_no_receipt_out(edge, hub, stick, error):
    with clock_off_by(error):
        edge.sync()
    assert is_freed_by_a_receipt(edge, hub, stick) and is_freed_by_a_receipt(edge, hub, stick)


def test_a_bundle_dated_ahead_sets_no_later_contact(edge, hub, stick):
    for error in (YEAR, -3 * DAY, 0):
        with clock_off_by(error):
            edge.bundle(stick)
        if error == -3 * DAY:
            assert hub.import_file(stick).receipts == (edge.id,)
        else:
            hub.import_file(stick)
        assert days_from_now(hub.status()["peers"][0]["last_contact"]) == min(0, error // DAY)


def test_after_a_bundle_dated_ahead_a_link_still_overrules_older_receipts(edge, hub, stick):
    with clock_off_by(YEAR):
        hub.bundle(stick)
    hub.bundle(stick)
    edge.sync()
    assert edge.import_file(stick).receipts == ()


def test_a_hub_restored_after_its_clock_ran_ahead_is_heard(edge, hub, stick):
    with clock_off_by(YEAR):
        hub.bundle(stick)
    edge.import_file(stick)
    with hub._home.writing() as store:
        store.own.receipt_serial.set(0)
    assert is_freed_by_a_receipt(edge, hub, stick)


def test_a_device_whose_clock_is_unset_still_tells_old_receipts_from_new(edge, hub, stick, tmp_path):
    hub.bundle(tmp_path / "old")
    assert is_freed_by_a_receipt(edge, hub, stick, UNSET) and is_freed_by_a_receipt(edge, hub, stick, UNSET)
    with clock_off_by(UNSET):
        assert edge.import_file(tmp_path / "old").receipts == ()


def test_a_device_that_first_linked_under_a_wrong_clock_gets_the_new_secret(edge, hub):
    with clock_off_by(YEAR):
        edge.sync()
    hub.rotate()
    assert hub.access()["in_grace"] == [edge.id] and edge.sync().complete


@pytest.mark.parametrize("error", [YEAR, UNSET])
def test_a_grace_begun_under_a_wrong_clock_has_its_length(edge, hub, error):
    with clock_off_by(error):
        edge.sync()
        hub.rotate(grace_days=30)
    redate_rotations(hub._home)
    assert (days_from_now(hub.access()["grace_until"]), hub.access()["in_grace"]) == (30, [edge.id])


def test_a_start_with_the_clock_unset_leaves_a_grace_alone(hub):
    hub.rotate(grace_days=30)
    with clock_off_by(UNSET):
        redate_rotations(hub._home)
    assert days_from_now(hub.access()["grace_until"]) == 30


def test_a_grace_ended_under_a_wrong_clock_stays_ended(edge, hub):
    edge.sync()
    hub.rotate()
    with clock_off_by(DAY):
        hub.end_grace()
    with pytest.raises(SyncError, match="new network secret"):
        edge.sync()
