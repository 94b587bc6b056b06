"""The quick ways from batches to typed columns give what the slow way does. No JVM is needed."""

import json
import random

import pytest

from logferry.formats.batches import Batch, mark, open_batch, open_columns, pack
from logferry.formats.varu64 import Malformed
from logferry.lake.folder import Folder
from logferry.spark import audit
from logferry.spark.tables import fields, flat, shapes, versions
from logferry.spark.tables.data import Typing
from logferry.spark.tables.parquet import TYPED, read_table

from support.lakes import Hub, batched
from support.logs import signed_log

FAMILIES = [
    ["0", "-7", "123456789012345", "null"],
    ["1", "2.5", "-0.0", "1.5e3", "null", "0.1234567890123456789"],
    ["9007199254740993", "1e5", "3", "99999999999999999999", '"12"'],
    ['"2024-02-29T23:59:59Z"', '"2013-03-01 06:00:00.25+05:30"', "null"],
    ['"2013-03-01T06:00:00.123456789Z"', '"2013-03-01T06:00+01"', '"2013-03-01"'],
    ['"2013-03-01 06:00"', '"1600-12-31T00:00:01"'],
    ['"2013-03-01"', '"2000-02-29"', "null"],
    ["true", "false", "null"],
    ['"a"', '"null"', '""', '"größe 1.5}"', "null"],
    ['"x\\ny"', '"\\u00e9"'],
    ["[1]", "[]", "[2.5]"],
    ['{"k":1}', '{"k":"x"}', "{}"],
]
ODD = [
    "01",
    "1.",
    "+1",
    "1e999",
    "nul",
    '"2023-02-29"',
    '"2013-03-01T24:00"',
    '"a,b"',
    '"ERR"',
    " 1",
    "1 ",
    "1}",
    "",
]


def some_records(chance):
    keys = chance.sample(["a", "b", "B", "k1", "é", "a b", ""], chance.randrange(1, 4))
    kinds, space = [chance.choice(FAMILIES) for _ in keys], chance.choice(["", " "])
    oddness = chance.choice([0, 0, 0.05])

    def value(family):
        return chance.choice(ODD if chance.random() < oddness else family)

    def record():
        pairs = (f'"{key}":{space}{value(kind)}' for key, kind in zip(keys, kinds, strict=True))
        return ("{" + f",{space}".join(pairs) + "}").encode()

    return [record() for _ in range(chance.randrange(2, 12))]


def test_a_flat_batch_is_counted_as_its_records_are():
    chance, log, quick = random.Random(1), signed_log([b""])[0].log, 0
    for _ in range(3000):
        records, survey = some_records(chance), shapes.Survey()
        columns = open_columns(log, 1, mark(log, 1) + pack(Batch(records)))
        if counts := columns and flat.counts(columns):
            assert {survey.add(record, "ann") for record in records} == {"object"}, records
            assert (counts, columns.size) == (survey.tally()["ann"], sum(map(len, records))), records
            quick += 1
    assert quick > 1000


@pytest.mark.parametrize(
    "body",
    [b"1\n1\n,a,b,c", b"1\n1\n,a,b", b"1\n1\nx,a,b,c", b"1\n2\n,a,b,c", b"1\n01\n,a,b,c", b"1\n1\n,,,"],
)
def test_columns_are_opened_only_where_the_batch_is_sound(body):
    import zstandard

    log = signed_log([b""])[0].log
    payload = mark(log, 1) + b"\1\2" + zstandard.compress(body)
    try:
        records = open_batch(log, 1, payload).records
    except Malformed:
        assert open_columns(log, 1, payload) is None
    else:
        start, rest = ((opened := open_columns(log, 1, payload)) and opened.columns[0]) or (b"a", b",b,c")
        assert [start + cell for cell in rest.split(b",")[1:]] == records


def test_every_way_to_type_a_record_agrees_with_python(tmp_path):
    chance, hub, sent = random.Random(2), Hub(tmp_path, "hub"), {}
    for topic in (f"t{number}" for number in range(60)):
        sent[topic] = some_records(chance)
        payloads = batched([sent[topic]], topic=topic) + sent[topic]
        hub.publish(signed_log(payloads, topic=topic), payloads, topic=topic)
    audit(None, tmp_path)
    version = versions.latest(folder := Folder(tmp_path / "tables"))
    for topic, records in sent.items():
        root = Typing.decode(version.types[topic]).root
        tables = [read_table(folder, file.name) for file in version.of(TYPED) if file.topic == topic]
        rows = sorted(
            (row for t in tables for row in t.to_pylist()), key=lambda row: (row["seq"], row["item"])
        )
        assert [row["payload"] for row in rows] == records * 2
        for row in (row for row in rows if row["content"] == "object"):
            data, rescued = fields.fitted(root, row["payload"].decode())
            assert (shown(row["data"]), row["rescued"]) == (shown(data), rescued), row["payload"]


def shown(data):
    def aware(value):
        return value.isoformat().removesuffix("+00:00") if hasattr(value, "isoformat") else repr(value)

    present = json.loads(
        json.dumps(data, default=aware), object_hook=lambda o: {k: v for k, v in o.items() if v is not None}
    )
    return json.dumps(present, sort_keys=True)
