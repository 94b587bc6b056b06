"""The rules for logs that are plain chains, such as SSB's feeds. Which are wanted is for the caller to say."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from logferry.formats.bamboo import LogKey
from logferry.formats.foreign import name_of
from logferry.formats.interface import LogFormat, SignedEntry
from logferry.formats.keys import Verify, are_signed
from logferry.replica.arrivals import FORGED, Outcome, Verdict, against_damage
from logferry.replica.pinned import BLOCKED, blocked_among
from logferry.replica.quotas import Allowance
from logferry.store import Store
from logferry.store.foreign import Conflict, ForeignLogs

_STORED, _DUPLICATE = Outcome(Verdict.STORED), Outcome(Verdict.DUPLICATE)


class Arrivals(NamedTuple):
    """Entries of any logs of one format, each log's in order."""

    format: LogFormat[Any]
    entries: Sequence[SignedEntry]
    payloads: Sequence[bytes] = ()  # in a format that has them, as `name_of` has accepted them
    network_key: bytes | None = None  # on a network that signs with one


class Checked(NamedTuple):
    """Made by `check`, or by the author who has just signed the batch."""

    batch: Arrivals
    forged: frozenset[int] = frozenset()  # by the entry's index

    def store(self, store: Store, owner: bytes, now: float, allowance: Allowance | None) -> list[Outcome]:
        format, entries, payloads, network_key = self.batch
        logs, outcomes = store.foreign[format], []
        chains = {
            key: _Chain(store, logs, key, round(now * 1e6), network_key)
            for key in dict.fromkeys(entry.log for entry in entries)
        }
        blocked = blocked_among(store, owner, (key.author for key in chains))
        for index, entry in enumerate(entries):
            if index in self.forged:
                outcomes.append(FORGED)  # perhaps only damaged on its way, so it proves nothing
            elif (key := entry.log).author in blocked:
                outcomes.append(_DUPLICATE if chains[key].holds(entry) else BLOCKED)
            else:
                outcomes.append(chains[key].take(entry, payloads[index] if payloads else b"", allowance))
        for chain in chains.values():
            chain.flush()
        return outcomes


def check(batch: Arrivals, verify: Verify = are_signed) -> Checked:
    """Check every signature. Touches no shared state, so any thread may run it."""
    answers = verify([entry.claim(batch.network_key) for entry in batch.entries])
    return Checked(batch, frozenset(n for n, is_signed in enumerate(answers) if not is_signed))


class _Chain:
    def __init__(
        self, store: Store, logs: ForeignLogs[Any], key: LogKey, now_us: int, network_key: bytes | None
    ) -> None:
        self._store, self._logs, self._author = store, logs, key.author
        self._now_us, self._network_key = now_us, network_key
        self._log = log = logs.get(key)
        self._is_damaged = log is not None and store.damage.any_in(log.id)
        self._height, self._head, self._fork = (log.height, log.head, log.fork) if log else (0, b"", None)
        self._unstored: list[tuple[SignedEntry, bytes]] = []

    def holds(self, entry: SignedEntry) -> bool:
        held = self._logs.entry(self._log, entry.seq) if self._log else None
        return held is not None and held.encoded == entry.encoded

    def take(self, entry: SignedEntry, payload: bytes, allowance: Allowance | None) -> Outcome:
        seq, noun = entry.seq, self._logs.format.noun
        is_withheld = self._fork is not None and seq >= self._fork
        if seq == self._height + 1 and entry.links().get(seq - 1, b"") == self._head and not is_withheld:
            if self._is_damaged and self._log and self._store.damage.covering(self._log.id, seq):
                from logferry.replica.repairs import put_back_link

                outcome = put_back_link(self._store, self._log, entry, payload, self._now_us)
                self._height, self._head = self._log.height, self._log.head
                return outcome
            if allowance and (refusal := allowance.spend(self._author, len(entry.encoded) + len(payload))):
                return refusal
            self._unstored.append((entry, payload))
            self._height, self._head = seq, entry.hash
            return _STORED
        if seq <= self._height + 1:
            self.flush()
            assert self._log
            [row] = self._store.entries.page(self._log.id, min(seq, self._height), min(seq, self._height))
            if row.encoded == entry.encoded:
                return _DUPLICATE
            if not (held := self._logs.decode(row.encoded)).is_signed(self._network_key):
                return against_damage(held.seq)
            if position := self._logs.format.fork_position(held, entry):
                proof = Conflict(position, held, entry, row.inline, payload)
                self._logs.add_proof(self._log, proof, self._now_us)
                self._fork, is_withheld = self._log.fork, True
        if is_withheld:
            return Outcome(
                Verdict.FORK, f"its author signed two histories, from {noun} {self._fork} or earlier"
            )
        return Outcome(Verdict.GAP, f"it needs {noun} {self._height + 1}, which is not held")

    def flush(self) -> None:
        if self._unstored:
            self._log = self._log or self._logs.create(name_of(self._logs.format, *self._unstored[0]))
            self._logs.extend(self._log, self._unstored, self._now_us)
            self._unstored = []
