"""Getting what the peer has and we want. The side that lacks proposes, so each request flows one way."""

from collections import deque
from dataclasses import dataclass, field
from functools import partial
from math import inf

from logferry.formats.scopes import covers
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.formats.topics import LogName
from logferry.mesh.companions import are_replicas
from logferry.mesh.context import Context
from logferry.mesh.intake import Download, Intake
from logferry.mesh.ledger import Ledger
from logferry.mesh.messages import MAX_HEADS, Head
from logferry.mesh.planner import Plan, Purpose, Round, Step, plan
from logferry.mesh.tree_place import TreePlace
from logferry.protocols.bamboo import Held, Reason, Request, events
from logferry.protocols.bamboo.session import DATA_WINDOW
from logferry.replica import Verdict
from logferry.store import Store

MAX_ACTIVE = 64
MAX_LINGERING = 128
_MAX_WAITING = 2048  # past this the peer gets no credit to name more logs
_MAX_PLANNED_ENTRIES = 20_000  # held in memory for steps that are not yet proposed
_MAX_SETBACKS = 70  # enough to halve any log down to its fork
_BUSY_PEER_SECONDS = 1.0


@dataclass(eq=False)
class _Pass:
    """One pass over a log: plan a step, run it, and again, until there is none."""

    head: Head
    round: Round = field(default_factory=Round)
    starts_over: bool = False  # the peer's log has changed in a way that heights do not show
    is_counted: bool = False
    is_outdated: bool = False  # since it was last planned, our log or its supplier has changed
    is_pruned: bool = False
    is_pinned: bool = False
    setbacks: int = 0
    receipt: Head | None = None  # a later head, which is recorded and not chased


@dataclass(eq=False)
class _Pull:
    of: _Pass
    step: Step
    download: Download
    brings_all: bool  # whatever the peer gains below its top, we hold already or it comes on this request
    drains_until: int = 0  # once pruned, it goes on until so many bytes have come on the link


