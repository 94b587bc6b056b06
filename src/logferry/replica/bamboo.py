"""The rules for native logs, which may be held in part."""

from logferry.formats.bamboo import MAX_ENTRY_BYTES, Entry
from logferry.formats.forks import ForkProof, find_fork
from logferry.formats.lipmaa import lipmaa
from logferry.formats.scopes import Scope
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.replica.batch import Arrival, Checked, Outcome, Piece, Verdict, against_damage
from logferry.replica.heights import settle
from logferry.replica.parts import add_piece, discard_spare
from logferry.replica.quotas import Allowance
from logferry.store import Store
from logferry.store.entries import MAX_INLINE_BYTES
from logferry.store.logs import MAX_SEQ, StoredLog
from logferry.store.presence import Presence

MAX_PAYLOAD_BYTES = 1 << 40

_STORED = Outcome(Verdict.STORED)
_DUPLICATE = Outcome(Verdict.DUPLICATE)


def store_batch(
    store: Store, owner: bytes, checked: Checked, now: float, allowance: Allowance | None = None
) -> list[Outcome]:
    batch = checked.batch
    name = batch.name
    # Statements accompany other logs, so they need no follow, and holding some does not offer everyone's.
    is_wanted = (
        name.author == owner or name.topic == STATEMENTS or store.interests.follow_of(name) is not None
    )
    log = store.logs.get(name.key)
    if not (is_wanted or batch.asked_for or (log and not batch.arrivals)):
        return [Outcome(Verdict.REFUSED, "its log is not followed")] * len(batch.arrivals)

    lowest = min((min(arrival.entry.seq, MAX_SEQ) for arrival in batch.arrivals), default=MAX_SEQ)
    intake = _Intake(store, log or StoredLog(0, name), checked, round(now * 1e6), lowest, allowance)
    # A proof against a held log is kept whatever it takes.
    if batch.proof is not None and (
        log or not (allowance and allowance.spend(name.author, 2 * MAX_ENTRY_BYTES))
    ):
        intake.keep_proof(batch.proof)
    outcomes = [
        Outcome(Verdict.INVALID, checked.flaws[index]) if index in checked.flaws else intake.take(arrival)
        for index, arrival in enumerate(batch.arrivals)
    ]
    has_changed = intake.finish()
    if has_changed and log and store.damage.any_in(log.id):
        from logferry.replica.repairs import reattach

        taken = zip(batch.arrivals, outcomes, strict=True)
        reattach(store, log.id, (entry for (entry, _), outcome in taken if outcome == _STORED))
    if has_changed and not is_wanted:
        store.interests.offer(Scope(name.topic))
    if has_changed and log is None and name.topic != STATEMENTS:
        for companion in store.logs.statements_of(name.author):
            settle(store, companion)  # the new log may take them to more peers
    return outcomes


