"""Lakes that earlier releases wrote and audited."""

import json
import shutil

import polars
import pytest

from logferry.spark import audit, compact, sql

from support.needs import PROJECT
from support.spark import in_process
from support.surface import key_paths


@pytest.mark.parametrize("sample", sorted(PROJECT.glob("tests/compatibility/v*")), ids=lambda path: path.name)
def test_the_lake_is_served_whole(spark, sample, tmp_path):
    expected = json.loads((sample / "expected.json").read_text())
    shutil.unpack_archive(sample / "lake.tar.xz", tmp_path)
    assert [[found.author, found.seq] for found in audit(spark, tmp_path).findings] == expected["forks"]
    query = "SELECT hash FROM entries WHERE format = 'bamboo' AND NOT disputed"
    query += " AND (length(payload) > 0 OR topic = 'photos' AND seq = 1)"
    native = {hash for author, _, _, hash, _ in expected["records"] if not author.startswith("@")}
    assert {row.hash for row in sql(spark, tmp_path, query).collect()} == native
    withheld_then = sql(spark, tmp_path, "SELECT * FROM readings WHERE disputed")
    assert withheld_then.count() == 2
    counts = "SELECT (SELECT count(*) FROM ssb_messages), (SELECT count(*) FROM documents WHERE schema_id LIKE 'job%')"
    assert tuple(sql(spark, tmp_path, counts).first()) == (1, 1)
    printed = json.loads(in_process("audit", tmp_path, "--json", expect=1))
    assert set(expected["audit_keys"]) <= set(key_paths(printed))


V1 = PROJECT / "tests/compatibility/v1"


def test_the_digests_of_version_1_resolve_and_its_tables_remember(spark, tmp_path):
    shutil.unpack_archive(V1 / "lake.tar.xz", tmp_path)
    receipts = {path.stem: path.read_text() for path in tmp_path.glob("digests/*")}
    [both] = [digest for digest, text in receipts.items() if "p2panda/" in text]
    shutil.move(tmp_path / "p2panda", tmp_path / "aside")
    found = {
        (f.kind, f.file.partition("/")[0]) for f in audit(spark, tmp_path, expect=both).findings if f.file
    }
    assert found == {("rollback", "p2panda"), ("missing", "p2panda")}
    shutil.move(tmp_path / "aside", tmp_path / "p2panda")
    for digest in receipts:
        report = audit(spark, tmp_path, expect=digest)
        assert (report.digest, {finding.kind for finding in report.findings}) == (both, {"fork"})


@pytest.fixture
def erased(tmp_path):
    """Of five readings, a second hub forgot the second and was trusted to erase it. The last two came after that."""
    shutil.unpack_archive(V1 / "erased-lake.tar.xz", tmp_path)
    return tmp_path


def test_tables_of_version_1_are_rebuilt_with_their_erasures(spark, erased):
    report = audit(spark, erased)
    assert (report.findings, len(report.erased_by)) == ([], 1) and report.rebuilt_because
    rows = polars.read_delta(report.topics["readings"]).sort("seq")
    assert [data and data["n"] for data in rows["data"]] == [1, None, 3, 4, 5]
    assert (compact(spark, erased).untrusted, audit(spark, erased).rebuilt_because) == ([], None)


def test_tables_of_version_1_remember_how_long_a_log_was(spark, erased):
    [segment] = erased.glob("segments/*/*")
    [manifest] = (path for path in erased.glob("manifests/*/*/*") if segment.stem in path.read_text())
    segment.unlink()
    manifest.unlink()
    for full in False, True:
        found = {(f.kind, f.seq, f.last_seq) for f in audit(spark, erased, full=full).findings}
        assert found == {("missing", None, None), ("shrunk", 4, 5)}
