"""What a node's connections are doing, and how its exports fare."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

from logferry.errors import LogferryError


class Traffic(NamedTuple):
    linked: frozenset[bytes] = frozenset()  # the peers that have a connection now
    connections: int = 0
    bytes_in: int = 0  # since the node started
    bytes_out: int = 0
    refused: frozenset[bytes] = frozenset()  # those of `linked` whose entries wait for room under a quota
    unsaved: Mapping[bytes, int] = MappingProxyType({})  # each peer's bytes that the home has yet to count

    def plus(self, other: "Traffic") -> "Traffic":
        return Traffic(
            self.linked | other.linked,
            self.connections + other.connections,
            self.bytes_in + other.bytes_in,
            self.bytes_out + other.bytes_out,
            self.refused | other.refused,
            Counter(self.unsaved) + Counter(other.unsaved),
        )


@dataclass
class Exports:
    """Those of one `Node`, to any lake."""

    has_begun: bool = False
    entries: int = 0
    failures: int = 0
    failures_in_a_row: int = 0
    last_failure: str = ""
    last_success: float | None = None  # Unix time

    @contextmanager
    def attempt(self) -> Iterator[None]:
        self.has_begun = True
        try:
            yield
        except LogferryError as error:
            self.last_failure = str(error)
            self.failures += 1
            self.failures_in_a_row += 1
            raise
        self.failures_in_a_row, self.last_success = 0, time.time()
