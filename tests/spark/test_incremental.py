import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from pyspark.errors import StreamingQueryException

from logferry.errors import LakeError, UsageError
from logferry.lake.folder import Folder
from logferry.spark import audit, compact, follow, read, read_stream
from logferry.spark.audits import pipeline, reports
from logferry.spark.tables import parquet, versions

from support.audit_model import judge
from support.lakes import DAY_US, NOON_US, Hub, badly_signed, flip, rewrite
from support.logs import numbered, signed_log
from support.spark import all_tables, drain, rows_in, sunk

PAYLOADS = numbered(20)
LOG = signed_log(PAYLOADS)


def deliveries(chance, author, topic):
    """Pieces of one log, with repeats, holes, bare entries, forgeries and perhaps a second history."""
    payloads = [b'{"n": %d}' % n for n in range(chance.choice([40, 60, 130]))]
    split = chance.randrange(10, len(payloads))
    others = payloads[:split] + numbered(len(payloads) - split, "other")
    trunk, branch = (signed_log(p, author=author, topic=topic) for p in (payloads, others))
    cuts = [0, *sorted(chance.sample(range(1, len(trunk)), 4)), len(trunk)]
    for first, last in pairwise(cuts):
        for _ in range(chance.choice([0, 1, 1, 1, 2, 2, 3])):
            span = slice(first, last + chance.choice([0, 0, 5]))
            yield topic, trunk[span], payloads[span] if chance.random() < 0.8 else None
    at = chance.randrange(split, len(branch))
    if chance.random() < 0.3:
        for span in (slice(split, at), slice(at, None)):
            yield topic, branch[span] or branch[:1], others[span] or others[:1]
    yield topic, [branch[at] if chance.random() < 0.4 else badly_signed(branch[at])], [others[at]]


def modelled(copies):
    by_log, first_seen, payloads = {}, {}, {}
    for entry, payload, at, hub in copies:
        if entry.is_signed():
            by_log.setdefault(entry.log, []).append(entry)
            first_seen[entry] = min(first_seen.get(entry, (at, hub)), (at, hub))
            payloads[entry] = payloads.get(entry) or payload
    verdicts = {log: judge(entries, keeps_branches=True) for log, entries in by_log.items()}
    rows = [(e.hash.hex(), payloads[e], first_seen[e][1]) for _, served in verdicts.values() for e in served]
    return sorted(rows), {(log.author.hex(), fork) for log, (fork, _) in verdicts.items() if fork}


def test_incremental_streaming_full_and_model_agree(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "MIN_TASK_ROWS", 64)
    monkeypatch.setattr(pipeline, "TASK_OUTLINES", 20)
    chance, lake, followed = random.Random(4), tmp_path / "lake", tmp_path / "followed"
    hubs = [Hub(lake, name) for name in ("north", "south", "west")]
    pending = [piece for n in range(12) for piece in deliveries(chance, f"device {n}", f"topic{n % 3}")]
    chance.shuffle(pending)
    copies, ever_served = [], set()
    for turn in range(4):
        before = len(copies)
        for topic, entries, payloads in pending[turn::4]:
            hub, at = chance.choice(hubs), NOON_US + chance.randrange(2 * DAY_US)
            hub.publish(entries, payloads, topic=topic, at=at)
            copies += [(e, payloads and payloads[n], at, hub.id) for n, e in enumerate(entries)]
        if turn == 1:  # both kinds of audit die with their files written, and not yet listed
            with monkeypatch.context() as patch:
                patch.setattr(versions, "commit", lambda *_: 1 / 0)
                with pytest.raises(ZeroDivisionError):
                    audit(spark, lake)
                with pytest.raises(StreamingQueryException, match="ZeroDivisionError"):
                    drain(follow(spark, lake, every=0.1, tables=followed))
        report = audit(spark, lake)
        assert (report.checked, report.rebuilt_because) == (len(copies) - before, None)
        rows = sorted(
            (row["hash"], row["payload"], row["hub"]) for row in rows_in(lake / "tables", "entries")
        )
        assert (rows, {(f.author, f.seq) for f in report.findings if f.kind == "fork"}) == modelled(copies)
        now = rows_in(lake / "tables", "entries")
        forks = dict(modelled(copies)[1])
        assert all(row["disputed"] == (row["seq"] >= forks.get(row["author"], 999)) for row in now)
        assert len({(row["author"], row["branch"], row["seq"]) for row in now}) == len(now)
        assert ever_served <= {row[0] for row in rows}
        ever_served.update(row["hash"] for row in now if row["payload"] or not row["disputed"])

        drain(follow(spark, lake, every=0.1, tables=followed))
        assert all_tables(followed) == all_tables(lake / "tables")
        streamed = sunk(read_stream(spark, lake, await_payloads=False), tmp_path / "stream")
        assert sorted(row.hash for row in streamed) == sorted(ever_served)
        if turn == 2:
            assert compact(spark, lake).merged > 10

    assert sum(row["branch"] for row in now) > 20
    assert {f.kind for f in report.findings} == {"fork", "forged", "gap", "unlinked"}
    full = audit(spark, lake, full=True, tables=tmp_path / "full")
    assert (full.findings, full.digest) == (report.findings, report.digest)
    assert all_tables(tmp_path / "full") == all_tables(lake / "tables")


