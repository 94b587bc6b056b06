"""Writing one batch's entries and payloads into one branch of a native log. `bamboo.py` decides which may go where."""

from typing import NamedTuple

from logferry.formats.bamboo import Entry
from logferry.replica.arrivals import Arrivals, Outcome, Piece, Verdict
from logferry.replica.heights import settle
from logferry.replica.parts import add_piece, discard_spare
from logferry.replica.quotas import Allowance
from logferry.store import Store
from logferry.store.entries import MAX_INLINE_BYTES
from logferry.store.logs import StoredLog
from logferry.store.presence import Presence

STORED = Outcome(Verdict.STORED)
DUPLICATE = Outcome(Verdict.DUPLICATE)


class Terms(NamedTuple):
    """What holds for a batch on every branch."""

    batch: Arrivals
    now_us: int
    tombstones: list[range]
    allowance: Allowance | None


class BranchWriter:
    """New rows are gathered, and written together."""

    def __init__(self, store: Store, log: StoredLog, terms: Terms) -> None:
        batch, self._now_us, self._tombstones, self._allowance = terms
        self._store = store
        self.log = log  # its id is 0 until something of it is kept
        self._source = batch.source
        self._is_fetched = batch.asked_for and bool(batch.source)
        self._known: dict[int, Entry] = {}
        self._unwritten: list[tuple[Entry, Presence, bytes | None]] = []
        self._added: list[Entry] = []
        self._changed = False

    def keep(self, entry: Entry, payload: bytes | Piece | None) -> Outcome:
        """The entry's place must be vacant, or its own."""
        if isinstance(payload, bytes) and entry.size > MAX_INLINE_BYTES:
            payload = Piece(0, payload)
        if self._entry(entry.seq) is not None:
            return DUPLICATE if payload is None else self._fill(entry, payload)
        if refusal := self._spend(entry, payload, is_new=True):
            return refusal
        self._add(entry, payload if isinstance(payload, bytes) else None)
        if (
            isinstance(payload, Piece)
            and (filled := self._fill(entry, payload, is_paid=True)).verdict is Verdict.INVALID
        ):
            return filled
        return STORED

    def finish(self) -> bool:
        """Whether anything has changed."""
        if not self._changed:
            return False
        self.write()
        settle(self._store, self.log)
        if self._store.damage.any_in(self.log.id):
            from logferry.replica.repairs import reattach

            reattach(self._store, self.log.id, self._added)
        return True

    def _spend(self, entry: Entry, payload: bytes | Piece | None, is_new: bool) -> Outcome | None:
        if self._allowance is None:
            return None
        size, to_come = len(entry.encoded) if is_new else 0, 0
        if isinstance(payload, Piece):
            parts = self._store.files.parts(self.log.id, entry.seq)
            is_short = not self._allowance.has_room(entry.log.author, entry.size)
            freed = discard_spare(self._store.files, parts, self._source) if is_short else 0
            kept = sum(part.length for part in parts) - freed  # the whole payload will replace these
            size, to_come, payload = size - freed, entry.size - kept - len(payload.data), payload.data
        return self._allowance.spend(entry.log.author, size + len(payload or b""), to_come)

    def _entry(self, seq: int) -> Entry | None:
        entry = self._known.get(seq)
        if entry is None and seq <= self.log.top and (entry := self._store.entries.get(self.log.id, seq)):
            self._known[seq] = entry
        return entry

    def _add(self, entry: Entry, data: bytes | None) -> None:
        self._touch()
        log = self.log
        if self._tombstones and any(entry.seq in span for span in self._tombstones):
            self._unwritten.append((entry, Presence.UNSEEN, None))
            log.unseen = min(log.unseen or entry.seq, entry.seq)
        else:
            self._unwritten.append((entry, Presence.ABSENT if data is None else Presence.INLINE, data))
        self._count(entry)

    def _count(self, entry: Entry) -> None:
        log = self.log
        self._known[entry.seq] = entry
        log.held += 1
        if entry.seq < log.top:
            log.refills += 1
            log.dropped = min(log.dropped, entry.seq - 1)
            return
        if entry.seq > log.top + 1:
            log.tail_start = entry.seq
        log.top, log.ended = entry.seq, entry.is_end

    def _fill(self, entry: Entry, payload: bytes | Piece, is_paid: bool = False) -> Outcome:
        self.write()
        store, log = self._store, self.log
        presence = store.entries.presence(log.id, entry.seq)
        if not (presence is Presence.ABSENT or (presence is Presence.DROPPED and self._is_fetched)):
            return DUPLICATE
        if not is_paid and (refusal := self._spend(entry, payload, is_new=False)):
            return refusal
        self._touch()
        log.dropped = min(log.dropped, entry.seq - 1)
        log.refills += 1
        if isinstance(payload, bytes):
            store.entries.fill(log.id, entry.seq, payload, store.reserve_arrivals(), self._now_us)
            return Outcome(Verdict.FILLED)
        outcome = add_piece(store.files, log.id, entry, payload, self._source)
        if outcome.verdict is Verdict.FILLED:
            store.entries.fill(log.id, entry.seq, None, store.reserve_arrivals(), self._now_us)
        return outcome

    def _touch(self) -> None:
        if not self.log.id:
            self.log.id = self._store.logs.create(self.log.name, self.log.branch).id
        self._changed = True

    def write(self) -> None:
        if self._unwritten:
            first_arrival = self._store.reserve_arrivals(len(self._unwritten))
            self._store.entries.add(self.log.id, self._unwritten, first_arrival, self._now_us)
            self._added += (entry for entry, _, _ in self._unwritten)
            self._unwritten = []
