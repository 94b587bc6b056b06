"""p2panda's documents in a home, with ids as text."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from logferry.errors import HomeError, InputError, UsageError
from logferry.formats.p2panda import documents, edits, ids
from logferry.formats.p2panda.operations import Operation
from logferry.formats.p2panda.schemas import Schema
from logferry.formats.p2panda.texts import from_text, parse_id, to_text
from logferry.formats.scopes import Follow, Scope
from logferry.formats.topics import check_topic
from logferry.formats.varu64 import Malformed
from logferry.node.home.arguments import as_text
from logferry.node.home.folder import Home
from logferry.replica import Verdict, ingest, p2panda
from logferry.replica.recovery import check_recovered, damaged_own
from logferry.store import Store
from logferry.store.failures import RUN_CHECK
from logferry.store.own import Side

_PAGE_DOCUMENTS = 256


@dataclass(frozen=True, kw_only=True)
class Document:
    """A p2panda document, as all the operations that this node holds leave it."""

    id: str
    schema_id: str
    view_id: str
    """Its newest operations. Nodes with the same view id show the same fields."""
    deleted: bool
    fields: dict[str, Any]
    """Empty once it is deleted."""


def check_schema_id(text: str) -> str:
    try:
        ids.parse_schema_id(text := as_text(text, "a schema's id").strip())
    except Malformed as error:
        raise UsageError(str(error)) from None
    return text


def topic_or_schema(text: str) -> str:
    return check_schema_id(text) if ids.looks_like_schema_id(as_text(text, "a topic")) else check_topic(text)


def define_schema(home: Home, name: str, fields: Mapping[str, str], description: str) -> str:
    if not isinstance(fields, Mapping):
        raise UsageError(f"fields are a mapping from names to types, not {type(fields).__name__}")
    with _authoring(home) as store:
        schema = edits.define_schema(name, description, fields, partial(_publish, home, store))
        store.p2panda.interests.follow(Follow(Scope(schema.id)))
    return schema.id


def create(home: Home, schema_id: str, fields: Mapping[str, Any]) -> Document:
    with _authoring(home) as store:
        schema = _schema(store, check_schema_id(schema_id))
        document_id = _publish(home, store, edits.create(schema, from_text(schema, fields)))
        return _public(_view(store, document_id), schema)


def change(home: Home, document_id: str, fields: Mapping[str, Any] | None) -> Document:
    """Without fields, delete it."""
    with _authoring(home) as store:
        document = _view(store, parse_id(document_id))
        if not all(map(store.documents.place_of, document.view_id)):
            raise HomeError(f"nothing was written: the document is damaged in this home; {RUN_CHECK}")
        if fields is None:
            schema, operation = None, edits.delete(document)
        else:
            schema = _schema(store, document.schema_id)
            operation = edits.update(schema, document, from_text(schema, fields))
        own_id = _publish(home, store, operation)
        if own_id not in (changed := _view(store, document.id)).order:
            raise InputError(
                "this node can no longer edit the document: an earlier edit of its own is withheld"
            )
        return _public(changed, schema)


def read(home: Home, document_id: str) -> Document | None:
    with home.reading() as store:
        document = store.documents.view(parse_id(document_id))
        return _public(document, store.documents.schema(document.schema_id)) if document else None


def pages(home: Home, schema_id: str, with_deleted: bool) -> Iterator[list[Document]]:
    return _pages(home, check_schema_id(schema_id), with_deleted)


def _pages(home: Home, schema_id: str, with_deleted: bool) -> Iterator[list[Document]]:
    after = b""
    while True:
        with home.reading() as store:
            schema = store.documents.schema(schema_id)
            views = dict(store.documents.views(schema_id, after, _PAGE_DOCUMENTS))
        yield [
            _public(view, schema) for view in views.values() if view and (with_deleted or not view.is_deleted)
        ]
        if len(views) < _PAGE_DOCUMENTS:
            return
        after = max(views)


@contextmanager
def _authoring(home: Home) -> Iterator[Store]:
    with home.writing() as store:
        check_recovered(store, Side.NATIVE)
        yield store


def _publish(home: Home, store: Store, operation: Operation) -> bytes:
    record = edits.sign(home.key, operation, store.documents)
    if log := store.p2panda.get(record.entry.log):
        if hole := store.damage.last_hole(log.id):
            raise damaged_own(log.name, hole.last)
        if store.entries.first_held(log.id, record.entry.seq):
            raise damaged_own(log.name, record.entry.seq)
        for seq in record.entry.links():
            if not ((target := store.p2panda.entry(log, seq)) and target.is_signed()):
                raise damaged_own(log.name, seq)
    checked = p2panda.Checked(p2panda.Arrivals([record], asked_for=True))
    [outcome] = ingest(store, home.key.public, checked, time.time())
    if outcome.verdict is not Verdict.STORED:
        raise InputError(f"nothing was written: this node's entry was refused, as {outcome.reason}")
    return record.id


def _schema(store: Store, schema_id: str) -> Schema:
    if (schema := store.documents.schema(schema_id)) is None:
        raise InputError(f"this node does not hold the definition of {schema_id}; follow it and sync first")
    return schema


def _view(store: Store, document_id: bytes) -> documents.Document:
    if (document := store.documents.view(document_id)) is None:
        raise InputError(f"this node holds no document {document_id.hex()}")
    return document


def _public(document: documents.Document, schema: Schema | None) -> Document:
    return Document(
        id=document.id.hex(),
        schema_id=document.schema_id,
        view_id=ids.view_id_text(document.view_id),
        deleted=document.is_deleted,
        fields=to_text(schema, document.fields or {}),
    )
