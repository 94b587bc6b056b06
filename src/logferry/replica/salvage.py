"""Making a sound home of one whose database is damaged. Start with `salvage`; `store/salvage.py` reads the pages."""

import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from logferry.formats import batches, statements
from logferry.formats.foreign import AnyName
from logferry.formats.keys import KeyPair
from logferry.formats.p2panda import records
from logferry.formats.scopes import EVERYTHING, Scope
from logferry.formats.varu64 import Malformed
from logferry.replica.author import Author
from logferry.replica.log_check import check_log, refuse_to_sign
from logferry.replica.losses import state_losses
from logferry.store import Store, failures
from logferry.store.damage import Mark
from logferry.store.database import SALVAGE_FOLDER, HomeDatabase
from logferry.store.flaws import first_flaw
from logferry.store.own import Side
from logferry.store.presence import WHOLE
from logferry.store.repairs import KEPT, Mending
from logferry.store.salvage import KEPT_NAME, Salvage

# Nothing that a user would miss is lost with these: it is worked out again, or named entry by entry.
_MADE_GOOD = {
    "counters",
    "logs",
    "entries",
    "payloads",
    "files",
    "batches",
    "operations",
    "documents",
    "ssb_contacts",
}


class Salvaged(NamedTuple):
    flaw: str  # in SQLite's words
    losses: list[str]
    given_up: list[Mark]  # of the node's own logs

    def __str__(self) -> str:
        return (
            f"its database was damaged and has been salvaged; {'; '.join(self.losses) or 'nothing was lost'}"
        )


def salvage(home: Path, key: KeyPair) -> Salvaged | None:
    """None if the database is sound, perhaps because another process was quicker.

    All is done in a copy, while other writers wait. Until the last commit the damaged home is as it was.
    """
    folder = home / SALVAGE_FOLDER
    with failures.explained(home), closing(HomeDatabase(home)) as damaged:
        flaw = first_flaw(damaged, is_thorough=True)  # which takes long, so nobody waits for a sound home
    if not (flaw or folder.exists()):
        return None
    with failures.explained(home), closing(HomeDatabase(home)) as damaged, damaged.turn():
        if not (flaw := first_flaw(damaged, is_thorough=True)):
            shutil.rmtree(folder, ignore_errors=True)
            return None
        folder.mkdir(0o700, exist_ok=True)
        _empty(folder)
        try:
            (copy := Salvage(damaged, folder)).copy()
            with closing(Store(folder, files_in=home)) as store:
                result = _mend(store, key, copy, flaw)
                copy.put_in_place(store.connection)
        finally:
            _empty(folder)
        folder.rmdir()
        return result


def _empty(folder: Path) -> None:
    for path in folder.iterdir():
        path.unlink()


