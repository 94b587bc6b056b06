"""Writing a bundle from a home, in short snapshots."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from logferry.bundles import files, frames, mail, receipts, records, stretches
from logferry.bundles.outbox import CUT_BYTES
from logferry.bundles.records import Carried, End, Foreign, Forked, Listed, Sealed, Start
from logferry.bundles.seals import Seals
from logferry.errors import InputError
from logferry.formats import statements
from logferry.formats.envelopes import READERS, Envelope, Label, Opened, tag_of
from logferry.formats.scopes import EVERYTHING, Scope
from logferry.formats.topics import LogName
from logferry.replica.handovers import passed_on
from logferry.replica.readers import Keyring
from logferry.replica.receipts import Receipt, line_of
from logferry.replica.strands import Strand
from logferry.store import Store
from logferry.store.foreign import ForeignLog
from logferry.store.logs import StoredLog

MAX_WORDS = 16_384  # on envelopes that were opened; the newest go
_STRETCH_BYTES = 256 << 10  # of a plain bundle's entries and payloads, between two sets of spares
_LONGEST_CONTENT = 384 << 10  # past this, even one foreign entry goes on in another envelope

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
    sealed: bool = False
    envelopes: int = 0
    """Those that this node carries for others, and has put in as they are."""


def write_bundle(
    store: Store,
    ring: Keyring,
    path: Path,
    topics: Sequence[str] | None,
    peer: bytes | None,
    progress: Callable[[int, int], None] | None,
    receipt_only: bool,
    is_sealed: bool,
) -> BundleResult:
    key, (serial, time_us) = ring.key, receipts.begin(store)
    with store.snapshot():
        carried = [Label.read(each)[0] for each in store.envelopes.labels()]
        carried = [each for each in carried if topics is None or each.topic in (*topics, statements.TOPIC)]
        foreign = _chosen_foreign(store, topics)
        logs = _chosen_logs(
            store, topics, {log.name.topic for log in foreign} | {each.topic for each in carried}
        )
        if topics is not None:
            logs += _companions(store, logs, {log.name.author for log in foreign} | {key.public})
        lines = [line_of(store, key.public, log) for log in logs]
        receipt = Receipt(
            key.public, serial, time_us, topics is None, not receipt_only, passed_on(store), lines
        )
        forks = [Forked(log.name, proof, receipt_only) for log in logs if (proof := store.logs.proof(log))]
        words = list(map(Opened.decode, store.envelopes.words_after(0, MAX_WORDS)))
        if receipt_only:
            logs, foreign, carried = [], [], [each for each in carried if each.is_receipt]
        runs, stranded = _lacked(store, key.public, logs, peer) if logs else ([], [])
        output = _Output(store, ring, Seals(ring, peer) if is_sealed else None, progress)
    output.total = sum(run.last + 1 - run.first for _, run in (*runs, *stranded))
    output.total += sum(log.served_height for log in foreign)
    contents = [Listed(log.name, run.first, run.last) for log, run in runs]
    with files.replacing(path, "bundle", frames.FRAME_START) as output.file:
        output.write([Start(), *mail.keyed(ring)])
        output.contents(contents, forks)
        for log, run in (*runs, *stranded):
            output.run(log, run)
        for other in foreign:
            output.foreign(other)
        output.carried(carried)
        output.write([*words, *receipts.sign(receipt, key)])
        output.contents(contents, forks)
        output.write([End()])
        size = output.file.tell()
    return BundleResult(
        entries=output.done,
        without_payload=output.without_payload,
        logs=len({log.id for log, _ in (*runs, *stranded)}) + len(foreign),
        forks=len(forks) + sum(log.fork is not None for log in foreign),
        size=size,
        sealed=is_sealed,
        envelopes=sum(not each.is_receipt for each in carried),
    )


class _Output:
    """A log's records go in as they are, or with `seals`, a stretch to an envelope."""

    file: BinaryIO

    def __init__(
        self, store: Store, ring: Keyring, seals: Seals | None, progress: Callable[[int, int], None] | None
    ) -> None:
        self.done = self.total = self.without_payload = 0
        self._store, self._key, self._seals, self._progress = store, ring.key, seals, progress
        # After a receipt, what is sent again was lost, and must not be taken for an envelope that was opened.
        self._attempt = repr([store.peers.contact(hub).receipt_serial for hub in sorted(ring.hubs)]).encode()

    def write(self, some: Iterable[records.Known]) -> None:
        self.file.writelines(map(records.encode, some))

    def contents(self, listed: list[Listed], forks: list[Forked]) -> None:
        own = LogName(self._key.public, "")
        for start in range(0, len(listed), 1024):
            self._put(own, listed[start : start + 1024], is_carried_on=False)
        for fork in forks:
            self._put(fork.name, [fork], is_carried_on=not fork.is_spare)

    def run(self, log: StoredLog, run: Strand) -> None:
        store, is_plain = self._store, self._seals is None
        while run.first <= run.last:
            with store.snapshot():
                cuts = stretches.next_cuts(store, run, _STRETCH_BYTES if is_plain else CUT_BYTES)
            for cut in cuts:
                with store.snapshot():
                    found = stretches.records_of(store, log, cut, spares_last=is_plain)
                begun = [each for each in found if isinstance(each, Carried) and not each.offset]
                self._put(log.name, found[is_plain and bool(cut.offset) :], len(begun), cut.first, cut.offset)
                self.without_payload += sum(not each.has_payload for each in begun)
                self._count(len(begun))
            run = run._replace(first=cuts[-1].last + 1)

    def foreign(self, log: ForeignLog) -> None:
        name, order = LogName(log.name.author, log.name.topic), 1
        for some in _in_stretches(stretches.foreign_records(self._store, log)):
            count = sum(each.is_last for each in some)
            self._put(name, some, count, order, is_foreign=True)
            order += count
        self._count(log.served_height)

    def carried(self, labels: list[Label]) -> None:
        for label in labels:
            with self._store.snapshot():
                data = self._store.envelopes.data(label.id)
            self.write([Sealed(Envelope(label, data))] if data else [])

    def _put(
        self,
        name: LogName,
        some: Sequence[records.Known],
        *counts: int,
        is_carried_on: bool = True,
        is_foreign: bool = False,
    ) -> None:
        if (seals := self._seals) is None:
            self.write(some)
            return
        tag = tag_of(self._key, self._attempt, *map(records.encode, some))
        to = seals.addressee(name) if is_carried_on else READERS
        label = seals.label(name._replace(topic="") if is_foreign else name, to, tag, *counts)
        self.write([Sealed(seals.seal(label, some, name), is_carried_on)])

    def _count(self, entries: int) -> None:
        self.done += entries
        if self._progress:
            self._progress(self.done, self.total)


