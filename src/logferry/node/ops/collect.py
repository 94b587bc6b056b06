"""`collect`: reading a topic's sources, and signing what they give in batches."""

import fcntl
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from logferry.errors import HomeError, LogferryError, UsageError
from logferry.formats import batches, statements
from logferry.formats.batches import Batch
from logferry.formats.scopes import Scope
from logferry.node.home.arguments import as_text
from logferry.node.home.folder import Home
from logferry.node.home.results import SyncError, SyncResult
from logferry.node.ops.retain import is_carrier, make_room, retain
from logferry.node.ops.upkeep import Upkeep
from logferry.records import Options
from logferry.replica.author import Author
from logferry.replica.delivery import count_unheld
from logferry.sources.files import Files
from logferry.sources.mqtt import Mqtt, is_mqtt
from logferry.sources.pipe import Pipe
from logferry.sources.sinks import Changes, placed_batches
from logferry.store import Store
from logferry.store.sources import Sources

KEPT_BYTES = 50_000_000  # above this, a station drops what its hub has acknowledged

_MAX_COMPLAINTS = 100
_RETRY_SECONDS = 5.0
_LINKED_SECONDS = 10.0  # that its live links get, when the last source has ended

logger = logging.getLogger("logferry")


@dataclass(frozen=True, kw_only=True)
class CollectResult:
    """What `collect` has signed, and whether that was all."""

    appended: int
    """Records."""
    rejected: int
    """Lines and messages that could not be read. They are signed too, as rejects."""
    problems: tuple[str, ...] = ()
    """Why a source could not be read or, with `once`, why the records were not delivered."""


class Collector:
    """It is the sink of all its sources."""

    def __init__(
        self, home: Home, topic: str, given: Sequence[object], options: Options, finished: bool
    ) -> None:
        sources = [
            as_text(os.fspath(each) if isinstance(each, os.PathLike) else each, "a source") for each in given
        ]
        if not sources or len(set(sources)) < len(sources):
            raise UsageError("name each source once: a file, a folder, a pattern, - or mqtt://HOST/FILTER")
        self._home, self._topic, self._lock = home, topic, threading.RLock()
        self._counts, self._complaints = [0, 0], dict[str, None]()
        self._spooled = self._spooled_bytes = 0
        self._is_patient, self._stop = False, threading.Event()
        owner = home.key.public + topic.encode()
        self._patterns = [each for each in sources if each != "-" and not is_mqtt(each)]
        self._options, self._finished = options, finished
        self._run, self._numbered = os.urandom(batches.FINGERPRINT_BYTES), 0
        self._streams = [
            Pipe(0, options, self) if each == "-" else Mqtt(each, owner, options, self)
            for each in sources
            if each not in self._patterns
        ]

    def run(self, stop: threading.Event, once: bool, every: float, upkeep: Upkeep) -> CollectResult:
        """Until `stop` is set, the node closes, or nothing but a pipe was to be read, and that has ended."""
        self._is_patient = not once
        with _alone(self._home, self._topic), ThreadPoolExecutor(max(1, len(self._streams))) as pool:
            files = (
                Files(self._patterns, self._options, self, once, self._finished) if self._patterns else None
            )
            streams = [pool.submit(stream.run, self._stop, once) for stream in self._streams]
            try:
                upkeep.unread.add(self._topic)
                self._pass(files, upkeep)
                if self._home.hubs:
                    owe_checkpoint(self._home)
                if not once:
                    upkeep.start()
                while True:
                    until = time.monotonic() + every
                    while (
                        not (
                            is_over := stop.is_set()
                            or self._home.is_closed
                            or any(stream.done() and stream.exception() for stream in streams)
                            or ((once or not files) and all(stream.done() for stream in streams))
                        )
                        and (left := until - time.monotonic()) > 0
                    ):
                        stop.wait(min(left, 0.25))
                    if is_over:
                        break
                    self._pass(files, upkeep)
            finally:
                self._stop.set()
            for stream in streams:
                stream.result()
            if not self._home.is_closed:
                self._close_batch(None if once else files)
        return CollectResult(
            appended=self._counts[0], rejected=self._counts[1], problems=tuple(self._complaints)
        )

    def remembered(self, prefix: str) -> dict[str, bytes]:
        with self._home.reading() as store:
            return Sources(store.connection, self._topic).remembered(prefix)

    def sign(self, made: Sequence[Batch], changes: Changes) -> None:
        with self._lock:
            with self._home.writing() as store:
                self._add(store, made)
                Sources(store.connection, self._topic).remember(changes)
            self._count(made)

    def spool(self, records: Sequence[bytes], rejects: Sequence[bytes], changes: Changes) -> None:
        """While the home cannot be written, the source waits, and with it whoever feeds that."""
        while records or rejects or changes:
            try:
                with self._lock:
                    with self._home.writing() as store:
                        kept = Sources(store.connection, self._topic)
                        kept.spool(records, False, self._run, self._numbered)
                        kept.spool(rejects, True, self._run, self._numbered + len(records))
                        kept.remember(changes)
                    self._numbered += len(records) + len(rejects)
                    self._spooled += len(records) + len(rejects)
                    self._spooled_bytes += sum(map(len, (*records, *rejects)))
                break
            except HomeError as error:
                self.complain(str(error))
                if not self._is_patient or self._stop.wait(_RETRY_SECONDS):
                    raise
        if self._spooled >= batches.FULL_RECORDS or self._spooled_bytes >= batches.FULL_BYTES:
            self._close_batch(None)

    def complain(self, text: str) -> None:
        with self._lock:
            if text not in self._complaints:
                logger.warning("%s", text)
                self._complaints[text] = None
            if len(self._complaints) > _MAX_COMPLAINTS:
                del self._complaints[next(iter(self._complaints))]

    def _pass(self, files: Files | None, upkeep: Upkeep) -> None:
        self._close_batch(files)
        (upkeep.unread.add if files and files.stuck else upkeep.unread.discard)(self._topic)

    def _close_batch(self, files: Files | None) -> None:
        """A full disk, or a home that waits for `recover`, may pass. All stays where it is meanwhile."""
        try:
            self._sign_spooled()
            if files:
                files.collect()
        except LogferryError as error:
            if not self._is_patient or isinstance(error, UsageError):
                raise
            self.complain(str(error))
        make_room(self._home)

    def _sign_spooled(self) -> None:
        with self._lock:
            with self._home.reading() as store:
                if not Sources(store.connection, self._topic).has_spooled():
                    return
            self._spooled = self._spooled_bytes = 0
            with self._home.writing() as store:
                runs = Sources(store.connection, self._topic).take_spooled()
                made = [
                    batch
                    for (run, is_rejects), numbered in runs.items()
                    for batch in placed_batches(run, numbered, is_rejects)
                ]
                self._add(store, made)
            self._count(made)

    def _add(self, store: Store, made: Sequence[Batch]) -> None:
        if made:
            author = Author(store, self._home.key, self._topic, time.time())
            for batch in made:
                author.add_batch(batch)

    def _count(self, made: Sequence[Batch]) -> None:
        for batch in made:
            self._counts[batch.is_rejects] += len(batch.records)
            if batch.is_rejects:
                logger.warning(
                    "%s: %d could not be read, and are kept as rejects", self._topic, len(batch.records)
                )


