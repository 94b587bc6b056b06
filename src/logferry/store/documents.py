"""Which p2panda operations make up which document. It answers what validation and signing need to know."""

from collections.abc import Iterator

from logferry.formats.bamboo import Entry, LogKey
from logferry.formats.p2panda import operations, records
from logferry.formats.p2panda.definitions import find_schema
from logferry.formats.p2panda.documents import Document, extend, reduce
from logferry.formats.p2panda.operations import Operation
from logferry.formats.p2panda.records import SignedOperation
from logferry.formats.p2panda.schemas import Schema
from logferry.formats.p2panda.validation import Place
from logferry.store.database import Database
from logferry.store.foreign import ForeignLog, ForeignLogs
from logferry.store.logs import unsigned
from logferry.store.views import KeptView, KeptViews

_OPERATIONS = "operations CROSS JOIN logs ON logs.id = operations.log"
_CONTENT = "CROSS JOIN entries ON entries.log = logs.id CROSS JOIN payloads USING (arrival)"
_IS_SERVED = "(fork IS NULL OR entries.seq < fork)"


class Documents:
    def __init__(self, db: Database, logs: ForeignLogs[Entry]) -> None:
        self._db = db
        self._logs = logs
        self._kept = KeptViews()

    def add(self, log: ForeignLog, record: SignedOperation, document_id: bytes) -> None:
        self._db.execute(
            "INSERT OR IGNORE INTO operations VALUES (?, ?, ?, ?)",
            (record.id, document_id, log.id, record.entry.seq),
        )
        if record.id == document_id:
            self._db.execute(
                "INSERT OR IGNORE INTO documents VALUES (?, ?)", (record.operation.schema_id, record.id)
            )

    def entry(self, log: LogKey, seq: int) -> Entry | None:
        held = self._logs.get(log)
        return self._logs.entry(held, seq) if held else None

    def height(self, log: LogKey) -> int:
        held = self._logs.get(log)
        return held.height if held else 0

    def next_log_id(self, author: bytes) -> int:
        return self._logs.next_log_id(author)

    def place_of(self, operation_id: bytes) -> Place | None:
        query = f"SELECT document, topic FROM {_OPERATIONS} WHERE operations.id = ?"
        row = self._db.execute(query, (operation_id,)).fetchone()
        return Place(*row) if row else None

    def log_id_for(self, author: bytes, document_id: bytes) -> int | None:
        query = f"SELECT log_id FROM {_OPERATIONS} WHERE document = ? AND seq = 1 AND author = ?"
        row = self._db.execute(query, (document_id, author)).fetchone()
        return unsigned(row[0]) if row else None

    def schema(self, schema_id: str) -> Schema | None:
        return find_schema(schema_id, self._operation)

    def view(self, document_id: bytes) -> Document | None:
        """None if it is not held, if its create does not fit its schema, or if a fork withholds that."""
        query = f"SELECT logs.id FROM {_OPERATIONS} WHERE document = ? AND seq = 1"
        logs = [self._logs.by_id(log) for (log,) in self._db.execute(query, (document_id,)).fetchall()]
        schema = self.schema(logs[0].name.topic) if logs else None
        kept, is_whole = self._kept.take(document_id), all(log.fork is None for log in logs)
        document = self._extended(kept, logs) if kept and is_whole and kept.schema == schema else None
        document = document or next(iter(reduce(self._operations(document_id), lambda _: schema)), None)
        if document and is_whole:
            self._kept.keep(KeptView(document, schema, {log.name.key: log.height for log in logs}))
        return document

    def views(self, schema: str, after: bytes, limit: int) -> Iterator[tuple[bytes, Document | None]]:
        """A schema's documents, in order of id."""
        known = self.schema(schema)
        query = "SELECT id FROM documents WHERE schema = ? AND id > ? ORDER BY id LIMIT ?"
        for (document_id,) in self._db.execute(query, (schema, after, limit)).fetchall():
            yield document_id, next(iter(reduce(self._operations(document_id), lambda _: known)), None)

    def _extended(self, kept: KeptView, logs: list[ForeignLog]) -> Document | None:
        if not all(map(self.place_of, kept.document.view_id)):  # it was rolled back
            return None
        query = "SELECT arrival, entry, data FROM entries CROSS JOIN payloads USING (arrival) WHERE log = ? AND seq > ?"
        rows = (
            row
            for log in logs
            for row in self._db.execute(query, (log.id, kept.heights.get(log.name.key, 0)))
        )
        later = (records.decode(entry, payload) for _, entry, payload in sorted(rows))
        return extend(kept.document, {record.id: record.operation for record in later}, kept.schema)

    def _operations(self, document_id: bytes) -> dict[bytes, Operation]:
        rows = self._db.execute(
            f"""SELECT entry, data FROM {_OPERATIONS} {_CONTENT}
            WHERE document = ? AND operations.seq = 1 AND {_IS_SERVED}""",
            (document_id,),
        )
        return records.grounded(records.decode(entry, payload) for entry, payload in rows)

    def _operation(self, operation_id: bytes) -> Operation | None:
        row = self._db.execute(
            f"""SELECT data FROM {_OPERATIONS} {_CONTENT}
            WHERE operations.id = ? AND entries.seq = operations.seq AND {_IS_SERVED}""",
            (operation_id,),
        ).fetchone()
        return operations.decode(row[0]) if row else None
