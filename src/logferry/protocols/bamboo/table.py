"""The requests that exist on a connection: their numbers, proposal credit, and proposals that cross."""

from collections.abc import Iterator

from logferry.errors import Violation
from logferry.formats import varu64
from logferry.formats.bamboo import LogKey
from logferry.protocols.bamboo.control import Proposal
from logferry.protocols.bamboo.events import Released
from logferry.protocols.bamboo.request import Ending, Request
from logferry.protocols.bamboo.terms import Range

_MAX_LOSERS_REMEMBERED = 4096


class AwaitingControl(Exception):
    """Data has overtaken the control message that makes sense of it."""


class RequestTable:
    def __init__(self, proactive: bool) -> None:
        self.our_credit = 0
        self.their_credit = 0
        self.their_count = 0
        self._proactive = proactive
        self._next_number = 0 if proactive else 1
        self._their_highest = -1
        self._requests: dict[int, Request] = {}
        self._draining: dict[
            int, Request
        ] = {}  # the peer has reused the number, but old data is still to come
        self._by_log: dict[LogKey, list[Request]] = {}
        self._losers: dict[int, None] = {}  # their numbers that lost a crossing; stray messages may follow

    def __iter__(self) -> Iterator[Request]:
        return iter([*self._draining.values(), *self._requests.values()])

    def __len__(self) -> int:
        return len(self._draining) + len(self._requests)

    def add_our_credit(self, amount: int) -> None:
        self.our_credit += amount
        if self.our_credit > varu64.MAX:
            raise Violation("credit-overflow", "the peer granted more than 2**64 - 1 proposals")

    def take_number(self) -> int:
        self._next_number += 2
        return self._next_number - 2

    def unanswered(self, log: LogKey, span: Range, *, ours: bool) -> list[Request]:
        """Overlapping proposals that the other side has not answered, oldest first."""
        return [
            request
            for request in self._by_log.get(log, ())
            if request.is_ours == ours and not request.is_answered and request.proposed_span.overlaps(span)
        ]

    def add_ours(self, proposal: Proposal) -> Request:
        self.our_credit -= 1
        return self._add(Request(proposal, is_ours=True))

    def add_theirs(self, proposal: Proposal) -> tuple[Request | None, list[Request]]:
        """The new request, unless it lost a crossing; and those of ours that lost to it."""
        number, span = proposal.number, proposal.span
        if self.their_credit == 0:
            raise Violation("proposal-without-credit", "the peer proposed without credit")
        if self._is_ours(number):
            raise Violation("wrong-parity", f"the peer proposed under our number {number}")
        if old := self._requests.get(number):
            if Ending.PEER_CANCELLED not in old.ending or number in self._draining:
                raise Violation(
                    "number-in-use", f"the peer proposed under the number {number}, which is in use"
                )
            self._draining[number] = self._requests.pop(number)
        if flaw := span.flaw():
            raise Violation(*flaw)
        self._their_highest = max(self._their_highest, number)
        self._losers.pop(number, None)

        beaten: list[Request] = []
        for ours in self.unanswered(proposal.log, span, ours=True):
            if (ours.proposed_span.start, not self._proactive) < (span.start, self._proactive):
                self._losers[number] = None
                if len(self._losers) > _MAX_LOSERS_REMEMBERED:
                    del self._losers[next(iter(self._losers))]
                return None, beaten
            self._remove(ours)
            self.our_credit += 1
            beaten.append(ours)
        self.their_credit -= 1
        return self._add(Request(proposal, is_ours=False)), beaten

    def for_control(self, number: int) -> Request | None:
        """None for a stray message about a proposal that lost."""
        if number in self._losers:
            return None
        request = self._requests.get(number)
        if request is None:
            raise Violation(
                "inactive-request", f"a control message names request {number}, which is not active"
            )
        if Ending.PEER_CANCELLED in request.ending:
            raise Violation("after-cancel", f"the peer changed request {number} after cancelling it")
        return request

    def for_data(self, number: int) -> Request:
        request = self.named_in_data(number)
        if request and request.is_ours and not request.is_answered:
            raise AwaitingControl
        if request is None or not request.is_confirmed:
            raise Violation("inactive-request", f"data came for request {number}, which is not confirmed")
        return request

    def named_in_data(self, number: int) -> Request | None:
        """For a switch or an end of data, which need no confirmation. None for a proposal that lost."""
        if number in self._draining:
            return self._draining[number]
        if number in self._losers:
            return None
        request = self._requests.get(number)
        if request is None and not self._is_ours(number) and number > self._their_highest:
            raise AwaitingControl
        if request is None or Ending.PEER_DATA_ENDED in request.ending:
            raise Violation("inactive-request", f"a packet names request {number}, which is not active")
        return request

    def record(self, request: Request, step: Ending) -> Released | None:
        request.ending |= step
        if not request.is_released:
            return None
        self._remove(request)
        return Released(request)

    def _is_ours(self, number: int) -> bool:
        return number % 2 == self._next_number % 2

    def _add(self, request: Request) -> Request:
        self._requests[request.number] = request
        self._by_log.setdefault(request.log, []).append(request)
        self.their_count += not request.is_ours
        return request

    def _remove(self, request: Request) -> None:
        request.ending = Ending.RELEASED
        del (self._draining if self._draining.get(request.number) is request else self._requests)[
            request.number
        ]
        self._by_log[request.log].remove(request)
        if not self._by_log[request.log]:
            del self._by_log[request.log]
        self.their_count -= not request.is_ours
