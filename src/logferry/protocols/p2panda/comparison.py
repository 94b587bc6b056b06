"""The first phase of a session, in either mode: finding what the peer lacks."""

from collections.abc import Iterator

from logferry.errors import Violation
from logferry.protocols.p2panda import messages as m
from logferry.protocols.p2panda.heights import ahead_of
from logferry.protocols.p2panda.index import View
from logferry.protocols.p2panda.reconciler import Difference, Reconciler


class HeightComparison:
    """Each side lists all its logs once, the acceptor first. The interface is `Reconciler`'s."""

    def __init__(self, items: View, *, is_acceptor: bool, session: int) -> None:
        self._items = items
        self._session = session
        self._theirs: m.Have | None = None
        self._has_listed = False
        self._is_acceptor = is_acceptor

    @property
    def expects_more(self) -> bool:
        """An acceptor with no logs can have nothing to send, so it does not wait for the answer."""
        return self._theirs is None and not (self._is_acceptor and not self._items)

    @property
    def is_finished(self) -> bool:
        return self._has_listed and not self.expects_more

    def receive(self, message: m.Have) -> None:
        if self._theirs is not None:
            raise Violation("second-have", "the peer listed its logs twice in one session")
        self._theirs = message

    def next_message(self) -> m.Have | None:
        if self._has_listed or not (self._is_acceptor or self._theirs):
            return None
        self._has_listed = True
        return m.Have(self._session, [item[:3] for item in self._items])

    def differences(self) -> Iterator[Difference]:
        return ahead_of(self._items, self._theirs.logs if self._theirs else ())


Comparison = HeightComparison | Reconciler


def begin(mode: m.Mode, items: View, *, is_acceptor: bool, session: int) -> Comparison:
    kind = HeightComparison if mode is m.Mode.LOG_HEIGHT else Reconciler
    return kind(items, is_acceptor=is_acceptor, session=session)


def feed(comparison: Comparison, message: m.Have | m.RangeMessage) -> None:
    if isinstance(message, m.Have):
        if isinstance(comparison, HeightComparison):
            return comparison.receive(message)
    elif isinstance(comparison, Reconciler):
        return comparison.receive(message)
    raise Violation("wrong-mode", "the peer changed modes in the middle of a session")
