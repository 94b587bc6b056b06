"""Finding out what has changed in the home, whoever changed it, so that links can pass it on."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from logferry.formats.foreign import AnyName
from logferry.formats.topics import LogName
from logferry.store import Store

_MAX_LOGS = 1024

ENVELOPES = LogName(b"", "")
"""Stands among the changed logs when an envelope, or a word on one, has come."""


class Position(NamedTuple):
    arrival: int
    interests: int
    envelopes: int


@dataclass(frozen=True)
class Changes:
    logs: list[AnyName]
    interests_changed: bool
    position: Position
    has_more: bool

    @cached_property
    def authors(self) -> frozenset[bytes]:
        return frozenset(name.author for name in self.logs)

    @cached_property
    def topics(self) -> frozenset[str]:
        return frozenset(name.topic for name in self.logs)


def current_position(store: Store) -> Position:
    return Position(store.last_arrival(), store.interests.revision(), store.envelopes.serial.get())


def read_changes(since: Position, store: Store) -> Changes:
    logs = store.logs.names_changed_after(since.arrival, _MAX_LOGS)
    position = current_position(store)._replace(arrival=logs[-1][1] if logs else since.arrival)
    names = [name for name, _ in logs] + [ENVELOPES] * (position.envelopes != since.envelopes)
    return Changes(names, position.interests != since.interests, position, len(logs) == _MAX_LOGS)
