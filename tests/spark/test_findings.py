"""One lake in which each author has a mishap of its own, most of them after a clean audit."""

import os
from types import SimpleNamespace

import pytest

import logferry.spark
from logferry.formats import bamboo
from logferry.formats.lipmaa import lower_pool
from logferry.formats.topics import log_id
from logferry.lake.segments import MAX_INLINE_BYTES

from support.lakes import DAY_US, NOON_US, Hub, badly_signed, flip, rewrite
from support.logs import key_of, signed_log

PAYLOADS = [b"<%d>" % n for n in range(1, 21)]
ALL = list(range(1, 21))
TAIL = [*lower_pool(17), 18, 19, 20]
LARGE = b"large" * MAX_INLINE_BYTES


def log_of(author, payloads=PAYLOADS, **options):
    return signed_log(payloads, author=author, **options)


def id_of(author):
    return key_of(author).public.hex()


def publish_sound_logs(lake, north, south):
    names = ["flipped", "rewritten", "spared", "forked", "framed", "cut", "swapped", "lost"]
    files = {name: north.publish(log_of(name), PAYLOADS) for name in names}
    south.publish(log_of("spared"), PAYLOADS, at=NOON_US + DAY_US)
    north.publish(log_of("bare"))
    north.publish(log_of("overrun", PAYLOADS[:5], ended=True), PAYLOADS[:5])
    north.publish(log_of("ended", ended=True), PAYLOADS)
    north.publish([bamboo.sign(key_of("reborn"), log_id("readings", 1), 1, None, b"")], [b""], generation=1)
    (source := lake.parent / "large").write_bytes(LARGE)
    for name in ("large", "large-flipped"):
        files[name] = north.publish(log_of(name, [b"a", LARGE, b"c"]), [b"a", source, b"c"])
    north.publish(log_of("shrunk")[:10], PAYLOADS[:10])
    south.publish(log_of("shrunk")[10:], PAYLOADS[10:])
    return files


def tamper(lake, files, north, south):
    before = files["flipped"].stat()
    flip(files["flipped"], b"<13>")
    os.utime(files["flipped"], ns=(before.st_atime_ns, before.st_mtime_ns))
    rewrite(files["rewritten"], lambda rows: rows[3].update(payload=b"<5>"))
    flip(files["spared"], b"<13>")
    rewrite(files["cut"], list.pop)
    files["swapped"].write_bytes(files["framed"].read_bytes())
    files["lost"].unlink()
    (large,) = lake.glob(f"payloads/*/{files['large-flipped'].stem}/*")
    large.write_bytes(LARGE[:-1] + b"!")
    (lake / south.manifests[-1]).unlink()

    west = Hub(lake, "west")
    west.publish(log_of("forked", [*PAYLOADS[:7], b"other"])[-1:], [b"other"])
    west.publish([badly_signed(log_of("framed", [*PAYLOADS[:7], b"other"])[-1])], [b"other"])
    ended = log_of("overrun", PAYLOADS[:5], ended=True)
    west.publish([bamboo.sign(key_of("overrun"), log_id("readings"), 6, lambda n: ended[n - 1].hash, b"")])
    west.publish([log_of("tail")[seq - 1] for seq in TAIL], [PAYLOADS[seq - 1] for seq in TAIL])
    west.publish([entry for entry in log_of("holed") if entry.seq != 5])
    honest, key = log_of("liar", PAYLOADS[:2]), key_of("liar")
    lie = bamboo.assemble(
        honest[0].log, 3, lambda n: honest[n - 1].hash, 9, bamboo.digest(b"x"), False, key.sign
    )
    west.publish([*honest, lie], [*PAYLOADS[:2], b"x"])
    west.publish(log_of("unsigned"))
    (lake / west.manifests[-1]).write_text("[]\n{}\n")
    (lake / "segments/readings/stray.parquet").write_text("no manifest names this")
    (lake / "manifests/.DS_Store").write_text("")


@pytest.fixture(scope="module")
def audited(spark, tmp_path_factory):
    lake = tmp_path_factory.mktemp("findings") / "lake"
    north, south = Hub(lake, "north"), Hub(lake, "south")
    files = publish_sound_logs(lake, north, south)
    clean = logferry.spark.audit(spark, lake)
    tamper(lake, files, north, south)
    report = logferry.spark.audit(spark, lake)
    rows = logferry.spark.read(spark, lake, partial=True).orderBy("seq").collect()
    logs = {row.author: row for row in logferry.spark.sql(spark, lake, "select * from logs").collect()}
    return SimpleNamespace(lake=lake, clean=clean, report=report, rows=rows, logs=logs, hubs=(north, south))


