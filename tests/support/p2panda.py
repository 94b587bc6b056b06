"""What the p2panda tests share: the public vectors, and a replica in memory."""

import json
from collections import defaultdict

from logferry.formats.keys import KeyPair
from logferry.formats.p2panda import documents, edits, records
from logferry.formats.p2panda.definitions import find_schema
from logferry.formats.p2panda.validation import Accepted, Place, Waits, judge

from support.needs import public_file


def vectors(name):
    lines = public_file(f"vectors/p2panda/{name}.jsonl").read_bytes().splitlines()
    return [json.loads(line) for line in lines]


def record_of(row):
    return records.decode(bytes.fromhex(row["entry"]), bytes.fromhex(row["operation"]))


def line_of(record):
    return json.dumps({"entry": record.entry.encoded.hex(), "operation": record.payload.hex()})


def expected_fields(row):
    """A row of the public documents, with its fields as users see them."""
    readers = {"int": int, "float": float, "bytes": bytes.fromhex, "pinned_relation": "_".join}
    readers["pinned_relation_list"] = lambda views: ["_".join(view) for view in views]
    fields = (row["fields"] or {}).items()
    return {name: readers.get(field["type"], lambda same: same)(field["value"]) for name, field in fields}


class Replica:
    def __init__(self, name="reader", held=()):
        self.key = KeyPair(name.encode().ljust(32))
        self.logs = defaultdict(list)
        self.operations, self.places, self.log_ids = {}, {}, {}
        self.waiting = defaultdict(list)
        self.verdicts = []
        for record in held:
            self.add(record)

    def entry(self, log, seq):
        return self.logs[log][seq - 1].entry if seq <= self.height(log) else None

    def height(self, log):
        return len(self.logs.get(log, ()))

    def place_of(self, operation_id):
        return self.places.get(operation_id)

    def log_id_for(self, author, document_id):
        return self.log_ids.get((author, document_id))

    def next_log_id(self, author):
        return max((log.log_id + 1 for log in self.logs if log.author == author), default=0)

    def schema(self, schema_id):
        return find_schema(schema_id, self.operations.get)

    def add(self, record):
        verdict = judge(record, self)
        self.verdicts.append(verdict)
        if isinstance(verdict, Waits):
            self.waiting[verdict.operation_id].append(record)
        elif isinstance(verdict, Accepted):
            self.logs[record.entry.log].append(record)
            self.operations[record.id] = record.operation
            self.places[record.id] = Place(verdict.document_id, record.operation.schema_id)
            self.log_ids[record.entry.author, verdict.document_id] = record.entry.log_id
            for waiting in self.waiting.pop(record.id, ()):
                self.add(waiting)
        return verdict

    def publish(self, operation):
        record = edits.sign(self.key, operation, self)
        assert isinstance(self.add(record), Accepted)
        return record.id

    def define(self, name="note", **fields):
        return edits.define_schema(name, "", fields or {"title": "str", "n": "int"}, self.publish)

    def create(self, schema, **fields):
        return self.publish(edits.create(schema, fields))

    def update(self, document_id, **fields):
        document = self.documents()[document_id]
        return self.publish(edits.update(self.schema(document.schema_id), document, fields))

    def records(self):
        return [record for log in self.logs.values() for record in log]

    def documents(self):
        return {document.id: document for document in documents.reduce(self.operations, self.schema)}
