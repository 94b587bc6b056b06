"""Room for records that came before one that they need."""

from collections import OrderedDict

from logferry.formats.p2panda import records
from logferry.formats.p2panda.records import Record

MAX_PARKED = 10_000
MAX_PARKED_BYTES = 16 << 20


class Parking:
    """When it is full the oldest record leaves. That one was never stored, so a later sync brings it again."""

    def __init__(self, max_records: int = MAX_PARKED, max_bytes: int = MAX_PARKED_BYTES) -> None:
        self._max_records = max_records
        self._bytes_left = max_bytes
        # As bytes, because a decoded operation can be many times larger.
        self._parked: OrderedDict[bytes, tuple[bytes, bytes, bytes]] = OrderedDict()
        self._waiting_for: dict[bytes, dict[bytes, None]] = {}

    def __len__(self) -> int:
        return len(self._parked)

    def park(self, record: Record, needed: bytes) -> list[Record]:
        """Returns the records that had to leave, for the caller to report."""
        if record.id in self._parked:
            self._remove(record.id)
        self._parked[record.id] = needed, record.entry.encoded, record.payload
        self._waiting_for.setdefault(needed, {})[record.id] = None
        self._bytes_left -= len(record.payload)
        evicted = []
        while len(self._parked) > self._max_records or self._bytes_left < 0:
            evicted.append(self._remove(next(iter(self._parked))))
        return evicted

    def release(self, accepted: bytes) -> list[Record]:
        """The records that waited for this operation. They may turn out to need another too."""
        return [self._remove(own_id) for own_id in list(self._waiting_for.get(accepted, ()))]

    def _remove(self, own_id: bytes) -> Record:
        needed, entry, payload = self._parked.pop(own_id)
        del self._waiting_for[needed][own_id]
        if not self._waiting_for[needed]:
            del self._waiting_for[needed]
        self._bytes_left += len(payload)
        return records.decode(entry, payload)
