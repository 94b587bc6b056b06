"""What all the links of one port share: room on the disk and in memory, and cores."""

from collections.abc import Callable

from logferry.formats.keys import Verify, are_signed
from logferry.protocols.bamboo.session import DATA_WINDOW
from logferry.replica.quotas import Quotas

MAX_CREDIT_BYTES = 32 << 20  # shared out evenly; what was granted while the links were fewer stays granted
MIN_WINDOW = 32 << 10
MAX_UNCOMMITTED_BYTES = 32 << 20

Wake = Callable[[], None]


class Budget:
    """Only our own threads hold up what is uncommitted, so no peer can keep the others waiting."""

    def __init__(self) -> None:
        self.quotas = Quotas()
        self.verify: Verify = are_signed  # for jobs, on any thread
        self.links = 0
        self.uncommitted = 0
        self._waiting: dict[Wake, None] = {}  # the longest first

    @property
    def window(self) -> int:
        """One link's share of the credit."""
        return max(MIN_WINDOW, min(DATA_WINDOW, MAX_CREDIT_BYTES // max(1, self.links)))

    def take_turn(self, wake: Wake) -> bool:
        """Whether this link may decode now. If not, it is woken when its turn has come."""
        if self.uncommitted < MAX_UNCOMMITTED_BYTES and next(iter(self._waiting), wake) is wake:
            self.stop_waiting(wake)
            return True
        self._waiting[wake] = None
        return False

    def stop_waiting(self, wake: Wake) -> None:
        if wake in self._waiting:
            del self._waiting[wake]
            self._wake_next()

    def add(self, size: int) -> None:
        """Negative once it is committed, or given up."""
        self.uncommitted += size
        if size < 0:
            self._wake_next()

    def _wake_next(self) -> None:
        if self._waiting and self.uncommitted < MAX_UNCOMMITTED_BYTES:
            next(iter(self._waiting))()