def test_a_long_log_spreads_over_tasks_and_its_files_stay_put(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "MIN_TASK_ROWS", 1000)
    payloads = numbered(4200)
    log, hub, steps = signed_log(payloads), Hub(tmp_path, "hub"), []
    hub.publish(log[:4150], payloads[:4150])
    assert audit(spark, tmp_path, progress=lambda *step: steps.append(step)).entries == 4150
    assert steps[-1] == (4150, 4150) and not list(tmp_path.glob("tables/work/*"))
    files = set(versions.latest(Folder(tmp_path / "tables")).of(parquet.ENTRIES))
    assert len(files) >= 3

    hub.publish(log[4150:], payloads[4150:])
    report = audit(spark, tmp_path)
    assert (report.entries, report.checked, report.findings) == (4200, 50, [])
    assert files < set(versions.latest(Folder(tmp_path / "tables")).of(parquet.ENTRIES))


@pytest.fixture
def hub(spark, tmp_path):
    """Of a lake whose first ten entries are audited."""
    hub = Hub(tmp_path / "lake", "hub")
    hub.segment = hub.publish(LOG[:10], PAYLOADS[:10])
    hub.digest = audit(spark, tmp_path / "lake").digest
    return hub


def served(spark, lake):
    return [row.payload for row in read(spark, lake).orderBy("seq").collect()]


def test_audits_that_die_or_race_harm_nothing(spark, hub, tmp_path, monkeypatch):
    lake = tmp_path / "lake"
    earlier, before = read(spark, lake), all_tables(lake / "tables")
    hub.publish(LOG[5:], PAYLOADS[5:])
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(versions, "commit", lambda *_: exit(9))
        audit(spark, lake)
    (lake / f"tables/versions/0000000007-{'0' * 32}.json").write_text('{"version": 1, "fil')
    assert all_tables(lake / "tables") == before

    with ThreadPoolExecutor(2) as pool:
        assert [report.entries for report in pool.map(lambda _: audit(spark, lake), range(2))] == [20, 20]
    assert served(spark, lake) == PAYLOADS
    assert earlier.count() == 10


def test_small_files_are_merged_and_replaced_ones_swept(spark, hub, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_SMALL_FILES", 1)
    lake, place = tmp_path / "lake", tmp_path / "lake/tables"
    (replaced,) = place.glob("entries/*/*/*")
    hub.publish(LOG[10:], PAYLOADS[10:])
    assert audit(spark, lake).entries == 20
    version = versions.latest(Folder(place))
    assert [file.rows for file in version.of(parquet.ENTRIES)] == [20]

    def sweep(after_hours):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda now=time.time(): now + after_hours * 3600)  # noqa: B008
            versions.sweep(Folder(place), version, versions.derived_files(Folder(place)))

    os.utime(replaced, (0, 0))
    sweep(after_hours=1)
    assert replaced.exists()
    sweep(after_hours=7)
    assert not replaced.exists() and len(list(place.glob("versions/*"))) == 1
    assert audit(spark, lake).checked == 0


def test_a_flip_that_keeps_size_and_time_is_caught_by_the_next_audit(spark, hub, tmp_path):
    before = hub.segment.stat()
    flip(hub.segment, b"record 7")
    os.utime(hub.segment, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [(f.kind, f.seq) for f in audit(spark, tmp_path / "lake").findings] == [("damaged", 7)]


def test_tables_that_were_changed_are_made_anew(spark, hub, tmp_path):
    lake = tmp_path / "lake"
    (entries,), (outlines,) = lake.glob("tables/entries/*/*/*"), lake.glob("tables/outlines/*")
    rewrite(entries, lambda rows: rows[0].update(payload=b"made up"))
    outlines.write_text("junk")
    assert served(spark, lake) == PAYLOADS[:10]


def test_a_digest_exposes_a_rollback_of_the_whole_lake(spark, hub, tmp_path):
    lake, backup = tmp_path / "lake", tmp_path / "backup"
    shutil.copytree(lake, backup, ignore=shutil.ignore_patterns("tables"))
    hub.publish(LOG[10:], PAYLOADS[10:])
    grown = audit(spark, lake, expect=hub.digest.upper())
    assert not grown.findings and grown.digest != hub.digest

    assert not audit(spark, backup).findings
    assert [f.kind for f in audit(spark, backup, expect=grown.digest).findings] == ["rollback"]
    shutil.copytree(lake / "digests", backup / "digests", dirs_exist_ok=True)
    assert [f.file for f in audit(spark, backup, expect=grown.digest).findings] == hub.manifests[1:]
    with pytest.raises(UsageError, match="not a digest"):
        audit(spark, lake, expect="../x")


def test_a_read_only_lake_keeps_its_tables_elsewhere(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(reports, "MAX_FINDINGS", 2)
    lake, write = tmp_path / "lake", Folder._write_to_disk
    Hub(lake, "hub").publish([LOG[0], *map(badly_signed, LOG[1:])], PAYLOADS)
    before = sorted(lake.rglob("*"))

    def refuse(folder, path, pieces):  # file modes would not stop root
        if lake in path.parents:
            raise OSError(30, "read-only")
        write(folder, path, pieces)

    monkeypatch.setattr(Folder, "_write_to_disk", refuse)
    with pytest.raises(LakeError, match=r"Read-only file system.*--tables DIR"):
        audit(spark, lake)
    report = audit(spark, lake, tables=tmp_path / "tables")
    assert (report.entries, len(report.findings), report.total_findings) == (1, 2, 19)
    assert sorted(lake.rglob("*")) == before
