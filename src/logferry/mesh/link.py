"""One connection to a peer, from the handshake to the close."""

from collections.abc import Callable, Iterable
from math import inf
from typing import Any

from logferry.errors import LinkBroken, LogferryError, PeerError
from logferry.formats.foreign import AnyName
from logferry.formats.reading_keys import Grant
from logferry.formats.topics import LogName
from logferry.mesh.budget import Budget
from logferry.mesh.catalog import Catalog
from logferry.mesh.changes import Changes
from logferry.mesh.channel import HUNG_UP, Channel
from logferry.mesh.clearance import Clearance
from logferry.mesh.context import NOTES, SHUTTING_DOWN, STOPPED, Context, LinkOptions, Report
from logferry.mesh.exchange import NOTES_WINDOW, Exchange
from logferry.mesh.guard import Current, Guard
from logferry.mesh.jobs import Job, Jobs
from logferry.mesh.messages import Failed
from logferry.protocols.bamboo import Session, Setup
from logferry.protocols.boxstream import MAX_CHUNK, BoxStream
from logferry.protocols.ebt import Suppliers
from logferry.protocols.handshake import ClientHandshake, ServerHandshake, SessionKeys

_SHORT_LINK_BYTES = 8 << 10  # up to here framing is much of the cost, so messages wait to share a box
_LARGE_CHUNK = 32 << 10
_FAST_BYTES = 2 << 20  # in a second; twice the credit window, so buffers cannot account for it


