"""Signing a checkpoint: when asked to, or when one is due."""

import struct
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from logferry.formats import statements
from logferry.formats.foreign import Format
from logferry.formats.keys import KeyPair
from logferry.node.home import Home
from logferry.replica.authoring import Author
from logferry.replica.statements import heads_of, sign
from logferry.store import Store

_BOOKMARK = "checkpointed"  # when the last was signed, or else when the timer first ran
_TIME = struct.Struct(">d")


@dataclass(frozen=True, kw_only=True)
class CheckpointResult:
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
        if store.bookmark(_BOOKMARK) is None:
            store.set_bookmark(_BOOKMARK, _TIME.pack(time.time()))
        elif _is_due(store, every):
            _sign(store, home.key, time.time())


def _is_due(store: Store, every: float) -> bool:
    last = store.bookmark(_BOOKMARK)
    return last is None or abs(time.time() - _TIME.unpack(last)[0]) >= every


def _sign(store: Store, key: KeyPair, now: float) -> CheckpointResult:
    own = (Format.BAMBOO, Author(store, key, statements.TOPIC, now).name.key.log_id)
    heads = tuple(head for head in heads_of(store, key.public) if (head.format, head.log_id) != own)
    seq = sign(store, key, statements.Checkpoint(round(now * 1e6), heads), now)
    store.set_bookmark(_BOOKMARK, _TIME.pack(now))
    return CheckpointResult(seq=seq, time=datetime.fromtimestamp(now, UTC), logs=len(heads))
