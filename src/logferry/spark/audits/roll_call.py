"""Holding the tables against a roster. Executors read them, and only a summary for each device comes back."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import cache, partial
from heapq import nsmallest
from typing import TypeVar

from pyspark.sql import SparkSession

from logferry.formats import ranges, statements
from logferry.formats.ranges import Ranges
from logferry.formats.registry import format_named
from logferry.formats.statements import Checkpoint
from logferry.formats.topics import is_topic, log_id
from logferry.lake import erasures
from logferry.lake.findings import Finding, Kind
from logferry.lake.folder import Folder
from logferry.lake.logs import LogPath, key_of
from logferry.lake.manifests import hub_of
from logferry.records.moments import as_text
from logferry.records.roster import Roster
from logferry.replica.accounts import Account, Holding, Lack, Objection, Place, Position, Silence, deadline
from logferry.spark.audits.orders import losses_in
from logferry.spark.audits.outline import Outline
from logferry.spark.audits.resolve import NOTHING_LOST, Lost
from logferry.spark.jobs.tasks import Hand, Item, gather
from logferry.spark.tables import parquet, records
from logferry.spark.tables.parquet import ENTRIES, OUTLINES, read_table, rows_of
from logferry.spark.tables.versions import Version

MAX_UNLISTED = 1000

Summary = TypeVar("Summary")

_WIDENING = 32  # of the number of a device's checkpoints to try, after all so far named other entries
_MAX_GENERATIONS_TRIED = 64


def deadlines(roster: Roster, through_us: int) -> dict[str, int]:
    due = {key.hex(): deadline(periods, through_us) for key, periods in roster.periods().items()}
    return {author: due_us for author, due_us in due.items() if due_us is not None}


def finding_of(author: str, objection: Objection) -> Finding:
    if isinstance(objection, Silence):
        due_us, latest, ahead = objection
        last = f"its last is of {as_text(latest.through_us)}" if latest else "the lake has none"
        detail = f"no checkpoint at or after {as_text(due_us)}; {last}"
        if ahead:
            detail += (
                f"; one that arrived at {as_text(ahead[0])} is dated {as_text(ahead[1])}, so a clock is wrong"
            )
        where = (latest.generation, latest.seq) if latest else ()
        return Finding(Kind.UNACCOUNTED, detail, statements.TOPIC, author, *where)
    head = objection.head
    problem, span = "names another entry than the lake has", (head.seq, head.seq)
    if isinstance(objection, Lack):
        problem = f"names {objection.what} that the lake lacks ({ranges.size(objection.spans):,} in this log)"
        span = objection.spans[0]
    detail = f"its checkpoint of {as_text(objection.claim.through_us)} {problem}"
    if topic := format_named(head.format).lake_topic:
        return (
            LogPath(topic, author, head.log_id)
            .finding(Kind.UNACCOUNTED, detail, *span)
            ._replace(author=author)
        )
    # A head gives only its log's id, which is a hash.
    tried = range(_MAX_GENERATIONS_TRIED) if is_topic(head.topic) else ()
    generation = next((each for each in tried if log_id(head.topic, each) == head.log_id), None)
    return Finding(Kind.UNACCOUNTED, detail, head.topic, author, generation, *span)


@dataclass
class RollCall:
    spark: Callable[[], SparkSession]
    lake: Folder
    folder: Folder
    version: Version

    def holdings(self, listed: Set[str]) -> tuple[dict[Place, Holding], list[str]]:
        """Of the listed authors' logs. And the first of the other authors, but for the hubs."""
        inventory = self.version.inventory
        counted = inventory.trusted()
        heeded = set(inventory.with_tombstones) - inventory.set_aside()
        signed = (name for name in heeded if hub_of(name) in counted)
        forgotten = erasures.load(self.lake, (erasures.name_of(name, erasures.OWN) for name in signed))
        work = partial(
            _holdings, self.folder, listed, inventory.hubs, forgotten.anywhere(), losses_in(inventory)
        )
        parts = self._gather(self._items(OUTLINES), work)
        held = {place: holding for part, _ in parts for place, holding in part.items()}
        return held, nsmallest(MAX_UNLISTED, {author for _, others in parts for author in others})

    def unaccounted(self, due: dict[str, int], held: dict[Place, Holding]) -> list[Finding]:
        items = [item for item in self._items(ENTRIES) if item.kind == statements.TOPIC]
        verdicts: dict[str, Objection | None] = {}
        room = 1
        while due:
            accounts = _blank(due, room)
            for part in self._gather(items, partial(_accounts, self.folder, due, room, held)):
                for author, account in part.items():
                    accounts[author].merge(account)
            hashes = self._hashes({position for each in accounts.values() for position in each.positions()})
            verdicts |= {author: account.verdict(held, hashes) for author, account in accounts.items()}
            due = {a: time for a, time in due.items() if verdicts[a] and len(accounts[a].candidates) == room}
            room *= _WIDENING
        return [finding_of(author, objection) for author, objection in verdicts.items() if objection]

    def _hashes(self, wanted: set[Position]) -> set[tuple[Position, str]]:
        items = self._items(ENTRIES, parquet.REJECTS, parquet.DOUBLES) if wanted else []
        return set().union(*self._gather(items, partial(_hashes, self.folder, wanted)))

    def _items(self, *tables: str) -> list[Item]:
        """An item's kind is its topic, if it has one."""
        sizes = self.version.sizes()
        return [Item(file.topic, [file.name], sizes[file.name]) for file in self.version.of(*tables)]

    def _gather(self, items: list[Item], work: Callable[[Hand], Summary]) -> list[Summary]:
        return gather(self.spark, self.lake, items, work)


