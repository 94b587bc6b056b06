import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from logferry.cli.app import app
from logferry.errors import UsageError
from logferry.formats.scopes import Scope
from logferry.lake import segments
from logferry.lake.erasures import Erasures
from logferry.lake.export import export
from logferry.lake.folder import Folder
from logferry.lake.rewriter import Rewriter
from logferry.lake.segments import MAX_INLINE_BYTES, Row
from logferry.replica.erasure import forget
from logferry.spark import audit, compact
from logferry.spark.audits import pipeline

from support.homes import give, open_store
from support.lakes import NOON_US, Hub, flip
from support.logs import key_of, numbered, signed_log
from support.spark import all_tables, rows_in

PAYLOADS = numbered(12)
LOG = signed_log(PAYLOADS)
SECRETS = [b'{"n": 1}', b'{"SECRET": "SECRET"}', b"SECRET" * MAX_INLINE_BYTES, b'{"n": 4}']


def holders(lake, text):
    """The files that hold it, as they are or once decompressed."""

    def content(path):
        rows = pq.ParquetFile(path).read().to_pylist() if path.suffix == ".parquet" else []
        return path.read_bytes() + repr(rows).encode()

    return [
        str(path.relative_to(lake)) for path in lake.rglob("*") if path.is_file() and text in content(path)
    ]


def payloads_in(lake):
    return [row["payload"] for row in sorted(rows_in(lake / "tables", "entries"), key=lambda row: row["seq"])]


def hub_with_secrets(folder):
    store, log = open_store(folder), signed_log(SECRETS)
    give(store, log, SECRETS)
    return store


def test_a_forgotten_payload_leaves_every_file_and_stays_out(spark, tmp_path):
    lake, log = tmp_path / "lake", signed_log(SECRETS)
    north, south, late = (hub_with_secrets(tmp_path / name) for name in ("north", "south", "late"))
    backup = open_store(shutil.copytree(north.home, tmp_path / "backup"))
    export(north, key_of("north"), lake)
    export(south, key_of("south"), lake)
    audit(spark, lake)
    (large := tmp_path / "large").write_bytes(SECRETS[2])
    unpublished = [Row(0, log[1], NOON_US, SECRETS[1]), Row(0, log[2], NOON_US, large)]
    segments.write(Folder(lake), key_of("killed").public.hex(), "readings", unpublished)
    (lake / "segments/readings/.0123456789abcdef.draft").write_bytes(SECRETS[1])
    Folder(lake).write(f"payloads/readings/{'0' * 64}/{log[2].hash.hex()}", SECRETS[2])
    assert {name.split("/")[0] for name in holders(lake, b"SECRET")} == {"segments", "payloads", "tables"}

    with north.transaction():
        forget(north, Scope("readings"), 2, 3)
    export(north, key_of("north"), lake)
    trusted = key_of("north").public.hex()
    result = CliRunner().invoke(app, ["compact", str(lake), "--trust", trusted, "--json"])
    done = json.loads(result.stdout)
    assert (result.exit_code, done["merged"], done["erased"], done["untrusted"]) == (0, 2, 7, [])
    assert (done["audit"]["findings"], done["audit"]["rebuilt_because"]) == ([], None)
    assert holders(lake, b"SECRET") == []
    assert export(backup, key_of("north"), lake) == 0

    assert export(late, key_of("late"), lake) == 4
    report = audit(spark, lake, trust=[trusted])
    assert (report.findings, report.erased_by) == ([], [trusted])
    assert payloads_in(lake) == [SECRETS[0], None, None, SECRETS[3]]
    assert holders(lake / "tables", b"SECRET") == []
    audit(spark, lake, tables=tmp_path / "full")
    assert all_tables(tmp_path / "full") == all_tables(lake / "tables")
    assert [(f.kind, f.hub) for f in audit(spark, lake, trust=["0" * 64]).findings] == [
        ("untrusted", trusted)
    ]

    assert compact(spark, lake).erased == 2
    assert holders(lake, b"SECRET") == []


def test_a_large_payload_that_has_lost_its_segment_is_named(spark, tmp_path):
    lake, hub = tmp_path / "lake", Hub(tmp_path / "lake", "hub")
    (large := tmp_path / "large").write_bytes(SECRETS[2])
    hub.publish(signed_log(SECRETS[2:3]), [large]).unlink()
    hub.forget("alice", 1, 1)
    done = compact(spark, lake, trust=hub.id)
    assert done.unreadable == holders(lake, b"SECRET") != []


