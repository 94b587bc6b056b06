"""The rules for native logs, which may be held in part.

A log's trunk is the history that came first, and each of its entries has its lower pool there. A well-signed entry
that contradicts the trunk is never turned away: it proves a fork, and lies on a further branch. So does one whose
links were lost.
"""

from functools import cached_property

from logferry.formats.bamboo import MAX_ENTRY_BYTES, Entry
from logferry.formats.forks import ForkProof, find_fork
from logferry.formats.lipmaa import lipmaa
from logferry.formats.scopes import Scope
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.replica import branches
from logferry.replica.arrivals import Arrival, Checked, Outcome, Piece, Verdict, against_damage
from logferry.replica.branch_writer import STORED, BranchWriter, Terms
from logferry.replica.heights import settle
from logferry.replica.quotas import Allowance
from logferry.store import Store
from logferry.store.entries import MAX_INLINE_BYTES
from logferry.store.logs import MAX_SEQ, StoredLog

MAX_PAYLOAD_BYTES = 1 << 40
MAX_BRANCHES = 1024

_ON_ANOTHER_BRANCH = Outcome(Verdict.FORK, "its author signed two histories")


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
    trunk = log or StoredLog(0, name)
    terms = Terms(batch, round(now * 1e6), store.logs.tombstones(trunk, lowest), allowance)
    intake = _Intake(store, trunk, terms, checked.is_provisional)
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
    if has_changed and not is_wanted:
        store.interests.offer(Scope(name.topic))
    if has_changed and log is None and name.topic != STATEMENTS:
        for companion in store.logs.statements_of(name.author):
            settle(store, companion)  # the new log may take them to more peers
    return outcomes


