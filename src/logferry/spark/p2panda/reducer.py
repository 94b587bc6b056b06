"""On executors: reduce each document as a node does, and write the tables."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import cbor2
import orjson
import pyarrow as pa

from logferry.formats.foreign import Format
from logferry.formats.p2panda import records
from logferry.formats.p2panda.definitions import find_schema
from logferry.formats.p2panda.documents import reduce
from logferry.formats.p2panda.ids import view_id_text
from logferry.formats.p2panda.operations import Operation
from logferry.formats.p2panda.schemas import Schema
from logferry.formats.p2panda.texts import for_json, to_text
from logferry.lake.findings import Kind
from logferry.lake.folder import Folder
from logferry.lake.manifests import DOCUMENTS
from logferry.lake.segments import to_parquet
from logferry.spark.jobs import wire
from logferry.spark.p2panda.verify import COPY, DEFINITION, Copy, finding_of
from logferry.spark.tables import parquet, shapes
from logferry.spark.tables.parquet import Written

STORED = pa.schema(
    dict.fromkeys(["document_id", "schema_id", "view_id"], pa.string())
    | {"deleted": pa.bool_(), "has_schema": pa.bool_(), "fields_json": pa.string()}
)

_SCHEMAS = parquet.SCHEMAS | {DOCUMENTS: STORED}
_BUFFER_BYTES = 48 << 20
_ROW_BYTES = 1024  # in memory, beside the payload


@dataclass(frozen=True)
class Reducer:
    folder: Folder
    definitions: dict[bytes, Operation]

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return wire.batched(self._notes(batches), wire.NOTES, "note")

    def _notes(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Any, ...]]:
        schema_of = cache(partial(find_schema, lookup=self.definitions.get))
        writer = _Writer(self.folder)
        for key, group in groupby(wire.rows_in(batches), itemgetter(0)):
            copies = []
            for _, kind, data in group:
                if kind in (COPY, DEFINITION):
                    copies.append(Copy(*cbor2.loads(data)))
                else:
                    writer.add(kind, cbor2.loads(data))
            _reduce(key, copies, schema_of, writer)
        yield from wire.file_notes(writer.close())


def _reduce(
    claimed: str, copies: list[Copy], schema_of: Callable[[str], Schema | None], writer: "_Writer"
) -> None:
    """The hub's word only brings them together. An operation counts if its signed links lead to that create."""
    decoded = [records.decode(copy.entry, copy.operation) for copy in copies]
    operations = records.grounded(decoded)
    document = next((each for each in reduce(operations, schema_of) if each.id.hex() == claimed), None)
    counted = set(document.order if document else ())
    for copy, record in zip(copies, decoded, strict=True):
        if copy.stands_for_entry:
            writer.add_entry(record, copy)
        if record.id not in counted:
            schema = schema_of(record.operation.schema_id)
            objection = schema and schema.objection(record.operation)
            detail = (
                objection or "it does not build on the sound operations of the document that its hub named"
            )
            kind = Kind.INVALID if objection else Kind.UNLINKED
            writer.add(parquet.LOG_FINDINGS, finding_of(kind, detail, record.entry, copy.hub, copy.file))
    if document:
        schema = schema_of(document.schema_id)
        fields = {name: for_json(value) for name, value in to_text(schema, document.fields or {}).items()}
        text = None if document.is_deleted else orjson.dumps(fields).decode()
        if schema:
            writer.kinds.setdefault(schema.id, {name: each.kind for name, each in schema.fields.items()})
        row = (
            claimed,
            document.schema_id,
            view_id_text(document.view_id),
            document.is_deleted,
            bool(schema),
            text,
        )
        writer.add(DOCUMENTS, row, len(text or ""))


class _Writer:
    def __init__(self, folder: Folder) -> None:
        self.kinds: dict[str, dict[str, str]] = {}  # of each known schema's fields
        self._folder = folder
        self._rows: dict[tuple[str, str], list[Any]] = defaultdict(list)
        self._size = 0
        self._written: list[Written] = []

    def add(self, table: str, row: Any, size: int = 0, partition: str = "") -> None:
        self._rows[table, partition].append(row)
        self._size += _ROW_BYTES + size
        if self._size > _BUFFER_BYTES:
            self._flush()

    def add_entry(self, record: records.SignedOperation, copy: Copy) -> None:
        entry, day = record.entry, datetime.fromtimestamp(copy.received_us // 10**6, UTC).date()
        position = (str(Format.P2PANDA), entry.author.hex(), entry.log_id, 0, entry.seq, record.id.hex())
        receipt = (copy.received_us, None if copy.is_unvouched else copy.hub)
        row = (*position, *receipt, entry.size, shapes.BINARY, record.payload, None, entry.encoded)
        self.add(parquet.ENTRIES, row, entry.size, f"/topic={DOCUMENTS}/received_on={day}")

    def close(self) -> list[Written]:
        self._flush()
        return self._written

    def _flush(self) -> None:
        for (table, partition), rows in self._rows.items():
            name = f"{table}{partition}/{secrets.token_hex(12)}.parquet"
            cells = parquet.as_table(rows, _SCHEMAS[table])
            self._folder.write(name, to_parquet(cells, compression="zstd", write_page_checksum=True))
            shape = orjson.dumps(self.kinds).decode() if table == DOCUMENTS else ""
            self._written.append(Written(name, table, len(rows), DOCUMENTS, shape))
        self._rows.clear()
        self._size = 0
