"""Storing SSB messages from a file, in whatever order it has them.

Each commit also records how many of the file's records are dealt with, and a hash of them all. So an import
that was killed goes on from there, and only in a file that begins with those very records.
"""

import fcntl
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from hashlib import blake2b
from io import BufferedReader
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import orjson

from logferry.bundles import ssb_archives
from logferry.bundles.importer import Writing, in_parallel
from logferry.bundles.ssb_account import Account
from logferry.bundles.ssb_archives import Raw
from logferry.bundles.tally import MAX_LINES, Tally
from logferry.errors import HomeError
from logferry.formats.ssb import ids, messages
from logferry.formats.ssb.canonical import Invalid
from logferry.formats.ssb.messages import Message
from logferry.replica import Outcome, Verdict, ingest, ssb
from logferry.store import Store
from logferry.store.early_messages import Early

_GROUP_BYTES = 1 << 20  # in one transaction
_RECORD_COST = 512
_EARLY_AT_ONCE = 512
_QUIET_EARLY = 50_000  # more take long enough to deserve a word

T = TypeVar("T")

logger = logging.getLogger("logferry")


class Target(NamedTuple):
    folder: Path
    writing: Writing
    owner: bytes
    tally: Tally


class _Group(NamedTuple):
    records: list[Raw]
    digest: str  # of the file's records, through these


class _Sorted(NamedTuple):
    group: _Group
    signed: list[Message]
    optional: list[bool]  # of each: it was fetched out of order
    flaws: list[str]


def import_archive(
    path: Path, file: BufferedReader, target: Target, follows: bool, on_read: Callable[[int], None]
) -> None:
    with _Importer.alone("archive", target, follows) as importer:
        records = ssb_archives.read(path, file)
        if file.seekable() and not importer.resume(records):
            del records  # it lets go of what it has read ahead
            file.seek(0)
            records = ssb_archives.read(path, file)
        importer.store(records, on_read)
        importer.finish()


def stored_aside(cargo: Iterable[T | Raw], target: Target) -> Iterator[T]:
    """Stores SSB's records as they pass, and yields the rest."""
    items, between = iter(cargo), list[T]()

    def run(first: Raw) -> Iterator[Raw]:
        yield first
        for item in items:
            if not isinstance(item, Raw):
                between.append(item)
                return
            yield item

    with ExitStack() as stack:
        importer = None
        for item in items:
            if isinstance(item, Raw):
                importer = importer or stack.enter_context(_Importer.alone("bundle", target, False))
                importer.store(run(item), lambda _: None)
                yield from between
                between.clear()
            else:
                yield item
        if importer:
            importer.finish()


