"""What an audit keeps beside the tables, and what it clears away. A lake without rows needs no JVM."""

import os
import time

import duckdb
import pytest

from logferry.spark import audit

from support.lakes import Hub


@pytest.fixture
def hub(tmp_path):
    hub = Hub(tmp_path / "lake", "hub")
    hub.forget("alice", 1, 1)
    return hub


def test_old_table_files_are_cleared_away_but_none_of_the_users(hub, tmp_path):
    lake, place = tmp_path / "lake", tmp_path / "data"
    theirs = [
        "logs/app.log",
        "logs/part-0.parquet",
        "work/thesis.draft",
        "work/notes/read-1",
        "versions/1.json",
    ]
    ours = [f"logs/{'0' * 24}.parquet", f"logs/.{'0' * 16}.draft", f"work/{'0' * 16}/check-3"]
    audit(None, lake, tables=place)
    (first,) = place.glob("versions/*")
    os.utime(first, (time.time() - 86_400,) * 2)
    for name in theirs + ours:
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (place / name).touch()
        os.utime(place / name, (0, 0))
    hub.forget("alice", 2, 2)
    audit(None, lake, tables=place)
    assert [name for name in theirs + ours if (place / name).exists()] == theirs


@pytest.mark.parametrize("spoil", [os.remove, lambda path: os.truncate(path, 5)])
def test_a_digest_that_is_printed_can_be_passed_back(hub, tmp_path, spoil):
    lake = tmp_path / "lake"
    audit(None, lake)
    spoil(*lake.glob("digests/*"))
    digest = audit(None, lake).digest
    hub.forget("alice", 2, 2)
    assert audit(None, lake, expect=digest).findings == []


def test_an_audit_without_news_mends_the_duckdb_script(hub, tmp_path):
    lake, script = tmp_path / "lake", tmp_path / "lake/tables/duckdb.sql"
    audit(None, lake)
    stale = script.read_text()
    (lake / hub.manifests[0]).unlink()
    audit(None, lake)
    script.write_text(stale)  # as if that audit had been killed just after its switch
    audit(None, lake)
    moved = lake.rename(tmp_path / "moved")
    audit(None, moved)
    found = duckdb.connect().execute((moved / "tables/duckdb.sql").read_text() + "select kind from findings")
    assert found.fetchall() == [("missing",)]


def test_duckdb_sees_the_findings_of_p2panda_too(hub, tmp_path):
    lake = tmp_path / "lake"
    (broken := lake / "p2panda" / hub.manifests[0]).parent.mkdir(parents=True)
    broken.touch()
    assert audit(None, lake).total_findings == 1
    found = duckdb.connect().execute((lake / "tables/duckdb.sql").read_text() + "select kind from findings")
    assert found.fetchall() == [("altered",)]
