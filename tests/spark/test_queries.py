"""One clean lake, at an awkward path, queried from Python, from the command line and by DuckDB."""

import csv
import io
import json
import os
import random
import re
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from pyspark.errors import PySparkException

from logferry.cli.app import app
from logferry.errors import InputError, LakeError, UsageError
from logferry.lake import marker
from logferry.spark import audit, compact, follow, read, read_stream, sql

from support.lakes import DAY_US, NOON_US, Hub, flip
from support.logs import key_of, signed_log

TOPICS = {
    "air-quality": [b'{"ppm": 400, "note": "=1+1"}', b'{"ppm": -2.5, "note": "\\u001b[2J"}'],
    "widened": [
        b'{"n": 1, "id": 9007199254740993, "big": 1, "fine": 9007199254740993, "list": [1], "none": null}',
        b'{"n": 1.5, "id": 2, "big": 99999999999999999999999, "fine": 0.5, "list": [2.5, null], "late": true}',
    ],
    "clashing": [
        b'{"v": 1, "o": {"a": 1}, "l": [1, "x"], "deep": {"k": [{"z": true}]}, "empty": {}}',
        b'{"v": "high", "o": [2], "l": [], "deep": {"k": [{"z": 0}]}}',
        b'{"v": {"min": 0}, "o": "", "deep": null}',
    ],
    "odd": [
        b'{"temp": 1, "Temp": "a", "TEMP": true, "temp_2": 4, "in": [{"x": 1, "X": 2}]}',
        '{"": 1, "a.b": 2, "c `d`": 3, "_corrupt_record": 4, "größe": 5, "_text": 6}'.encode(),
        b"plain text",
    ],
    "mixed": [b'{"a": 1}', b"[1, 2]", b"21.5", b"{'a': 2}", b"", b"\xff\xfe", None],
    "keyed": [json.dumps({"n": 1, "by": {f"k{n}": n for n in range(600)}}).encode(), b"{}"],
    "null": [b"{}"],
}


@pytest.fixture(scope="module")
def lake(spark, tmp_path_factory):
    lake = tmp_path_factory.mktemp("queries") / "it's a=[lake] {1} 100%20 12:00"
    hub = Hub(lake, "hub")
    for topic, payloads in TOPICS.items():
        log = signed_log([payload or b"" for payload in payloads], topic=topic)
        hub.publish(log[:1], payloads[:1], topic=topic)
        if log[1:]:
            hub.publish(log[1:], payloads[1:], topic=topic, at=NOON_US + DAY_US)
    assert not audit(spark, lake).findings
    return lake


def data_of(spark, lake, topic, **options):
    rows = read(spark, lake, topic, **options).orderBy("seq").collect()
    return [row.data and row.data.asDict(recursive=True) for row in rows]


def present(record):
    return record and {key: value for key, value in record.items() if value is not None}


def test_types_widen_without_losing_a_digit(spark, lake):
    kind = read(spark, lake, "widened").schema["data"].dataType.simpleString()
    fields = "big:decimal(38,0),fine:double,id:bigint,late:boolean,list:array<double>,n:double,none:string"
    assert kind == f"struct<{fields}>"
    assert list(map(present, data_of(spark, lake, "widened"))) == [
        {"n": 1.0, "id": 9007199254740993, "big": 1, "list": [1.0]},
        {"n": 1.5, "id": 2, "big": Decimal("9" * 23), "fine": 0.5, "list": [2.5, None], "late": True},
    ]
    assert rescued_in(spark, lake, "widened") == [{"fine": 9007199254740993}, None]


def rescued_in(spark, lake, topic):
    return [
        row.rescued and json.loads(row.rescued) for row in read(spark, lake, topic).orderBy("seq").collect()
    ]


def test_a_tie_goes_to_number_and_then_text_and_the_rest_is_rescued(spark, lake):
    rows = data_of(spark, lake, "clashing")
    assert [row["v"] for row in rows] == [1, None, None]
    assert [row["o"] for row in rows] == ['{"a":1}', "[2]", ""]
    assert [row["deep"] for row in rows] == [{"k": [{"z": None}]}, {"k": [{"z": 0}]}, None]
    assert (rows[0]["l"], rows[0]["empty"]) == ([1, None], {})
    assert rescued_in(spark, lake, "clashing") == [
        {"l[1]": "x", "deep.k[0].z": True},
        {"v": "high"},
        {"v": {"min": 0}},
    ]


def test_every_odd_key_has_a_name(spark, lake):
    assert list(map(present, data_of(spark, lake, "odd"))) == [
        {"temp": 1, "Temp_3": "a", "TEMP_4": True, "temp_2": 4, "in": [{"x": 1, "X_2": 2}]},
        {"_": 1, "a.b": 2, "c `d`": 3, "_corrupt_record": 4, "größe": 5, "_text": 6},
        {"_text_2": "plain text"},
    ]
    query = "select max(data.TEMP), max(data.temp_3), max(data.`a.b`) from odd"
    assert tuple(sql(spark, lake, query).first()) == (1, "a", 2)