def rows_by(audited, author):
    return [row for row in audited.rows if row.author == id_of(author)]


def without(*hidden):
    return [seq for seq in ALL if seq not in hidden]


EXPECTED = {
    "flipped": ([("damaged", 13, 13)], without(13)),
    "rewritten": ([("damaged", 4, 4)], without(4)),
    "spared": ([("damaged", 13, 13)], ALL),
    "large": ([], [1, 2, 3]),
    "large-flipped": ([("damaged", 2, 2)], [1, 3]),
    "bare": ([], ALL),
    "ended": ([], ALL),
    "reborn": ([], [1]),
    "forked": ([("fork", 8, None)], sorted([*ALL, 8])),
    "overrun": ([("fork", 5, None)], ALL[:6]),
    "framed": ([("forged", 8, 8)], ALL),
    "liar": ([("invalid", 3, None), ("damaged", 3, 3)], [1, 2]),
    "cut": ([("missing", 20, 20), ("shrunk", 20, 20)], ALL[:19]),
    "swapped": ([("missing", 1, 20), ("shrunk", 1, 20)], []),
    "lost": ([("missing", 1, 20), ("shrunk", 1, 20)], []),
    "shrunk": ([("shrunk", 11, 20)], ALL[:10]),
    "tail": ([("gap", 2, 3), ("gap", 5, 12), ("gap", 14, 16)], TAIL),
    "holed": ([("gap", 5, 5), ("unlinked", 6, 7)], without(5, 6, 7)),
    "unsigned": ([], []),
}


@pytest.mark.parametrize("author", EXPECTED)
def test_what_is_named_and_what_is_served(audited, author):
    findings = [(f.kind, f.seq, f.last_seq) for f in audited.report.findings if f.author == id_of(author)]
    assert (findings, [row.seq for row in rows_by(audited, author)]) == EXPECTED[author]


def test_the_lake_was_clean_at_first(audited):
    assert (audited.clean.findings, audited.clean.entries) == ([], 232)
    assert "is not as the last audit left it" in audited.report.rebuilt_because


def test_files_that_were_harmed_are_named(audited):
    named = sorted((f.kind, f.file.partition("/")[0]) for f in audited.report.findings if not f.author)
    altered = [("altered", "manifests"), ("altered", "segments"), ("altered", "segments")]
    assert named == [*altered, ("missing", "manifests"), ("missing", "segments")]
    assert audited.report.total_findings == len(audited.report.findings)
    assert audited.report.entries == len(audited.rows)


def test_a_row_comes_from_its_first_sound_copy(audited):
    north, south = audited.hubs
    rows = rows_by(audited, "spared")
    assert [(row.hash, row.payload) for row in rows] == [
        (entry.hash.hex(), payload) for entry, payload in zip(log_of("spared"), PAYLOADS, strict=True)
    ]
    assert [(row.hub, row.received_on.day) for row in rows[11:14]] == [
        (north.id, 15),
        (south.id, 16),
        (north.id, 15),
    ]
    assert {row.hub for row in rows_by(audited, "cut")} == {None}


def test_payloads_that_are_large_or_absent(audited):
    large = rows_by(audited, "large")[1]
    assert (large.content, large.size, large.payload) == ("file", len(LARGE), None)
    assert (audited.lake / large.payload_file).read_bytes() == LARGE
    assert {(row.content, row.payload) for row in rows_by(audited, "bare")} == {("absent", None)}


def test_logs_say_how_complete_they_are(audited):
    columns = ("entries", "payloads", "height", "top", "complete", "ended", "forked_at")
    for author, expected in {
        "ended": (20, 20, 20, 20, True, True, None),
        "bare": (20, 0, 20, 20, True, False, None),
        "tail": (7, 7, 1, 20, False, False, None),
        "forked": (21, 21, 20, 20, True, False, 8),
        "shrunk": (10, 10, 10, 10, False, False, None),
    }.items():
        assert tuple(audited.logs[id_of(author)][column] for column in columns) == expected
    assert audited.logs[id_of("spared")].last_heard_at.timestamp() * 1e6 == NOON_US


def test_what_each_hub_lacks(spark, audited):
    query = f"select hub, seq, last_seq from logferry_lacking where author = '{id_of('spared')}'"
    lacking = {tuple(row) for row in logferry.spark.sql(spark, audited.lake, query).collect()}
    assert lacking == {(id_of("north"), 13, 13), (id_of("west"), 1, 20)}


def test_findings_outlast_the_audit_that_made_them(spark, audited):
    again = logferry.spark.audit(spark, audited.lake)
    assert (again.checked, again.findings) == (0, audited.report.findings)
    assert logferry.spark.audit(spark, audited.lake, full=True).findings == audited.report.findings
