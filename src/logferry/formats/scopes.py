"""Scopes say which logs a node offers or wants: a topic, an author, both, or everything."""

from collections.abc import Iterable
from typing import NamedTuple

from logferry.formats.topics import LogName


class Scope(NamedTuple):
    topic: str | None = None
    author: bytes | None = None

    def __str__(self) -> str:
        return (self.topic or "every topic") + (f" by {self.author.hex()}" if self.author else "")


EVERYTHING = Scope()


def scopes_of(name: LogName) -> tuple[Scope, ...]:
    """Every scope that holds this log, the most specific first."""
    return Scope(name.topic, name.author), Scope(None, name.author), Scope(name.topic), EVERYTHING


def covers(scopes: frozenset[Scope], name: LogName) -> bool:
    return not scopes.isdisjoint(scopes_of(name))


def overlap(*pairs: tuple[frozenset[Scope], frozenset[Scope]]) -> set[Scope]:
    """The logs that both sets of any pair cover, as scopes of which none lies within another."""
    met = {
        Scope(a.topic or b.topic, a.author or b.author)
        for left, right in pairs
        for a in left
        for b in right
        if (None in (a.topic, b.topic) or a.topic == b.topic)
        and (None in (a.author, b.author) or a.author == b.author)
    }
    return {
        scope
        for scope in met
        if met.isdisjoint({EVERYTHING, Scope(scope.topic), Scope(None, scope.author)} - {scope})
    }


def in_order(scopes: Iterable[Scope]) -> list[Scope]:
    """Set order differs between processes, and must not steer what a node does."""
    return sorted(scopes, key=lambda scope: (scope.topic or "", scope.author or b""))


class Follow(NamedTuple):
    """How much of each log in a scope a node wants."""

    scope: Scope
    tail: int | None = None  # only this many of the newest entries
    max_payload: int | None = None  # only payloads up to this many bytes
