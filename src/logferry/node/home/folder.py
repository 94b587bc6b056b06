"""A home on disk: its key, its settings, and connections to its store for any number of threads."""

import fcntl
import logging
import os
import stat
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from logferry.errors import HomeError, UsageError
from logferry.formats.keys import KeyPair
from logferry.node.home import bell, image, keyfiles
from logferry.node.home.config import Config, with_peer
from logferry.node.home.paths import typed_path
from logferry.node.home.ticket import Ticket
from logferry.store import Store
from logferry.store.database import DATABASE_NAME, SALVAGE_FOLDER
from logferry.store.failures import Corruption, StorageFailure, Trouble, cause_of
from logferry.store.files import sync_to_disk
from logferry.store.flaws import first_flaw
from logferry.store.own import Side

if TYPE_CHECKING:
    from logferry.replica.readers import Keyring
    from logferry.replica.salvage import Salvaged

_KEY_FILE = "key"
CONFIG_FILE = "config.toml"
_PATROL_SECONDS = 3600
_PATROL_BYTES, _MAX_PATROLLED_BYTES = 8 << 20, 256 << 20

logger = logging.getLogger("logferry")


class Home:
    def __init__(self, path: Path) -> None:
        self.path = typed_path(path).absolute()
        if not self.exists(self.path):
            raise HomeError(f"there is no home at {self.path}; make one with `logferry init`")
        if (self.path / image.MARKER).exists():
            _make_first_key(self.path)
        self.key = _read_key(self.path / _KEY_FILE)
        self.config = Config.load(self.path / CONFIG_FILE)
        database = self.path / DATABASE_NAME
        if not (database.exists() and database.stat().st_size):
            raise HomeError(f"{self.path} has lost its database; to go on with its key would fork its logs")
        if database.stat().st_mode & 0o077:
            _make_private(self.path)
        self._writer: Store | None = None
        self._write_lock = threading.RLock()
        self._is_writing = self.is_closed = False
        self._idle_readers: deque[Store] = deque()
        self._failure: Trouble | None = None
        self.salvaged: Salvaged | None = None  # the last time that this object had to
        self._next_patrol = 0.0
        try:
            self._patrol()
        except BaseException:
            self.close()
            raise
        self._drop_read_only()

    @property
    def storage_failure(self) -> str | None:
        """Why this process last failed to write, until a full disk has more room, or else it stores again."""
        if (failure := self._failure) and failure.has_passed():
            failure = self._failure = None
        return failure.cause if failure else None

    @property
    def hubs(self) -> tuple[Ticket, ...]:
        """The joined peers."""
        return self.others(self.config.peers)

    @property
    def founder(self) -> bytes | None:
        """Of its network. None for an upgraded home that has not heard from its hub yet."""
        with self.reading() as store:
            return self.keyring(store).or_own().founder

    def keyring(self, store: Store) -> "Keyring":
        from logferry.replica.readers import Keyring

        joined = {ticket.key: ticket.grant for ticket in self.config.peers}
        return Keyring.read(store, self.key, self.config.network, joined, time.time_ns() // 1000)

    def others(self, tickets: Iterable[Ticket]) -> tuple[Ticket, ...]:
        """Hubs may share one list of peers, and a link to itself would seem to deliver everything."""
        return tuple(ticket for ticket in tickets if ticket.key != self.key.public)

    @staticmethod
    def exists(path: Path) -> bool:
        return any((typed_path(path) / name).exists() for name in (_KEY_FILE, image.MARKER))

    @classmethod
    def create(
        cls, path: Path, peers: tuple[Ticket, ...] = (), leaf: bool = False, key: KeyPair | None = None
    ) -> Self:
        """The key is written last, so a home that was cut short is no home, and can be made again."""
        path = typed_path(path)
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            with _locked(path):
                if cls.exists(path):
                    raise HomeError(f"{path} is a home already; its key stays as it is")
                _make_private(path)
                config = Config(peers[0].network if peers else os.urandom(32), peers, leaf=leaf)
                with closing(Store(path)) as store, store.transaction():
                    store.own.set_unrecovered(Side if key else ())
                    store.readers.pin_founder(
                        next((peer.grant.key.founder for peer in peers if peer.grant), None)
                    )
                _write_secret(path / CONFIG_FILE, config.encode())
                _write_secret(path / _KEY_FILE, keyfiles.encode(key.seed if key else os.urandom(32)))
                sync_to_disk(path.absolute().parent)
        except OSError as error:
            raise HomeError(f"cannot make a home at {path}: {cause_of(error)}") from error
        return cls(path)

    def prepare_image(self) -> None:
        """Only a key that has signed nothing may go."""
        with self.writing() as store, _locked(self.path):
            if store.logs.knows(self.key.public):
                raise UsageError(
                    "this home has signed entries, so its key stays: make the image's home anew with `logferry init`"
                )
            _write_secret(self.path / image.MARKER, image.place_of(self.path))
            (self.path / _KEY_FILE).unlink()
            sync_to_disk(self.path)

    def copy_secrets(self, folder: Path) -> None:
        """The key comes last, and makes that folder a home."""
        _write_secret(folder / CONFIG_FILE, (self.path / CONFIG_FILE).read_bytes())
        _write_secret(folder / _KEY_FILE, keyfiles.encode(self.key.seed))

    def remember(self, peer: Ticket, replace: bool = False) -> None:
        path = self.path / CONFIG_FILE
        try:
            with _locked(self.path):
                _write_secret(path.resolve(), with_peer(path, peer, replace))
        except OSError as error:
            raise HomeError(f"cannot write {path}: {cause_of(error)}") from error
        self.config = Config.load(path)

    @contextmanager
    def reading(self) -> Iterator[Store]:
        """One snapshot. It neither waits for writers nor holds them up."""
        with self.borrow() as store, store.snapshot():
            yield store

    @contextmanager
    def borrow(self) -> Iterator[Store]:
        """A connection for long work that opens its own snapshots and transactions."""
        self.check_open()
        with self._salvaging():
            try:
                store = self._idle_readers.pop()
            except IndexError:
                store = Store(self.path)
            try:
                yield store
            finally:
                if self.is_closed or store.is_read_only:
                    store.close()
                else:
                    self._idle_readers.append(store)

    @contextmanager
    def writing(self) -> Iterator[Store]:
        """One durable transaction. Whoever watches the home hears of it afterwards."""
        with self._write_lock, self._salvaging():
            self.check_open()
            if self._is_writing:
                raise UsageError("records that are being appended cannot themselves write to the node")
            self._is_writing = True
            try:
                self._patrol()
                store = self._writer = self._writer or Store(self.path)
                with store.transaction():
                    before = (failure := self._failure) and store.last_arrival()
                    yield store
                    has_stored = failure is not None and store.last_arrival() != before
                if failure and failure.has_passed(has_stored):
                    self._failure = None
            except StorageFailure as error:
                self._failure = Trouble(error, self.path)
                raise
            finally:
                self._is_writing = False
                self._drop_read_only()
        bell.ring(self.path)

    def close(self) -> None:
        with self._write_lock:
            self.is_closed = True
            self._close_stores()

    def salvage(self) -> "Salvaged | None":
        """Make a damaged database sound, and say what that cost. None if it is sound."""
        from logferry.replica.salvage import salvage

        with self._write_lock:
            try:
                result = salvage(self.path, self.key)
            except StorageFailure as error:
                raise StorageFailure(f"{error} (its database is damaged, and was not salvaged)") from error
            self._close_stores()
        if result:
            self.salvaged = result
            logger.warning("%s: %s", self.path, result)
            bell.ring(self.path)
        return result

    def _patrol(self) -> None:
        """An append reads few pages, and would not notice damage to the others. So now and then all are looked at.

        A larger home is looked at less often, by lot, so that a command costs the same on average.
        """
        is_damaged = (self.path / SALVAGE_FOLDER).exists()
        if not is_damaged and time.monotonic() >= self._next_patrol:
            self._next_patrol = time.monotonic() + _PATROL_SECONDS
            size = (self.path / DATABASE_NAME).stat().st_size
            is_due = size <= _MAX_PATROLLED_BYTES and int.from_bytes(os.urandom(8)) % size < _PATROL_BYTES
            try:
                store = self._writer = self._writer or Store(self.path)
                with store.snapshot():
                    is_damaged = is_due and bool(first_flaw(store.connection, is_thorough=False))
            except Corruption:
                is_damaged = True
        if is_damaged:
            self.salvage()

    @contextmanager
    def _salvaging(self) -> Iterator[None]:
        """What met the damage fails. The next attempt finds a sound home."""
        try:
            yield
        except Corruption as error:
            with self._write_lock:
                if self._is_writing or self.is_closed:  # this thread's transaction must end first
                    raise
                self.salvage()
            raise StorageFailure(f"{error}; it has been salvaged since, so try again") from error

    def _drop_read_only(self) -> None:
        """A process's connections share SQLite's index, so none can write while such a one is open."""
        if self._writer and self._writer.is_read_only:
            self._close_stores()

    def _close_stores(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle_readers.pop().close()
        if self._writer:
            self._writer.close()
            self._writer = None

    def check_peer(self, key: bytes) -> None:
        if key == self.key.public:
            raise UsageError("that is this node's own ticket or address; a peer's is needed")

    def check_open(self) -> None:
        if self.is_closed:
            raise UsageError("the node is closed")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _make_private(home: Path) -> None:
    """The database holds secrets. A folder such as /tmp, which all users share by design, stays as it is."""
    for path in (*home.glob(f"{DATABASE_NAME}*"), home / "payloads", home):
        with suppress(OSError):  # some file systems have no modes
            if not (mode := path.stat().st_mode) & stat.S_ISVTX:
                path.chmod(stat.S_IMODE(mode) & ~0o077)


def _make_first_key(home: Path) -> None:
    """The marker goes last, and nothing is signed while it is there, so a crash at any point is harmless."""
    try:
        with _locked(home):
            if (home / image.MARKER).exists():
                image.refuse_original(home)
                _write_secret(home / _KEY_FILE, keyfiles.encode(os.urandom(32)))
                (home / image.MARKER).unlink()
                sync_to_disk(home)
    except OSError as error:
        raise HomeError(f"cannot make a key in {home}: {cause_of(error)}") from error


def _read_key(path: Path) -> KeyPair:
    try:
        key = keyfiles.decode(path.read_bytes())
    except OSError as error:
        raise HomeError(f"cannot read {path}: {error.strerror}") from error
    if not key:
        raise HomeError(f"{path} is damaged, or is not a key that this logferry can read")
    return key


def _write_secret(path: Path, content: bytes) -> None:
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    with open(unfinished, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
    sync_to_disk(unfinished)
    unfinished.replace(path)
    sync_to_disk(path.parent)
