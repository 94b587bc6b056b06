"""Writing a bundle from a home, in short snapshots."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, starmap
from pathlib import Path
from typing import Any

from logferry.bundles import files, frames, payloads, receipts, records
from logferry.bundles.records import Carried, End, Foreign, Forked, Listed, Payload, Spare, Start
from logferry.errors import HomeError, InputError
from logferry.formats import bamboo, statements
from logferry.formats.interface import LogFormat
from logferry.formats.keys import KeyPair
from logferry.formats.lipmaa import lower_pool
from logferry.formats.scopes import EVERYTHING, Scope
from logferry.formats.topics import LogName
from logferry.replica.acknowledgements import delivered, vouched
from logferry.replica.handovers import passed_on
from logferry.replica.receipts import Receipt, line_of
from logferry.replica.strands import Strand, first_stranded, owed, strands_of
from logferry.store import Store
from logferry.store.entries import Stored
from logferry.store.foreign import ForeignLog
from logferry.store.logs import MAX_SEQ, StoredLog
from logferry.store.peers import Holding

_STRETCH_BYTES = 256 << 10  # of entries and payloads, between two sets of spares

logger = logging.getLogger("logferry")


@dataclass(frozen=True, kw_only=True)
class BundleResult:
    """What `Node.bundle` wrote."""

    entries: int
    without_payload: int
    """Those of the entries whose payload this node has forgotten, lacks, or holds only in part."""
    logs: int
    forks: int
    size: int
    """Of the file, in bytes."""


def write_bundle(
    store: Store,
    key: KeyPair,
    path: Path,
    topics: Sequence[str] | None,
    peer: bytes | None,
    progress: Callable[[int, int], None] | None,
    receipt_only: bool = False,
) -> BundleResult:
    serial, time_us = receipts.begin(store)
    with store.snapshot():
        foreign = _chosen_foreign(store, topics)
        logs = _chosen_logs(store, topics, {log.name.topic for log in foreign})
        logs += (
            []
            if topics is None
            else _companions(store, logs, {log.name.author for log in foreign} | {key.public})
        )
        lines = [line_of(store, key.public, log) for log in logs]
        receipt = Receipt(
            key.public, serial, time_us, topics is None, not receipt_only, passed_on(store), lines
        )
        forks = [Forked(log.name, proof, receipt_only) for log in logs if (proof := store.logs.proof(log))]
        if receipt_only:
            logs, foreign, peer = [], [], None
        held_by_peer = {} if peer is None else _held_by(store, peer)
        runs = [(log, run) for log in logs for run in _runs(store, log, held_by_peer.get(log.id, 0) + 1)]
        stranded = [(log.name, part) for log in logs for part in _strands(store, key.public, log, peer)]
    total = sum(last + 1 - first for _, (_, first, last) in (*runs, *stranded)) + sum(
        log.served_height for log in foreign
    )
    contents = b"".join([records.encode(run) for _, run in runs] + [records.encode(fork) for fork in forks])
    done = without_payload = 0
    with files.replacing(path, "bundle", frames.FRAME_START) as file:
        file.write(records.encode(Start()) + contents)
        for some in chain(
            starmap(partial(_records, store), runs), starmap(partial(_stranded, store), stranded)
        ):
            for record in some:
                file.write(records.encode(record))
                if isinstance(record, Carried):
                    done += 1
                    without_payload += not record.has_payload
                    if progress:
                        progress(done, total)
        for other in foreign:
            file.writelines(map(records.encode, _foreign_records(store, other)))
            done += other.served_height
            if progress:
                progress(done, total)
        file.writelines(map(records.encode, receipts.sign(receipt, key)))
        file.write(contents + records.encode(End()))
        size = file.tell()
    log_count = len({run.name for _, run in runs} | {name for name, _ in stranded}) + len(foreign)
    fork_count = len(forks) + sum(log.fork is not None for log in foreign)
    return BundleResult(
        entries=done, without_payload=without_payload, logs=log_count, forks=fork_count, size=size
    )


def _chosen_logs(store: Store, topics: Sequence[str] | None, held_schemas: set[str]) -> list[StoredLog]:
    if topics is None:
        return store.logs.within(EVERYTHING)
    by_topic = {topic: store.logs.within(Scope(topic)) for topic in sorted(topics)}
    if unheld := [topic for topic, logs in by_topic.items() if not (logs or topic in held_schemas)]:
        complaint = f"this node holds nothing in {', '.join(unheld)}"
        if len(unheld) == len(by_topic):
            raise InputError(f"{complaint}; no bundle was written")
        logger.warning("%s", complaint)
    return [log for logs in by_topic.values() for log in logs]


def _chosen_foreign(store: Store, topics: Sequence[str] | None) -> list[ForeignLog]:
    """A format's basic topics come first, and go with any other of its."""
    chosen: list[ForeignLog] = []
    for format, logs in store.foreign.items():
        if topics is None:
            found = list(logs.within(EVERYTHING))
        elif found := [log for topic in sorted(set(topics)) for log in logs.of_topic(topic)]:
            found += [
                log
                for topic in sorted(format.basic_topics.difference(topics))
                for log in logs.of_topic(topic)
            ]
        chosen += sorted(found, key=lambda log: (log.name.topic not in log.name.format.basic_topics, log.id))
    return chosen


