"""One link's place in the node's broadcast trees: whether it is the link that brings a log's new entries."""

from collections.abc import Callable, Iterable
from math import inf

from logferry.formats.topics import LogName
from logferry.mesh.context import ONE_STALL_SECONDS, Context
from logferry.mesh.planner import Purpose, Step
from logferry.protocols.ebt import Suppliers


class TreePlace:
    def __init__(self, link: Context, on_switch: Callable[[LogName, bool, bool], None]) -> None:
        """`on_switch` hears whether this link now supplies a log, and whether bytes are still coming in on it."""
        self._link = link
        self._suppliers: Suppliers[TreePlace, LogName] = link.suppliers
        self._on_switch = on_switch
        self._is_closed = False
        self._bytes_in, self._heard_at = 0, link.now
        self._stalled_at = -inf

    @property
    def deadline(self) -> float:
        return self._suppliers.deadline

    def may_pull(self, name: LogName, step: Step, our_top: int) -> bool:
        """Trees rule only the top of a log, or a supplier with a partial log would keep us from the rest."""
        link = self._link
        if self._is_closed:
            return False
        if link.options.is_live and step.purpose is Purpose.TRANSFER and step.last >= our_top:
            return self._suppliers.ahead(self, name, link.now)
        self.leave(name)
        return True

    def delivered(self, name: LogName) -> None:
        self._suppliers.delivered(self, name, self._link.now)

    def leave(self, name: LogName) -> None:
        self._suppliers.leave(self, name, self._link.now)
        self._pass_on_switches()

    def advance(self) -> None:
        if self._link.report.bytes_in > self._bytes_in:
            self._bytes_in, self._heard_at = self._link.report.bytes_in, self._link.now
        self._suppliers.tick(self._link.now)
        self._pass_on_switches()

    def close(self, names: Iterable[LogName]) -> None:
        self._is_closed = True
        for name in names:
            self.leave(name)

    def _pass_on_switches(self) -> None:
        for branch, name, is_on in self._suppliers.take_switches():
            is_busy = branch._heard_at > self._link.now - self._suppliers.timeout
            branch._on_switch(name, is_on, is_busy)
            if not is_on:
                branch._note_stall(name, self._link.now)
            branch._link.wake()

    def _note_stall(self, name: LogName, now: float) -> None:
        if now >= self._stalled_at + ONE_STALL_SECONDS:
            self._stalled_at = now
            self._link.report.unrecorded.append(f"the peer stalled on {name}, so another supplies it")
