"""When a link that is not live may end, and what any link is known to have delivered."""

from collections.abc import Callable
from functools import partial
from math import inf

from logferry.formats.ssb import ids
from logferry.mesh.ssb.context import Context
from logferry.mesh.ssb.history import HistoryClient, HistoryServer
from logferry.mesh.ssb.intake import Intake
from logferry.mesh.ssb.own_feed import OwnFeedCheck
from logferry.mesh.ssb.receipts import Receipts
from logferry.mesh.ssb.session import Session
from logferry.mesh.ssb.supply import Supply
from logferry.mesh.ssb.swarm import Swarm

STALL_SECONDS = 30.0


class Ending:
    def __init__(
        self,
        link: Context,
        swarm: Swarm,
        intake: Intake,
        supply: Supply,
        server: HistoryServer,
        on_receipt: Callable[[bytes, int], None],
    ) -> None:
        self.receipts = Receipts(link, swarm, on_receipt)
        self.checks_own_feed = True
        self._link = link
        self._swarm = swarm
        self._intake = intake
        self._supply = supply
        self._server = server
        self._own_check = OwnFeedCheck(link, swarm, intake)
        self._stall_at = inf
        self._moved = -1

    @property
    def deadline(self) -> float:
        return min(self._stall_at, self.receipts.deadline)

    def receive(self, stream: int, body: bytes) -> None:
        if stream in self.receipts.calls:
            self.receipts.receive(stream, body)
        elif stream == self._own_check.stream:
            self._own_check.receive(body)

    def end(self, stream: int) -> None:
        if stream in self.receipts.calls:
            self.receipts.end(stream)
        elif stream == self._own_check.stream:
            self._own_check.is_done = True  # also on an error: not every peer has that call

    def judge(self, session: Session | None, client: HistoryClient | None) -> None:
        """Closes the link once both sides are known to hold all that they want of each other, or on a stall."""
        link, intake, supply = self._link, self._intake, self._supply
        link.report.sent = supply.written
        moved = intake.taken + supply.written + self.receipts.gains + (client.ended if client else 0)
        if moved != self._moved or not (intake.is_idle and link.is_writable):
            self._moved, self._stall_at = moved, link.now + STALL_SECONDS
        is_asking = not client.is_idle if client else not (session and session.has_heard)
        is_moving = supply.is_reading or not (intake.is_idle and self._server.is_idle and link.is_writable)
        if is_asking or is_moving:
            self.receipts.postpone()
        elif self._unconfirmed(session) if client else not (session and session.is_settled):
            self.receipts.inquire(partial(self._in_doubt, session, client))
        elif self.checks_own_feed and not self._own_check.is_done:
            self.receipts.postpone()
            self._own_check.ask()
        else:
            self._conclude(session)
            return
        if link.now >= self._stall_at:
            names = ", ".join(map(ids.feed_id, self._in_doubt(session, client)[:3])) or "its feeds"
            link.close(
                f"nothing has moved for {STALL_SECONDS:.0f} seconds, and the peer is not level on {names}"
            )

    def count_deliveries(self, session: Session | None) -> None:
        held, report, own = self._held_by_peer(session), self._link.report, self._swarm.own
        report.sent = sum(
            max(0, min(last, held.get(feed, 0)) + 1 - first)
            for feed, (first, last) in self._supply.spans.items()
        )
        report.is_own_feed_delivered = held.get(own, 0) >= self._swarm.height(own)

    def _conclude(self, session: Session | None) -> None:
        link = self._link
        for feed in self._unconfirmed(session):
            link.problem(f"the peer would not store {ids.feed_id(feed)}; its copy may have forked from ours")
        link.report.is_complete = not link.report.problems
        link.close(None)

    def _held_by_peer(self, session: Session | None) -> dict[bytes, int]:
        held = dict(self._server.stated)
        for clock in (self.receipts.held, session.clock() if session else {}):
            held |= {feed: seq for feed, seq in clock.items() if seq > held.get(feed, 0)}
        return held

    def _unconfirmed(self, session: Session | None) -> list[bytes]:
        held = self._held_by_peer(session)
        return [
            feed
            for feed, (_, last) in self._supply.spans.items()
            if held.get(feed, 0) < last and feed not in self._intake.spoiled
        ]

    def _in_doubt(self, session: Session | None, client: HistoryClient | None) -> list[bytes]:
        return session.unsettled() if session and not client else self._unconfirmed(session)