class Puller:
    def __init__(self, link: Context, ledger: Ledger) -> None:
        self.intake = Intake(link, self._committed)
        self._tree = TreePlace(link, self._graft_or_prune)
        self._lazy: dict[LogName, _Pass] = {}  # another link supplies these
        self._link = link
        self._ledger = ledger
        self._passes: dict[LogName, _Pass] = {}
        self._unplanned: deque[_Pass] = deque()
        self._is_planning = False
        self._ready: deque[tuple[_Pass, Step]] = deque()
        self._pulls: dict[Request, _Pull] = {}
        self._touched: dict[Request, None] = {}
        self._lingering: dict[LogName, tuple[float, _Pull]] = {}  # the longest idle first
        self._asked_in_vain: dict[LogName, tuple[int, int]] = {}  # the peer's refills then, and up to where
        self._over_quota: set[LogName] = set()  # not asked for again on this link
        self._paused_until = 0.0

    @property
    def is_idle(self) -> bool:
        return len(self._passes) == len(self._lingering) + len(self._lazy) and self.intake.is_idle

    @property
    def is_seeking_fork(self) -> bool:
        resting = self._lingering.keys() | self._lazy.keys()
        return any(
            each.round.agreed is not None for name, each in self._passes.items() if name not in resting
        )

    @property
    def unfinished(self) -> int:
        return sum(pull.download.unfinished for pull in self._pulls.values())

    @property
    def has_room(self) -> bool:
        return len(self._passes) < _MAX_WAITING

    @property
    def deadline(self) -> float:
        expiry = next((since + self._linger_seconds for since, _ in self._lingering.values()), inf)
        if self._lazy:
            expiry = min(expiry, self._tree.deadline)
        return min(expiry, self._paused_until) if self._paused_until > self._link.now else expiry

    @property
    def _linger_seconds(self) -> float:
        """How long a request that has caught up waits for live entries. On a paid link, asking again costs much."""
        return self._link.session.ping_seconds

    def is_pulling(self, name: LogName) -> bool:
        return name in self._passes and name not in self._lingering

    def hear(self, head: Head) -> None:
        if head.name in self._over_quota:
            self.hear_receipt(head)
            return
        if current := self._passes.get(head.name):
            current.starts_over |= (head.refills, head.fork) != (current.head.refills, current.head.fork)
            current.head = head
            if lingering := self._lingering.get(head.name):
                self._touch(lingering[1].download.request)
            elif current.starts_over:
                self.reconsider(head.name)
            return
        refills, after = self._asked_in_vain.pop(head.name, (None, 0))
        self._passes[head.name] = current = _Pass(head, Round(after if refills == head.refills else 0))
        self._unplanned.append(current)

    def hear_receipt(self, head: Head) -> None:
        self._ledger.note(head)
        if current := self._passes.get(head.name):
            current.receipt = head

    def interests_changed(self) -> None:
        self._asked_in_vain.clear()
        for current in self._passes.values():
            current.starts_over = True
        for request, pull in self._pulls.items():
            pull.brings_all = False
            self._touch(request)
        for name in list(self._lazy):
            self.reconsider(name)

    def reconsider(self, name: LogName) -> None:
        """If we were waiting for another link to bring this log, see whether it has."""
        if current := self._passes.get(name):
            current.is_outdated = True
            if self._lazy.pop(name, None):
                self._unplanned.append(current)

    def finish(self) -> None:
        for current in self._passes.values():
            self._ledger.note(current.receipt or current.head)
        self._tree.close(self._passes)

    def handle(self, event: events.Event) -> None:
        pull = self._pulls.get(event.request)
        if pull is None:
            return
        match event:
            case events.Superseded():
                self._replan(pull)
            case events.Cancelled():
                self._on_cancelled(pull, event)
            case events.Confirmed() | events.Adjusted() | events.Released():
                self._touch(event.request)
            case _ if pull.step.purpose is Purpose.TRANSFER and pull.download.trouble is None:
                pull.brings_all &= not isinstance(event, events.PayloadSkipped)
                self.intake.take(pull.download, event)
                self._touched[event.request] = None

    def advance(self) -> None:
        self._tree.advance()
        self.intake.flush()
        touched, self._touched = self._touched, {}
        for request in touched:
            if (pull := self._pulls.get(request)) and not pull.download.uncommitted_chunks:
                self._review(pull)
        while self._lingering:
            since, pull = next(iter(self._lingering.values()))
            if len(self._lingering) <= MAX_LINGERING and self._link.now < since + self._linger_seconds:
                break
            self._finish(pull)
        self._propose()
        self._plan()

    def _committed(self, download: Download) -> None:
        if current := self._passes.get(download.name):
            self._ledger.note(current.receipt or current.head)  # so that the rest shows as missing meanwhile
        self._link.trace("committed entries of", download.name)
        self._tree.delivered(download.name)
        self._touch(download.request)

    def _graft_or_prune(self, name: LogName, is_grafted: bool, is_busy: bool) -> None:
        self.reconsider(name)
        if not is_grafted:
            self._passes[name].is_pruned = True
            for pull in self._pulls.values():
                if pull.download.name == name:
                    if is_busy and not pull.drains_until:
                        pull.drains_until = self._link.report.bytes_in + DATA_WINDOW
                    if not self._is_draining(pull):
                        self._link.session.cancel(pull.download.request)
                    self._touch(pull.download.request)

    def _is_draining(self, pull: _Pull) -> bool:
        """On a slow line, to drop what is already under way at each switch would leave no room for anything else."""
        request = pull.download.request
        if self._link.report.bytes_in >= pull.drains_until or pull.step.purpose is not Purpose.TRANSFER:
            return False
        if request.ending or (request.is_open and request.theirs.is_idle):
            return False
        return (item := request.next_to_receive) is not None and item.seq <= pull.of.head.top

    def _touch(self, request: Request) -> None:
        self._touched[request] = None

    def _plan(self) -> None:
        if self._is_planning or not self._unplanned:
            return
        room = _MAX_PLANNED_ENTRIES - sum(len(step.held) for _, step in self._ready)
        if room <= 0:
            return
        passes = [self._unplanned.popleft() for _ in range(min(MAX_HEADS, len(self._unplanned)))]
        for current in passes:
            current.is_outdated = current.is_pruned = False
            if current.starts_over:
                current.round, current.starts_over = Round(agreed=current.round.agreed), False
        questions = [(current.head, current.round) for current in passes]
        self._is_planning = True
        work = partial(_plan_all, self._link, questions, self._welcome(passes), room)
        self._link.jobs.read(work, partial(self._planned, passes, [head for head, _ in questions]))

    def _welcome(self, passes: list[_Pass]) -> set[bytes]:
        """Those of these logs' authors whose statements we want, even if we hold nothing of theirs yet."""
        link = self._link
        authors = {current.head.name.author for current in passes if current.head.name.topic == STATEMENTS}
        if not authors or are_replicas(link.ours, link.theirs):
            return authors
        coming = (
            name.author for name in self._passes if name.author in authors and covers(link.ours.wants, name)
        )
        return authors & {link.peer, *coming, *(scope.author for scope in link.ours.wants)}

    def _planned(self, passes: list[_Pass], heads: list[Head], plans: list[Plan]) -> None:
        self._is_planning = False
        self._unplanned.extendleft(reversed(passes[len(plans) :]))
        report = self._link.report
        coming = [
            (current.receipt or current.head, planned.to_receive)
            for current, planned in zip(passes, plans, strict=False)
            if planned.to_receive and not current.is_counted
        ]
        self._ledger.note_coming([head for head, _ in coming], sum(count for _, count in coming))
        for current, head, planned in zip(passes, heads, plans, strict=False):
            current.round, current.is_pinned = planned.round, planned.is_pinned
            if not current.is_counted:
                current.is_counted = True
                they_hold = min(head.top, planned.ours) if covers(self._link.theirs.wants, head.name) else 0
                report.expected += planned.to_receive - they_hold
            if planned.step:
                self._queue(current, planned.step, planned.ours)
            elif current.head != head or current.starts_over:
                self._unplanned.append(current)
            else:
                report.lacking += planned.lacking
                self._end_pass(current, remember=bool(planned.lacking))

    def _queue(self, current: _Pass, step: Step, our_top: int) -> None:
        if self._tree.may_pull(current.head.name, step, our_top):
            self._ready.append((current, step))
        elif current.is_outdated:
            self._unplanned.append(current)
        else:
            self._lazy[current.head.name] = current

    def _end_pass(self, current: _Pass, remember: bool) -> None:
        head = current.head
        self._tree.leave(head.name)
        del self._passes[head.name]
        self._ledger.note(current.receipt or head)
        if remember and self._link.options.is_live:
            self._asked_in_vain[head.name] = (head.refills, current.round.after)

    def _propose(self) -> None:
        session = self._link.session
        while self._ready and len(self._pulls) - len(self._lingering) < MAX_ACTIVE:
            current, step = self._ready[0]
            name = current.head.name
            if self._link.now < self._paused_until or not session.can_propose(name.key, step.span):
                return
            self._ready.popleft()
            if current.is_pruned:
                self._unplanned.append(current)
                continue
            self._link.trace("asked for", step.span, "of", name)
            request = session.propose(name.key, step.span, step.interest, Held(step.held.get))
            brings_all = step.extends_whole and not current.starts_over
            self._pulls[request] = _Pull(current, step, Download(name, request), brings_all)

    def _review(self, pull: _Pull) -> None:
        """All that has come on this request is committed. Is there more to wait for?"""
        request, current = pull.download.request, pull.of
        if trouble := pull.download.trouble:
            if trouble.is_over_quota:
                self._over_quota.add(current.head.name)
            if trouble.verdict is Verdict.FORK:
                current.round = current.round._replace(agreed=current.round.agreed or 0)
            self._set_back(pull, trouble.reason, may_retry=trouble.verdict is not Verdict.REFUSED)
        elif current.is_pruned and not self._is_draining(pull):
            self._replan(pull)
        elif request.is_released or (request.is_open and pull.step.purpose is not Purpose.TRANSFER):
            self._finish(pull)
        elif request.is_open and (request.theirs.is_idle or request.next_to_receive is None):
            if self._may_linger(pull):
                self._link.session.sender.idle(request)
                self._lingering.pop(current.head.name, None)
                self._lingering[current.head.name] = (self._link.now, pull)
                self._ledger.note(current.head)
            else:
                self._finish(pull)
        else:
            self._lingering.pop(current.head.name, None)

    def _may_linger(self, pull: _Pull) -> bool:
        request, current = pull.download.request, pull.of
        item = request.next_to_receive
        if request.span.end is not None or item is None:
            return False
        if item.is_payload:
            return True  # a greedy peer is still receiving it
        if current.starts_over and not (pull.brings_all and current.head.fork is None):
            return False
        return item.seq > pull.step.last and item.seq >= current.head.tail_start

    def _finish(self, pull: _Pull) -> None:
        current, step, request = pull.of, pull.step, pull.download.request
        if step.purpose is Purpose.ASK_FOR_PROOF:
            current.round = current.round._replace(asked_for_proof=True)
        elif step.purpose is Purpose.COMPARE:
            current.round = current.round._replace(agreed=step.last)
        else:
            item = request.next_to_receive
            if (
                item
                and item.seq <= step.last
                and step.is_promised
                and not (item.is_payload and request.is_open)
            ):
                self._link.problem(
                    f"the peer announced entry {item.seq} of {current.head.name}, and did not send it"
                )
            current.round = current.round._replace(after=max(step.last, item.seq - 1 if item else 0))
        self._replan(pull)

    def _on_cancelled(self, pull: _Pull, event: events.Cancelled) -> None:
        current = pull.of
        if event.proof:
            if event.reason is Reason.HASH_MISMATCH:
                current.round = current.round._replace(agreed=current.round.agreed or 0)
            current.round = current.round._replace(asked_for_proof=pull.step.purpose is Purpose.ASK_FOR_PROOF)
            self._close(pull)
            self.intake.keep_proof(
                current.head.name, event.proof, partial(self._set_back, pull, "it has forked")
            )
        elif event.reason is Reason.RESOURCE_LIMIT:
            self._paused_until = self._link.now + _BUSY_PEER_SECONDS
            self._set_back(pull, "the peer is too busy")

    def _set_back(self, pull: _Pull, reason: str, may_retry: bool = True) -> None:
        pull.of.setbacks += 1
        if pull.of.is_pinned:  # the peer may well hold the thief's branch, so that stretch is left as it is
            pull.of.round = pull.of.round._replace(after=pull.step.last)
            self._link.warnings.append(
                f"left a gap in {pull.of.head.name}, whose author is blocked: {reason}"
            )
            self._replan(pull)
        elif may_retry and pull.of.setbacks <= _MAX_SETBACKS:
            self._replan(pull)
        else:
            self._close(pull)
            self._link.problem(f"gave up on {pull.of.head.name}: {reason}")
            self._end_pass(pull.of, remember=False)

    def _replan(self, pull: _Pull) -> None:
        self._close(pull)
        self._unplanned.append(pull.of)

    def _close(self, pull: _Pull) -> None:
        self._link.session.cancel(pull.download.request)
        self._pulls.pop(pull.download.request, None)
        self._lingering.pop(pull.of.head.name, None)


def _plan_all(
    link: Context,
    questions: list[tuple[Head, Round]],
    welcome: set[bytes],
    room: int,
    store: Store,
) -> list[Plan]:
    plans = []
    for head, so_far in questions:
        if link.takes(store, head.name):
            plans.append(plan(store, link.owner, link.options, head, so_far, head.name.author in welcome))
        else:
            plans.append(Plan(None, so_far))
        room -= len(step.held) if (step := plans[-1].step) else 0
        if room <= 0:
            break
    return plans
