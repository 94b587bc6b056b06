"""Finding out what has changed in the home, whoever changed it, so that links can pass it on."""

from typing import NamedTuple

from logferry.formats.foreign import AnyName
from logferry.store import Store

_MAX_LOGS = 1024


class Position(NamedTuple):
    arrival: int
    interests: int


class Changes(NamedTuple):
    logs: list[AnyName]
    interests_changed: bool
    position: Position
    has_more: bool


def current_position(store: Store) -> Position:
    return Position(store.last_arrival(), store.interests.revision())


def read_changes(since: Position, store: Store) -> Changes:
    logs = store.logs.names_changed_after(since.arrival, _MAX_LOGS)
    position = Position(logs[-1][1] if logs else since.arrival, store.interests.revision())
    return Changes(
        [name for name, _ in logs], position.interests != since.interests, position, len(logs) == _MAX_LOGS
    )