class _Intake:
    """One batch on its way into one log. New rows are gathered, and written together."""

    def __init__(
        self,
        store: Store,
        log: StoredLog,
        checked: Checked,
        now_us: int,
        lowest: int,
        allowance: Allowance | None,
    ) -> None:
        batch, _, self._is_provisional = checked
        self._store, self._allowance = store, allowance
        self._log = log  # its id is 0 until something of it is kept
        self._source = batch.source
        self._is_fetched = batch.asked_for and bool(batch.source)
        self._now_us = now_us
        self._known: dict[int, Entry] = {}
        self._unwritten: list[tuple[Entry, Presence, bytes | None]] = []
        self._tombstones = store.logs.tombstones(log, lowest)
        self._changed = False

    def take(self, arrival: Arrival) -> Outcome:
        entry, payload = arrival
        if type(payload) is bytes and self._simply_follows(entry):
            if self._allowance and (refusal := self._spend(entry, payload, is_new=True)):
                return refusal
            self._add(entry, payload)
            if self._is_provisional and self._log.unchecked is None:
                self._log.unchecked = entry.seq
            return _STORED
        if self._is_provisional and not entry.is_signed():  # so provisional entries only ever lengthen a log
            return Outcome(Verdict.INVALID, "its signature is wrong")
        held = self._entry(entry.seq)
        if objection := self._objection(entry, held):
            return objection
        if isinstance(payload, bytes) and entry.size > MAX_INLINE_BYTES:
            payload = Piece(0, payload)
        if held is not None:
            return _DUPLICATE if payload is None else self._fill(entry, payload)
        if refusal := self._spend(entry, payload, is_new=True):
            return refusal
        self._add(entry, payload if isinstance(payload, bytes) else None)
        if (
            isinstance(payload, Piece)
            and (filled := self._fill(entry, payload, is_paid=True)).verdict is Verdict.INVALID
        ):
            return filled
        return _STORED

    def keep_proof(self, proof: ForkProof) -> None:
        log = self._log
        if proof.position <= MAX_SEQ and (log.fork is None or proof.position < log.fork):
            self._touch()
            self._store.logs.add_proof(log, proof, self._store.reserve_arrivals(), self._now_us)
            log.fork = proof.position

    def finish(self) -> bool:
        if self._changed:
            self._write()
            settle(self._store, self._log)
        return self._changed

    def _spend(self, entry: Entry, payload: bytes | Piece | None, is_new: bool) -> Outcome | None:
        if self._allowance is None:
            return None
        size, to_come = len(entry.encoded) if is_new else 0, 0
        if isinstance(payload, Piece):
            parts = self._store.files.parts(self._log.id, entry.seq)
            is_short = not self._allowance.has_room(entry.log.author, entry.size)
            freed = discard_spare(self._store.files, parts, self._source) if is_short else 0
            kept = sum(part.length for part in parts) - freed  # the whole payload will replace these
            size, to_come, payload = size - freed, entry.size - kept - len(payload.data), payload.data
        return self._allowance.spend(entry.log.author, size + len(payload or b""), to_come)

    def _simply_follows(self, entry: Entry) -> bool:
        """The common case, at a third of the cost: nothing can be said against it, and its payload is small."""
        log, seq = self._log, entry.seq
        if seq != log.top + 1 or log.ended or log.fork or entry.size > MAX_INLINE_BYTES or seq > MAX_SEQ:
            return False
        if (previous := self._known.get(log.top)) is None or previous.hash != entry.backlink:
            return False
        target = previous if entry.lipmaa_link is None else self._entry(lipmaa(seq))
        return target is not None and target.hash == (entry.lipmaa_link or entry.backlink)

    def _objection(self, entry: Entry, held: Entry | None) -> Outcome | None:
        log = self._log
        if entry.seq > MAX_SEQ or entry.size > MAX_PAYLOAD_BYTES:
            return Outcome(Verdict.REFUSED, "its sequence number or its payload's size is beyond the limit")
        if held != entry and (rival := self._rival(entry, held)) and (proof := find_fork(entry, rival)):
            if rival.is_signed():
                self.keep_proof(proof)
                reason = f"its author signed two histories, from entry {log.fork} or earlier"
                return Outcome(Verdict.FORK, reason)
            if log.checked(rival.seq) == rival.seq:
                return against_damage(rival.seq)
            return Outcome(Verdict.REFUSED, "it contradicts a provisional entry whose signature is wrong")
        if log.fork is not None and entry.seq >= log.fork:
            return _DUPLICATE if held else Outcome(Verdict.FORK, f"its log has forked at entry {log.fork}")
        if entry.seq > 1 and self._entry(lipmaa(entry.seq)) is None:
            return Outcome(Verdict.GAP, f"it needs entry {lipmaa(entry.seq)}, which is not held")
        return None

    def _rival(self, entry: Entry, held: Entry | None) -> Entry | None:
        """A held entry that cannot be in one log with `entry`."""
        if held is not None:
            return held
        for seq, claimed in entry.links().items():
            if (target := self._entry(seq)) and target.hash != claimed:
                return target
        top = self._log.top
        if entry.seq > top:
            return self._entry(top) if self._log.ended else None
        # Any other held entry that links here is a lipmaa link, and would have needed this entry first.
        following = self._entry(entry.seq + 1)
        if following and following.backlink != entry.hash:
            return following
        return self._entry(top) if entry.is_end else None

    def _entry(self, seq: int) -> Entry | None:
        entry = self._known.get(seq)
        if entry is None and seq <= self._log.top and (entry := self._store.entries.get(self._log.id, seq)):
            self._known[seq] = entry
        return entry

    def _add(self, entry: Entry, data: bytes | None) -> None:
        self._touch()
        log = self._log
        if self._tombstones and any(entry.seq in span for span in self._tombstones):
            self._unwritten.append((entry, Presence.UNSEEN, None))
            log.unseen = min(log.unseen or entry.seq, entry.seq)
        else:
            self._unwritten.append((entry, Presence.ABSENT if data is None else Presence.INLINE, data))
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
        self._write()
        store, log = self._store, self._log
        presence = store.entries.presence(log.id, entry.seq)
        if not (presence is Presence.ABSENT or (presence is Presence.DROPPED and self._is_fetched)):
            return _DUPLICATE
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
        if not self._log.id:
            self._log.id = self._store.logs.create(self._log.name).id
        self._changed = True

    def _write(self) -> None:
        if self._unwritten:
            first_arrival = self._store.reserve_arrivals(len(self._unwritten))
            self._store.entries.add(self._log.id, self._unwritten, first_arrival, self._now_us)
            self._unwritten = []
