"""Signing new entries onto the node's own logs."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from logferry.errors import InputError
from logferry.formats import bamboo, batches
from logferry.formats.bamboo import Entry, LinkTargets
from logferry.formats.keys import KeyPair
from logferry.replica.arrivals import Arrival, Arrivals, Checked, Piece, Verdict
from logferry.replica.generations import current_log
from logferry.replica.ingest import ingest
from logferry.replica.recovery import check_recovered, damaged_own
from logferry.store import Store
from logferry.store.entries import MAX_INLINE_BYTES
from logferry.store.files import pieces_of
from logferry.store.own import Side

_FLUSH_BYTES = 1 << 20


class Author:
    """Appends to one topic. It lives inside one transaction, whose lock keeps every other writer away."""

    def __init__(self, store: Store, key: KeyPair, topic: str, now: float) -> None:
        check_recovered(store, Side.NATIVE)
        self._store, self._key, self._now = store, key, now
        self.name, log = current_log(store, key.public, topic, now)
        hole = store.damage.last_hole(log.id) if log else None
        if log and hole and hole.last > log.top and not hole.is_given_up:
            raise damaged_own(self.name, hole.last)
        if log and (unrecorded := store.entries.first_held(log.id, log.top + 1)):
            raise damaged_own(self.name, unrecorded)
        if log and (log.ended or (hole and hole.is_given_up)):
            self.name, log = log.name._replace(generation=log.name.generation + 1), None
        self.seq = log.top if log else 0
        self._log = self.name.key
        self._targets = LinkTargets(self._stored_hash)
        self._unstored: list[Arrival] = []
        self._unstored_bytes = 0

    def extend(
        self,
        payloads: Iterable[bytes | Path],
        on_stored: Callable[[int], None] | None = None,
        batch: bool = False,
    ) -> range:
        """Return the new sequence numbers. `on_stored` hears how many records are done so far."""
        first, done = self.seq + 1, 0
        for run in _in_runs(payloads, 0 if batch else bamboo.MAX_ENTRY_BYTES):
            if isinstance(run, Path):
                self._append_file(run)
            elif batch and batches.fits(run):
                self.add_batch(batches.Batch(run))
            else:
                self._append_run([self._plain(seq, payload) for seq, payload in enumerate(run, self.seq + 1)])
            self._flush()
            done += 1 if isinstance(run, Path) else len(run)
            if on_stored:
                on_stored(done)
        return range(first, self.seq + 1)

    def add_batch(self, batch: batches.Batch) -> None:
        self._append_run([batches.mark(self._log, self.seq + 1) + batches.pack(batch)])
        self._flush()

    def _plain(self, seq: int, payload: bytes) -> bytes:
        """A record that would pass for a batch goes inside one."""
        if not batches.is_batch(self._log, seq, payload):
            return payload
        if not batches.fits([payload]):
            raise _like_a_batch()
        return batches.mark(self._log, seq) + batches.pack(batches.Batch([payload]))

    def end(self) -> int:
        """Close the log for good with an empty entry, and return that entry's number."""
        self._queue(Arrival(self._sign(0, bamboo.digest(b""), is_end=True), b""), 0)
        self._flush()
        return self.seq

    def _append_run(self, payloads: list[bytes]) -> None:
        if not self.seq:
            first = payloads.pop(0)
            self._unstored.append(Arrival(self._sign(len(first), bamboo.digest(first)), first))
        parts = zip(map(bamboo.unsigned_tail, payloads), payloads, strict=True)
        self._unstored += map(
            Arrival._make, self._targets.extend(self._log, self.seq + 1, parts, self._key.sign)
        )
        self.seq += len(payloads)

    def _append_file(self, path: Path) -> None:
        if batches.is_batch(self._log, self.seq + 1, next(pieces_of(path), b"")):
            if path.stat().st_size > batches.MAX_OPENED_BYTES:
                raise _like_a_batch()
            self.add_batch(batches.Batch([path.read_bytes()]))
            return
        size, payload_hash = bamboo.measure(pieces_of(path))
        entry = self._sign(size, payload_hash)
        if size <= MAX_INLINE_BYTES:
            payload = next(pieces_of(path), b"")[:size]
            is_unchanged = entry.matches(payload)
            self._queue(Arrival(entry, payload), size)
        else:
            offset = 0
            for data in pieces_of(path):
                if piece := data[: size - offset]:
                    self._queue(Arrival(entry, Piece(offset, piece)), len(piece))
                    offset += len(piece)
            is_unchanged = offset == size
        if not is_unchanged:
            raise InputError(f"{path} changed while it was read; nothing was appended")

    def _sign(self, size: int, payload_hash: bytes, *, is_end: bool = False) -> Entry:
        self.seq += 1
        entry = bamboo.assemble(
            self._log, self.seq, self._targets.hash_of, size, payload_hash, is_end, self._key.sign
        )
        self._targets.add(entry)
        return entry

    def _stored_hash(self, seq: int) -> bytes:
        log = self._store.logs.get(self._log)
        entry = self._store.entries.get(log.id, seq) if log else None
        if entry is None or entry.seq != seq or not entry.is_signed():  # a link to it would be a fork
            raise damaged_own(self.name, seq)
        return entry.hash

    def _queue(self, arrival: Arrival, size: int) -> None:
        self._unstored.append(arrival)
        self._unstored_bytes += size + bamboo.MAX_ENTRY_BYTES
        if self._unstored_bytes >= _FLUSH_BYTES:
            self._flush()

    def _flush(self) -> None:
        batch = Arrivals(self.name, self._unstored, asked_for=True)
        self._unstored, self._unstored_bytes = [], 0
        outcomes = ingest(self._store, self._key.public, Checked(batch, {}), self._now)
        for (entry, _), outcome in zip(batch.arrivals, outcomes, strict=True):
            if outcome.verdict not in (Verdict.STORED, Verdict.PART, Verdict.FILLED):
                raise InputError(f"nothing was appended: entry {entry.seq} was refused, as {outcome.reason}")


def _like_a_batch() -> InputError:
    return InputError("nothing was appended: a large payload begins with the mark of a batch, and is none")


def _in_runs(payloads: Iterable[bytes | Path], overhead: int) -> Iterator[list[bytes] | Path]:
    for is_file, group in groupby(payloads, lambda payload: isinstance(payload, Path)):
        run: Any = group
        yield from run if is_file else batches.in_batches(run, overhead)