def _in_stretches(found: Iterator[Foreign]) -> Iterator[list[Foreign]]:
    some, size = [], 0
    for record in found:
        some.append(record)
        size += len(record.entry) + len(record.data)
        if size >= (CUT_BYTES if record.is_last else _LONGEST_CONTENT):
            yield some
            some, size = [], 0
    if some:
        yield some


def _lacked(
    store: Store, owner: bytes, logs: list[StoredLog], peer: bytes | None
) -> tuple[list[tuple[StoredLog, Strand]], list[tuple[StoredLog, Strand]]]:
    """The runs of trunks, and the strands."""
    holdings = store.peers.holdings(peer) if peer else {}
    if peer and holdings is None:
        logger.warning(
            "this node has never synced with %s, and has no receipt from it, so nothing is left out",
            peer.hex()[:12],
        )
    runs, stranded = [], []
    for log in logs:
        if log.unchecked:
            logger.warning(
                "%s: its entries from %d on are provisional, and are left out", log.name, log.unchecked
            )
        held = stretches.acknowledged(store, log, (holdings or {}).get(log.id))
        runs += [(log, run) for run in stretches.runs_after(store, log, held)]
        stranded += [
            (log, run) for run in stretches.strands_lacked(store, owner, log, [peer] if peer else [])
        ]
    return runs, stranded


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
