"""The parts of the pipeline that run without a JVM."""

import json
import random
from collections import Counter

import pyarrow.parquet as pq
import pytest

from logferry.errors import LakeError, SetupError
from logferry.formats.bamboo import Entry
from logferry.formats.native import NATIVE
from logferry.lake.folder import Folder
from logferry.lake.inspection import Copy, State
from logferry.replica.blocks import Pins
from logferry.spark.audits import verify
from logferry.spark.audits.segments import Routing
from logferry.spark.jobs import wire
from logferry.spark.sessions import check_java
from logferry.spark.tables import shapes

from support.logs import numbered, signed_log


@pytest.mark.parametrize("held_bytes", [0, 1 << 20])
def test_a_signature_is_checked_once_however_many_copies_and_audits(tmp_path, monkeypatch, held_bytes):
    checked, is_signed = [], Entry.is_signed
    monkeypatch.setattr(Entry, "is_signed", lambda entry, _: checked.append(entry.seq) or is_signed(entry))
    monkeypatch.setattr(verify, "HELD_BYTES", held_bytes)
    records = [Copy(entry, 0, State.ABSENT, None, "hub") for entry in signed_log(numbered(6))]
    pieces = [
        wire.Piece(0, "readings/ab/0", 0, first, segment, wire.pack(records[first - 1 : last]))
        for segment, first, last in [(None, 1, 2), ("north", 1, 5), ("south", 3, 4), ("south", 5, 6)]
    ]  # None: from an earlier audit
    list(verify.Verifier(Folder(tmp_path), None, Pins())(wire.batched(pieces, wire.PIECES, "data")))
    (written,) = tmp_path.glob("entries/*/*/*")
    assert (checked, pq.ParquetFile(written).read()["seq"].to_pylist()) == ([3, 4, 5, 6], [1, 2, 3, 4, 5, 6])


def test_packed_records_keep_their_own_hubs():
    hubs = ["north", "north", None, "south", "north"]
    entries = signed_log(numbered(5))
    records = [
        Copy(entry, entry.seq, State.INLINE, b"x", hub) for entry, hub in zip(entries, hubs, strict=True)
    ]
    assert wire.unpack(wire.pack(records), NATIVE) == records


def test_one_log_is_spread_evenly_and_topics_keep_apart():
    routing = Routing(10, {"big": (0.0, 0.9), "small": (0.9, 0.1)})
    loads = Counter(routing.task("big/author/0", chunk) for chunk in range(900))
    assert sorted(loads) == list(range(9)) and max(loads.values()) <= 103
    assert {routing.task(f"small/{author}/0", 0) for author in range(50)} == {9}


def shape_of(records):
    survey = shapes.Survey()
    for record in records:
        survey.add(json.dumps(record).encode())
    return shapes.decode(shapes.encode(survey.shape()))


@pytest.mark.parametrize(
    ("payload", "content"),
    [
        (b'{"a": "x", "a": 1}', "text"),
        (b'{"a" : {"k": 1}, "a"\n: {"k": true}}', "text"),
        (b'{"in": [{"a": 0.5, "\\u0061": 1}]}', "text"),
        (b'{"a": "x", "a": "\\u0022\\u003a", "b": 1, "b": ""}', "text"),
        (b'{"a": 99999999999999999999, "a": 1}', "text"),
        (b'{"a": 1, "a": 2}', "object"),
        (b'{"a": {"a": "\\":"}, "b": ": x"}', "object"),
    ],
)
def test_a_repeated_key_that_spark_could_not_read_makes_a_record_text(payload, content):
    survey = shapes.Survey()
    survey.add(b'{"a": 1}')
    assert survey.add(payload) == content


def test_a_path_that_arrow_cannot_take_is_refused_by_name(tmp_path):
    with pytest.raises(LakeError, match="is not UTF-8"):
        Folder(tmp_path / "caf\udce9")


def test_shapes_stay_bounded_and_merge_alike_in_any_order(monkeypatch):
    monkeypatch.setattr(shapes, "MAX_PATHS_IN_FIELD", 4)
    monkeypatch.setattr(shapes, "MAX_PATHS", 24)
    chance, wide = random.Random(1), set()

    def value(depth):
        if depth and chance.random() < 0.5:
            return {chance.choice("abcde"): value(depth - 1) for _ in range(chance.randrange(3))}
        return chance.choice([1, 2**60, 0.5, "x", None, [True]])

    for _ in range(300):
        records = [{chance.choice("abcdef"): value(2)} for _ in range(chance.randrange(1, 16))]
        whole, stepwise = shape_of(records), frozenset()
        for record in chance.sample(records, len(records)):
            stepwise = shapes.merged([stepwise, shape_of([record])])
        assert stepwise == whole and len(whole) <= 24
        wide.update(len(path) for path, kind in whole if kind == shapes.WIDE)
    assert wide == {0, 1}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "there is no `java` on the PATH"),
        ("echo 'java version \"1.8.0_402\"' >&2", "is Java 8"),
        ("echo 'openjdk version \"11.0.22\" 2024-01-16' >&2", "is Java 11"),
        ("exit 1", "does not run"),
    ],
)
def test_without_java_17_the_error_says_what_to_install(tmp_path, monkeypatch, script, cause):
    if script:
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    with pytest.raises(SetupError, match=f"Java 17 or later.*{cause}.*apt install"):
        check_java()
