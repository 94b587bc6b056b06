"""One odd or chatty device does not change what the others' data means."""

import json
from datetime import UTC, date, datetime

import pytest
from click.testing import CliRunner

from logferry.cli.app import app
from logferry.lake.segments import MAX_INLINE_BYTES
from logferry.spark import audit, read, sql

from support.lakes import DAY_US, NOON_US, Hub
from support.logs import signed_log
from support.spark import in_process

FOUR = [{"celsius": value} for value in (9.5, 21.5, 100.25, -3)]
HOURS = [
    {"time": f"2013-03-01T{hour:02}:00:00Z", "local": f"2013-03-01 {hour:02}:00", "day": "2013-03-01"}
    for hour in range(24)
]
CLOCKS = ["T06:07", " 06:07", "T06:07:08", " 06:07:08.5", "T06:07:08.123456789"]
SPELLINGS = [f"1600-03-01{clock}{zone}" for clock in CLOCKS for zone in ("", "Z", "+01", "-0530", "+14:00")]
TOPICS = {  # each author's records
    "quoted": [[*FOUR, {"celsius": "12"}]],
    "erring": [[*FOUR, {"celsius": "ERR"}]],
    "crowded": [[*FOUR, *({f"key{n}": n} for n in range(5001))]],
    "spelt": [[{"Temp": 20}, {"Temp": 22}, {"temp": 99}]],
    "timed": [HOURS],
    "mistimed": [[*HOURS[:3], {"time": "2013-03-01 07:00", "local": "2013-03-02", "day": "2013-02-30"}]],
    "stamped": [[{"at": "2013-03-01"}, {"at": "2013-03-02"}, {"at": "never"}]],
    "clocks": [[{f"t{n}": text for n, text in enumerate(SPELLINGS)}]],
    "seconds": [[{f"t{n}": text for n, text in enumerate(SPELLINGS[10:])}]],
    "labels": [[{"id": "a"}, {"id": "090"}, b'{"id": 20240101.000001}', {"id": ""}, {}]],
    "outvoted": [FOUR[:1], FOUR[1:2], [{"celsius": "ERR"}] * 50],
    "large": [[{"celsius": 1, "photo": "x" * MAX_INLINE_BYTES}, {"celsius": 2}]],
}


@pytest.fixture(scope="module")
def lake(spark, tmp_path_factory):
    """Each log's last record comes with a later audit, and lies in a file of its own."""
    hub = Hub(lake := tmp_path_factory.mktemp("types") / "lake", "hub")
    for part, at in ((slice(-1), NOON_US), (slice(-1, None), NOON_US + DAY_US)):
        for topic, authors in TOPICS.items():
            for author, records in enumerate(authors):
                payloads = [
                    each if isinstance(each, bytes) else json.dumps(each).encode() for each in records
                ]
                log = signed_log(payloads, topic=topic, author=str(author))
                if topic == "large":
                    (file := lake.parent / "large").write_bytes(payloads[0])
                    payloads[0] = file
                if log[part]:
                    hub.publish(log[part], payloads[part], topic=topic, at=at)
        assert not audit(spark, lake).findings
    return lake


SIX_HOURS = "{0} >= '2013-03-01 06:00' AND {0} < '2013-03-01 12:00'"


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("max(data.celsius), count(data.celsius), count(rescued) FROM quoted", (100.25, 5, 0)),
        (
            "max(data.celsius), avg(data.celsius), max(rescued) FROM erring",
            (100.25, 32.0625, '{"celsius":"ERR"}'),
        ),
        ("max(data.celsius), count(rescued), min(rescued) FROM crowded", (100.25, 5001, '{"key0":0}')),
        ("avg(data.Temp), count(data.temp) FROM spelt", (47, 3)),
        (
            f"count_if({SIX_HOURS.format('data.time')}), count_if({SIX_HOURS.format('data.local')}) FROM timed",
            (6, 6),
        ),
        ("sort_array(collect_list(data.id)) FROM labels", (["", "090", "20240101.000001", "a"],)),
        ("sum(data.celsius), count(rescued) FROM outvoted", (31, 50)),
        ("sum(data.celsius), max(length(data.photo)) FROM large", (3, MAX_INLINE_BYTES)),
    ],
)
def test_the_answer_is_right(spark, lake, query, answer):
    assert tuple(sql(spark, lake, f"SELECT {query}").first()) == answer


def test_dates_and_times_of_several_kinds(spark, lake):
    last = read(spark, lake, "mistimed").orderBy("seq").collect()[-1]
    assert last.data.time.astimezone(UTC) == datetime(2013, 3, 1, 7, tzinfo=UTC)
    assert (last.data.local, last.data.day, last.rescued) == (
        datetime(2013, 3, 2),
        None,
        '{"day":"2013-02-30"}',
    )
    assert read(spark, lake, "timed").first().data.day == date(2013, 3, 1)


@pytest.mark.parametrize(("topic", "texts"), [("clocks", SPELLINGS), ("seconds", SPELLINGS[10:])])
def test_each_spelling_of_a_time_is_read_with_and_without_fitting(spark, lake, topic, texts):
    moments = read(spark, lake, topic).selectExpr(*(f"string(data.t{n})" for n in range(len(texts)))).first()
    for text, shown in zip(texts, moments, strict=True):
        meant = datetime.fromisoformat(text)
        assert datetime.fromisoformat(shown) == (meant.astimezone(UTC) if meant.tzinfo else meant).replace(
            tzinfo=None
        )


def test_a_query_that_uses_the_field_says_how_many_were_rescued(spark, lake, caplog):
    sql(spark, lake, "SELECT count(*) FROM outvoted")
    assert not caplog.messages
    sql(spark, lake, "SELECT avg(data.Celsius) FROM outvoted")
    [message] = caplog.messages
    assert message.startswith("50 values of data.celsius in outvoted did not fit")


@pytest.mark.parametrize(
    ("topic", "warning"),
    [("timed", "event_time is null in timed"), ("stamped", "1 value of data.at in stamped did not fit")],
)
def test_a_query_of_event_time_says_why_it_is_null(spark, lake, caplog, topic, warning):
    sql(spark, lake, f"SELECT count(event_time) FROM {topic}")
    [message] = caplog.messages
    assert message.startswith(warning)


def test_a_csv_file_with_one_error_cell(spark, tmp_path):
    rows = [f"2024-03-14 00:{n}0,{cell}" for n, cell in enumerate(("9.5", "12.5", "21.0", "-3.0", "ERR"))]
    (file := tmp_path / "one-error-cell.csv").write_text("\n".join(["time,celsius", *rows, ""]))
    for arguments in ("init",), ("append", "readings", file), ("export", tmp_path / "lake"):
        assert (
            CliRunner().invoke(app, [*map(str, arguments), "--home", str(tmp_path / "home")]).exit_code == 0
        )
    query = "SELECT max(data.celsius), avg(data.celsius), max(rescued), count(event_time) FROM readings"
    assert tuple(sql(spark, tmp_path / "lake", query).first()) == (21, 10, '{"celsius":"ERR"}', 5)


def test_a_full_audit_gives_the_same_types(spark, lake, tmp_path):
    for topic in TOPICS:
        assert read(spark, lake, topic, tables=tmp_path).schema == read(spark, lake, topic).schema


def test_null_and_empty_text_differ_in_csv(spark, lake):
    query = "SELECT seq, data.id FROM labels WHERE seq > 3 ORDER BY seq"
    assert in_process("sql", lake, query, "--format", "csv") == 'seq,id\n4,""\n5,\n'
