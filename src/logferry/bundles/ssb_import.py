"""Storing SSB messages from a file, in whatever order it has them.

Each commit also records how many of the file's records are dealt with, and a hash of them all. So an import
that was killed goes on from there, and only in a file that begins with those very records.
"""

import fcntl
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from hashlib import blake2b
from io import BufferedReader
from itertools import islice
from pathlib import Path
from typing import Any

import orjson

from logferry.bundles import ssb_archives
from logferry.bundles.cargo import Target, conveyor
from logferry.bundles.ssb_account import Account
from logferry.bundles.ssb_archives import Raw
from logferry.bundles.tally import MAX_LINES
from logferry.errors import HomeError
from logferry.formats.ssb import ids, messages
from logferry.formats.ssb.canonical import Invalid
from logferry.formats.ssb.format import SSB
from logferry.formats.ssb.messages import Message
from logferry.replica import Outcome, Verdict, chains, ingest
from logferry.replica.arrivals import FORGED
from logferry.replica.conveyor import Chunk
from logferry.store import Store
from logferry.store.early_messages import Early

_RECORD_COST = 512
_EARLY_AT_ONCE = 512
_QUIET_EARLY = 50_000  # more take long enough to deserve a word

logger = logging.getLogger("logferry")


def import_archive(
    path: Path, file: BufferedReader, target: Target, follows: bool, on_read: Callable[[int], None]
) -> None:
    with _alone(target.folder):
        importer = _Importer(target, follows, on_read)
        records = ssb_archives.read(path, file)
        if file.seekable() and not importer.resume(records):
            del records  # it lets go of what it has read ahead
            file.seek(0)
            records = ssb_archives.read(path, file)
        importer.store(records)
        importer.finish()


@contextmanager
def _alone(folder: Path) -> Iterator[None]:
    try:
        lock = (folder / "import-archive.lock").open("ab")
    except OSError as error:
        raise HomeError(f"cannot use the home {folder}: {error.strerror}") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            logger.warning("waiting for another import into this home to end")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class _Chunk(Chunk):
    def __init__(self, importer: "_Importer") -> None:
        self._importer = importer
        self.records: list[Raw] = []
        self.digest = ""  # of the file's records, through these
        self.signed: list[Message] = []
        self.optional: list[bool] = []  # of each: it was fetched out of order
        self.flaws: list[str] = []

    def check(self) -> None:
        for raw in filter(lambda raw: raw.data, self.records):
            value = None
            try:
                record = raw.parse(raw.data)
                envelope = record if isinstance(record, dict) and "value" in record else {"value": record}
                if not _is_of_another_format(value := envelope["value"], envelope):
                    self.signed.append(_signed(value, envelope.get("key")))
                    self.optional.append(envelope.get("ooo") is True)
            except Invalid as error:
                position = messages.claimed_position(value)
                name = f", message {position[1] or '?'} of {ids.feed_id(position[0])}" if position else ""
                self.flaws.append(f"{raw.where}{name}: {error}")

    def commit(self, checked: None, store: Store, now: float) -> None:
        self._importer.commit(self, store)

    def committed(self, result: None) -> None:
        self._importer.on_read(self.records[-1].end)


class _Importer:
    def __init__(self, target: Target, follows: bool, on_read: Callable[[int], None]) -> None:
        self._target, self.on_read = target, on_read
        self._account = Account(follows)
        self._hasher = blake2b()
        self._followed: set[bytes] | None = None

    def resume(self, records: Iterator[Raw]) -> bool:
        """Pass the records that an unfinished import dealt with. False if these are others."""
        with self._target.writing() as store:
            saved = store.ssb_waiting.account()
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

    def store(self, records: Iterable[Raw]) -> None:
        with conveyor(self._target) as running:
            for raw in records:
                _cover(self._hasher, raw)
                chunk = running.chunk(self, _Chunk)
                chunk.records.append(raw)
                chunk.digest = self._hasher.hexdigest()
                running.charge(_RECORD_COST + len(raw.data))

    def commit(self, chunk: _Chunk, store: Store) -> None:
        account = self._account
        if not account.records:
            store.ssb_waiting.clear()
        outcomes = self._ingest(store, chunk.signed)
        early = (
            Early(message.author, message.seq, message.encoded, is_optional)
            for message, is_optional, outcome in zip(chunk.signed, chunk.optional, outcomes, strict=True)
            if outcome.verdict is Verdict.GAP
        )
        store.ssb_waiting.add(early)
        if account.follows:
            self._follow(store, chunk.signed)
        for flaw in chunk.flaws:
            account.refuse(flaw)
        account.skipped += len(chunk.records) - len(chunk.signed) - len(chunk.flaws)
        account.records, account.digest = account.records + len(chunk.records), chunk.digest
        store.ssb_waiting.set_account(orjson.dumps(account))

    def finish(self) -> None:
        account, has_more = self._account, True
        with self._target.writing() as store:
            if (count := store.ssb_waiting.count()) > _QUIET_EARLY:
                logger.warning("sorting out %s messages that came before their predecessors", f"{count:,}")
        while has_more:
            with self._target.writing() as store:
                early = store.ssb_waiting.take(_EARLY_AT_ONCE)
                outcomes = self._ingest(store, [messages.decode(each.encoded) for each in early])
                for each, (verdict, reason, *_) in zip(early, outcomes, strict=True):
                    if verdict is Verdict.GAP and each.is_optional:
                        account.skipped += 1
                    elif verdict is Verdict.GAP:
                        account.lose(
                            f"{ids.feed_id(each.author)}: {reason.replace('it needs', 'each needs')}"
                        )
                has_more = len(early) == _EARLY_AT_ONCE
                store.ssb_waiting.set_account(orjson.dumps(account) if has_more else None)
        account.report(self._target.tally)

    def _ingest(self, store: Store, signed: list[Message]) -> list[Outcome]:
        """Counts all but those that meet a gap."""
        account = self._account
        outcomes = ingest(
            store, self._target.owner, chains.Checked(chains.Arrivals(SSB, signed)), time.time()
        )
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


def _is_of_another_format(value: Any, envelope: dict[str, Any]) -> bool:
    """Newer formats have `ssb:` URIs for ids. A classic key shows that an odd author is only damage."""
    author = value.get("author") if isinstance(value, dict) else None
    if not isinstance(author, str) or ids.message_hash(envelope.get("key")):
        return False
    return author.startswith("ssb:") or author.endswith((".bbfeed-v1", ".ggfeed-v1"))


def _signed(value: Any, key: object) -> Message:
    if not (message := messages.from_value(value)).is_signed():
        is_altered = key is not None and key != message.id
        detail = "it was altered after its key was computed" if is_altered else FORGED.reason
        raise Invalid("signature", detail)
    return message