class _Intake(BranchWriter):
    """One batch on its way into one log. It writes the trunk itself."""

    def __init__(self, store: Store, log: StoredLog, terms: Terms, is_provisional: bool) -> None:
        super().__init__(store, log, terms)
        self._terms, self._is_provisional = terms, is_provisional
        self._further: dict[int, BranchWriter] = {}
        self._last: tuple[BranchWriter, Entry] | None = None  # the entry that was last given a branch
        self._emptied: set[int] = set()  # the branches from which the trunk has taken entries

    def take(self, arrival: Arrival) -> Outcome:
        entry, payload = arrival
        if type(payload) is bytes and self._simply_follows(entry):
            if self._allowance and (refusal := self._spend(entry, payload, is_new=True)):
                return refusal
            self._add(entry, payload)
            if self._is_provisional and self.log.unchecked is None:
                self.log.unchecked = entry.seq
            return STORED
        if self._is_provisional and not entry.is_signed():  # so provisional entries only ever lengthen a log
            return Outcome(Verdict.INVALID, "its signature is wrong")
        objection = self._objection(entry, self._entry(entry.seq))
        if objection and objection.verdict is Verdict.REFUSED:
            return objection
        if self.log.branches or self.log.is_disputed(entry.seq) or (objection and self._goes_aside(entry)):
            return self._keep_on_a_branch(entry, payload, objection)
        return objection or self.keep(entry, payload)

    def keep_proof(self, proof: ForkProof) -> None:
        log = self.log
        if proof.position <= MAX_SEQ and (log.fork is None or proof.position < log.fork):
            self._touch()
            self._store.logs.add_proof(log, proof, self._store.reserve_arrivals(), self._now_us)
            log.fork = proof.position

    def finish(self) -> bool:
        if any([writer.finish() for writer in self._further.values()]):  # noqa: C419 (each must finish)
            self._touch()  # peers hear of the trunk
        for branch in sorted(self._emptied):
            from logferry.replica.repairs import recount

            recount(self._store, branch)
        return super().finish()

    def _keep_on_a_branch(
        self, entry: Entry, payload: bytes | Piece | None, objection: Outcome | None
    ) -> Outcome:
        """`objection` is the trunk's."""
        log = self.log
        self.write()
        holder = self._store.branches.holding(entry)
        if not (holder or log.is_disputed(entry.seq)):
            for proof in branches.proofs_against(self._store, entry):
                self.keep_proof(proof)
        if not log.is_disputed(entry.seq):
            if objection is None:
                self._take_over(entry, holder)
                return self.keep(entry, payload)
            if not (holder or self._goes_aside(entry)):
                return objection
        writer = self._writer(holder) if holder else self._writer_for(entry, fits_trunk=objection is None)
        if writer is None:
            return Outcome(Verdict.REFUSED, f"its log has {MAX_BRANCHES:,} branches, which is the limit")
        outcome = writer.keep(entry, payload)
        writer.write()
        if writer.log.id:
            self._last = writer, entry
            if writer is not self:
                self._touch()
                self._further[writer.log.id] = writer
                log.branches = max(log.branches, writer.log.branch)
        return outcome

    def _goes_aside(self, entry: Entry) -> bool:
        """Whether it is kept though the trunk cannot hold it."""
        return self._terms.batch.is_stranded or entry.seq < self.log.pruned

    def _writer_for(self, entry: Entry, fits_trunk: bool) -> BranchWriter | None:
        if self._last:
            writer, previous = self._last
            goes_on = (
                previous.hash == entry.backlink and previous.seq == writer.log.top and not previous.is_end
            )
            if goes_on and (fits_trunk or writer is not self):
                return writer
        if found := branches.fitting(self._store, self.log, entry, fits_trunk):
            return self._writer(found)
        if fits_trunk and entry.seq == 1:
            return self
        further = self._store.logs.branches(self.log)[1:]
        if empty := next(
            (each for each in further if not each.held and each.id not in {*self._emptied, *self._further}),
            None,
        ):
            return self._writer(empty.id)
        number = self.log.branches + 1
        if number >= MAX_BRANCHES:
            return None
        return BranchWriter(self._store, StoredLog(0, self.log.name, branch=number), self._terms)

    def _writer(self, branch: int) -> BranchWriter:
        if branch == self.log.id:
            return self
        return self._further.get(branch) or BranchWriter(
            self._store, self._store.logs.by_id(branch), self._terms
        )

    def _take_over(self, entry: Entry, holder: int | None) -> None:
        """What lay aside for want of a link joins the trunk once that link has come."""
        if holder and holder != self.log.id:
            if writer := self._further.pop(holder, None):
                writer.finish()
            self._touch()
            self._store.branches.move(entry.seq, holder, self.log.id)
            self._count(entry)
            self.log.unseen = self._store.retention.first_unseen(self.log.id, 1, self.log.top)
            self._emptied.add(holder)
            self._last = None

    def _simply_follows(self, entry: Entry) -> bool:
        """The common case, at a third of the cost: nothing can be said against it, and its payload is small."""
        log, seq = self.log, entry.seq
        is_plain = not (log.ended or log.fork or (log.branches and not self._has_only_old_branches))
        if seq != log.top + 1 or not is_plain or entry.size > MAX_INLINE_BYTES or seq > MAX_SEQ:
            return False
        if (previous := self._known.get(log.top)) is None or previous.hash != entry.backlink:
            return False
        target = previous if entry.lipmaa_link is None else self._entry(lipmaa(seq))
        return target is not None and target.hash == (entry.lipmaa_link or entry.backlink)

    @cached_property
    def _has_only_old_branches(self) -> bool:
        return all(each.top < self.log.top for each in self._store.logs.branches(self.log)[1:])

    def _objection(self, entry: Entry, held: Entry | None) -> Outcome | None:
        """Why the trunk cannot hold it."""
        log = self.log
        if entry.seq > MAX_SEQ or entry.size > MAX_PAYLOAD_BYTES:
            return Outcome(Verdict.REFUSED, "its sequence number or its payload's size is beyond the limit")
        if held != entry and (rival := self._rival(entry, held)) and (proof := find_fork(entry, rival)):
            if log.is_disputed(proof.position) or rival.is_signed():
                self.keep_proof(proof)
                return _ON_ANOTHER_BRANCH
            if log.checked(rival.seq) == rival.seq:
                return against_damage(rival.seq)
            return Outcome(Verdict.REFUSED, "it contradicts a provisional entry whose signature is wrong")
        if entry.seq < log.pruned:
            is_ours = held is not None or self._store.damage.covering(log.id, entry.seq)
            return None if is_ours else Outcome(Verdict.GAP, "its place was pruned")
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
        top = self.log.top
        if entry.seq > top:
            return self._entry(top) if self.log.ended else None
        # Any other held entry that links here is a lipmaa link, and would have needed this entry first.
        following = self._entry(entry.seq + 1)
        if following and following.backlink != entry.hash:
            return following
        return self._entry(top) if entry.is_end else None
