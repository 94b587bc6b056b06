"""Publishing what a lake lacks of a home."""

import fcntl
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from logferry.errors import HomeError, LakeError
from logferry.formats.keys import KeyPair
from logferry.lake import marker, published, segments  # marker says which extra is missing
from logferry.lake.folder import Folder, Location
from logferry.lake.logs import LogPath
from logferry.lake.manifests import Span
from logferry.lake.published import ForeignRows, Writer
from logferry.lake.segments import Row
from logferry.store import Store
from logferry.store.entries import Stored
from logferry.store.files import read_piece
from logferry.store.presence import Presence

ROUND_BYTES = 16 << 20  # of entries and payloads, for one manifest
ROUND_MARKS = 4096  # of fork proofs, and of tombstones

logger = logging.getLogger("logferry")


class _Round(NamedTuple):
    rows: dict[str, list[Row]]  # by topic
    tombstones: dict[str, list[Span]]
    stored: list[Stored]
    through: int


def export(
    store: Store,
    key: KeyPair,
    lake: Location,
    progress: Callable[[int, int], None] | None = None,
    founder: bytes | None = None,
) -> int:
    """Publish all that the home held when this began, and the lake lacks. Returns the number of rows."""
    folder = marker.create_lake(lake, founder)
    with store.snapshot():
        through = published.last_exported(store, folder)
        if through is not None and not _has_news(store, through):
            return 0
    with _one_at_a_time(store.home):
        with store.snapshot():
            goal = store.last_arrival()
        writer = Writer(store, key, folder, founder)
        with store.snapshot():
            if not _has_news(store, writer.through):
                return 0
            total = store.entries.count_after(writer.through)
        exported = done = 0
        with published.foreign_rows(store.home, folder, writer.foreign) as foreign:
            while writer.through < goal:
                rows, entries = _publish_round(store, folder, writer, foreign)
                exported, done = exported + rows, done + entries
                if progress:
                    progress(done, max(done, total))
        return exported


def _has_news(store: Store, arrival: int) -> bool:
    return bool(
        store.entries.page_after(arrival, 1)
        or store.exports.proofs_after(arrival, 1, 1)
        or store.logs.tombstones_after(arrival, 1)
    )


def _publish_round(store: Store, lake: Folder, writer: Writer, foreign: ForeignRows) -> tuple[int, int]:
    """Returns the number of rows published, and of stored entries passed."""
    with store.snapshot():
        batch = _read_round(store, writer.through)
    written = []
    try:
        for topic, rows in batch.rows.items():
            if lacking := [_inlined(row) for row in rows if not foreign.covers(row)]:
                written.append(segments.write(lake, writer.hub, topic, lacking))
    except (HomeError, LakeError):
        if _was_forgotten_meanwhile(store, batch.stored):
            return 0, 0
        raise
    if written and (dropped := sum(stored.presence == Presence.DROPPED for stored in batch.stored)):
        logger.warning("%s does not get %d payloads from this home, which has dropped them", lake, dropped)
    writer.publish(written, batch.tombstones, batch.through)
    return sum(segment.rows for segment in written), len(batch.stored)


def _read_round(store: Store, after: int) -> _Round:
    page = store.entries.page_after(after, ROUND_BYTES)
    proofs = store.exports.proofs_after(after, ROUND_MARKS, ROUND_BYTES)
    tombstones = store.logs.tombstones_after(after, ROUND_MARKS)
    ends = [store.last_arrival()]
    if page and store.entries.page_after(page[-1].arrival, 1):
        ends.append(page[-1].arrival)
    if proofs and store.exports.proofs_after(proofs[-1].arrival, 1, 1):
        ends.append(proofs[-1].arrival)
    if len(tombstones) == ROUND_MARKS:
        ends.append(tombstones[-1].arrival)
    through = min(ends)

    name_of = cache(store.logs.name_of)
    path_of = cache(lambda log: LogPath.of(name_of(log)))
    batch = _Round(defaultdict(list), defaultdict(list), [s for s in page if s.arrival <= through], through)

    def row_of(log: int, encoded: bytes, received_us: int, payload: bytes | Path | None) -> Row:
        format = name_of(log).format
        return Row(
            path_of(log).number, format.decode(encoded), received_us, payload if format.has_payloads else b""
        )

    for stored in batch.stored:
        row = row_of(stored.log, stored.encoded, stored.received_us, stored.payload)
        batch.rows[path_of(stored.log).topic].append(row)
    for proof in (proof for proof in proofs if proof.arrival <= through):
        for encoded, payload in proof.entries:
            row = row_of(proof.log, encoded, proof.received_us, payload)
            if not store.exports.holds(proof.log, row.entry.seq, encoded):
                batch.rows[path_of(proof.log).topic].append(row)
    for mark in (mark for mark in tombstones if mark.arrival <= through):
        topic, author, number = path_of(mark.log)
        batch.tombstones[topic].append(Span(author, number, mark.first, mark.last))
    return batch


def _inlined(row: Row) -> Row:
    if not isinstance(row.payload, Path):
        return row
    # Of a large file only the last byte: enough to see that it is there, and whole.
    start = 0 if row.entry.size <= segments.MAX_INLINE_BYTES else row.entry.size - 1
    if (data := read_piece(row.payload, start, row.entry.size - start)) is None:
        raise HomeError(f"the payload file {row.payload} is missing")
    return row if start else row._replace(payload=data)


def _was_forgotten_meanwhile(store: Store, page: list[Stored]) -> bool:
    with store.snapshot():
        files = (stored for stored in page if isinstance(stored.payload, Path))
        return any(store.entries.presence(stored.log, stored.seq) != stored.presence for stored in files)


@contextmanager
def _one_at_a_time(home: Path) -> Iterator[None]:
    try:
        lock = (home / "export.lock").open("ab")
    except OSError as error:
        raise HomeError(f"cannot use the home {home}: {error}") from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
