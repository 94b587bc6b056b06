"""What a node says of itself, as JSON entries in its topic `checkpoints`: heads, blocks, handovers, losses."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import orjson

from logferry.formats import registry

TOPIC = "checkpoints"
MAX_STATEMENT_BYTES = 16 << 20  # about 60,000 heads

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class Head(NamedTuple):
    """The newest entry of one of an author's logs."""

    format: str
    log_id: int
    topic: str  # p2panda's schema id; empty for SSB
    seq: int
    hash: bytes


class Checkpoint(NamedTuple):
    """At this time by my clock, these were the heads of all my other logs."""

    time_us: int
    heads: tuple[Head, ...]


class Block(NamedTuple):
    """Of `key`'s logs, only what leads up to these heads stands."""

    time_us: int
    key: bytes
    heads: tuple[Head, ...]


class Unblock(NamedTuple):
    time_us: int
    key: bytes


class Hub(NamedTuple):
    """Of a founder: `key` is a hub of my network, while I do not block it."""

    time_us: int
    key: bytes


class Handover(NamedTuple):
    """I count on `key` to keep other authors' payloads of these topics. This replaces my last one to it."""

    time_us: int
    key: bytes
    topics: tuple[str, ...]


class Loss(NamedTuple):
    """Of my own native log, these were destroyed here, and no peer had them. Spans include both ends."""

    time_us: int
    topic: str
    generation: int
    payloads: tuple[tuple[int, int], ...]  # their entries are held
    entries: tuple[tuple[int, int], ...]


Statement = Checkpoint | Block | Unblock | Hub | Handover | Loss


def encode(statement: Statement) -> bytes:
    time = (_EPOCH + statement.time_us * _MICROSECOND).isoformat(timespec="microseconds")
    record: dict[str, object] = {"kind": type(statement).__name__.lower(), "time": time}
    if isinstance(statement, Loss):
        return orjson.dumps(record | dict(zip(Loss._fields[1:], statement[1:], strict=True)))
    if not isinstance(statement, Checkpoint):
        record["key"] = statement.key.hex()
    if isinstance(statement, Handover):
        record["topics"] = statement.topics
    elif not isinstance(statement, Unblock | Hub):
        # A log id has 64 bits, which many JSON readers would round.
        record["heads"] = [
            head._asdict() | {"log_id": str(head.log_id), "hash": head.hash.hex()} for head in statement.heads
        ]
    return orjson.dumps(record)


def decode(payload: bytes) -> Statement | None:
    """None for anything else, such as a kind that a later release adds."""
    if len(payload) > MAX_STATEMENT_BYTES:
        return None
    try:
        record = orjson.loads(payload)
        time_us = (datetime.fromisoformat(record["time"]) - _EPOCH) // _MICROSECOND
        match record["kind"]:
            case "checkpoint":
                return Checkpoint(time_us, _heads(record["heads"]))
            case "block":
                return Block(time_us, _key(record["key"]), _heads(record["heads"]))
            case "unblock":
                return Unblock(time_us, _key(record["key"]))
            case "hub":
                return Hub(time_us, _key(record["key"]))
            case "handover":
                return Handover(time_us, _key(record["key"]), _topics(record["topics"]))
            case "loss" if type(record["topic"]) is str and type(record["generation"]) is int:
                spans = _spans(record["payloads"]), _spans(record["entries"])
                return Loss(time_us, record["topic"], record["generation"], *spans)
    except (KeyError, TypeError, ValueError):
        pass
    return None


def _key(text: str) -> bytes:
    if len(key := bytes.fromhex(text)) != 32:
        raise ValueError
    return key


def _topics(topics: Any) -> tuple[str, ...]:
    if type(topics) is not list or not all(type(topic) is str for topic in topics):
        raise ValueError
    return tuple(topics)


def _spans(items: Any) -> tuple[tuple[int, int], ...]:
    spans = tuple((first, last) for first, last in items)
    if not all(type(first) is type(last) is int and 0 < first <= last < 2**63 for first, last in spans):
        raise ValueError
    return spans


def _heads(records: Iterable[Any]) -> tuple[Head, ...]:
    heads = tuple(
        Head(r["format"], int(r["log_id"], 10), r["topic"], r["seq"], bytes.fromhex(r["hash"]))
        for r in records
    )
    if not all(_is_sound(head) for head in heads):
        raise ValueError
    return heads


def _is_sound(head: Head) -> bool:
    is_typed = head.format in registry.MODULES and type(head.seq) is int and isinstance(head.topic, str)
    return is_typed and 0 < head.seq < 2**63 and 0 <= head.log_id < 2**64