def test_payloads_that_are_not_objects(spark, lake):
    rows = sql(spark, lake, "select content, data.a, data._text from mixed order by seq").collect()
    texts = [("text", None, text) for text in ("[1, 2]", "21.5", "{'a': 2}", "")]
    assert list(map(tuple, rows)) == [
        ("object", 1, None),
        *texts,
        ("binary", None, None),
        ("absent", None, None),
    ]
    assert [row.topic for row in read(spark, lake, "null").collect()] == ["null"]


def test_an_object_with_too_many_keys_is_a_map(spark, lake):
    assert tuple(sql(spark, lake, "select data.n, data.by['k599'] from keyed where seq = 1").first()) == (
        1,
        "599",
    )


def test_a_schema_of_the_users_own_fits_or_fails(spark, lake):
    assert data_of(spark, lake, "air-quality", schema="ppm float") == [{"ppm": 400.0}, {"ppm": -2.5}]
    with pytest.raises(Exception, match=r'data.v does not fit the schema in entry [23] of clashing by .*"v"'):
        data_of(spark, lake, "clashing", schema="v int")


MISFITS = {
    "level tinyint": 200,
    "huge float": 1e300,
    "price decimal(5,1)": "1,5",
    "millis timestamp": 1773770400000,
    "clock timestamp": "18:00",
    "serial date": "46098",
    "nested struct<all: array<map<string,tinyint>>>": {"all": [{"a": 1}, {"a": 255}]},
}


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    lake = tmp_path_factory.mktemp("typed")
    misfits = {field.split()[0]: value for field, value in MISFITS.items()}
    fits = {"level": -128, "huge": 0.5, "price": "1.5", "millis": 1773770400, "clock": "2026-03-17T18:00:00Z"}
    fits |= {"serial": "2026-03-17", "nested": {"all": [None, {"a": None}]}, "a\0b": 3, "µg": 1, "μg": 2}
    payloads = [json.dumps(fits).encode(), json.dumps(misfits).encode(), b'{"level": NaN}']
    Hub(lake, "hub").publish(signed_log(payloads), payloads)
    return lake


@pytest.mark.parametrize("field", MISFITS)
def test_a_schema_never_turns_a_value_into_another(spark, typed, field):
    rows = read(spark, typed, "readings", schema=f"other int, {field}").where("seq = 2")
    with pytest.raises(Exception, match=f"data.{field.split()[0]} does not fit the schema in entry 2 "):
        rows.selectExpr("string(data)").collect()


def test_a_schema_takes_what_fits_and_hides_no_text(spark, typed):
    first, text = (
        read(spark, typed, "readings", schema=", ".join([*MISFITS, "_text string"]))
        .where("seq != 2")
        .orderBy("seq")
        .collect()
    )
    assert (first.data.level, first.data.price, first.data.millis) == (-128, 1.5, first.data.clock)
    assert present(text.data.asDict()) == {"_text": '{"level": NaN}'}
    with pytest.raises(Exception, match=r"add `_text string`.* entry 3 "):
        read(spark, typed, "readings", schema="level int").collect()


def test_a_schema_may_be_wide(spark, typed):
    schema = ", ".join(f"f{number} float" for number in range(500))
    assert len(read(spark, typed, "readings", schema=schema).schema["data"].dataType) == 500


@pytest.mark.parametrize("schema", ["Level int", "nested struct<ALL: string>"])
def test_a_schema_in_the_wrong_letter_case_is_refused(spark, typed, schema):
    with pytest.raises(InputError, match=r"records spell it (level|nested\.all)"):
        read(spark, typed, "readings", schema=schema)


def test_letters_that_only_java_takes_for_the_same_have_a_name_each(spark, typed):
    assert tuple(sql(spark, typed, "select max(data.`μg`), max(data.`µg_2`) from readings").first()) == (2, 1)


def test_a_key_with_a_nul_keeps_its_values_in_the_output(typed):
    printed = run("sql", typed, "select data from readings where seq = 1", "--json").stdout
    assert json.loads(printed)["data"]["a_b"] == 3


def test_a_misspelt_topic_is_not_an_empty_one(spark, typed):
    with pytest.raises(InputError, match=r"no topic reading\b.* readings"):
        read(spark, typed, "reading")
    assert read(spark, typed, "later", schema="a int").count() == 0


