"""The views of a few long documents, kept so that each edit does not cost their whole history."""

from typing import NamedTuple

from logferry.formats.bamboo import LogKey
from logferry.formats.p2panda.documents import Document
from logferry.formats.p2panda.schemas import Schema

_MAX_KEPT = 256
_MAX_KEPT_BYTES = 16 << 20
_SHORTEST_KEPT = 32  # fewer operations are reduced again as quickly
_OPERATION_COST = 80


class KeptView(NamedTuple):
    """Every operation up to these heights counts in it, so it holds for as long as its tips are served."""

    document: Document
    schema: Schema | None
    heights: dict[LogKey, int]


class KeptViews:
    """One connection's. The least recently used goes first."""

    def __init__(self) -> None:
        self._views: dict[bytes, tuple[KeptView, int]] = {}
        self._bytes = 0

    def take(self, document_id: bytes) -> KeptView | None:
        view, size = self._views.pop(document_id, (None, 0))
        self._bytes -= size
        return view

    def keep(self, view: KeptView) -> None:
        """It must have been taken first."""
        document = view.document
        if document.fields is None or not _SHORTEST_KEPT <= len(document.order) == sum(view.heights.values()):
            return
        size = _OPERATION_COST * len(document.order) + sum(map(_size, document.fields.values()))
        self._views[document.id] = (view, size)
        self._bytes += size
        while len(self._views) > _MAX_KEPT or (self._bytes > _MAX_KEPT_BYTES and len(self._views) > 1):
            self.take(next(iter(self._views)))


def _size(value: object) -> int:
    if isinstance(value, list):
        return sum(map(_size, value))
    return _OPERATION_COST + (len(value) if isinstance(value, str | bytes) else 0)
