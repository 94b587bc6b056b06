"""Publishing what a lake lacks of a home."""

import fcntl
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from logferry.errors import HomeError, LakeError
from logferry.formats import bamboo
from logferry.formats.bamboo import Entry
from logferry.formats.foreign import Format
from logferry.formats.keys import KeyPair
from logferry.formats.ssb.messages import Message
from logferry.formats.topics import LogName
from logferry.lake import feeds, marker, p2panda, published, segments  # marker says which extra is missing
from logferry.lake.folder import Folder, Location
from logferry.lake.manifests import Span
from logferry.lake.published import ForeignRows, Writer
from logferry.lake.segments import Row
from logferry.store import Store
from logferry.store.entries import Stored
from logferry.store.files import read_piece
from logferry.store.foreign import Conflict
from logferry.store.logs import StoredProof
from logferry.store.presence import Presence

ROUND_BYTES = 16 << 20  # of entries and payloads, for one manifest
ROUND_MARKS = 4096  # of fork proofs, and of tombstones
ROUND_CONFLICTS = 256  # of SSB's fork proofs, which hold whole messages

logger = logging.getLogger("logferry")


class _Round(NamedTuple):
    rows: dict[str, list[Row]]  # by topic
    tombstones: dict[str, list[Span]]
    stored: list[Stored]
    through: int


def export(
    store: Store, key: KeyPair, lake: Location, progress: Callable[[int, int], None] | None = None
) -> int:
    """Publish all that the home held when this began, and the lake lacks. Returns the number of rows."""
    folder = marker.create_lake(lake)
    native = _export_native(store, key, folder, progress)
    return native + p2panda.export(store, key, folder, partial(_one_at_a_time, store.home))


def _export_native(
    store: Store, key: KeyPair, folder: Folder, progress: Callable[[int, int], None] | None
) -> int:
    with store.snapshot():
        through = published.last_exported(store, folder)
        if through is not None and not _has_news(store, through):
            return 0
    with _one_at_a_time(store.home):
        with store.snapshot():
            goal = store.last_arrival()
        writer = Writer(store, key, folder)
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
    logs = store.logs
    return bool(
        store.entries.page_after(arrival, 1)
        or logs.proofs_after(arrival, 1)
        or logs.tombstones_after(arrival, 1)
        or list(store.ssb.forked_after(arrival))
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
    proofs = store.logs.proofs_after(after, ROUND_MARKS)
    tombstones = store.logs.tombstones_after(after, ROUND_MARKS)
    ends = [store.last_arrival()]
    ends += [marks[-1].arrival for marks in (proofs, tombstones) if len(marks) == ROUND_MARKS]
    conflicts = list(islice(store.ssb.proofs_between(after, ends[0]), ROUND_CONFLICTS))
    ends += [conflicts[-1][0]] if len(conflicts) == ROUND_CONFLICTS else []
    if page and store.entries.page_after(page[-1].arrival, 1):
        ends.append(page[-1].arrival)
    through = min(ends)

    name_of = cache(lambda log: store.logs.by_id(log).name)
    is_native = cache(lambda log: isinstance(store.logs.name_of(log), LogName))
    batch = _Round(defaultdict(list), defaultdict(list), [s for s in page if s.arrival <= through], through)
    for stored in (stored for stored in batch.stored if is_native(stored.log)):
        name, entry = name_of(stored.log), bamboo.decode(stored.encoded)
        batch.rows[name.topic].append(Row(name.generation, entry, stored.received_us, stored.payload))
    for proof in (proof for proof in proofs if proof.arrival <= through):
        name = name_of(proof.log)
        for entry in _known_only_from(store, proof):
            batch.rows[name.topic].append(Row(name.generation, entry, proof.received_us, None))
    if messages := list(_feed_rows(store, batch.stored, [each for each in conflicts if each[0] <= through])):
        batch.rows[feeds.TOPIC] = messages
    for mark in (mark for mark in tombstones if mark.arrival <= through):
        name = name_of(mark.log)
        batch.tombstones[name.topic].append(Span(name.author.hex(), name.generation, mark.first, mark.last))
    return batch


def _feed_rows(
    store: Store, page: list[Stored], conflicts: list[tuple[int, int, Conflict[Message], int]]
) -> Iterator[Row]:
    """A message is all in its entry, so its payload is empty."""
    is_feed = cache(lambda log: store.logs.name_of(log).format.name == Format.SSB)
    for stored in page:
        if is_feed(stored.log):
            yield Row(0, feeds.decode(stored.encoded), stored.received_us, b"")
    for _, log, proof, received_us in conflicts:
        for message in (proof.first, proof.second):
            if store.entries.encoded(log, message.seq) != message.encoded:
                yield Row(0, feeds.entry_of(message), received_us, b"")


def _known_only_from(store: Store, stored: StoredProof) -> list[Entry]:
    """The entries of a proof that are exported neither as held entries nor with an earlier proof."""
    earlier = [other.proof for other in store.logs.proofs_of(stored.log) if other.arrival < stored.arrival]
    return [
        entry
        for entry in (stored.proof.first, stored.proof.second)
        if store.entries.get(stored.log, entry.seq) != entry
        and not any(entry in (proof.first, proof.second) for proof in earlier)
    ]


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
