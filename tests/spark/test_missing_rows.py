"""A query gives no part of a table for the whole in silence, and a loss that was accepted holds up nothing."""

import json

import pytest

from logferry.errors import LakeError
from logferry.formats.statements import Checkpoint, Loss
from logferry.spark import audit, read, sql

from support.lakes import NOON_US, Hub, flip
from support.logs import numbered, signed_log
from support.spark import all_tables, in_process
from support.statements import head, hex_of, state

PAYLOADS = numbered(20)
LOG = signed_log(PAYLOADS)


@pytest.mark.parametrize("was_audited", [False, True])
def test_a_deleted_segment_fails_the_queries_that_read_it(spark, tmp_path, was_audited):
    hub = Hub(tmp_path, "hub")
    hub.publish(LOG[:10], PAYLOADS[:10])
    segment = hub.publish(LOG[10:], PAYLOADS[10:])
    hub.publish(signed_log([b"x"], topic="other"), [b"x"], topic="other")
    if was_audited:
        assert read(spark, tmp_path, "readings").count() == 20
    segment.unlink()
    for query in ("FROM Readings", "FROM entries", "FROM other, readings"):
        with pytest.raises(
            LakeError, match=r"rows of readings are missing or damaged \(10 or more\).*--partial"
        ):
            sql(spark, tmp_path, query)
    with pytest.raises(LakeError, match="partial=True"):
        read(spark, tmp_path, "readings")
    assert read(spark, tmp_path, "readings", partial=True).count() == 10
    assert (
        in_process("sql", tmp_path, "SELECT count(*) n FROM readings", "--json", "--partial") == '{"n":10}\n'
    )
    assert read(spark, tmp_path, "other").count() == 1
    assert sql(spark, tmp_path, "SELECT entries FROM logs WHERE topic = 'readings'").collect() == [(10,)]

    Hub(tmp_path, "second").publish(LOG, PAYLOADS)
    assert read(spark, tmp_path, "readings").count() == 20


@pytest.mark.parametrize("mishap", ["payload", "manifest", "branch"])
def test_other_ways_to_lose_rows(spark, tmp_path, mishap):
    hub, rival = Hub(tmp_path, "hub"), [*PAYLOADS[:5], b"rival"]
    hub.publish(LOG)
    segment = hub.publish(LOG, PAYLOADS)
    branch = hub.publish(signed_log(rival)[5:], rival[5:])
    if mishap == "payload":
        flip(segment, b"record 13")
    elif mishap == "manifest":
        (tmp_path / hub.manifests[1]).unlink()
    else:
        assert read(spark, tmp_path, "readings").count() == 21
        branch.unlink()
    with pytest.raises(LakeError, match="missing or damaged"):
        read(spark, tmp_path, "readings")


def test_an_accepted_loss_is_named_and_what_follows_it_is_served(spark, tmp_path):
    hub = Hub(lake := tmp_path / "lake", "hub")
    (roster := tmp_path / "fleet.csv").write_text(f"key,name\n{hex_of('alice')},pier")
    hub.publish(LOG[:12] + LOG[13:], [*PAYLOADS[:4], None, *PAYLOADS[5:12], *PAYLOADS[13:]])
    said = [Checkpoint(NOON_US, (head(LOG[-1]),)), Loss(NOON_US, "readings", 0, ((5, 6),), ((13, 13),))]
    state(hub, "alice", said[:1])
    state(hub, "stranger", said[1:])
    asked = ("--roster", roster, "--through", "2023-11-15T11:00Z")
    found = json.loads(in_process("audit", lake, *asked, "--json", expect=1))["findings"]
    assert [finding["kind"] for finding in found] == ["unaccounted", "gap", "unlinked"]

    state(hub, "alice", said, skip=1)
    assert "by pier: the author has accepted the loss of these payloads: 5\n" in in_process(
        "audit", lake, *asked
    )
    assert [(f.kind, f.seq, f.last_seq) for f in audit(spark, lake).accepted] == [
        ("lost", 5, 5),
        ("lost", 13, 13),
    ]
    assert read(spark, lake, "readings").count() == 19
    audit(spark, lake, tables=tmp_path / "full")
    assert all_tables(tmp_path / "full") == all_tables(lake / "tables")
