"""A file of entries as a row for each record. This is where batches are opened.

Text that an entry's records share is held once, in a dictionary, until `plain` spells it out.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logferry.formats import batches
from logferry.lake.folder import Folder
from logferry.lake.logs import format_of
from logferry.lake.segments import U64
from logferry.spark.tables import flat, parquet, shapes
from logferry.spark.tables.data import Typing, days_of
from logferry.spark.tables.parquet import BATCH, FLAT_BATCH, OF_ENTRY, RECORDS, rows_of

_CONTENTS = {content[0]: content for content in (shapes.OBJECT, shapes.TEXT, shapes.BINARY)}


def read(folder: Folder, name: str) -> pa.Table:
    """One file of HOLDERS, with the columns of RECORDS."""
    return pa.concat_tables(rows for rows, _ in _parts(folder, name))


def read_typed(folder: Folder, name: str, typing: Typing, is_plain: bool = False) -> pa.Table:
    """With the columns of `typing` too."""
    return pa.concat_tables(typed(rows, typing, is_plain, columns) for rows, columns in _parts(folder, name))


def typed(
    rows: pa.Table, typing: Typing, is_plain: bool = False, columns: dict[str, pa.Array] | None = None
) -> pa.Table:
    """`columns` are the values of flat records, by key."""
    nothing = pa.nulls(len(rows), pa.string())
    if len(rows) and not format_of(rows["topic"][0].as_py()).has_payloads:  # and so no records
        return typing.appended(rows, pa.nulls(len(rows), typing.schema.field("data").type), nothing)
    if columns and is_plain and (data := typing.of_columns(columns)) is not None:
        return typing.appended(rows, data, nothing)
    return typing.applied(rows, is_plain)


def plain(rows: pa.Table) -> pa.Table:
    types = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in rows.schema.types)
    return rows.cast(pa.schema(zip(rows.column_names, types, strict=True)))


def repeated(text: str, count: int) -> pa.Array:
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [text])


def _parts(folder: Folder, name: str) -> Iterator[tuple[pa.Table, dict[str, pa.Array] | None]]:
    entries, topic = parquet.read_table(folder, name), parquet.topic_of(name)
    is_batch = pc.is_in(entries["content"], pa.array([BATCH, FLAT_BATCH]))
    if len(singles := entries.filter(pc.invert(is_batch))):
        cells = {field.name: singles[field.name] for field in parquet.OF_PAYLOAD}
        yield _joined(topic, singles, None, cells | {"item": np.zeros(len(singles), np.int32)}), None
    entries = entries.filter(is_batch)
    alike: dict[tuple[bytes, ...], list[tuple[int, flat.Flat, int]]] = defaultdict(list)
    owners, items = [], []
    payloads: list[bytes] = []
    contents: list[str] = []
    columns = entries.select(["entry", "payload", "content", "doubles", "contents"])
    for index, (encoded, payload, content, doubles, letters) in enumerate(rows_of(columns)):
        entry = format_of(topic).decode(encoded)
        opened = batches.open_columns(entry.log, entry.seq, payload) if content == FLAT_BATCH else None
        if opened and (split := flat.split(opened)):
            alike[split.heads].append((index, split, opened.records))
        elif batch := batches.open_batch(entry.log, entry.seq, payload):
            kept = sorted(set(range(len(batch.records))).difference(doubles))
            owners += [index] * len(kept)
            items += kept
            payloads += [batch.records[item] for item in kept] if doubles else batch.records
            contents += map(_CONTENTS.__getitem__, letters) if letters else [shapes.OBJECT] * len(kept)
    if owners:
        made = _of_records(pa.array(payloads, pa.binary()), pa.array(contents), pa.array(items, pa.int32()))
        yield _joined(topic, entries, pa.array(owners, pa.int32()), made), None
    for group in alike.values():
        yield _of_flat(topic, entries, group)


def _of_flat(
    topic: str, entries: pa.Table, group: list[tuple[int, flat.Flat, int]]
) -> tuple[pa.Table, dict[str, pa.Array]]:
    indexes, splits, counts = zip(*group, strict=True)
    keys, heads, _ = splits[0]
    values = [_cells(b"".join(texts)) for texts in zip(*(split.values for split in splits), strict=True)]
    before = [heads[0], *(b"," + head for head in heads[1:])]
    payloads = pc.binary_join_element_wise(
        *(x for pair in zip(before, values, strict=True) for x in pair), b"}", b""
    )
    items = np.concatenate([np.arange(count, dtype=np.int32) for count in counts])
    made = _of_records(payloads, repeated(shapes.OBJECT, len(items)), items)
    owners = pa.array(np.repeat(np.array(indexes, np.int32), counts))
    return _joined(topic, entries, owners, made), dict(zip(keys, values, strict=True))


def _cells(text: bytes) -> pa.Array:
    """Each of which comes after a comma."""
    commas = np.flatnonzero(np.frombuffer(text + b",", np.uint8) == ord(",")).astype(np.int32)
    offsets, cells = commas - np.arange(len(commas), dtype=np.int32), text.translate(None, b",")
    return pa.Array.from_buffers(pa.binary(), len(commas) - 1, [None, *map(pa.py_buffer, (offsets, cells))])


def _of_records(payloads: pa.Array, contents: pa.Array, items: Any) -> dict[str, Any]:
    sizes, no_files = pc.binary_length(payloads).cast(U64), pa.nulls(len(payloads), pa.string())
    return {"size": sizes, "content": contents, "payload": payloads, "payload_file": no_files, "item": items}


def _joined(topic: str, entries: pa.Table, owners: pa.Array | None, cells: dict[str, Any]) -> pa.Table:
    """`owners` has the index of each record's entry."""
    shared = entries.select(OF_ENTRY.names).append_column("received_on", days_of(entries["received_at"]))
    shared = encoded(shared)
    shared = shared if owners is None else shared.take(owners)
    columns = dict(zip(shared.column_names, shared.columns, strict=True)) | cells
    return encoded(pa.table(columns | {"topic": repeated(topic, len(shared))}).select(RECORDS.names))


def encoded(rows: pa.Table) -> pa.Table:
    for index, field in enumerate(rows.schema):
        if field.type == pa.string() and field.name != "payload_file":
            rows = rows.set_column(index, field.name, rows.column(index).dictionary_encode())
    return rows
