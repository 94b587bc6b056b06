"""Finding, by set reconciliation, which of our shared logs differ from the peer's."""

from collections.abc import Callable
from functools import partial

from logferry.errors import Violation
from logferry.mesh.catalog import Catalog, Shared
from logferry.mesh.context import NOTES, Context
from logferry.mesh.messages import MAX_RANGES, Interests, Ranges
from logferry.protocols.p2panda import Reconciler
from logferry.protocols.p2panda.messages import RangeMessage
from logferry.store import Store

_OPENING_MESSAGES = 3  # all that a listener may say before it has heard from us
_FEW_LOGS = 4


def lists_cheaply(store: Store, ours: Interests) -> bool:
    """For a station that only delivers its few logs, naming them all costs less than finding which differ."""
    return not ours.wants and len(store.logs.changed_after(0, _FEW_LOGS + 1)) <= _FEW_LOGS


class Comparison:
    """Starts anew whenever either side's interests change. Its messages name the interests that they are about."""

    def __init__(
        self, link: Context, catalog: Catalog, is_dialler: bool, on_done: Callable[[Shared, Reconciler], None]
    ) -> None:
        self.is_running = False
        self._link = link
        self._catalog = catalog
        self._is_dialler = is_dialler
        self._on_done = on_done
        self._revisions = (0, 0)  # how often the dialler's interests have changed, and the listener's
        self._is_reading = False
        self._early: list[RangeMessage] = []
        self._current: tuple[Shared, Reconciler] | None = None

    def start(self) -> None:
        self.is_running, self._current, self._early = True, None, []

    def count_change(self, is_ours: bool) -> None:
        dialler, listener = self._revisions
        self._revisions = (dialler + 1, listener) if is_ours == self._is_dialler else (dialler, listener + 1)

    def hear(self, ranges: Ranges) -> None:
        if ranges.revisions != self._revisions:
            return  # it crossed our new interests
        for message in ranges.messages:
            if self._current:
                self._current[1].receive(message)
            elif self.is_running and len(self._early) < _OPENING_MESSAGES:
                self._early.append(message)
            else:
                raise Violation("out-of-turn", "the peer spoke of ranges before we had asked")
        self._check_done()

    def advance(self) -> None:
        link = self._link
        if not self.is_running or self._is_reading:
            return
        if self._current is None:
            self._is_reading = True
            work = partial(
                self._catalog.shared, link.ours, link.theirs, ends=(link.owner, link.peer), sight=link.sight
            )
            link.jobs.read(work, partial(self._begin, self._revisions))
            return
        reconciler = self._current[1]
        if reconciler.has_output and not link.session.mux.queued(NOTES):
            batch = [message for _ in range(MAX_RANGES) if (message := reconciler.next_message())]
            link.send(Ranges(self._revisions, batch))
        self._check_done()

    def _check_done(self) -> None:
        if self.is_running and self._current and self._current[1].is_finished:
            self.is_running = False
            self._on_done(*self._current)

    def _begin(self, revisions: tuple[int, int], shared: Shared) -> None:
        self._is_reading = False
        if revisions == self._revisions:
            self._current = (shared, Reconciler(shared.logs, is_acceptor=not self._is_dialler))
            self.hear(Ranges(revisions, self._early))