class _Importer:
    def __init__(self, job: str, target: Target, follows: bool) -> None:
        self._job = job
        self._target = target
        self._account = Account(follows)
        self._hasher = blake2b()
        self._followed: set[bytes] | None = None

    @classmethod
    @contextmanager
    def alone(cls, job: str, target: Target, follows: bool) -> Iterator["_Importer"]:
        try:
            lock = (target.folder / f"import-{job}.lock").open("ab")
        except OSError as error:
            raise HomeError(f"cannot use the home {target.folder}: {error.strerror}") from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                logger.warning("waiting for another import into this home to end")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield cls(job, target, follows)

    def resume(self, records: Iterator[Raw]) -> bool:
        """Pass the records that an unfinished import dealt with. False if these are others."""
        with self._target.writing() as store:
            saved = store.ssb_waiting.account(self._job)
        if not saved or (account := Account(**orjson.loads(saved))).follows != self._account.follows:
            return True
        hasher = blake2b()
        for raw in islice(records, account.records):
            _cover(hasher, raw)
        if hasher.hexdigest() != account.digest:
            return False
        logger.warning(
            "going on after the %s records that an earlier import dealt with", f"{account.records:,}"
        )
        account.stored, account.duplicate = 0, account.duplicate + account.stored
        self._account, self._hasher = account, hasher
        return True

    def store(self, records: Iterable[Raw], on_read: Callable[[int], None]) -> None:
        account = self._account
        for group, signed, optional, flaws in in_parallel(_sort, self._groups(records)):
            with self._target.writing() as store:
                if not account.records:
                    store.ssb_waiting.clear(self._job)
                outcomes = self._ingest(store, signed)
                early = (
                    Early(message.author, message.seq, message.encoded, is_optional)
                    for message, is_optional, outcome in zip(signed, optional, outcomes, strict=True)
                    if outcome.verdict is Verdict.GAP
                )
                store.ssb_waiting.add(self._job, early)
                if account.follows:
                    self._follow(store, signed)
                for flaw in flaws:
                    account.refuse(flaw)
                account.skipped += len(group.records) - len(signed) - len(flaws)
                account.records, account.digest = account.records + len(group.records), group.digest
                store.ssb_waiting.set_account(self._job, orjson.dumps(account))
            on_read(group.records[-1].end)

    def finish(self) -> None:
        account, has_more = self._account, True
        with self._target.writing() as store:
            if (count := store.ssb_waiting.count(self._job)) > _QUIET_EARLY:
                logger.warning("sorting out %s messages that came before their predecessors", f"{count:,}")
        while has_more:
            with self._target.writing() as store:
                early = store.ssb_waiting.take(self._job, _EARLY_AT_ONCE)
                outcomes = self._ingest(store, [messages.decode(each.encoded) for each in early])
                for each, (verdict, reason, *_) in zip(early, outcomes, strict=True):
                    if verdict is Verdict.GAP and each.is_optional:
                        account.skipped += 1
                    elif verdict is Verdict.GAP:
                        account.lose(
                            f"{ids.feed_id(each.author)}: {reason.replace('it needs', 'each needs')}"
                        )
                has_more = len(early) == _EARLY_AT_ONCE
                store.ssb_waiting.set_account(self._job, orjson.dumps(account) if has_more else None)
        account.report(self._target.tally)

    def _groups(self, records: Iterable[Raw]) -> Iterator[_Group]:
        group, cost = [], 0
        for raw in records:
            _cover(self._hasher, raw)
            group.append(raw)
            if (cost := cost + _RECORD_COST + len(raw.data)) >= _GROUP_BYTES:
                yield _Group(group, self._hasher.hexdigest())
                group, cost = [], 0
        if group:
            yield _Group(group, self._hasher.hexdigest())

    def _ingest(self, store: Store, signed: list[Message]) -> list[Outcome]:
        """Counts all but those that meet a gap."""
        account = self._account
        outcomes = ingest(store, self._target.owner, ssb.Checked(ssb.Batch(signed)), time.time())
        for message, (verdict, reason, *_) in zip(signed, outcomes, strict=True):
            if verdict is Verdict.STORED:
                account.stored += 1
            elif verdict is Verdict.DUPLICATE:
                account.duplicate += 1
            elif verdict is not Verdict.GAP:
                account.lose(f"{(feed := ids.feed_id(message.author))}: {reason}")
                if verdict is Verdict.FORK and len(account.forks) < MAX_LINES:
                    account.forks[feed] = None
        return outcomes

    def _follow(self, store: Store, signed: list[Message]) -> None:
        if self._followed is None:
            self._followed = {self._target.owner, *store.ssb.roots()}  # those keep their hops
        for author in sorted({message.author for message in signed} - self._followed):
            store.ssb.follow(author)
            self._followed.add(author)


def _cover(hasher: blake2b, raw: Raw) -> None:
    hasher.update(b"%d:%b" % (len(raw.data), raw.data))


def _sort(group: _Group) -> _Sorted:
    """Parse each record and check its signature. Any thread may run it."""
    result = _Sorted(group, [], [], [])
    for raw in filter(lambda raw: raw.data, group.records):
        value = None
        try:
            record = raw.parse(raw.data)
            envelope = record if isinstance(record, dict) and "value" in record else {"value": record}
            if not _is_of_another_format(value := envelope["value"], envelope):
                result.signed.append(_signed(value, envelope.get("key")))
                result.optional.append(envelope.get("ooo") is True)
        except Invalid as error:
            position = messages.claimed_position(value)
            name = f", message {position[1] or '?'} of {ids.feed_id(position[0])}" if position else ""
            result.flaws.append(f"{raw.where}{name}: {error}")
    return result


def _is_of_another_format(value: Any, envelope: dict[str, Any]) -> bool:
    """Newer formats have `ssb:` URIs for ids. A classic key shows that an odd author is only damage."""
    author = value.get("author") if isinstance(value, dict) else None
    if not isinstance(author, str) or ids.message_hash(envelope.get("key")):
        return False
    return author.startswith("ssb:") or author.endswith((".bbfeed-v1", ".ggfeed-v1"))


def _signed(value: Any, key: object) -> Message:
    if not (message := messages.from_value(value)).is_signed():
        is_altered = key is not None and key != message.id
        detail = "it was altered after its key was computed" if is_altered else ssb.FORGED.reason
        raise Invalid("signature", detail)
    return message
