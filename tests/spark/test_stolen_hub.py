"""The tombstones of a hub whose key is blocked."""

from contextlib import ExitStack

import pyarrow.parquet as pq
import pytest

from logferry import Node
from logferry.lake import erasures, manifests, marker
from logferry.lake.folder import Folder
from logferry.spark import audit, compact

from support.lakes import Hub
from support.spark import all_tables, rows_in

READINGS = [b"1", b"2", b"3"]


class Fleet:
    """A device and two hubs. `south` is the one that gets stolen."""

    def __init__(self, folder, stack):
        self.lake, self._stick = folder / "lake", folder / "stick"
        self.edge, self.north, self.south = (
            stack.enter_context(Node(folder / name)) for name in ("edge", "north", "south")
        )
        self.edge.log("readings").extend(READINGS)
        marker.create_lake(self.lake)  # without a founder, so the hubs that the first audit finds are equals
        self.north.checkpoint()
        self.north.export(self.lake)

    def deliver(self, *hubs):
        self.edge.bundle(self._stick)
        for hub in hubs:
            hub.import_file(self._stick)
            hub.export(self.lake)

    def forget(self, hub, **span):
        hub.forget("readings", **span)
        hub.export(self.lake)

    def block(self):
        self.north.block(self.south.id)
        self.north.export(self.lake)

    def put_in_force(self, hub):
        """As anyone can who may write to the lake: the file is empty, and bears no signature."""
        folder = Folder(self.lake)
        folder.write(erasures.name_of(max(manifests.listed(folder, hub)), erasures.EVERYONE), b"")

    def served(self):
        rows = [row for row in rows_in(self.lake / "tables", "entries") if row["author"] == self.edge.id]
        return [row["payload"] for row in sorted(rows, key=lambda row: row["seq"])]


@pytest.fixture
def fleet(tmp_path):
    with ExitStack() as stack:
        yield Fleet(tmp_path, stack)


def found(report):
    return [(finding.kind, finding.author) for finding in report.findings]


@pytest.mark.parametrize("is_still_trusted", [False, True])
def test_compact_erases_nothing_for_a_blocked_hub(spark, fleet, is_still_trusted):
    fleet.deliver(fleet.south, *[fleet.north] * is_still_trusted)
    fleet.block()
    fleet.forget(fleet.south)
    done = compact(spark, fleet.lake, trust=[fleet.north.id, *[fleet.south.id] * is_still_trusted])
    assert (done.erased, fleet.served(), done.untrusted) == (0, READINGS, [])
    assert found(done.audit) == [("blocked", fleet.south.id)]
    assert not (fleet.lake / erasures.FOLDER).exists()


@pytest.mark.parametrize("is_first_audit", [False, True])
def test_a_thief_cannot_put_its_tombstones_in_force_itself(spark, fleet, tmp_path, is_first_audit):
    fleet.deliver(fleet.south, fleet.north)
    fleet.block()
    if not is_first_audit:
        assert not audit(spark, fleet.lake).findings
    fleet.forget(fleet.south)
    fleet.put_in_force(fleet.south.id)
    report = audit(spark, fleet.lake)
    assert (fleet.served(), found(report), report.erased_by) == (READINGS, [("blocked", fleet.south.id)], [])
    audit(spark, fleet.lake, full=True, tables=tmp_path / "full")
    assert all_tables(tmp_path / "full") == all_tables(fleet.lake / "tables")
    assert (compact(spark, fleet.lake).erased, fleet.served()) == (0, READINGS)


def test_no_tombstone_lifts_a_block(spark, fleet):
    fleet.block()
    accomplice = Hub(fleet.lake, "accomplice")
    accomplice._sign([], {"checkpoints": [manifests.Span(fleet.north.id, 0, 1, 1)]})
    fleet.put_in_force(accomplice.id)
    done = compact(spark, fleet.lake)
    assert (done.audit.blocked, done.erased) == ({fleet.south.id: fleet.north.id}, 0)
    [pack] = fleet.lake.glob("packs/checkpoints/*")
    assert [bool(payload) for payload in pq.read_table(pack)["payload"].to_pylist()] == [True, True]


def test_a_blocked_hub_excuses_no_missing_payload(spark, fleet, tmp_path):
    (roster := tmp_path / "fleet.csv").write_text(f"key,name\n{fleet.edge.id},pier")
    fleet.edge.forget("readings", first=2, last=2)
    fleet.edge.checkpoint()
    fleet.deliver(fleet.south, fleet.north)
    fleet.block()
    fleet.forget(fleet.south, first=2, last=2)
    report = audit(spark, fleet.lake, roster=roster, through="2020-01-01")
    assert found(report) == [("unaccounted", fleet.edge.id), ("blocked", fleet.south.id)]

    roster.write_text(f"key,name,until\n{fleet.edge.id},pier,\n{fleet.south.id},south,2019-01-01")
    fleet.forget(fleet.north, first=2, last=2)
    report = audit(spark, fleet.lake, roster=roster, through="2020-01-01")
    assert (report.findings, report.total_findings) == ([], 0)
    assert "blocked" in {finding.kind for finding in report.written_off}


def test_what_was_erased_before_the_block_stays_erased_and_an_unblock_lets_the_rest_count(spark, fleet):
    fleet.deliver(fleet.south)
    fleet.forget(fleet.south, last=1)
    assert compact(spark, fleet.lake, trust=[fleet.south.id]).erased == 1
    fleet.block()
    fleet.deliver(fleet.north)
    done = compact(spark, fleet.lake)
    assert (done.erased, done.audit.findings, fleet.served()) == (1, [], [None, b"2", b"3"])

    fleet.forget(fleet.south, first=2, last=2)
    fleet.put_in_force(fleet.south.id)
    report = audit(spark, fleet.lake, full=True)
    assert (found(report), fleet.served()) == ([("blocked", fleet.south.id)], [None, b"2", b"3"])
    fleet.north.unblock(fleet.south.id)
    fleet.north.export(fleet.lake)
    assert (audit(spark, fleet.lake).findings, fleet.served()) == ([], [None, None, b"3"])


def test_new_tables_take_a_blocked_hubs_erasures_for_damage_until_another_hub_adopts_them(
    spark, fleet, tmp_path
):
    fleet.deliver(fleet.south)
    fleet.forget(fleet.south, last=1)
    compact(spark, fleet.lake)
    fleet.block()
    report = audit(spark, fleet.lake, tables=tmp_path / "new")
    assert found(report) == [("damaged", fleet.edge.id), ("blocked", fleet.south.id)]
    fleet.deliver(fleet.north)
    fleet.forget(fleet.north, last=1)
    done = compact(spark, fleet.lake, trust=[fleet.north.id], tables=tmp_path / "new")
    assert found(done.audit) == [("blocked", fleet.south.id)]
