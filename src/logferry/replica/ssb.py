"""The rules for SSB feeds. Which feeds are wanted is for the caller to say: a link asks the follow graph."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from logferry.formats.keys import Verify, are_signed
from logferry.formats.ssb.messages import Message, fork_position
from logferry.replica.batch import Outcome, Verdict, against_damage
from logferry.replica.pinned import BLOCKED
from logferry.replica.quotas import Allowance
from logferry.store import Store
from logferry.store.feeds import feed_name
from logferry.store.foreign import Conflict

FORGED = Outcome(Verdict.INVALID, "its signature is wrong")
_STORED, _DUPLICATE = Outcome(Verdict.STORED), Outcome(Verdict.DUPLICATE)


class Batch(NamedTuple):
    """Messages of any feeds, each feed's in order."""

    messages: Sequence[Message]
    network_key: bytes | None = None  # on a network that signs with one


class Checked(NamedTuple):
    """Made by `check`, or by the author who has just signed the batch."""

    batch: Batch
    forged: frozenset[int] = frozenset()  # by the message's index


def check(batch: Batch, verify: Verify = are_signed) -> Checked:
    """Check every signature. Touches no shared state, so any thread may run it."""
    answers = verify([message.claim(batch.network_key) for message in batch.messages])
    return Checked(batch, frozenset(n for n, is_signed in enumerate(answers) if not is_signed))


def store_batch(
    store: Store, checked: Checked, now: float, blocked: Set[bytes], allowance: Allowance | None
) -> list[Outcome]:
    feeds: dict[bytes, _Feed] = {}
    outcomes = []
    for index, message in enumerate(checked.batch.messages):
        if index in checked.forged:
            outcomes.append(FORGED)  # perhaps only damaged on its way, so it proves nothing
            continue
        if message.author not in feeds:
            feeds[message.author] = _Feed(store, message.author, round(now * 1e6), checked.batch.network_key)
        feed = feeds[message.author]
        if message.author in blocked:
            outcomes.append(_DUPLICATE if feed.holds(message) else BLOCKED)
        else:
            outcomes.append(feed.take(message, allowance))
    for feed in feeds.values():
        feed.flush()
    return outcomes


class _Feed:
    def __init__(self, store: Store, author: bytes, now_us: int, network_key: bytes | None) -> None:
        self._store, self._feeds = store, store.ssb
        self._now_us, self._network_key = now_us, network_key
        self._log = log = store.ssb.feed(author)
        self._is_damaged = log is not None and store.damage.any_in(log.id)
        self._height, self._head, self._fork = (log.height, log.head, log.fork) if log else (0, b"", None)
        self._unstored: list[Message] = []

    def holds(self, message: Message) -> bool:
        held = self._feeds.entry(self._log, message.seq) if self._log else None
        return held is not None and held.encoded == message.encoded

    def take(self, message: Message, allowance: Allowance | None) -> Outcome:
        is_withheld = self._fork is not None and message.seq >= self._fork
        if message.seq == self._height + 1 and message.previous == self._head and not is_withheld:
            if self._is_damaged and self._log and self._store.damage.covering(self._log.id, message.seq):
                from logferry.replica.repairs import put_back_message

                outcome = put_back_message(self._store, self._log, message, self._now_us)
                self._height, self._head = self._log.height, self._log.head
                return outcome
            if allowance and (refusal := allowance.spend(message.author, len(message.encoded))):
                return refusal
            self._unstored.append(message)
            self._height, self._head = message.seq, message.hash
            return _STORED
        if message.seq <= self._height + 1:
            self.flush()
            assert self._log
            held = self._feeds.entry(self._log, min(message.seq, self._height))
            assert held
            if held.encoded == message.encoded:
                return _DUPLICATE
            if not held.is_signed(self._network_key):
                return against_damage(held.seq)
            if position := fork_position(held, message):
                self._feeds.add_proof(self._log, Conflict(position, held, message), self._now_us)
                self._fork, is_withheld = self._log.fork, True
        if is_withheld:
            return Outcome(
                Verdict.FORK, f"its author signed two histories, from message {self._fork} or earlier"
            )
        return Outcome(Verdict.GAP, f"it needs message {self._height + 1}, which is not held")

    def flush(self) -> None:
        if self._unstored:
            self._log = self._log or self._feeds.create(feed_name(self._unstored[0].author))
            self._feeds.extend(self._log, self._unstored, self._now_us)
            self._unstored = []