class Link(Channel):
    def __init__(
        self,
        catalog: Catalog,
        suppliers: Suppliers[Any, LogName],
        handshake: ClientHandshake | ServerHandshake,
        options: LinkOptions,
        now: float,
        rules: Current | None = None,
        is_named: bool = False,
        budget: Budget | None = None,
        grant: Grant | None = None,
    ) -> None:
        """Without `rules`, any key may link and read. `is_named` says that we dial a ticket, which had this `grant`."""
        super().__init__(handshake, now)
        self.jobs, self.report, self.warnings = Jobs(), Report(), []
        self._catalog = catalog
        self._budget = budget or Budget()
        self._charged = 0
        self._suppliers = suppliers
        self._options = options
        self._rules, self._is_named, self._grant = rules, is_named, grant
        self._secured: tuple[BoxStream, Context, Exchange] | None = None
        self._is_writable = True
        self._second = (now, 0)  # when it began, and the bytes sent before it

    @property
    def is_live(self) -> bool:
        """Open, and meant to stay so."""
        return not self.is_closed and self._secured is not None and self._secured[2].is_live

    @property
    def buffered(self) -> int:
        return self._secured[2].buffered if self._secured else 0

    @property
    def deadline(self) -> float:
        if self.is_closed:
            return inf
        return self._secured[2].deadline if self._secured else self._handshake_deadline

    def _receive_boxes(self, data: bytes, now: float) -> None:
        self._step(now, lambda box, exchange: exchange.receive(box.open(data)))

    def tick(self, now: float) -> None:
        super().tick(now)
        self._step(now, lambda _, exchange: exchange.tick())

    def job_done(self, job: Job, result: Any, now: float) -> None:
        self.jobs.finish(job)
        if self.is_closed:
            self._after_close(job, result)
        else:
            self._step(now, lambda _, exchange: exchange.job_done(job, result))

    def job_failed(self, error: Exception) -> None:
        super().job_failed(error)
        self._charge()

    def may_concern(self, changes: Changes) -> bool:
        """Whether `logs_changed` could have work for these. A hub asks this of every link, at each commit."""
        return bool(changes.logs and self._secured and self._secured[2].may_concern(changes))

    def logs_changed(self, names: Iterable[AnyName], now: float) -> None:
        self._step(now, lambda _, exchange: exchange.logs_changed(names))

    def interests_changed(self, now: float) -> None:
        self._step(now, lambda _, exchange: exchange.reread_interests())

    def apply_rules(self, now: float) -> None:
        """Call when they have changed, and as time passes."""
        self._step(now, lambda _, exchange: exchange.apply_rules())

    def set_writable(self, is_writable: bool, now: float) -> None:
        """False while the socket's buffer is full."""
        self._is_writable = is_writable
        self._step(now, lambda *_: None)

    def connection_lost(self) -> None:
        if self._secured and self._secured[2].is_settled:
            self.close()
        super().connection_lost()

    def close(self, failure: str | None = None, may_pass: bool = False) -> None:
        if self.is_closed:
            return
        self.is_closed, self.failure = True, failure
        self.report.may_resume = may_pass and failure is not None
        if self._secured:
            box, link, exchange = self._secured
            self.report.is_complete = exchange.is_settled and not self.report.problems
            self._budget.links -= 1
            exchange.finish()
            self._charge()
            if failure:
                link.send(Failed(failure, may_pass))
                is_orderly = failure.endswith(SHUTTING_DOWN) or (failure == HUNG_UP and box.ended)
                if not (self.report.is_complete or (is_orderly and link.options.is_live)):
                    self.report.unrecorded.append(STOPPED if failure == SHUTTING_DOWN else failure)
            counts = f"received {self.report.received}, sent {self.report.sent}"
            link.trace("ended:", f"{failure or 'both sides are done'}; {counts}")
            self._last_words = box.seal(link.session.data_to_send())
            if not exchange.is_done:  # or else the peer needs no telling that this end is meant
                self._last_words += box.goodbye()

    def data_to_send(self) -> bytes:
        data = self._handshake.data_to_send()
        is_short = self.report.bytes_in + self.report.bytes_out < _SHORT_LINK_BYTES
        if self._secured and not (is_short and self._secured[2].has_more_to_say):
            box, link, _ = self._secured
            while not self.is_closed and (plain := link.session.data_to_send()):
                data += box.seal(plain, self._chunk_bytes(link.now), shorten=link.packer is not None)
                self._step(link.now, lambda *_: None)  # work may have been waiting for the queues to empty
        if self.is_closed:
            data, self._last_words = data + self._last_words, b""
        self.report.bytes_out += len(data)
        return data

    def _chunk_bytes(self, now: float) -> int:
        """Large boxes cost less, but on a slow line nothing could be read until a whole one had come."""
        if now > self._second[0] + 1:
            self._second = (now, self.report.bytes_out)
        return _LARGE_CHUNK if self.report.bytes_out - self._second[1] > _FAST_BYTES else MAX_CHUNK

    def _secure(self, keys: SessionKeys, now: float) -> None:
        options, is_dialler = self._options, isinstance(self._handshake, ClientHandshake)
        window = 0 if options.compression == "off" else Setup().send_window
        setup = Setup(options.is_live, options.is_live, window, window)
        session = Session(is_dialler, now, setup, verify=False, more_streams={NOTES: NOTES_WINDOW})
        link = Context(
            self._catalog.owner,
            keys.peer,
            options,
            session,
            self.jobs,
            self.report,
            self.warnings,
            now,
            self._suppliers,
            self.on_wake,
            self._budget,
        )
        self.peer = keys.peer
        guard = Guard(link, self._rules, self._handshake.network_key, self._is_named) if self._rules else None
        has_keyring = self._rules and self._rules()[0].keyring
        clearance = (
            Clearance(link, self._rules, self._grant, self._is_named) if self._rules and has_keyring else None
        )
        self._secured = (
            BoxStream(keys, _LARGE_CHUNK, takes_short=True),
            link,
            Exchange(link, self._catalog, is_dialler, guard, clearance),
        )
        self._budget.links += 1
        session.window = self._budget.window
        if guard:
            self.apply_rules(now)
        if guard and not self.is_closed:
            guard.remember_peer()

    def _step(self, now: float, action: Callable[[BoxStream, Exchange], object]) -> None:
        if self.is_closed or self._secured is None:
            return
        box, link, exchange = self._secured
        link.now = now
        try:
            action(box, exchange)
            exchange.advance(self._is_writable)
        except LogferryError as error:
            self.close(str(error), isinstance(error, LinkBroken))
        self._charge()
        if exchange.is_done:
            self.close()
        elif box.ended:
            self.connection_lost()

    def _charge(self) -> None:
        """What a failed job leaves behind is never committed, so a finished link counts for nothing."""
        held = self._secured[2].uncommitted if self._secured and not self.is_finished else 0
        self._budget.add(held - self._charged)
        self._charged = held

    def _after_close(self, job: Job, result: Any) -> None:
        """What had arrived is still checked, committed and counted."""
        try:
            job.then(result)
        except PeerError as error:
            self.warnings.append(str(error))
        finally:
            self._charge()
