"""The native link's own messages: CBOR arrays on stream 2, each after its length.

A reader ignores unknown types, and items beyond those that it knows, so later releases can add both.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn, Self

import cbor2

from logferry.errors import Violation
from logferry.formats import varu64
from logferry.formats.keys import KEY_BYTES
from logferry.formats.scopes import Scope, in_order
from logferry.formats.topics import MAX_GENERATION, LogName, is_topic
from logferry.mesh.envelopes import notes as sealed
from logferry.mesh.packer import MARK, Packer, Unpacker
from logferry.mesh.strands import notes as strands
from logferry.protocols.p2panda import codec
from logferry.protocols.p2panda.have import MAX_HAVE_BYTES
from logferry.protocols.p2panda.messages import Message as P2pandaMessage
from logferry.protocols.p2panda.messages import RangeMessage
from logferry.replica.acknowledgements import Acknowledgement, are_sound
from logferry.replica.handovers import read_topics
from logferry.store.logs import MAX_SEQ, StoredLog
from logferry.store.peers import Spans

WIRE_VERSION = 1
MAX_MESSAGE_BYTES = 64 << 10
MAX_DEPTH = 16
MAX_SCOPES = 256
MAX_HEADS = 256
MAX_RANGES = 256
MAX_TEXT = 1000
MAX_BARRED = 1800  # what fits one message
MAX_SERIAL = 2**62
MAX_GRACE_SECONDS = 3650 * 86400
HEAD_HASH_BYTES = 16
QUIET = "quiet"  # a feature: where either side names it, both ping rarely
RECONCILES = "sets"  # a feature: where both sides name it, they list only the logs that differ

# p2panda's types lie below 64.
_HELLO, _INTERESTS, _HEADS, _LISTED, _SETTLED, _FAILED, _RANGES, _COMMITTED, _SECRET = range(64, 73)
_TYPE_BYTES = 18  # the longest that an array's head and a number can be


class Interests(NamedTuple):
    offers: frozenset[Scope]
    wants: frozenset[Scope]
    passed_on: tuple[str, ...] = ()  # the topics that it hands over to others to keep


class Hello(NamedTuple):
    is_live: bool  # the dialler's choice counts
    interests: Interests
    version: int = WIRE_VERSION  # the newest that the sender speaks; the link uses the lower of the two
    features: tuple[str, ...] = ()
    claim: sealed.Claim | None = None


class Head(NamedTuple):
    """What the sender holds of one log and will serve. The fields mean what they do in `store.logs.Log`."""

    name: LogName
    hash: bytes  # the start of the hash of entry `height`
    height: int
    complete: int
    tail_start: int
    top: int
    refills: int
    fork: int | None
    dropped: int = 0
    missed: Spans = ()  # the payloads up to `height` that never came; if it names none, all after `complete`
    pruned: int = 0

    @property
    def acknowledgement(self) -> Acknowledgement:
        rest = ((self.complete + 1, self.height),) if self.complete < self.height else ()
        return Acknowledgement(self.hash, self.height, self.complete, self.missed or rest, self.pruned)

    @classmethod
    def of(cls, log: StoredLog) -> Self:
        height, complete, top = log.served(log.height), log.served(log.complete), log.served(log.top)
        if log.tail_start > top:  # all of its tail is disputed
            top = height
        tail_start = log.tail_start if top > height else min(1, top)
        missed = ((log.received + 1, height),) if log.received < complete else ()
        return cls(
            log.name,
            log.head[:HEAD_HASH_BYTES],
            height,
            complete,
            tail_start,
            top,
            log.refills,
            log.fork,
            log.dropped,
            missed,
            log.pruned,
        )


class Heads(NamedTuple):
    heads: list[Head]


class Listed(NamedTuple):
    """Every shared log has been named once, or found equal. Later heads are news."""


class Settled(NamedTuple):
    """The sender has committed all that it wants of the listed logs, or says why not. Live links say only why not."""

    problem: str | None


class Failed(NamedTuple):
    """The sender is closing the link."""

    reason: str
    may_pass: bool = False  # so a new link is worth trying


class Ranges(NamedTuple):
    """Part of a round of set reconciliation over native logs, in p2panda's messages."""

    revisions: tuple[int, int]  # how many `Interests` the dialler and the listener have sent
    messages: list[RangeMessage]


class Committed(NamedTuple):
    """So many more of the receiver's p2panda entries were new to the sender, and are on its disk."""

    entries: int


class Secret(NamedTuple):
    """The newest secret of the sender's network. Only a node that has joined the sender takes it."""

    secret: bytes
    serial: int  # a later rotation has a higher one
    age_us: int  # since the receiver's secret was retired
    grace: int  # seconds for which older secrets still serve
    barred: tuple[bytes, ...]  # the keys that must not get it


