"""On executors: check each copy of a record, and then each log. Neither step heeds what a hub said of documents."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import cbor2
import pyarrow as pa

from logferry.formats.bamboo import Entry
from logferry.formats.foreign import Format
from logferry.formats.forks import find_fork
from logferry.formats.p2panda import entries, records
from logferry.formats.p2panda.ids import DEFINITIONS
from logferry.formats.varu64 import Malformed
from logferry.lake import p2panda
from logferry.lake.findings import Finding, Kind
from logferry.lake.folder import Folder
from logferry.lake.inspection import LAST_MOMENT_US
from logferry.lake.manifests import DOCUMENTS
from logferry.replica.blocks import Lineage, Pins
from logferry.spark.audits.outline import NO_PINNED_HEAD, SET_ASIDE
from logferry.spark.jobs import wire
from logferry.spark.jobs.tasks import Hand
from logferry.spark.tables import parquet
from logferry.spark.tables.inventory import Source

# What passes between the steps. `kind` is one of the two below, or the table that the row is bound for.
ROWS = pa.schema({"key": pa.string(), "kind": pa.string(), "data": pa.binary()})
COPY, DEFINITION = "copy", "definition"

Passed = tuple[str, str, bytes]


class Copy(NamedTuple):
    is_unvouched: bool  # no manifest vouches for its hub and time; first, so that it sorts last
    received_us: int
    hub: str
    file: str
    document_id: bytes
    is_definition: bool
    entry: bytes
    operation: bytes
    stands_for_entry: bool = False  # the one copy that goes into `entries`


def finding_of(kind: Kind, detail: str, entry: Entry | None, *where: str) -> Finding:
    if entry is None:
        return Finding(kind, detail, DOCUMENTS, None, None, None, None, *where)
    detail = f"p2panda log {entry.log_id}: {detail}"
    return Finding(kind, detail, DOCUMENTS, entry.author.hex(), None, entry.seq, entry.seq, *where)


def read_copies(part: Folder, hand: Hand) -> Iterator[pa.RecordBatch]:
    return wire.batched((row for _, source in hand for row in _copies(part, Source(*source))), ROWS, "data")


def check_logs(pins: Pins, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Rows come sorted by log. They leave keyed by the document that their hub named."""

    def rows() -> Iterator[Passed]:
        for (key, kind), group in groupby(wire.rows_in(batches), itemgetter(0, 1)):
            passed = list(group)
            yield from (
                _check_log(key, [Copy(*cbor2.loads(row[2])) for row in passed], pins)
                if kind == COPY
                else passed
            )

    return wire.batched(rows(), ROWS, "data")


def _pass(key: str, kind: str, row: Iterable[Any]) -> Passed:
    return key, kind, cbor2.dumps([str(cell) if isinstance(cell, str) else cell for cell in row])


def _copies(part: Folder, source: Source) -> Iterator[Passed]:
    rows, file = p2panda.read(part, source.file), f"{p2panda.FOLDER}/{source.file}"

    def found(kind: Kind, detail: str, entry: Entry | None = None) -> Passed:
        return _pass(file, parquet.ROW_FINDINGS, finding_of(kind, detail, entry, source.hub, file))

    is_unvouched = p2panda.digest_of(source.hub, rows) != source.digest
    if is_unvouched and part.file(source.file) is None:
        yield found(Kind.MISSING, "a published segment is gone")
    elif is_unvouched:
        yield found(Kind.ALTERED, "the segment does not hold the rows that its hub published")
    for document_id, received_us, encoded, operation in rows:
        entry = None
        try:
            entry = entries.decode(encoded)
            is_definition = records.decode(encoded, operation).operation.schema_id in DEFINITIONS
            if not 0 <= received_us <= LAST_MOMENT_US:
                raise Malformed("its time of arrival is impossible")
        except Malformed as error:
            yield found(Kind.DAMAGED, str(error), entry)
        else:
            copy = Copy(
                is_unvouched, received_us, source.hub, file, document_id, is_definition, encoded, operation
            )
            yield _pass(f"{entry.author.hex()}/{entry.log_id}", COPY, copy)


def _check_log(key: str, copies: list[Copy], pins: Pins) -> Iterator[Passed]:
    by_entry: dict[Entry, list[Copy]] = defaultdict(list)
    for copy in sorted(copies):
        by_entry[entries.decode(copy.entry)].append(copy)
    for entry in [entry for entry in by_entry if not entry.is_signed()]:
        for copy in by_entry.pop(entry):
            finding = finding_of(
                Kind.FORGED, "the author that it names did not sign it", entry, copy.hub, copy.file
            )
            yield _pass(key, parquet.ROW_FINDINGS, finding)
    signed = sorted(by_entry, key=lambda entry: entry.seq)
    if signed and signed[0].author.hex() in pins:
        signed, findings = _pinned(signed, pins)
        yield from (_pass(key, parquet.LOG_FINDINGS, finding) for finding in findings)
    if not signed:
        return
    fork, height, top = _lowest_fork(signed), 0, signed[-1]
    for entry in signed:
        if entry.seq != height + 1 or entry.seq == fork:
            break
        height = entry.seq
        yield from _verified(by_entry[entry])
    if fork:
        finding = finding_of(Kind.FORK, "its author signed two histories", top)
        yield _pass(key, parquet.LOG_FINDINGS, finding._replace(seq=fork, last_seq=fork))
    if height < (fork - 1 if fork else top.seq):
        finding = finding_of(Kind.GAP, "entries are missing, so those after them are withheld", top)
        last = next(entry.seq for entry in signed if entry.seq > height) - 1
        yield _pass(key, parquet.LOG_FINDINGS, finding._replace(seq=height + 1, last_seq=last))
    name = (Format.P2PANDA, DOCUMENTS, top.author.hex(), top.log_id, 0)
    state = (height, height, height, top.seq, height == top.seq, False, fork, by_entry[top][0].received_us)
    yield _pass(key, parquet.LOGS, (*name, *state))


def _pinned(signed: list[Entry], pins: Pins) -> tuple[list[Entry], list[Finding]]:
    """Those that lead to the head that their author's block pins."""
    lineage = Lineage(pins.head(signed[0].author.hex(), Format.P2PANDA, signed[0].log_id))
    kept: list[Entry] = []
    aside: list[Entry] = []
    for entry in reversed(signed):
        (kept if lineage.admits(entry) else aside).append(entry)
    findings = [finding_of(Kind.BLOCKED, SET_ASIDE, aside[0])._replace(seq=aside[-1].seq)] if aside else []
    if (seq := lineage.pinned_at) and not kept:
        findings.append(finding_of(Kind.GAP, NO_PINNED_HEAD, aside[0])._replace(seq=seq, last_seq=seq))
    return kept[::-1], findings


def _verified(copies: list[Copy]) -> Iterator[Passed]:
    """Once for each document that a hub named, so that one hub's lie cannot displace another's truth."""
    claims = {copy.document_id: copy for copy in reversed(copies) if copy.document_id} or {b"": copies[0]}
    for document_id, copy in claims.items():
        marked = copy._replace(stands_for_entry=copy == min(claims.values()))
        yield _pass(document_id.hex(), DEFINITION if copy.is_definition else COPY, marked)


def _lowest_fork(signed: list[Entry]) -> int | None:
    """Each entry is held against the first that made a claim about any position that it does."""
    claimants: dict[int, Entry] = {}
    proofs = (
        find_fork(entry, claimants.setdefault(seq, entry))
        for entry in signed
        for seq in (*entry.links(), entry.seq)
    )
    return min((proof.position for proof in proofs if proof), default=None)
