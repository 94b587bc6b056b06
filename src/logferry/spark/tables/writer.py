"""Writing table files."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from itertools import repeat
from typing import Any

import pyarrow as pa

from logferry.formats import batches
from logferry.formats.bamboo import MAX_ENTRY_BYTES
from logferry.formats.varu64 import Malformed
from logferry.lake.folder import Folder
from logferry.lake.inspection import Copy, State
from logferry.lake.logs import LogPath
from logferry.lake.segments import to_arrow, to_parquet
from logferry.spark.tables import flat, parquet, shapes
from logferry.spark.tables.parquet import (
    ENTRIES,
    REJECTS,
    SPANS,
    WITHHELD,
    Written,
    new_name,
)

_CONTENT = {
    State.FILE: "file",
    State.ABSENT: parquet.NO_PAYLOAD,
    State.DAMAGED: "damaged",
    State.WRONG_SIZE: "damaged",
}
_INLINE, _FILE = int(State.INLINE), int(State.FILE)
_BUFFER_BYTES = 48 << 20
_RECORD_BYTES = 100  # once it is a row, beside its own
_BUFFER_ROWS = 1 << 16
_ROW_GROUP_ROWS = 1 << 14
_DAY_US = 86_400_000_000


class _Part:
    """The rows of one future file of HOLDERS, by column."""

    def __init__(self) -> None:
        self.numbers: dict[str, list[int]] = defaultdict(list)
        # By source file, for each run of entries: its first and last offsets, and its last entry's number.
        self.origins: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
        self.survey = shapes.Survey()
        self._size = 0
        self.records = self.weight = 0
        self._columns: list[list[Any]] = [[] for _ in parquet.SCHEMAS[ENTRIES]]

    @property
    def size(self) -> int:
        return self._size + self.survey.size

    def add_plain(self, log: LogPath, copies: list[Copy]) -> None:
        entries, _, states, payloads, *_ = zip(*copies, strict=True)
        encoded, sizes, count = (
            [entry.encoded for entry in entries],
            [entry.size for entry in entries],
            len(copies),
        )
        survey: Callable[[bytes, str], str] = self.survey.add
        if not log.format.has_payloads:  # the entry stands in that column, and is kept once
            payloads, sizes, survey = tuple(encoded), list(map(len, encoded)), lambda *_: shapes.OBJECT
            encoded = [b"" if state == _INLINE else text for state, text in zip(states, encoded, strict=True)]
        pairs = list(zip(states, payloads, strict=True))
        self._add(
            log,
            copies,
            sizes,
            [
                survey(payload, log.author) if state == _INLINE else _CONTENT[state]
                for state, payload in pairs
            ],
            [payload if state == _INLINE else None for state, payload in pairs],
            [payload.decode() if state == _FILE else None for state, payload in pairs],
            encoded,
            [None] * count,
            [None] * count,
        )
        self._count(count, sum(map(len, filter(None, payloads))))

    def add_batch(self, log: LogPath, copy: Copy, batch: batches.Batch | batches.Columns) -> None:
        """Its doubles count for nothing."""
        content, contents = parquet.FLAT_BATCH, None
        if isinstance(batch, batches.Columns) and (counts := flat.counts(batch)):
            self.survey.add_counts(counts, log.author)
            self._count(batch.records, batch.size)
        else:
            opened = batch if isinstance(batch, batches.Batch) else _opened(copy)
            assert opened is not None
            records = [record for item, record in enumerate(opened.records) if item not in copy.doubles]
            kinds = list(map(self.survey.add, records, repeat(log.author)))
            content = parquet.BATCH
            contents = None if set(kinds) <= {shapes.OBJECT} else "".join([kind[0] for kind in kinds])
            self._count(len(records), sum(map(len, records)))
        cells = (
            copy.entry.size,
            content,
            copy.payload,
            None,
            copy.entry.encoded,
            sorted(copy.doubles),
            contents,
        )
        self._add(log, [copy], *([cell] for cell in cells))
        self._size += copy.entry.size
        if batch.origin:
            runs, offsets = (
                self.origins[parquet.source_name(log, batch.origin.fingerprint)],
                batch.origin.offsets,
            )
            goes_on = runs and runs[-1][1] < offsets[0] and runs[-1][2] == copy.entry.seq - 1
            runs.append((runs.pop()[0] if goes_on else offsets[0], offsets[-1], copy.entry.seq))

    def table(self) -> pa.Table:
        return to_arrow(self._columns, parquet.SCHEMAS[ENTRIES])

    def _count(self, records: int, weight: int) -> None:
        """What it will take to open the file counts too."""
        self.records += records
        self.weight += weight
        self._size += records * _RECORD_BYTES + weight

    def _add(self, log: LogPath, copies: list[Copy], *others: list[Any]) -> None:
        entries, times, _, _, hubs, branches, _ = zip(*copies, strict=True)
        format, numbers = log.format, [entry.seq for entry in entries]
        columns = (
            *([value] * len(copies) for value in (format.name, log.shown_author, log.log_id, log.generation)),
            numbers,
            [format.show_hash(entry.hash) for entry in entries],
            times,
            hubs,
            [branch is not None for branch in branches],
            [branch or 0 for branch in branches],
            *others,
        )
        for column, values in zip(self._columns, columns, strict=True):
            column += values
        self.numbers[str(log)] += numbers
        self._size += len(copies) * MAX_ENTRY_BYTES


def _opened(copy: Copy) -> batches.Batch | None:
    return batches.open_batch(copy.entry.log, copy.entry.seq, copy.payload or b"")


class TableWriter:
    """Takes rows of any tables in any number, and holds a bounded part of them."""

    def __init__(self, folder: Folder, topic: str = "") -> None:
        """`topic` is given where all the rows concern one."""
        self._folder, self._topic = folder, topic
        self._rows: dict[str, list[Sequence[Any]]] = defaultdict(list)
        self._parts: dict[tuple[str, str, int], _Part] = defaultdict(_Part)  # by table, topic and day
        self._buffered_bytes = 0
        self._written: list[Written] = []

    def add(self, table: str, row: Sequence[Any]) -> None:
        self._rows[table].append(row)
        if len(self._rows[table]) >= _BUFFER_ROWS:
            self._write_rows(table)

    def add_copies(self, table: str, log: LogPath, copies: list[Copy]) -> list[int]:
        """To ENTRIES or WITHHELD. Returns the numbers of the batches that do not decode, and so are withheld."""
        plain, undecodable = defaultdict(list), []
        may_be_batches = table == ENTRIES and not log.format.lake_topic
        for copy in copies:
            day = copy.received_us // _DAY_US
            batch: batches.Batch | batches.Columns | None = None
            try:
                if (
                    may_be_batches
                    and copy.state == _INLINE
                    and copy.payload
                    and copy.payload[0] == batches.MAGIC[0]
                ):
                    place = copy.entry.log, copy.entry.seq
                    batch = (None if copy.doubles else batches.open_columns(*place, copy.payload)) or _opened(
                        copy
                    )
            except Malformed:
                undecodable.append(copy.entry.seq)
                plain[WITHHELD, day].append(copy)
                continue
            if batch:
                holder = REJECTS if batch.is_rejects else ENTRIES
                if isinstance(batch, batches.Batch) and len(copy.doubles) == len(batch.records):
                    holder = parquet.DOUBLES
                self._fill((holder, log.topic, day), _Part.add_batch, log, copy, batch)
            else:
                plain[table, day].append(copy)
        for (its_table, day), group in plain.items():
            self._fill((its_table, log.topic, day), _Part.add_plain, log, group)
        return undecodable

    def write(self, file: Written, table: pa.Table) -> None:
        varied = ("payload", "entry", "hash", "seq")
        data = to_parquet(
            table,
            compression="zstd",
            use_dictionary=[name for name in table.column_names if name not in varied],
            write_statistics=[
                name for name in ("author", "seq", "received_at") if name in table.column_names
            ],
            write_page_checksum=True,
            row_group_size=_ROW_GROUP_ROWS,
        )
        self._folder.write(file.name, data)
        self._written.append(file)

    def close(self) -> list[Written]:
        for table in list(self._rows):
            self._write_rows(table)
        for key in list(self._parts):
            self._write_part(key)
        return self._written

    def _fill(self, key: tuple[str, str, int], add: Callable[..., None], *rows: Any) -> None:
        part = self._parts[key]
        self._buffered_bytes -= part.size
        add(part, *rows)
        self._buffered_bytes += part.size
        while self._buffered_bytes > _BUFFER_BYTES:
            self._write_part(max(self._parts, key=lambda key: self._parts[key].size))

    def _write_rows(self, table: str) -> None:
        rows = self._rows.pop(table)
        file = Written(new_name(table), table, len(rows), self._topic)
        self.write(file, parquet.as_table(rows, parquet.SCHEMAS[table]))

    def _write_part(self, key: tuple[str, str, int]) -> None:
        (table, topic, day), part = key, self._parts.pop(key)
        self._buffered_bytes -= part.size
        name = new_name(f"{table}/topic={topic}/received_on={date(1970, 1, 1) + timedelta(day)}")
        cells, spans = part.table(), parquet.spans_of(part.numbers, name)
        tally = part.survey.tally() if table == ENTRIES else {}
        shape = shapes.encode(shapes.merged(tally.values()))
        file = Written(name, table, part.records, topic, shape, part.weight)
        self.write(file, cells.replace_schema_metadata(parquet.tally_metadata(tally)))
        self.write(Written(parquet.spans_file(name), SPANS, len(spans), topic), spans)
        if origins := [(source, *run[:2], name) for source, runs in part.origins.items() for run in runs]:
            file = Written(parquet.origins_file(name), parquet.ORIGINS, len(origins), topic)
            self.write(file, parquet.as_table(origins, parquet.SCHEMAS[parquet.ORIGINS]))