def _mend(store: Store, key: KeyPair, copy: Salvage, flaw: str) -> Salvaged:
    with store.transaction():
        suspects, earlier = copy.tidy(store.connection), set(store.damage.page(None, -1))
    for log in suspects:
        _check(store, key, log)
    with store.transaction():
        _index_again(store, copy.lost)
        store.damage.remove_closed()
        marks = [
            (mark, store.logs.name_of(mark.log))
            for mark in store.damage.page(None, -1)
            if mark not in earlier
        ]
        own = [mark for mark, name in marks if name.author == key.public]
        # An unattended device must go on. What a peer turns out to have is still taken back.
        for mark in own:
            store.damage.give_up_one(mark)
        state_losses(store, key, time.time())
        moved = _sign_anew(store, key, own)
        losses = [
            *_spelled(store, [pair for pair in marks if pair[0] not in moved], key.public),
            *_others(store, copy),
        ]
        if moved:
            losses.append(
                f"{len(moved):,} undelivered records have lost their entries, and were appended anew"
            )
        result = Salvaged(
            flaw, losses, [mark._replace(is_given_up=True) for mark in own if mark not in moved]
        )
        store.problems.record(key.public, str(result), time.time_ns() // 1000)
    return result


def _check(store: Store, key: KeyPair, log: int) -> None:
    @contextmanager
    def inside(context: Any) -> Iterator[Store]:
        with context():
            yield store

    reading, writing = partial(inside, store.snapshot), partial(inside, store.transaction)
    row = Mending(store).log_after(log - 1)
    if not (row and check_log(reading, writing, key, row, lambda *_: None, lambda _: None)):
        with store.transaction():
            refuse_to_sign(store, *Side)


def _index_again(store: Store, lost: set[str]) -> None:
    if "ssb_contacts" in lost:
        for feed in list(store.ssb.within(EVERYTHING)):
            store.ssb.index_contacts(feed)
    arrival = 0
    while lost & {"operations", "documents"} and (
        rows := store.entries.page_after(arrival, format="p2panda")
    ):
        for row in rows:
            record = records.decode(row.encoded, row.inline)
            place = store.documents.place_of(next(iter(record.operation.previous), b""))
            if place or not record.operation.previous:
                store.documents.add(
                    store.p2panda.by_id(row.log), record, place.document_id if place else record.id
                )
        arrival = rows[-1].arrival


def _sign_anew(store: Store, key: KeyPair, own: list[Mark]) -> set[Mark]:
    """Payloads that only this home has, and whose entries could not be rebuilt."""
    moved, holdings = set[Mark](), list(store.peers.holdings_of(key.public))
    logs = {log.id: log.name.topic for log in store.logs.within(Scope(author=key.public))}
    for mark in own if Side.NATIVE not in store.own.unrecovered() else ():
        topic = logs.get(mark.log, statements.TOPIC)
        is_held = any(held.log == mark.log and held.complete >= mark.first for held in holdings)
        # Beside an entry that is still here, a kept payload is one that failed its hash.
        if topic != statements.TOPIC and not is_held and store.entries.encoded(mark.log, mark.first) is None:
            files = (part.path for part in store.files.parts(mark.log, mark.first) if part.source == KEPT)
            if (payload := store.damage.take_payload(mark) or next(files, None)) is not None:
                _append(
                    Author(store, key, topic, time.time()), store.logs.name_of(mark.log), mark.first, payload
                )
                moved.add(mark)
    return moved


def _append(author: Author, name: AnyName, seq: int, payload: bytes | Path) -> None:
    """A batch is one only in its own place, so it is opened, and signed as a new one."""
    is_small = isinstance(payload, bytes) or payload.stat().st_size <= batches.MAX_PAYLOAD_BYTES
    data = payload if isinstance(payload, bytes) else payload.read_bytes() if is_small else b""
    with suppress(Malformed):
        batch = batches.open_batch(name.key, seq, data)
        author.add_batch(batch) if batch else author.extend([payload])


def _spelled(store: Store, marks: list[tuple[Mark, AnyName]], owner: bytes) -> Iterator[str]:
    by_name: dict[AnyName, list[Mark]] = {}
    for mark, name in marks:
        by_name.setdefault(name, []).append(mark)
    for name, found in by_name.items():
        count = sum(mark.last + 1 - mark.first + store.batches.extra(*mark[:3]) for mark in found)
        is_lost = name.author == owner and any(mark.presence in WHOLE for mark in found)
        fate = "are lost, unless a peer has them" if is_lost else "must come again from a peer"
        yield f"{count:,} records of {name}, in entries {found[0].first} to {found[-1].last}, {fate}"


def _others(store: Store, copy: Salvage) -> Iterator[str]:
    if tables := sorted(copy.lost - _MADE_GOOD):
        yield f"rows of {', '.join(tables)} may be missing"
    if copy.unnamed:
        yield f"{copy.unnamed:,} entries have lost their logs' names, and are only in {KEPT_NAME}"
    if store.own.unrecovered():
        yield "it signs nothing until `logferry recover`"
