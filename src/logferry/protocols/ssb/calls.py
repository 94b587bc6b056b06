"""The arguments and items of the calls that replicate feeds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson

from logferry.errors import Violation
from logferry.formats.ssb import ids
from logferry.formats.ssb.messages import MAX_SEQ
from logferry.protocols.ebt import Note, decode_note, encode_note

REPLICATE, CLOCK, HISTORY = "ebt.replicate", "ebt.clock", "createHistoryStream"
REPLICATE_OPTIONS = {"version": 3, "format": "classic"}
MANIFEST = {"manifest": "sync", "whoami": "sync", HISTORY: "source", "ebt": {"replicate": "duplex"}}


class History(NamedTuple):
    feed: bytes
    first: int
    limit: int | None = None
    is_live: bool = False
    wants_old: bool = True
    wants_keys: bool = False
    wants_values: bool = True


def unknown_method(name: str) -> str:
    """JavaScript peers know this very text."""
    return f"method:{name[:100].replace('.', ',')} is not in list of allowed methods"


def replicate_refusal(args: list[Any]) -> str | None:
    match args:
        case [{"version": 3} as options, *_]:
            return (
                None if options.get("format", "classic") == "classic" else "the only format here is classic"
            )
    return "expected ebt.replicate({version: 3})"


def is_message(item: Any) -> bool:
    """Anything else on an EBT stream must be notes."""
    return isinstance(item, dict) and "author" in item


def encode_notes(notes: Mapping[bytes, Note | None]) -> bytes:
    return orjson.dumps({ids.feed_id(feed): encode_note(note) for feed, note in notes.items()})


def decode_notes(item: Any) -> dict[bytes, Note | None]:
    if isinstance(item, dict) and isinstance(item.get("clock"), dict):
        item = item["clock"]
    if not isinstance(item, dict):
        raise Violation("ebt-bad-note", "the peer sent something that is neither a message nor notes")
    notes = {}
    for name, value in item.items():
        if (feed := ids.feed_key(name)) is None:
            raise Violation("ebt-bad-note", f"the peer sent a note on {name[:80]!r}, which is no feed id")
        if (number := _whole(value)) is None or number > 2 * MAX_SEQ + 1:
            raise Violation("ebt-bad-note", f"the peer's note on {name} is not a whole number below 2**31")
        notes[feed] = decode_note(number)
    return notes


def decode_clock(item: Any) -> dict[bytes, int]:
    """The answer to `ebt.clock`, less whatever is not a classic feed."""
    pairs = (
        (ids.feed_key(name), _whole(seq)) for name, seq in (item if isinstance(item, dict) else {}).items()
    )
    return {feed: seq for feed, seq in pairs if feed and seq is not None and 0 <= seq <= MAX_SEQ}


def history_options(
    feed: bytes, first: int, *, is_live: bool = False, only_one: bool = False
) -> dict[str, Any]:
    """Never with a limit of 0 or -1, on which peers differ or hang."""
    options = {"id": ids.feed_id(feed), "seq": first, "live": is_live, "keys": False}
    return options | ({"limit": 1} if only_one else {})


def decode_history(args: list[Any]) -> History | None:
    options = args[0] if args and isinstance(args[0], dict) else {}
    feed = ids.feed_key(options.get("id"))
    first = _whole(options.get("sequence") or options.get("seq") or 1)
    limit = -1 if options.get("limit") is None else _whole(options["limit"])
    if feed is None or first is None or limit is None:
        return None
    old, keys, values = (options.get(name) is not False for name in ("old", "keys", "values"))
    return History(
        feed, max(1, first), None if limit < 0 else limit, bool(options.get("live")), old, keys, values
    )


def _whole(value: Any) -> int | None:
    return int(value) if type(value) in (int, float) and value % 1 == 0 else None
