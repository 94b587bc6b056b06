"""The three notes by which strands move, and the items of each."""

from typing import Any, NamedTuple

from logferry.formats import bamboo
from logferry.formats.keys import KEY_BYTES
from logferry.formats.topics import MAX_GENERATION, LogName, is_topic
from logferry.formats.varu64 import Malformed
from logferry.replica import Arrival, Piece
from logferry.replica.acknowledgements import are_sound
from logferry.replica.strands import HASH_BYTES, MAX_WORDS, Word
from logferry.store.entries import MAX_INLINE_BYTES
from logferry.store.logs import MAX_SEQ

STRANDS = "strands"  # a feature: only where both sides name it are these notes sent
MAX_OFFERED = 32
MAX_BYTES = 512 << 10
OFFER, ANSWER, DELIVERY = TYPES = range(73, 76)


class Offer(NamedTuple):
    strands: list[tuple[LogName, Word]]


class Reply(NamedTuple):
    """On one strand: the part that is wanted, which may be empty, and what is held."""

    first: int
    last: int
    max_size: int
    words: list[Word]


class Answer(NamedTuple):
    """All that came before the offer is on the sender's disk, or was refused."""

    replies: list[Reply]
    stored: int  # new entries, since the last answer
    problem: str | None


class Delivery(NamedTuple):
    name: LogName
    arrivals: list[Arrival]


Note = Offer | Answer | Delivery


def items_of(note: Note) -> list[Any]:
    match note:
        case Offer(strands):
            return [OFFER, [[*name, *word[:3]] for name, word in strands]]
        case Answer():
            return [ANSWER, *note]
        case Delivery(name, arrivals):
            return [DELIVERY, *name, [[entry.encoded, payload] for entry, payload in arrivals]]


def note_of(kind: int, fields: list[Any]) -> Note:
    """Raises `Malformed`."""
    match fields:
        case [[*strands], *_] if kind == OFFER and len(strands) <= MAX_OFFERED:
            return Offer([(_name(each), _word([*each[3:6], [], 0])) for each in strands])
        case [[*replies], int(stored), str() | None as problem, *_] if kind == ANSWER and _are_counts(stored):
            return Answer([_reply(each) for each in replies[: MAX_OFFERED + 1]], stored, problem)
        case [_, _, _, [*arrivals], *_] if kind == DELIVERY:
            return Delivery(_name(fields), [_arrival(each) for each in arrivals])
    raise Malformed("note")


def _are_counts(*numbers: object) -> bool:
    return all(type(number) is int and 0 <= number <= MAX_SEQ for number in numbers)


def _name(items: Any) -> LogName:
    match items:
        case [bytes(author), str(topic), int(generation), *_] if (
            len(author) == KEY_BYTES and is_topic(topic) and 0 <= generation <= MAX_GENERATION
        ):
            return LogName(author, topic, generation)
    raise Malformed("name")


def _word(items: Any) -> Word:
    match items:
        case [first, last, bytes(start), [*missed], offset, *_] if (
            _are_counts(first, last, offset)
            and 1 <= first <= last
            and len(start) == HASH_BYTES
            and all(type(span) is list and len(span) == 2 for span in missed)
            and are_sound(spans := tuple(map(tuple, missed)), last)
        ):
            return Word(first, last, start, spans, offset)
    raise Malformed("strand")


def _reply(items: Any) -> Reply:
    match items:
        case [first, last, size, [*words], *_] if _are_counts(first, last, size) and len(words) <= MAX_WORDS:
            return Reply(first, last, size, [_word(each) for each in words])
    raise Malformed("reply")


def _arrival(items: Any) -> Arrival:
    match items:
        case [bytes(encoded), bytes() | None as payload, *_]:
            return Arrival(bamboo.decode(encoded), payload)
        case [bytes(encoded), [offset, bytes(data), *_], *_] if _are_counts(offset):
            if (entry := bamboo.decode(encoded)).size > MAX_INLINE_BYTES:
                return Arrival(entry, Piece(offset, data))
    raise Malformed("entry")
