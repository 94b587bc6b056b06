"""A step of the migration to version 2: moving version 1's untyped bookmarks into tables."""

import logging
import struct
from typing import Any

import orjson

from logferry.store.database import Database
from logferry.store.handovers import Handovers, LastHandover
from logferry.store.presence import Presence, among

_ENDED = (b"", b"running")

logger = logging.getLogger("logferry")


def move(db: Database) -> None:
    """A damaged one must not keep the whole home shut."""
    for name, value in db.execute("SELECT name, CAST(value AS BLOB) FROM bookmarks").fetchall():
        try:
            if value not in _ENDED:
                _move(db, name, value)
        except (ValueError, TypeError, KeyError, struct.error):
            logger.warning("the home's note %r is damaged, and is left out of its upgrade", name)


def _move(db: Database, name: str, value: bytes) -> None:  # noqa: C901 (a case for each name)
    def insert(table: str, *row: object) -> None:
        db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    def set_own(column: str, content: object) -> None:
        db.execute(f"UPDATE own SET {column} = ?", (content,))

    match name.split("/", 2) if name.startswith(("handover/", "receipt/", "lake/")) else name.split(" "):
        case ["retention"]:
            rule = orjson.loads(value)
            insert(
                "retention_rule", rule["hub"] and bytes.fromhex(rule["hub"]), rule["lake"], rule["max_size"]
            )
        case ["handover", way, key]:
            generation, seq, topics = orjson.loads(value)
            Handovers(db).note(
                bytes.fromhex(key), way == "to", LastHandover(generation, seq, frozenset(topics))
            )
            if way == "to":
                Handovers(db).put_in_effect(bytes.fromhex(key), [t for t in topics if _has_dropped(db, t)])
        case ["unrecovered"]:
            for side in value.decode().split():
                insert("unrecovered", side)
        case ["append", topic, path]:
            position = orjson.loads(value[1:])
            insert("source_places", topic, f"since {path}", b"%d" % (position["modified_ns"] - 1))
            if position["offset"]:
                insert("source_places", topic, f"file {path}", _place(path, position))
        case ["lake", "at", place]:
            insert("lakes", place, value.decode())
        case ["lake", manifest_hash] if manifest_hash != "serial":
            serial, through, manifests = struct.unpack(">QQQ", value)
            insert("exports", serial, manifest_hash, through, manifests)
        case ["ssb", "import", job]:
            insert("ssb_imports", job, value)
        case ["members"]:
            for row in orjson.loads(value):
                insert("members", *row[:5])
        case ["receipt", "taken", key]:
            query = (
                "UPDATE peers SET receipt_serial = ?1, linked_us = seen_us * (seen_us != ?1) WHERE key = ?2"
            )
            db.execute(query, (int.from_bytes(value), bytes.fromhex(key)))
        case ["receipt", "written"]:
            set_own("receipt_serial", int.from_bytes(value))
        case ["gossip", "generation"]:
            set_own("gossip_generation", int.from_bytes(value))
        case ["address"]:
            set_own("address", value.decode())
        case ["checkpointed"]:
            set_own("checkpoint_time", *struct.unpack(">d", value))
        case ["ssb-stopped"]:
            set_own("ssb_stop", value)


def _place(path: str, position: dict[str, Any]) -> bytes:
    """How far `append --new` had read a file, as `sources` keeps that now."""
    head, end = (position["head_end"], position["head"]), position["offset"]
    place = {key: position[key] for key in ("start", "line", "inode")} | {
        "fingerprint": position["head"],
        "head": head,
        "opening": head,
        "tail": (end, position["tail"]),
        "anchors": [(3, position["anchor_size"], position["anchor"])] if position["anchor_size"] else [],
        "floor": end,
        "memory": position["table"],
        "path": path,
        "time": position["modified_ns"] / 1e9,
    }
    return orjson.dumps(place)


def _has_dropped(db: Database, topic: str) -> bool:
    query = f"""SELECT 1 FROM logs CROSS JOIN entries ON log = logs.id
        WHERE format = 'bamboo' AND topic = ? AND {among(Presence.DROPPED)} LIMIT 1"""
    return bool(db.execute(query, (topic,)).fetchall())
