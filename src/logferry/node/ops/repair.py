"""Checking a whole home, and fetching again what is damaged."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from logferry.errors import PeerError
from logferry.formats.foreign import AnyName
from logferry.formats.scopes import Scope
from logferry.mesh.context import Fetch
from logferry.node.home.folder import Home
from logferry.node.home.results import Progress, wait_for
from logferry.node.home.ticket import Ticket
from logferry.node.net.background import Background
from logferry.node.ops.recover import known_peers
from logferry.node.ops.sync import one_link
from logferry.node.ssb.addresses import SsbAddress
from logferry.node.ssb.side import SsbSide
from logferry.replica.log_check import check_log, refuse_to_sign
from logferry.replica.losses import accept_losses
from logferry.replica.provisional import check_pages
from logferry.store.damage import Mark
from logferry.store.own import Side
from logferry.store.repairs import Mending

MAX_LISTED = 1000
_MAX_FETCHES = 16  # each takes a link, so with more holes than this one sync is tried first

logger = logging.getLogger("logferry")


@dataclass(frozen=True, kw_only=True)
class Damage:
    """`format`, `author` and `topic` are None for damage to the database itself."""

    format: str | None
    author: str | None
    topic: str | None
    seq: int | None
    description: str
    state: str
    """It is "repaired", "remains" or, with `accept_loss`, "lost"."""


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    """What `Node.check` verified, and the damage that it found."""

    entries: int
    """How many were checked."""
    logs: int
    repaired: int
    remaining: int
    """The home is sound if this is 0."""
    lost: int
    damage: tuple[Damage, ...]
    """The first 1,000 items. The rest are logged as warnings."""


class Check:
    def __init__(self, home: Home, native: Callable[[], Background], ssb: SsbSide) -> None:
        self._home, self._native, self._ssb = home, native, ssb
        self._entries = self._logs = 0
        self._counts = {"repaired": 0, "remains": 0, "lost": 0}
        self._listed: list[Damage] = []
        self._given_up: list[Mark] = []  # by a salvage

    def run(self, given: str | None, accept_loss: bool, progress: Progress | None) -> CheckResult:
        self._check_database()
        tickets, addresses = known_peers(self._home, given)
        self._check_logs(progress)
        for ticket in tickets:
            self._ask_native(ticket)
        for address in addresses:
            self._ask_ssb(address)
        self._conclude(accept_loss)
        return CheckResult(
            entries=self._entries,
            logs=self._logs,
            repaired=self._counts["repaired"],
            remaining=self._counts["remains"],
            lost=self._counts["lost"],
            damage=tuple(self._listed),
        )

    def _check_database(self) -> None:
        """The home may have salvaged itself as it was opened, and that is reported too, once."""
        home = self._home
        salvaged, home.salvaged = home.salvage() or home.salvaged, None
        if salvaged:
            self._given_up = salvaged.given_up
            self._found(None, None, f"SQLite found it corrupt ({salvaged.flaw}), so it was salvaged", True)
        with home.reading() as store:
            count = Mending(store).count_orphans()
        if count:
            self._beyond_repair(f"{count:,} entries have lost their log")

    def _beyond_repair(self, problem: str) -> None:
        """The node's own logs may be among what is hidden."""
        self._found(None, None, problem, False)
        with self._home.writing() as store:
            refuse_to_sign(store, *Side)

    def _check_logs(self, progress: Progress | None) -> None:
        home, last = self._home, 0
        with home.writing() as store:
            store.damage.remove_closed()
            store.files.sweep()
            if Mending(store).is_counter_behind():
                Mending(store).advance_counter()
                self._found(None, None, "its counter of arrivals was behind", True)
        with home.reading() as store:
            total = store.entries.count_after(0)

        def passed(count: int) -> None:
            self._entries += count
            if progress:
                progress(self._entries, max(self._entries, total))

        while True:
            with home.reading() as store:
                if (row := Mending(store).log_after(last)) is None:
                    break
            last, self._logs = row.id, self._logs + 1
            if not check_log(home.reading, home.writing, home.key, row, self._found, passed):
                self._beyond_repair(f"the log in row {row.id} has a damaged name")
        for _ in check_pages(home.reading, home.writing):
            pass

    def _marks(self) -> Iterator[tuple[Mark, AnyName, bool]]:
        """Each with whether it is still open."""
        marks, last = self._given_up, None
        while True:
            with self._home.reading() as store:
                if not marks and (marks := store.damage.page(last, 256)):
                    last = marks[-1]
                page = [(mark, store.logs.name_of(mark.log), store.damage.is_open(mark)) for mark in marks]
            if not marks:
                return
            marks = []
            yield from page

    def _holes(self, side: Side) -> Iterator[tuple[Mark, AnyName]]:
        return ((mark, name) for mark, name, is_open in self._marks() if is_open and name.format.side == side)

    def _ask_native(self, ticket: Ticket) -> None:
        holes = list(islice(self._holes(Side.NATIVE), _MAX_FETCHES + 1))
        needs_sync = len(holes) > _MAX_FETCHES or not all(name.format.is_sparse for _, name in holes)
        if needs_sync and not self._link(ticket, None):
            return
        for mark, name in self._holes(Side.NATIVE):
            part = Fetch(Scope(name.topic, name.author), mark.first, mark.last)
            if name.format.is_sparse and not self._link(ticket, part):
                return

    def _link(self, ticket: Ticket, fetch: Fetch | None) -> bool:
        """False if it is no use to go on with this peer."""
        report = one_link(self._native(), ticket, None, fetch=fetch, verify="all")
        if not report.is_complete:
            logger.warning("the peer %s: %s", ticket.key.hex()[:12], "; ".join(report.problems[:3]))
        return report.is_complete or bool(report.peer_follows or report.received)

    def _ask_ssb(self, address: SsbAddress) -> None:
        try:
            if any(self._holes(Side.SSB)):
                wait_for(self._ssb.start_sync(str(address), None, None))
        except PeerError as error:
            logger.warning("the peer %s: %s", address, error)

    def _conclude(self, accept_loss: bool) -> None:
        for mark, name, is_open in self._marks():
            state = "repaired" if not is_open else "lost" if accept_loss or mark.is_given_up else "remains"
            self._note(name, mark.first, mark.problem, state, mark.last)
        with self._home.writing() as store:
            store.damage.remove_closed()
            if accept_loss:
                accept_losses(store, self._home.key, time.time())

    def _found(self, name: AnyName | None, seq: int | None, problem: str, is_repaired: bool) -> None:
        self._note(name, seq, problem, "repaired" if is_repaired else "remains", seq)

    def _note(
        self, name: AnyName | None, seq: int | None, problem: str, state: str, last: int | None
    ) -> None:
        self._counts[state] += 1
        place = "" if seq is None else f", entry {seq}" + (f" and each up to {last}" if last != seq else "")
        description = f"{name or 'the database'}{place}: {problem}"
        if len(self._listed) >= MAX_LISTED:
            logger.warning("%s: %s", state, description)
            return
        self._listed.append(
            Damage(
                format=name.format.name if name else None,
                author=name.author.hex() if name else None,
                topic=name.topic if name else None,
                seq=seq,
                description=description,
                state=state,
            )
        )