def delivered(
    home: Home, result: CollectResult, sync: Callable[[], SyncResult], is_linked: bool
) -> CollectResult:
    for _ in range(int(_LINKED_SECONDS / 0.05) if is_linked else 0):
        with home.reading() as store:
            if not count_unheld(store, home.key.public):
                return result
        time.sleep(0.05)
    problem = None
    for _ in range(2):
        try:
            problem = "no hub holds all of this station's entries" if sync().unheld else None
            break
        except SyncError as error:
            problem = f"the records are safe in the home, but not delivered: {error}"
            if not error.result.forks:  # a sync that finds its own fork fails once, to say so
                break
    if problem:
        logger.warning("%s", problem)
    return replace(result, problems=(*result.problems, problem)) if problem else result


def owe_checkpoint(home: Home) -> None:
    """A new station must be accounted for from its first day."""
    # The first pass tells of a home that cannot be used.
    with suppress(LogferryError), home.writing() as store:
        if not store.logs.within(Scope(statements.TOPIC, home.key.public)):
            store.own.checkpoint_time.set(0.0)


def limit_size(home: Home) -> None:
    """Once for each home, and only if it has no rule, so that the user's own `retain` stands."""
    with home.reading() as store:
        is_due = home.hubs and "retention" not in Sources(store.connection, "").remembered("retention")
        has_rule = store.retention.rule() is not None
        readers = (hub.key for hub in home.hubs if not is_carrier(home, store, hub.key))
        keeper = next(readers, home.keyring(store).founder)  # whose receipts come back through a relay
    try:
        if is_due and keeper and not has_rule:
            retain(home, keeper.hex(), None, KEPT_BYTES)
        if is_due:
            with home.writing() as store:
                Sources(store.connection, "").remember({"retention": b""})
    except LogferryError as error:
        logger.warning("this station will keep all that it collects: %s", error)


@contextmanager
def _alone(home: Home, topic: str) -> Iterator[None]:
    descriptor = os.open(home.path / f"collect-{topic}.lock", os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HomeError(f"another `collect` of {topic} is running in this home") from None
        yield
    finally:
        os.close(descriptor)