def test_a_dollar_in_a_query_is_text(spark, typed):
    assert sql(spark, typed, "select '${price}'").first()[0] == "${price}"


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (read, {"spark": None}),
        (read, {"lake": None}),
        (read, {"lake": b"lake"}),
        (read, {"topic": ["readings"]}),
        (read, {"topic": "readings", "schema": {"level": "int"}}),
        (read, {"roster": ["key"]}),
        (read_stream, {"topic": 5}),
        (sql, {"query": None}),
        (sql, {"query": "select 1", "schemas": "level int"}),
        (audit, {"expect": 5}),
        (audit, {"trust": bytes(32)}),
        (audit, {"trust": True}),
        (audit, {"tables": True}),
        (compact, {"progress": True}),
        (follow, {"every": "5"}),
        (follow, {"every": -1}),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(spark, typed, function, arguments):
    with pytest.raises(UsageError, match=", not "):
        function(**{"spark": spark, "lake": typed} | arguments)


@pytest.mark.parametrize(("condition", "files"), [("true", 7), ("topic = 'odd'", 1)])
def test_a_topic_reads_only_its_files(spark, lake, condition, files):
    result = sql(spark, lake, f"select hash from entries where {condition}")
    result.collect()
    scan = result._jdf.queryExecution().executedPlan().collectLeaves().head()
    assert scan.metrics().apply("numFiles").value() == files


def test_json_past_the_limits_of_sparks_parser_is_text_and_not_nulls(spark, tmp_path):
    payloads = [
        b'{"a": 1, "n": 0.5, "digits": "%b"}' % (b"1" * 1200),
        b'{"a": 2, "n": 0.%b, "digits": ""}' % (b"1" * 1200),
        b'{"a": 3, "%b": 0}' % (b"k" * 60_000),
        b'{"a": 4, "n": %b}' % (b"[" * 1010 + b"]" * 1010),
    ]
    Hub(tmp_path, "hub").publish(signed_log(payloads), payloads)
    first, *others = data_of(spark, tmp_path, "readings")
    assert first["a"] == 1
    assert [present(record) for record in others] == [{"_text": p.decode()} for p in payloads[1:]]


def test_a_table_file_that_rots_fails_the_query_and_no_topic_hides_a_table(spark, tmp_path):
    payloads = [random.Random(1).randbytes(3000)]  # stored as they are, since they do not compress
    Hub(tmp_path, "hub").publish(signed_log(payloads, topic="documents"), payloads, topic="documents")
    assert sql(spark, tmp_path, "select document_id from documents", partial=True).collect() == []
    Hub(tmp_path := tmp_path / "other", "hub").publish(signed_log(payloads), payloads)
    entries = read(spark, tmp_path)
    flip(*tmp_path.glob("tables/delta/*/*.parquet"), payloads[0][100:130])
    with pytest.raises(Exception, match="FAILED_READ_FILE"):
        entries.collect()


@pytest.mark.parametrize(
    ("setting", "spoil"), [("Corrupt", lambda file: file.write_bytes(b"rot")), ("Missing", Path.unlink)]
)
def test_no_setting_of_the_session_hides_a_lost_table_file(spark, tmp_path, setting, spoil):
    Hub(tmp_path, "hub").publish(signed_log([b"{}"]), [b"{}"])
    lenient = spark.newSession()
    lenient.conf.set(f"spark.sql.files.ignore{setting}Files", "true")
    entries = read(lenient, tmp_path)
    spoil(*tmp_path.glob("tables/delta/*/*.parquet"))
    with pytest.raises(Exception, match="FAILED_READ_FILE"):
        entries.collect()


def test_duckdb_reads_the_same_tables(spark, lake):
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    db.execute((lake / "tables/duckdb.sql").read_text())
    query = "select topic, author, seq, hash, payload, received_on from entries order by topic, seq"
    assert db.sql(query).fetchall() == list(map(tuple, sql(spark, lake, query).collect()))
    assert db.sql("select count(*), (select count(*) from findings) from logs").fetchall() == [
        (len(TOPICS), 0)
    ]
    query = "select avg((decode(payload)::JSON->>'ppm')::DOUBLE) from entries where topic = 'air-quality'"
    assert db.sql(query).fetchall() == [(198.75,)]


def test_a_session_keeps_its_settings_and_no_view_of_another_lake(spark, lake, tmp_path):
    settings = spark.conf.getAll
    assert sql(spark, lake, "select * from Odd").count() == 3
    marker.create_lake(tmp_path)
    assert sql(spark, tmp_path, "select * from entries, logs, findings").count() == 0
    with pytest.raises(InputError, match="cannot be found"):
        sql(spark, tmp_path, "select * from odd")
    with pytest.raises(PySparkException):
        spark.table("odd").count()
    assert spark.conf.getAll == settings


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


AIR = "select seq, data.ppm, data.note from `air-quality` order by seq"