class Carried(NamedTuple):
    """One of p2panda's own messages, which goes in its own bytes."""

    message: P2pandaMessage


_Own = (
    strands.Note
    | sealed.Note
    | Hello
    | Interests
    | Heads
    | Listed
    | Settled
    | Failed
    | Ranges
    | Committed
    | Secret
)
Message = _Own | Carried


def encode(message: Message, packer: Packer | None = None) -> bytes:
    body = codec.encode(message.message) if isinstance(message, Carried) else cbor2.dumps(_items(message))
    if packer and isinstance(message, Hello | Heads | Ranges):
        body = packer.pack(body)
    return varu64.encode(len(body)) + body


class MessageReader:
    def __init__(self, unpacker: Unpacker | None = None) -> None:
        self._buffer, self._unpacker = bytearray(), unpacker

    @property
    def is_between_messages(self) -> bool:
        return not self._buffer

    @property
    def buffered(self) -> int:
        return len(self._buffer)

    def receive(self, data: bytes) -> Iterator[Message]:
        self._buffer += data
        while True:
            try:
                length, start = varu64.decode(self._buffer)
            except varu64.Truncated:
                return
            kind, limit = _type_and_limit(self._buffer[start : start + min(length, _TYPE_BYTES)])
            if length > limit:
                raise Violation("message-too-large", f"a message has {length} bytes; the limit is {limit}")
            if len(self._buffer) < start + length:
                return
            body = bytes(self._buffer[start : start + length])
            del self._buffer[: start + length]
            if self._unpacker and body.startswith(MARK):
                kind, body = None, self._unpacker.unpack(body)
            if kind in codec.TYPES:
                yield Carried(codec.decode(body))
            elif (message := _message(_load(body))) is not None:
                yield message


def _type_and_limit(start: bytearray) -> tuple[int | None, int]:
    try:
        kind = codec.type_of(start)
    except varu64.Truncated:
        return None, MAX_HAVE_BYTES
    except varu64.Malformed:
        return None, MAX_MESSAGE_BYTES
    if kind not in codec.TYPES:
        return kind, next(
            (each.MAX_BYTES for each in (strands, sealed) if kind in each.TYPES), MAX_MESSAGE_BYTES
        )
    return kind, MAX_HAVE_BYTES if kind == codec.HAVE else codec.MAX_MESSAGE_BYTES


def _items(message: _Own) -> list[Any]:
    match message:
        case Hello(is_live, interests, version, features, claim):
            return [
                _HELLO,
                version,
                [*features, *([claim.items] if claim else [])],
                is_live,
                *_interest_items(interests),
            ]
        case Interests():
            return [_INTERESTS, *_interest_items(message)]
        case Heads(heads):
            return [
                _HEADS,
                [
                    [
                        *head.name,
                        *head[1 : None if head.pruned else -1 if head.dropped or head.missed else -3],
                    ]
                    for head in heads
                ],
            ]
        case Listed():
            return [_LISTED]
        case Settled(problem):
            return [_SETTLED, problem and problem[:MAX_TEXT]]
        case Failed(reason, may_pass):
            return [_FAILED, reason[:MAX_TEXT], *([True] if may_pass else [])]
        case Ranges(revisions, ranges):
            return [_RANGES, *revisions, [codec.encode(each) for each in ranges]]
        case Committed(entries):
            return [_COMMITTED, entries]
        case Secret():
            return [_SECRET, *message]
    return strands.items_of(message) if isinstance(message, strands.Note) else sealed.items_of(message)


def _interest_items(interests: Interests) -> list[Any]:
    return [in_order(interests.offers), in_order(interests.wants), *filter(None, [interests.passed_on])]


def _malformed(what: str) -> NoReturn:
    raise Violation("malformed-message", f"the peer sent a malformed {what}")


def _load(body: bytes) -> object:
    # Tags would let a peer make us compile patterns and reduce huge fractions.
    no_tags: dict[int, Any] = defaultdict(lambda: lambda *_: _malformed("message"))
    try:
        return cbor2.loads(body, max_depth=MAX_DEPTH, semantic_decoders=no_tags)
    except cbor2.CBORDecodeError:
        _malformed("message")


