"""The notes by which a link settles who reads and moves envelopes, and the items of each."""

from enum import IntEnum
from typing import Any, NamedTuple

from logferry.formats import envelopes
from logferry.formats.envelopes import ID_BYTES, Opened
from logferry.formats.keys import KEY_BYTES
from logferry.formats.reading_keys import MAX_SERIAL, PROOF_BYTES, ReadingKey
from logferry.formats.varu64 import Malformed
from logferry.replica.readers import MAX_OLD_KEYS
from logferry.store.logs import MAX_SEQ

MAX_OFFERED = 512
MAX_BARRED = 30_000  # what fits one note
MAX_BYTES = envelopes.MAX_BYTES + 64
FOUNDER_BYTES = 4
KEY, WITHHELD, IDS, WISHES, PARCEL = TYPES = range(76, 81)


class Claim(NamedTuple):
    """In Hello, among the features. A peer that has none is logferry 0.1."""

    founder: bytes = b""  # the start of its key; empty if none is known
    serial: int = 0  # of the newest reading key that the sender knows
    proof: bytes = b""  # of a reading key's secret

    @property
    def items(self) -> list[Any]:
        return list(self[: 3 if self.proof else 2 if self.serial else 1])


class Key(NamedTuple):
    """The sender's newest reading key and its proof; for a reader that stays one, also the secrets."""

    key: ReadingKey
    proof: bytes
    secrets: list[tuple[ReadingKey, bytes]]
    barred: list[bytes]  # the keys that those must not be handed on to


class Withheld(NamedTuple):
    """The sender has logs of something that the receiver follows, and the receiver may read none of them."""

    what: str


class Ids(NamedTuple):
    """With none, the sender has no more to offer for now."""

    ids: list[bytes]
    words: list[Opened]  # news of envelopes that have crossed this link


class Wish(IntEnum):
    DECLINED = 0
    WANTED = 1
    HELD = 2


class Wishes(NamedTuple):
    """One for each id. All that came before those is on the sender's disk, or was refused."""

    wishes: list[Wish | Opened]
    stored: int  # entries, since the last such note
    problem: str | None
    has_more: bool  # so `Ids` will follow


class Parcel(NamedTuple):
    envelope: bytes


Note = Key | Withheld | Ids | Wishes | Parcel


def items_of(note: Note) -> list[Any]:
    match note:
        case Key(key, proof, secrets, barred):
            held = [[each.encode(), secret] for each, secret in secrets]
            return [KEY, key.encode(), proof, held, b"".join(barred)]
        case Ids(ids, words):
            return [IDS, b"".join(ids), [word.encode() for word in words]]
        case Wishes(wishes):
            items = [each.encode() if isinstance(each, Opened) else int(each) for each in wishes]
            return [WISHES, items, *note[1:]]
    return [WITHHELD if isinstance(note, Withheld) else PARCEL, *note]


def claim_of(items: list[Any]) -> Claim:
    """Raises `Malformed`."""
    claim = Claim(*items[:3])
    is_typed = (type(claim.founder), type(claim.serial), type(claim.proof)) == (bytes, int, bytes)
    if not (is_typed and 0 <= claim.serial <= MAX_SERIAL and len(claim.proof) in (0, PROOF_BYTES)):
        raise Malformed("claim")
    return claim


def note_of(kind: int, fields: list[Any]) -> Note:
    """Raises `Malformed`."""
    match fields:
        case [bytes(key), bytes(proof), [*secrets], bytes(barred), *_] if (
            kind == KEY and len(secrets) <= 1 + MAX_OLD_KEYS and len(barred) % KEY_BYTES == 0
        ):
            return Key(
                ReadingKey.read(key)[0],
                claim_of([b"", 0, proof]).proof,
                list(map(_secret, secrets)),
                [barred[at : at + KEY_BYTES] for at in range(0, len(barred), KEY_BYTES)],
            )
        case [str(what), *_] if kind == WITHHELD:
            return Withheld(what)
        case [bytes(ids), [*words], *_] if (
            kind == IDS and max(len(ids) / ID_BYTES, len(words)) <= MAX_OFFERED
        ):
            return Ids(
                [ids[at : at + ID_BYTES] for at in range(0, len(ids), ID_BYTES)], list(map(_word, words))
            )
        case [[*wishes], int(stored), str() | None as problem, bool(has_more), *_] if (
            kind == WISHES and len(wishes) <= MAX_OFFERED and 0 <= stored <= MAX_SEQ
        ):
            return Wishes(
                [Wish(each) if each in (0, 1, 2) else _word(each) for each in wishes],
                stored,
                problem,
                has_more,
            )
        case [bytes(envelope), *_] if kind == PARCEL:
            return Parcel(envelope)
    raise Malformed("note")


def _word(item: object) -> Opened:
    if not isinstance(item, bytes):
        raise Malformed("word")
    return Opened.decode(item)


def _secret(items: object) -> tuple[ReadingKey, bytes]:
    match items:
        case [bytes(encoded), bytes(secret), *_] if (key := ReadingKey.read(encoded)[0]).is_opened_by(secret):
            return key, secret
    raise Malformed("secret")
