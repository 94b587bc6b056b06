"""Signing a checkpoint: when asked to, or when one is due."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from logferry.errors import HomeError
from logferry.formats import statements
from logferry.formats.keys import KeyPair
from logferry.formats.native import NATIVE
from logferry.formats.scopes import Scope
from logferry.node.home.folder import Home
from logferry.replica.author import Author
from logferry.replica.losses import state_losses
from logferry.replica.statements import heads_of, sign
from logferry.store import Store
from logferry.store.failures import RUN_CHECK


@dataclass(frozen=True, kw_only=True)
class CheckpointResult:
    """The checkpoint that `Node.checkpoint` signed."""

    seq: int
    """Its number in this node's log `checkpoints`."""
    time: datetime
    logs: int
    """How many logs it names."""


def checkpoint(home: Home) -> CheckpointResult:
    with home.writing() as store:
        return _sign(store, home.key, time.time())  # the clock is read under the lock, as the heads are


def checkpoint_if_due(home: Home, every: float) -> None:
    """The interval runs across restarts, and a clock that was set back does not hold it up."""
    with home.reading() as store:
        if not _is_due(store, every):
            return
    with home.writing() as store:
        if store.own.checkpoint_time.get() is None:
            store.own.checkpoint_time.set(time.time())
        elif _is_due(store, every):
            _sign(store, home.key, time.time())


def _is_due(store: Store, every: float) -> bool:
    last = store.own.checkpoint_time.get()
    return last is None or abs(time.time() - last) >= every


def _lost_ends(store: Store, author: bytes) -> Iterator[tuple[object, int]]:
    """The logs whose heads would fall short of what was signed, unless the user has given that up."""
    for log in store.logs_within(Scope(author=author)):
        if log.top and store.entries.encoded(log.id, log.top) is None:
            yield log.name, log.top
        if (hole := store.damage.last_hole(log.id)) and hole.last > log.top and not hole.is_given_up:
            yield log.name, hole.last


def _sign(store: Store, key: KeyPair, now: float) -> CheckpointResult:
    own = (NATIVE.name, Author(store, key, statements.TOPIC, now).name.key.log_id)
    for log, seq in _lost_ends(store, key.public):
        raise HomeError(
            f"no checkpoint was signed: entry {seq} of {log} is damaged or missing in this home, "
            f"and an audit would not miss it; {RUN_CHECK}"
        )
    state_losses(store, key, now)
    heads = tuple(head for head in heads_of(store, key.public) if (head.format, head.log_id) != own)
    seq = sign(store, key, statements.Checkpoint(round(now * 1e6), heads), now)
    store.own.checkpoint_time.set(now)
    return CheckpointResult(seq=seq, time=datetime.fromtimestamp(now, UTC), logs=len(heads))
