"""One end of Bamboo point-2-point, over a control channel and a data channel."""

from collections import deque

from logferry.errors import HomeError, UsageError, Violation
from logferry.formats.bamboo import Entry, LogKey
from logferry.formats.forks import ForkProof, find_fork
from logferry.formats.keys import KEY_BYTES
from logferry.formats.varu64 import Malformed, Truncated
from logferry.protocols.bamboo import control
from logferry.protocols.bamboo.control import Adjustment, Cancellation, Credit, Proposal, Reason
from logferry.protocols.bamboo.events import Adjusted, Cancelled, Confirmed, Event, Proposed, Superseded
from logferry.protocols.bamboo.receiver import Receiver
from logferry.protocols.bamboo.request import Ending, Request, adjusted
from logferry.protocols.bamboo.sender import Sender
from logferry.protocols.bamboo.table import RequestTable
from logferry.protocols.bamboo.terms import ALL, NOTIFY, Held, Interest, Range, Setup

PROPOSAL_CREDIT = 1024
MAX_PEER_REQUESTS = 256


class Endpoint:
    """A peer's mistake raises `Violation`, and ends the connection. A caller's raises `UsageError`.

    With `verify=False` the caller checks signatures and payload hashes itself, perhaps on other threads.
    """

    def __init__(self, proactive: bool, setup: Setup, *, verify: bool = True) -> None:
        self.setup = setup
        self.requests = RequestTable(proactive)
        self.sender = Sender()
        self.receiver = Receiver(self.requests, verify)
        self._control_in = bytearray()
        self._control_out = bytearray()
        self._events: deque[Event] = deque()
        self._we_proposed_all = self._they_proposed_all = False
        self._credit_owed = PROPOSAL_CREDIT
        self._grant_owed_credit()

    def agree(self, peer: Setup) -> None:
        """Call once, with the peer's setup, before any data moves."""
        agreed = self.setup.agreed_with(peer)
        self.sender.is_greedy, self.receiver.is_greedy = agreed.send_greedily, agreed.receive_greedily
        self.sender.writer.set_window(agreed.send_window)
        self.receiver.set_window(agreed.receive_window)

    def can_propose(self, log: LogKey, span: Range) -> bool:
        """False without credit, or while an overlapping proposal of the peer's waits for our answer."""
        return self.requests.our_credit > 0 and not self.requests.unanswered(log, span, ours=False)

    def propose(self, log: LogKey, span: Range, interest: Interest, held: Held) -> Request:
        _check_numbers(interest, log.log_id, *span)
        if len(log.author) != KEY_BYTES:
            raise UsageError(f"an author is a public key of {KEY_BYTES} bytes")
        if flaw := span.flaw():
            raise UsageError(flaw[1])
        if span.payloads_only and span.end is None:
            raise UsageError("a range of payloads only must have an end: both sides need its metadata")
        if not self.can_propose(log, span):
            raise UsageError("there is no proposal credit, or an overlapping proposal must be answered first")
        anchor = held.entry(span.anchor) if span.anchor else None
        if span.anchor and (anchor is None or (span.offset or 0) > anchor.size):
            raise UsageError(
                f"this range needs entry {span.anchor} to be held, and an offset within its payload"
            )
        proposal = Proposal(self.requests.take_number(), log, span, interest, anchor.hash if anchor else None)
        request = self.requests.add_ours(proposal)
        request.held = held
        self._send(proposal)
        return request

    def finish_proposing(self) -> None:
        """Say that our first proposals are all out, by granting no credit."""
        self._we_proposed_all = True
        self._send(Credit(0))

    @property
    def is_caught_up(self) -> bool:
        all_in_sync = all(request.is_open and request.in_sync for request in self.requests)
        return self._we_proposed_all and self._they_proposed_all and all_in_sync

    def accept(
        self,
        request: Request,
        interest: Interest,
        held: Held,
        *,
        end: int | None = None,
        upper: int | None = None,
    ) -> bool:
        """Confirm a proposal, perhaps with a shorter range.

        False if it has been cancelled meanwhile, or is cancelled now since what we hold rules it out.
        """
        _check_numbers(interest, end, upper)
        if request.is_ours or request.is_confirmed:
            raise UsageError(f"request {request.number} does not wait for our answer")
        if request.ending:
            return False
        try:
            request.shorten(end, upper)
        except Violation as error:
            raise UsageError(error.detail) from None
        if objection := _objection(request, held):
            self._cancel(objection, request)
            return False
        request.held, request.is_confirmed = held, True
        self._send(
            _adjustment(request, interest)._replace(eagerness=interest.eagerness, end=end, upper=upper)
        )
        request.our_interest = request.first_interest = interest
        self._credit_owed += 1
        return True

    def adjust(self, request: Request, interest: Interest) -> None:
        """Narrow our interest. To widen it, or to shorten the range, cancel and propose anew."""
        _check_numbers(interest)
        old = request.our_interest
        if request.ending or not (request.is_ours or request.is_confirmed):
            raise UsageError(f"request {request.number} cannot be adjusted now")
        if interest == old:
            return
        adjustment = _adjustment(request, interest)
        try:
            is_narrower = adjusted(old, adjustment) == interest and interest.eagerness <= old.eagerness
        except Violation:
            is_narrower = False
        if not is_narrower:
            raise UsageError("an adjustment can only narrow an interest")
        request.our_interest = interest
        self._send(adjustment)

    def cancel(self, request: Request, why: Reason | ForkProof = Reason.DONE) -> None:
        """Does nothing if the request has been cancelled already."""
        if isinstance(why, ForkProof):
            self._cancel(Cancellation(request.number, Reason.FORKED, (why.first, why.second)), request)
        elif why >= Reason.HASH_MISMATCH:
            raise UsageError(f"{why.name} needs evidence: `accept` sends it where it applies")
        else:
            self._cancel(Cancellation(request.number, why), request)

    def receive_control(self, data: bytes) -> None:
        self._control_in += data
        while self._control_in:
            try:
                message, end = control.read(self._control_in, 0)
            except Truncated:
                return
            except Malformed as error:
                raise Violation("malformed-metadata", str(error)) from None
            del self._control_in[:end]
            self._handle(message)

    def next_control_event(self) -> Event | None:
        return self._events.popleft() if self._events else None

    def next_event(self) -> Event | None:
        """Control events come first, since they explain the data."""
        return self._events.popleft() if self._events else self.receiver.next_event()

    def control_to_send(self) -> bytes:
        if self.requests.their_credit <= PROPOSAL_CREDIT // 2:
            self._grant_owed_credit()
        data = bytes(self._control_out)
        self._control_out.clear()
        return data

    def _send(self, message: control.Message) -> None:
        self._control_out += control.encode(message)

    def _grant_owed_credit(self) -> None:
        # A peer that never finishes its cancellations gets no more, so its requests cannot pile up.
        if self._credit_owed and self.requests.their_count <= PROPOSAL_CREDIT:
            self.requests.their_credit += self._credit_owed
            self._send(Credit(self._credit_owed))
            self._credit_owed = 0

    def _cancel(self, cancellation: Cancellation, request: Request) -> None:
        if Ending.OURS_SENT in request.ending:
            return
        self._credit_owed += not request.is_ours and not request.is_answered
        self._send(cancellation)
        self.sender.writer.cancelled(request.number)
        self.requests.record(request, Ending.OURS_SENT)

    def _handle(self, message: control.Message) -> None:
        if isinstance(message, Credit):
            self._they_proposed_all |= message.amount == 0
            self.requests.add_our_credit(message.amount)
        elif isinstance(message, Proposal):
            self._on_proposal(message)
        elif request := self.requests.for_control(message.number):
            if isinstance(message, Adjustment):
                self._on_adjustment(request, message)
            else:
                self._on_cancellation(request, message)

    def _on_proposal(self, proposal: Proposal) -> None:
        request, beaten = self.requests.add_theirs(proposal)
        self._events.extend(map(Superseded, beaten))
        if request and self.requests.their_count > MAX_PEER_REQUESTS:
            self.cancel(request, Reason.RESOURCE_LIMIT)
        elif request:
            self._events.append(Proposed(request))

    def _on_adjustment(self, request: Request, adjustment: Adjustment) -> None:
        confirms = request.is_ours and not request.is_confirmed
        if confirms and adjustment.eagerness is None:
            raise Violation("confirmation-without-eagerness", "the peer confirmed without an eagerness")
        request.is_confirmed |= confirms
        request.adjust_theirs(adjustment)
        if not request.shorten(adjustment.end, adjustment.upper):
            self.cancel(request, Reason.DONE)
        self._events.append(Confirmed(request) if confirms else Adjusted(request))

    def _on_cancellation(self, request: Request, cancellation: Cancellation) -> None:
        if cancellation.end == 0:
            raise Violation("zero-sequence-number", "the peer says that a log ends at entry 0")
        proof = _proof_in(cancellation, request)
        self.cancel(
            request, proof if proof and cancellation.reason is Reason.HASH_MISMATCH else Reason.CONFIRMING
        )
        self._events.append(Cancelled(request, cancellation.reason, proof, cancellation.end))
        if released := self.requests.record(request, Ending.PEER_CANCELLED):
            self._events.append(released)