def _holdings(
    folder: Folder,
    listed: Set[str],
    hubs: Set[str],
    forgotten: dict[LogPath, Ranges],
    losses: dict[LogPath, Lost],
    hand: Hand,
) -> tuple[dict[Place, Holding], list[str]]:
    held, authors = {}, set()
    for _, (file,) in hand:
        for name, note in rows_of(read_table(folder, file)):
            log = LogPath.parse(name)
            if (outline := Outline.decode(note)).held:
                authors.add(log.author)
            if log.author in listed:
                lost = losses.get(log, NOTHING_LOST)
                erased = lost.payloads + forgotten.get(log, [])
                held[log.place] = Holding(*outline.whole()).excusing(lost.entries, erased)
    return held, nsmallest(MAX_UNLISTED, authors.difference(listed, hubs))


def _blank(due: dict[str, int], room: int) -> dict[str, Account]:
    return {author: Account(author, due_us, room) for author, due_us in due.items()}


def _accounts(
    folder: Folder, due: dict[str, int], room: int, held: dict[Place, Holding], hand: Hand
) -> dict[str, Account]:
    """From the newest back, since most of the older ones then need no parsing."""
    accounts = _blank(due, room)
    columns = ["author", "generation", "seq", "received_at", "payload"]
    for file in sorted((file for _, (file,) in hand), reverse=True):
        for author, generation, seq, received_us, payload in reversed(
            list(rows_of(records.plain(records.read(folder, file).select(columns))))
        ):
            if (account := accounts.get(author)) and account.may_care(received_us):
                said = statements.decode(payload or b"")
                if isinstance(said, Checkpoint):
                    account.hear(generation, seq, received_us, said, held)
    return accounts


def _hashes(folder: Folder, wanted: set[Position], hand: Hand) -> set[tuple[Position, str]]:
    numbers: dict[Place, list[int]] = {}
    for author, format, number, seq in wanted:
        numbers.setdefault((author, format, number), []).append(seq)
    found = set()
    for _, (file,) in hand:
        if _holds_any(folder, file, numbers):
            columns, hex_of = (
                parquet.read_table(folder, file, ["author", "format", "log_id", "seq", "hash"]),
                cache(key_of),
            )
            for author, format, number, seq, shown in rows_of(columns):
                if (position := (hex_of(author), format, number, seq)) in wanted:
                    found.add((position, shown))
    return found


def _holds_any(folder: Folder, file: str, numbers: dict[Place, list[int]]) -> bool:
    held = parquet.spans_in(folder, file).items()
    return any(
        ranges.holds(spans, seq) for log, spans in held for seq in numbers.get(LogPath.parse(log).place, ())
    )