def _message(items: object) -> Message | None:
    if not (isinstance(items, list) and items and type(items[0]) is int):
        _malformed("message")
    kind, *fields = items
    match fields:
        case [int(version), [*features], bool(is_live), offers, wants, *rest] if (
            kind == _HELLO and version >= 1
        ):
            known_features = tuple(feature for feature in features if isinstance(feature, str))
            return Hello(is_live, _interests(offers, wants, rest), version, known_features, _claim(features))
        case [offers, wants, *rest] if kind == _INTERESTS:
            return _interests(offers, wants, rest)
        case [[*heads], *_] if kind == _HEADS and len(heads) <= MAX_HEADS:
            return Heads([_head(head) for head in heads])
        case _ if kind == _LISTED:
            return Listed()
        case [str() | None as problem, *_] if kind == _SETTLED:
            return Settled(problem and _text(problem))
        case [str(reason), *rest] if kind == _FAILED:
            return Failed(_text(reason), bool(rest) and rest[0] is True)
        case [int(dialler), int(listener), [*ranges], *_] if kind == _RANGES and len(ranges) <= MAX_RANGES:
            return Ranges((dialler, listener), [_range_message(each) for each in ranges])
        case [int(entries), *_] if kind == _COMMITTED and 0 <= entries <= MAX_SEQ:
            return Committed(entries)
        case [bytes(secret), int(serial), int(age_us), int(grace), [*barred], *_] if kind == _SECRET:
            are_keys = all(isinstance(key, bytes) and len(key) == KEY_BYTES for key in (secret, *barred))
            if (
                are_keys
                and 0 <= serial <= MAX_SERIAL
                and 0 <= age_us <= MAX_SERIAL
                and 0 <= grace <= MAX_GRACE_SECONDS
            ):
                return Secret(secret, serial, age_us, grace, tuple(barred))
    return _malformed(f"message of type {kind}") if _HELLO <= kind <= _SECRET else _later_note(kind, fields)


def _later_note(kind: int, fields: list[Any]) -> strands.Note | sealed.Note | None:
    try:
        note = next((each.note_of(kind, fields) for each in (strands, sealed) if kind in each.TYPES), None)
    except varu64.Malformed:
        _malformed(f"message of type {kind}")
    if isinstance(note, strands.Answer | sealed.Wishes):
        return note._replace(problem=note.problem and _text(note.problem))
    return sealed.Withheld(_text(note.what)) if isinstance(note, sealed.Withheld) else note


def _claim(features: list[Any]) -> sealed.Claim | None:
    try:
        return next((sealed.claim_of(each) for each in features if isinstance(each, list)), None)
    except varu64.Malformed:
        _malformed("claim")


def _range_message(data: object) -> RangeMessage:
    message = codec.decode(data) if isinstance(data, bytes) else None
    return message if isinstance(message, RangeMessage) else _malformed("range")


def _text(text: str) -> str:
    """It ends up in logs and on terminals."""
    return "".join(char if char.isprintable() else "?" for char in text[:MAX_TEXT])


def _interests(offers: object, wants: object, rest: list[Any]) -> Interests:
    topics = rest[0] if rest and isinstance(rest[0], list) else ()
    return Interests(_scopes(offers), _scopes(wants), read_topics(topics))


def _scopes(items: object) -> frozenset[Scope]:
    if not isinstance(items, list) or len(items) > MAX_SCOPES:
        _malformed("list of scopes")
    return frozenset(map(_scope, items))


def _scope(items: object) -> Scope:
    match items:
        case [str() | None as topic, bytes() | None as author, *_] if (
            author is None or len(author) == KEY_BYTES
        ):
            return Scope(topic, author)
    _malformed("scope")


def _head(items: Any) -> Head:
    match items:
        case [bytes(author), str(topic), int(generation), bytes(start), *rest] if len(rest) >= 6:
            head = Head(LogName(author, topic, generation), start, *rest[:6])
            match rest[6:]:
                case [int(dropped), [*missed], *_] if all(type(s) is list and len(s) == 2 for s in missed):
                    head = head._replace(dropped=dropped, missed=tuple(map(tuple, missed)))
            match rest[8:]:
                case [int(pruned), *_] if 0 <= pruned <= MAX_SEQ:
                    head = head._replace(pruned=pruned)
            if _is_sound(head):
                return head
    _malformed("head")


def _is_sound(head: Head) -> bool:
    author, topic, generation = head.name
    numbers = (head.height, head.complete, head.tail_start, head.top, head.refills, head.dropped, generation)
    return (
        all(type(number) is int and 0 <= number <= MAX_SEQ for number in numbers)
        and (head.fork is None or (type(head.fork) is int and head.top < head.fork <= MAX_SEQ))
        and head.complete <= head.height <= head.top
        and head.tail_start <= head.top
        and are_sound(head.missed, head.height)
        and len(head.hash) == (HEAD_HASH_BYTES if head.height else 0)
        and len(author) == KEY_BYTES
        and is_topic(topic)
        and generation <= MAX_GENERATION
    )