def test_sql_prints_a_table_that_cannot_steer_the_terminal(lake):
    lines = run("sql", lake, AIR).stdout.splitlines()
    assert lines == ["seq  ppm    note", "1    400.0  =1+1", "2    -2.5   \\u001b[2J"]


def test_sql_prints_json_lines(lake):
    extras = "null n, 1 n, double('nan') x, map(1, 2.50) m, parse_json('[1]') v, interval 1 month i"
    query = f"select author, seq, received_at, payload, data, {extras} from `null`"
    assert json.loads(run("sql", lake, query, "--json").stdout) == {
        "author": key_of("alice").public.hex(),
        "seq": 1,
        "received_at": "2023-11-15T12:00:00+00:00",
        "payload": "e30=",
        "data": {"_text": None},
    } | {"n": None, "n_2": 1, "x": "NaN", "m": {"1": 2.5}, "v": "[1]", "i": "INTERVAL '1' MONTH"}


def test_sql_prints_csv_that_a_spreadsheet_will_not_run(lake):
    rows = list(csv.reader(io.StringIO(run("sql", lake, AIR, "--format", "csv").stdout)))
    assert rows == [["seq", "ppm", "note"], ["1", "400.0", "'=1+1"], ["2", "-2.5", "\\u001b[2J"]]


def test_sql_writes_parquet(lake, tmp_path):
    run("sql", lake, AIR, "--out", tmp_path / "air.parquet", "--schema", "air-quality=ppm float, note string")
    assert pq.read_table(tmp_path / "air.parquet").to_pylist()[1] == {
        "seq": 2,
        "ppm": -2.5,
        "note": "\x1b[2J",
    }
    with pytest.raises(InputError, match="Parquet cannot hold"):
        run("sql", lake, "select struct()", "--out", tmp_path / "empty.parquet")


def test_parquet_replaces_no_link_pipe_or_folder(lake, tmp_path):
    (tmp_path / "link").symlink_to("real")
    run("sql", lake, "select 1 n", "--format", "parquet", "--out", tmp_path / "link")
    assert pq.read_table(tmp_path / "real").to_pylist() == [{"n": 1}]
    os.mkfifo(tmp_path / "pipe")
    for out in (tmp_path / "pipe", "."):
        with pytest.raises(InputError, match="not a plain file"):
            run("sql", lake, "select 1", "--format", "parquet", "--out", out)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("selec 1", "Syntax error"),
        ("select nope from entries", "`nope` cannot be resolved"),
        ("select * from air-quality", "The lake has entries, .*`air-quality`"),
        ("select 1 / (seq - 1) from odd", "Division by zero"),
        pytest.param(f"select {'~' * 20_000}1", "nested too deeply|too complex", id="deep"),
        ("select map()", "has no type"),
        ("select '\udcff'", "not UTF-8"),
        ("select cast(payload as string) from mixed", "cannot be printed"),
    ],
)
def test_a_wrong_query_gets_one_short_line(lake, query, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        run("sql", lake, query)
    assert re.fullmatch(r".{,500}", str(refusal.value)) and "org.apache" not in str(refusal.value)


def test_wrong_arguments(lake, tmp_path):
    with pytest.raises(LakeError, match="is not a lake"):
        run("audit", tmp_path)
    assert not list(tmp_path.iterdir())
    for options in (
        ["--format", "parquet"],
        ["--json", "--format", "csv"],
        ["--out", "x.csv"],
        ["--schema", "x"],
    ):
        with pytest.raises(UsageError):
            run("sql", lake, "select 1", *options)
    with pytest.raises(InputError, match="schema of odd"):
        run("sql", lake, "select * from odd", "--schema", "odd=temp dubble")


def test_findings_fail_an_audit_and_a_query_unless_it_asks_for_what_there_is(lake, tmp_path):
    clean = run("audit", lake, "--home", "ignored")
    assert clean.exit_code == 0 and "20 entries verified in 7 logs" in clean.stdout
    Hub(tmp_path, "hub").publish(signed_log([b"a", b"b"]), [b"a", b"x"])
    result = run("audit", tmp_path, "--json")
    report, alice = json.loads(result.stdout), key_of("alice").public.hex()
    assert (result.exit_code, report["entries"]) == (1, 1)
    assert [(f["kind"], f["author"], f["seq"]) for f in report["findings"]] == [("damaged", alice, 2)]
    assert re.search(f"damaged +readings +{alice} +2 ", run("audit", tmp_path).stdout)
    with pytest.raises(LakeError, match="--partial"):
        run("sql", tmp_path, "select seq from readings")
    result = run("sql", tmp_path, "select seq from readings", "--json", "--partial")
    assert (result.exit_code, result.stdout) == (0, '{"seq":1}\n') and "1 finding" in result.stderr
