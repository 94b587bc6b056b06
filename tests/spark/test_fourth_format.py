"""A format that exists only in `support/toy.py` and the registry is exported and audited as the others are."""

import zipfile

from logferry import Node
from logferry.formats import registry
from logferry.spark import audit, compact, read, read_stream, sql

from support import toy
from support.lakes import Hub, flip
from support.spark import sunk

PAYLOADS = [b'{"n": %d}' % n for n in range(1, 6)]


def test_it_is_exported_audited_compacted_and_queried(spark, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "toy.zip", "w") as archive:  # for the executors
        archive.write(toy.__file__, "support/toy.py")
        archive.writestr("support/__init__.py", "")
    spark.sparkContext.addPyFile(str(tmp_path / "toy.zip"))
    monkeypatch.setitem(registry.MODULES, "toy", toy.__name__)
    lake, notes, rival = tmp_path / "lake", toy.signed_log(PAYLOADS), [*PAYLOADS[:4], b"rival"]
    with Node(tmp_path / "hub") as hub:
        toy.give(hub, notes[:3], PAYLOADS[:3])
        assert hub.export(lake) == 3 == audit(spark, lake).entries
        toy.give(hub, notes, PAYLOADS)
        toy.give(hub, toy.signed_log(rival), rival)
        assert hub.export(lake) == 3
    report = audit(spark, lake)
    assert (report.checked, [(f.kind, f.topic, f.seq) for f in report.findings]) == (
        3,
        [("fork", "toy_notes", 5)],
    )
    assert compact(spark, lake).merged == 2
    rows = sql(spark, lake, "SELECT format, hash, data.n FROM toy_notes ORDER BY seq").collect()
    assert rows == [("toy", note.hash.hex(), note.seq) for note in notes[:4]]
    assert sorted(row.data.n for row in sunk(read_stream(spark, lake, "toy_notes"), tmp_path)) == [1, 2, 3, 4]

    forged = toy.FORMAT.decode(notes[0].encoded[:-64] + bytes(64))
    flip(Hub(lake, "other").publish([forged, notes[1]], PAYLOADS[:2], topic="toy_notes"), PAYLOADS[1])
    assert [(f.kind, f.seq) for f in audit(spark, lake).findings] == [
        ("fork", 5),
        ("forged", 1),
        ("damaged", 2),
    ]
    assert read(spark, lake, "toy_notes").count() == 4