def test_an_untrusted_hub_erases_its_own_copies_only(spark, tmp_path):
    north, south = Hub(tmp_path, "north"), Hub(tmp_path, "south")
    north.publish(LOG, PAYLOADS)
    south.publish(LOG[:3], PAYLOADS[:3])
    north.forget("alice", 2, 5)
    with pytest.raises(UsageError, match="not a key"):
        compact(spark, tmp_path, trust=["north"])
    done = compact(spark, tmp_path, trust=south.id)
    assert (done.erased, done.untrusted, done.audit.findings) == (4, [north.id], [])
    assert payloads_in(tmp_path) == [*PAYLOADS[:3], None, None, *PAYLOADS[5:]]
    assert [log["payloads"] for log in rows_in(tmp_path / "tables", "logs")] == [10]

    shutil.rmtree(tmp_path / "erasures")
    assert [(f.kind, f.seq) for f in audit(spark, tmp_path).findings] == [("damaged", n) for n in range(2, 6)]


def test_merging_while_a_hub_writes_and_an_audit_reads(spark, tmp_path, monkeypatch):
    hub = Hub(tmp_path, "hub")
    files = [hub.publish(LOG[n : n + 2], PAYLOADS[n : n + 2]) for n in range(0, 8, 2)]
    run, leftover = pipeline.Pipeline.run, files[0].read_bytes()

    def merge_first(*arguments):
        monkeypatch.undo()
        names = {str(file.relative_to(tmp_path)): hub.id for file in files[:3]}
        assert Rewriter(Folder(tmp_path), Erasures()).rewrite(names).merged == 3
        hub.publish(LOG[8:], PAYLOADS[8:])
        return run(*arguments)

    monkeypatch.setattr(pipeline.Pipeline, "run", merge_first)
    report = audit(spark, tmp_path)
    assert (report.entries, report.findings) == (12, [])

    files[0].write_bytes(leftover)  # as if that compaction had been killed
    before = all_tables(tmp_path / "tables")
    done = compact(spark, tmp_path)
    assert (done.audit.digest, done.audit.checked, done.audit.rebuilt_because) == (report.digest, 0, None)
    assert all_tables(tmp_path / "tables") == before
    compact(spark, tmp_path)
    (pack,) = [*tmp_path.glob("packs/*/*"), *tmp_path.glob("segments/*/*")]

    flip(pack, b"record 7")
    assert [(f.kind, f.seq, tmp_path / f.file) for f in audit(spark, tmp_path).findings] == [
        ("damaged", 7, pack)
    ]


def test_two_compactions_at_once_while_a_hub_exports(spark, tmp_path):
    lake, payloads, finished = (
        tmp_path / "lake",
        [b"<payload %d>" % n for n in range(1, 401)],
        threading.Event(),
    )
    log, store = signed_log(payloads), open_store(tmp_path / "home")

    def publish(store, seq):
        give(store, [log[seq - 1]], [payloads[seq - 1]])
        export(store, key_of("hub"), lake)

    def go_on():
        own, seq = open_store(store.home), 6
        while seq < len(log) and not finished.wait(0.1):
            publish(own, seq := seq + 1)
        return seq

    for seq in range(1, 7):
        publish(store, seq)
    with store.transaction():
        forget(store, Scope("readings"), 2, 3)
    export(store, key_of("hub"), lake)
    with ThreadPoolExecutor(3) as pool:
        hub = pool.submit(go_on)
        try:
            results = list(pool.map(lambda _: compact(spark, lake), range(2)))
        finally:
            finished.set()
    assert [(done.audit.findings, done.unreadable) for done in results] == [([], [])] * 2
    assert audit(spark, lake).findings == [] and holders(lake, b"<payload 2>") == []
    assert payloads_in(lake) == [payloads[0], None, None, *payloads[3 : hub.result()]]


def test_a_file_too_damaged_to_rewrite_is_named_and_left_alone(spark, tmp_path):
    hub = Hub(tmp_path, "hub")
    cut, whole = hub.publish(LOG[:6], PAYLOADS[:6]), hub.publish(LOG[6:], PAYLOADS[6:])
    cut.write_bytes(remains := cut.read_bytes()[:-20])
    hub.forget("alice", 6, 7)
    result = CliRunner().invoke(app, ["compact", str(tmp_path)])
    assert (result.exit_code, result.stdout) == (1, "merged 0 small files; erased 1 payload\n")
    assert f"{cut.name} may hold" in result.stderr and f"--trust {hub.id}" in result.stderr
    assert cut.read_bytes() == remains and b"record 7" not in whole.read_bytes()


def test_erasure_reaches_a_sync_tools_copy_and_passes_over_finders_files(spark, tmp_path):
    lake, store = tmp_path / "lake", open_store(tmp_path / "hub")
    give(store, signed_log(SECRETS[:2]), SECRETS[:2])
    export(store, key_of("hub"), lake)
    (segment,) = lake.glob("segments/*/*")
    shutil.copy(segment, segment.with_stem(f"{segment.stem} (conflicted copy)"))
    (attributes := segment.with_name(f"._{segment.name}")).write_bytes(b"\0\5\26\7")
    with store.transaction():
        forget(store, Scope("readings"), 2, 2)
    export(store, key_of("hub"), lake)
    done = compact(spark, lake)
    attributes.unlink()
    assert (holders(lake, b"SECRET"), done.unreadable, done.audit.findings) == ([], [], [])