def _companions(store: Store, chosen: list[StoredLog], also: set[bytes]) -> list[StoredLog]:
    """The statements of these logs' authors, and of those who have written nothing else that is here."""
    authors, ids = also | {log.name.author for log in chosen}, {log.id for log in chosen}
    return [
        log
        for log in store.logs.within(Scope(statements.TOPIC))
        if log.id not in ids
        and (log.name.author in authors or store.logs.topics_of(log.name.author, 2) == [statements.TOPIC])
    ]


def _held_by(store: Store, peer: bytes) -> dict[int, int]:
    holdings = store.peers.holdings(peer)
    if holdings is None:
        logger.warning(
            "this node has never synced with %s, and has no receipt from it, so nothing is left out",
            peer.hex()[:12],
        )
    return {log: _held(store, store.logs.by_id(log), holding) for log, holding in (holdings or {}).items()}


def _held(store: Store, log: StoredLog, holding: Holding) -> int:
    """A peer whose head we cannot see on our trunk may be on another branch, however far it has come."""
    if not vouched(store, log, holding).last:
        return 0
    return max(holding.complete, delivered(store, log, holding) if holding.missed else 0)


def _runs(store: Store, log: StoredLog, first: int) -> Iterator[Listed]:
    top = min(log.checked(log.top), (first_stranded(store, log) or MAX_SEQ) - 1)
    if log.checked(log.top) < log.top:
        logger.warning(
            "%s: its entries from %d on are provisional, and are left out", log.name, log.unchecked
        )
    while first <= top and (first := store.entries.first_held(log.id, first) or top + 1) <= top:
        last = top if first >= log.tail_start else min(top, store.entries.run_end(log.id, first))
        yield Listed(log.name, first, last)
        first = last + 1


def _records(store: Store, log: StoredLog, run: Listed) -> Iterator[Spare | Carried | Payload]:
    first = run.first
    while first <= run.last:
        with store.snapshot():
            rows = store.entries.page(log.id, first, run.last, _STRETCH_BYTES)
            if not rows:
                raise HomeError(f"entry {first} of {log.name} is missing from the home")
            pools = {*lower_pool(first)[:-1], *lower_pool(rows[-1].seq)[:-1]}
            spares = [store.entries.get(log.id, seq) for seq in sorted(pools)]
        yield from (Spare(log.name, spare) for spare in spares if spare)
        yield from _carried(log.name, rows, is_stranded=False)
        first = rows[-1].seq + 1


def _strands(store: Store, owner: bytes, log: StoredLog, peer: bytes | None) -> Iterator[Strand]:
    for strand in strands_of(store, owner, log):
        yield from owed(store, strand, store.branches.of_peer(peer or b"", strand.branch))


def _stranded(store: Store, name: LogName, strand: Strand) -> Iterator[Carried | Payload]:
    while strand.first <= strand.last:
        with store.snapshot():
            rows = store.entries.page(*strand, _STRETCH_BYTES)
        yield from _carried(name, rows, is_stranded=True)
        strand = strand._replace(first=(rows[-1].seq if rows else strand.last) + 1)


def _carried(name: LogName, rows: list[Stored], is_stranded: bool) -> Iterator[Carried | Payload]:
    for row in rows:
        entry = bamboo.decode(row.encoded)
        yield Carried(name, entry, row.payload is not None, is_stranded)
        for offset, data in payloads.pieces(row):
            yield Payload(entry.hash[: records.TAG_BYTES], offset, data)


def _foreign_records(store: Store, log: ForeignLog) -> Iterator[Foreign]:
    """Its served entries, and after a fork as many more as prove it."""
    format = log.name.format
    with store.snapshot():
        proof = store.foreign[format].proof(log)
    first, last = 1, proof.first.seq - 1 if proof and format.is_chain else log.served_height
    while first <= last:
        with store.snapshot():
            rows = store.entries.page(log.id, first, last)
        if not rows:
            raise HomeError(f"{format.noun} {first} of {log.name} is missing from the home")
        for row in rows:
            yield from _pieces(format, row.encoded, row.inline)
        first = rows[-1].seq + 1
    if proof:
        yield from _pieces(format, proof.first.encoded, proof.first_payload)
        yield from _pieces(format, proof.second.encoded, proof.second_payload)


def _pieces(format: LogFormat[Any], entry: bytes, payload: bytes) -> Iterator[Foreign]:
    for start in range(0, max(1, len(payload)), records.PIECE_BYTES):
        end = start + records.PIECE_BYTES
        yield Foreign(format, entry, end >= len(payload), payload[start:end])
