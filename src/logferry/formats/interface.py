"""What every log format gives. Code that is not about one format uses this, and never asks which it has."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Generic, Protocol, TypeVar

from logferry.formats.bamboo import LogKey
from logferry.formats.keys import Claim


class SignedEntry(Protocol):
    """Well formed, though `is_signed` has yet to say who wrote it."""

    @property
    def log(self) -> LogKey: ...

    @property
    def seq(self) -> int: ...

    @property
    def encoded(self) -> bytes: ...

    @property
    def hash(self) -> bytes:
        """By which later entries link to it."""

    @property
    def fingerprint(self) -> bytes:
        """Equal only for equal bytes. It is `hash`, unless two encodings can share that."""

    @property
    def size(self) -> int:
        """Of its payload; 0 in a format that has none."""

    @property
    def is_end(self) -> bool: ...

    def links(self) -> Mapping[int, bytes]:
        """The hash that it claims for each earlier entry that it links to. One is the entry before it."""

    def claim(self, network_key: bytes | None = None) -> Claim:
        """What the signature check needs. Only a format whose networks can sign with a key heeds that."""

    def is_signed(self, network_key: bytes | None = None) -> bool: ...

    def matches(self, payload: bytes) -> bool: ...


E = TypeVar("E", bound=SignedEntry)


class LogFormat(ABC, Generic[E]):
    """The defaults suit a plain chain of entries with payloads, which needs no code in any other package."""

    name: str  # in homes, lakes, statements and JSON
    bundle_kind: int  # of the frames that carry its entries
    lake_topic = ""  # where a lake keeps its logs, unless each goes by its own topic
    basic_topics: frozenset[str] = frozenset()  # needed to make sense of its other topics
    noun = "entry"
    side = "native"  # the kind of link on which it travels
    is_sparse = False  # a log may be held in part, and an entry without its payload
    is_chain = True  # an entry needs the one before it, and nothing else
    has_payloads = True  # otherwise an entry's own bytes are its record
    has_records = True  # each entry makes sense alone, so `read` gives it

    def __str__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)  # also after a trip to an executor

    def __hash__(self) -> int:
        return hash(self.name)

    @abstractmethod
    def decode(self, encoded: bytes, /) -> E:
        """Raises `Malformed`. Checks no signature."""

    def hash_of(self, encoded: bytes) -> bytes:
        return self.decode(encoded).hash

    def fork_position(self, one: E, other: E) -> int | None:
        """The lowest position at which these two contradict each other, if both are well signed."""
        claims = {**one.links(), one.seq: one.hash}
        others = {**other.links(), other.seq: other.hash} if one.log == other.log else {}
        return min(
            (seq for seq, claimed in claims.items() if others.get(seq, claimed) != claimed), default=None
        )

    def is_hash_of(self, entry: E, pieces: Iterable[bytes]) -> bool:
        """Whether these have its payload's hash, whatever their size. For formats whose payloads can be files."""
        return False

    def topic_of(self, entry: E, payload: bytes) -> str:
        """What its log is grouped by, where the entry tells. Raises `Malformed`."""
        return ""

    def show_author(self, key: bytes) -> str:
        return key.hex()

    def parse_author(self, text: str) -> bytes | None:
        """None unless the text is meant in this format's own spelling. Raises `UsageError`."""
        return None

    def show_hash(self, hash: bytes) -> str:
        return hash.hex()

    def show_log(self, log: LogKey) -> str:
        return f"{self.name} log {log.log_id} by {log.author.hex()[:12]}"
