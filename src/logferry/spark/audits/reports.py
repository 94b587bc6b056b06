"""What an audit tells its caller: the tables' findings, and those that depend on what the caller asked."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from itertools import islice
from types import MappingProxyType
from typing import NamedTuple, Self

from pyspark.sql import SparkSession

from logferry.errors import LakeError, UsageError
from logferry.formats.keys import parse_public_key
from logferry.formats.statements import Block, decode
from logferry.lake import erasures
from logferry.lake.findings import Finding, Kind
from logferry.lake.folder import Folder
from logferry.lake.logs import key_of
from logferry.records import moments
from logferry.records.roster import Roster, read_roster
from logferry.replica import accounts
from logferry.replica.blocks import Pins
from logferry.spark import arguments
from logferry.spark.audits import digests, forks
from logferry.spark.audits.roll_call import RollCall, deadlines
from logferry.spark.failures import explained
from logferry.spark.tables.inventory import Inventory
from logferry.spark.tables.parquet import (
    ENTRIES,
    FINDINGS,
    FORKS,
    LOG_FINDINGS,
    LOGS,
    LOSSES,
    read_table,
    rows_of,
)
from logferry.spark.tables.trust import FOUNDER, Choice
from logferry.spark.tables.versions import Version

MAX_FINDINGS = 1000  # in a report; the `findings` table has them all

RosterFile = str | os.PathLike[str]

_ORDER = {kind.value: rank for rank, kind in enumerate(Kind)}


@dataclass(frozen=True)
class Report:
    """What an audit verified, and what it found."""

    entries: int  # verified rows in the whole lake
    logs: int
    findings: list[Finding]  # at most 1,000 of them, besides every `unaccounted`
    total_findings: int
    checked: int  # rows of segments that this audit read
    digest: str
    rebuilt_because: str | None  # why this audit could not build on the one before
    erased_by: list[str]  # the hubs whose tombstones count for the whole lake
    blocked: dict[str, str]  # each blocked key, and the hub whose block pins it
    unheeded: list[str]  # hubs whose blocks count for nothing, as they are not trusted
    through: str | None = None  # the moment that was asked about
    devices: int = 0  # keys that had to answer for it
    written_off: list[Finding] = field(default_factory=list)  # of keys that are both blocked and retired
    unlisted: list[str] = field(default_factory=list)  # authors that are neither hubs nor on the roster
    accepted: list[Finding] = field(
        default_factory=list
    )  # forks that were marked as seen, and authors' losses
    founder: str | None = None  # as the lake's first audit pinned it
    topics: dict[str, str] = field(default_factory=dict)  # each one's Delta table, as a path or an address


class Questions(NamedTuple):
    expect: str | None = None
    trust: Choice = Choice()
    roster: Roster | None = None
    through_us: int | None = None
    time_fields: Mapping[str, str] = MappingProxyType({})  # to remember, by topic; "" forgets one

    @classmethod
    def parse(
        cls,
        expect: str | None = None,
        trust: Iterable[str] | None = None,
        roster: RosterFile | None = None,
        through: str | date | None = None,
        event_time: Mapping[str, str] | None = None,
    ) -> Self:
        arguments.require(event_time, Mapping | None, "`event_time` is a mapping from topics to fields")
        for text in (text for pair in (event_time or {}).items() for text in pair):
            arguments.require(text, str, "a topic or field in `event_time` is text")
        arguments.require(expect, str | None, "`expect` is a digest as text")
        if through is not None and roster is None:
            raise UsageError("--through needs --roster FILE, which says whose data must be in")
        return cls(
            None if expect is None else digests.parse(expect),
            Choice(None if trust is None else sorted(parse_keys(trust))),
            roster_in(roster),
            None if through is None else moments.parse_through(through),
            dict(event_time or {}),
        )


def roster_in(file: RosterFile | None) -> Roster | None:
    arguments.require(file, str | os.PathLike | None, "`roster` is the path of a CSV file")
    return None if file is None else read_roster(file)


def parse_keys(keys: Iterable[str]) -> set[str]:
    listed = [keys] if isinstance(keys, str | bytes) or not isinstance(keys, Iterable) else list(keys)
    for key in listed:
        arguments.require(key, str, "a key in `trust` is text")
    return {key if key == FOUNDER else parse_public_key(key).hex() for key in listed}


def report_on(
    spark: Callable[[], SparkSession], lake: Folder, folder: Folder, version: Version, asked: Questions
) -> Report:
    inventory = version.inventory
    erased_by, pins = erasures.trusted_in(inventory.erasures), Pins(inventory.blocks)
    found = digests.rollbacks(asked.expect, version, (lake, folder)) if asked.expect else []
    found += _untrusted(lake, inventory)

    fleet = _Fleet(asked, pins)
    with explained(LakeError, "the audit failed"):
        absent, unlisted = fleet.call_roll(RollCall(spark, lake, folder, version))
    forked = [(fleet.named(finding), is_seen) for finding, is_seen in forks.found(folder, version)]
    stored = [*_some_findings(folder, version, fleet), *(fork for fork, is_seen in forked if not is_seen)]
    seen = [fork for fork, is_seen in forked if is_seen]
    losses = islice(map(fleet.named, _stored(folder, version, LOSSES)), MAX_FINDINGS)
    excused = fleet.excused + len(seen) + version.rows(LOSSES)
    blockers = {order.hub for order in inventory.orders if isinstance(decode(order.text.encode()), Block)}
    return Report(
        entries=version.rows(ENTRIES),
        logs=version.rows(LOGS),
        findings=absent + (found + sorted(stored, key=_order))[:MAX_FINDINGS],
        total_findings=len(absent + found) + version.rows(*FINDINGS) - excused,
        checked=0,
        digest=digests.digest_of(version),
        rebuilt_because=None,
        erased_by=erased_by,
        blocked={key: hub for key, (hub, _) in sorted(pins.blocks.items())},
        unheeded=sorted(blockers - inventory.trust.to_block(inventory.orders)),
        through=None if asked.through_us is None else moments.as_text(asked.through_us),
        devices=len(fleet.due),
        written_off=sorted(fleet.written_off, key=_order),
        unlisted=unlisted,
        founder=inventory.trust.founder,
        accepted=sorted([*seen, *losses], key=_order)[:MAX_FINDINGS],
    )


def _untrusted(lake: Folder, inventory: Inventory) -> Iterator[Finding]:
    trusted, blocked = inventory.trusted(), Pins(inventory.blocks).blocks
    for hub in erasures.trusted_in(inventory.erasures) if inventory.trust.chosen is not None else ():
        if hub not in trusted:
            detail = "other hubs' payloads were erased on the word of a hub that you did not name"
            yield Finding(Kind.UNTRUSTED, detail, hub=hub)
    for hub in erasures.trusted_in(erasures.listed(lake).difference(inventory.erasures)):
        if hub not in trusted and hub not in blocked:
            detail = (
                "a hub that is not trusted claims to erase other hubs' payloads, which counts for nothing"
            )
            yield Finding(
                Kind.UNTRUSTED, detail, hub=hub, file=f"{erasures.FOLDER}/{erasures.EVERYONE}/{hub}"
            )


class _Fleet:
    """The roster's part in a report. To block a key and also retire it is to accept what its theft cost."""

    def __init__(self, asked: Questions, pins: Pins) -> None:
        roster, self._pins = asked.roster or Roster(()), pins
        self._names = {key.hex(): name for key, name in roster.names().items()}
        now_us, periods = time.time_ns() // 1000, roster.periods().items()
        self._retired = {key.hex() for key, each in periods if accounts.is_retired(each, now_us)}
        self.lost = self._retired & pins.blocks.keys()
        self.due = {} if asked.through_us is None else deadlines(roster, asked.through_us)
        self.written_off: list[Finding] = []
        self.excused = 0  # of the tables' findings

    def call_roll(self, call: RollCall) -> tuple[list[Finding], list[str]]:
        if not self._names:
            return [], []
        held, unlisted = call.holdings(set(self._names))
        absent = []
        for finding in map(self.named, call.unaccounted(self.due, held)):
            if finding.author in self.lost:
                self.written_off.append(finding)
            elif finding.author and finding.author in self._pins:
                advice = "it is blocked, so give it an `until` in the roster"
                absent.append(finding._replace(detail=f"{finding.detail}; {advice}"))
            elif finding.author in self._retired and finding.seq and not finding.last_seq:
                advice = "if it has stopped for good, make that time its `until`"
                absent.append(finding._replace(detail=f"{finding.detail}; {advice}"))
            else:
                absent.append(finding)
        return sorted(absent, key=lambda finding: (finding.name, finding.author)), unlisted

    def named(self, finding: Finding) -> Finding:
        return finding._replace(name=self._names.get(key_of(finding.author or "")))

    def sift(self, findings: Iterable[Finding]) -> Iterator[Finding]:
        for finding in map(self.named, findings):
            if finding.kind != Kind.BLOCKED or key_of(finding.author or "") not in self.lost:
                yield finding
                continue
            self.excused += 1
            if self.excused <= MAX_FINDINGS:
                self.written_off.append(finding)


def _some_findings(folder: Folder, version: Version, fleet: _Fleet) -> Iterator[Finding]:
    """A share from each kind of table, so that a flood of damaged rows cannot push out a fork."""
    for table in (table for table in FINDINGS if table not in (FORKS, LOSSES)):
        findings = fleet.sift(_stored(folder, version, table))
        yield from islice(findings, MAX_FINDINGS)
        if fleet.lost and table == LOG_FINDINGS:
            for _ in findings:  # the rest that are written off must be counted
                pass


def _stored(folder: Folder, version: Version, table: str) -> Iterator[Finding]:
    return (Finding(*row) for file in version.of(table) for row in rows_of(read_table(folder, file.name)))


def _order(finding: Finding) -> tuple[object, ...]:
    return _ORDER[finding.kind], finding.topic or "", finding.author or "", finding.seq or 0, str(finding)