def _check_numbers(interest: Interest, *others: int | None) -> None:
    eager_size = None if interest.eagerness == NOTIFY else interest.eagerness
    for number in (eager_size, interest.min_size, interest.max_size, *others):
        if number is not None and not 0 <= number <= ALL:
            raise UsageError(f"{number} is not an unsigned 64-bit number")


def _adjustment(request: Request, new: Interest) -> Adjustment:
    old = request.our_interest
    return Adjustment(
        request.number,
        eagerness=new.eagerness if new.eagerness != old.eagerness else None,
        allow_skips=old.mandatory and not new.mandatory,
        min_size=new.min_size if new.min_size != old.min_size else None,
        max_size=new.max_size if new.max_size != old.max_size else None,
    )


def _objection(request: Request, held: Held) -> Cancellation | None:
    number, span = request.number, request.span
    if held.fork and held.fork.position <= request.items.last_seq:
        return Cancellation(number, Reason.FORKED, (held.fork.first, held.fork.second))
    if held.end is not None and held.end < span.start:
        return Cancellation(number, Reason.LOG_ENDED, end=held.end)
    if not span.anchor:
        return None
    anchor = held.entry(span.anchor)
    if anchor is None:
        return Cancellation(number, Reason.REFUSED)
    if anchor.hash != request.anchor_hash:
        return Cancellation(number, Reason.HASH_MISMATCH, (anchor,))
    if (span.offset or 0) > anchor.size:
        raise Violation("offset-beyond-payload", f"a proposal starts beyond the end of payload {anchor.seq}")
    return None


def _proof_in(cancellation: Cancellation, request: Request) -> ForkProof | None:
    entries: tuple[Entry, ...] = cancellation.entries
    if not entries:
        return None
    if cancellation.reason is Reason.HASH_MISMATCH and request.is_ours and request.span.anchor:
        entries += (request.known_entry(request.span.anchor),)
        if not request.known_entry(request.span.anchor).is_signed():
            raise HomeError(f"our copy of entry {request.span.anchor} is damaged; run `logferry check`")
    proof = find_fork(*entries) if len(entries) == 2 else None
    if proof is None or proof.first.log != request.log or not proof.is_signed():
        raise Violation("false-fork-proof", "the peer claimed a fork that its evidence does not prove")
    return proof
