"""A note says how much of a feed its sender holds. None in its place means "I do not replicate this feed"."""

from typing import NamedTuple


class Note(NamedTuple):
    seq: int
    receive: bool  # send me the messages, and not only notes


def encode_note(note: Note | None) -> int:
    """Version 3's number. Its low bit is clear for "receive", as real peers have it."""
    return -1 if note is None else 2 * note.seq + (not note.receive)


def decode_note(number: int) -> Note | None:
    return None if number < 0 else Note(number // 2, number % 2 == 0)
