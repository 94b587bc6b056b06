"""Moving the peer's cursor: the rules for each packet that it sends on one request."""

from collections.abc import Iterable
from enum import Enum, auto
from hashlib import blake2b

from logferry.errors import Violation
from logferry.formats import bamboo
from logferry.formats.bamboo import Entry
from logferry.protocols.bamboo import packets
from logferry.protocols.bamboo.events import (
    Apologized,
    Event,
    Idle,
    Metadata,
    Notified,
    PayloadData,
    PayloadSkipped,
    Run,
)
from logferry.protocols.bamboo.request import Request
from logferry.protocols.bamboo.terms import ALL, NOTIFY

_MAX_SKIPS_REMEMBERED = 4096  # past this we notify of a payload that they skipped, and they can ask again


class _Last(Enum):
    """What is known of the last item that the peer's data touched."""

    SOUND = auto()  # or it was not data at all
    UNFINISHED = auto()
    UNCHECKED = auto()
    INVALID = auto()


class Inbound:
    def __init__(self, request: Request, verify: bool, is_greedy: bool) -> None:
        self._request = request
        self._cursor = request.theirs
        self._verify = verify
        self._is_greedy = is_greedy
        self._last = _Last.SOUND
        self._end = ALL  # only an end-of-log entry of their own binds them: ours may be of another branch
        self._unlinked: Entry | None = None  # the last metadata, while an apology could still withdraw it
        self._payload_of: Entry | None = None
        self._running_hash: blake2b | None = None  # only of a payload that we see from its first byte

    def expected_metadata(self) -> tuple[int, bool]:
        """Its sequence number, and whether its backlink is on the wire."""
        seq = self._expect(is_payload=False)
        if self._request.first_interest.eagerness == NOTIFY:
            raise Violation("eagerness-exceeded", "metadata came where only notifications were asked for")
        return seq, self._request.items.carries_backlink(self._cursor.index, seq)

    def metadata(
        self, seq: int, is_end: bool, backlink: bytes | None, size: int, payload_hash: bytes, signature: bytes
    ) -> Event | None:
        request = self._request
        known = self._link_targets().hash_of
        hash_of = (
            known if backlink is None else lambda target: backlink if target == seq - 1 else known(target)
        )
        entry = bamboo.assemble(request.log, seq, hash_of, size, payload_hash, is_end, lambda _: signature)
        self._cursor.advance()
        if self._verify and not entry.is_signed():
            self._found_invalid(f"entry {seq} has a wrong signature")
            return None
        self._last = _Last.SOUND if self._verify else _Last.UNCHECKED
        request.last_received = self._unlinked = entry
        if is_end:
            self._end, request.log_end = seq, min(seq, request.log_end)
        return Metadata(request, entry)

    def room_for_run(self) -> tuple[int, range]:
        """How many entries may come next as a `Run`, and the payload sizes that need no closer look."""
        request, wanted = self._request, self._request.our_interest
        if self._verify or self._last is _Last.INVALID or wanted.eagerness == NOTIFY or self._end != ALL:
            return 0, range(0)
        sizes = range(max(1, wanted.min_size), min(wanted.max_size, wanted.eagerness) + 1)
        return request.items.plain_entries_from(self._cursor.index), sizes

    def run(self, parts: Iterable[tuple[bytes, bytes]]) -> Run | None:
        """Each part is an entry's tail and its payload."""
        request = self._request
        records = self._link_targets().extend(request.log, self._expect(is_payload=False), parts)
        if not records:
            return None
        request.last_received = records[-1][0]
        self._pass(2 * len(records))
        self._last = _Last.UNCHECKED
        return Run(request, records)

    def expect_bytes(self, length: int) -> None:
        entry = self._payload_of = self._entry_with_room(length)
        loosest = self._request.first_interest
        if entry.size > loosest.eagerness:
            raise Violation(
                "eagerness-exceeded", f"payload {entry.seq} came where a notification was asked for"
            )
        if not loosest.min_size <= entry.size <= loosest.max_size:
            raise Violation("size-not-wanted", f"payload {entry.seq} has a size that was not asked for")

    def payload(self, data: bytes) -> Event | None:
        request, cursor, entry = self._request, self._cursor, self._payload_of
        assert entry is not None
        offset = cursor.offset
        if self._verify and offset == 0:
            self._running_hash = bamboo.hasher()
        if self._running_hash:
            self._running_hash.update(data)
        cursor.offset += len(data)
        cursor.is_idle = False
        self._last = _Last.UNFINISHED
        if (is_last := cursor.offset == entry.size) and not self._finish_payload(entry):
            return None
        wanted = request.our_interest
        if wanted.min_size <= entry.size <= min(wanted.max_size, wanted.eagerness):
            return PayloadData(request, entry, offset, data)
        return PayloadSkipped(request, entry.seq) if is_last else None

    def skipped_bytes(self, length: int) -> None:
        entry, cursor = self._entry_with_room(length), self._cursor
        if self._request.ours.furthest < (cursor.index, cursor.offset + length):
            raise Violation("skip-ahead", "the peer skipped payload bytes that we had not sent")
        cursor.offset += length
        cursor.is_idle = False
        self._last, self._running_hash = _Last.UNFINISHED, None
        if cursor.offset == entry.size:
            self._pass(1)

    def skipped(self, reason: int) -> Event:
        request, interest = self._request, self._request.our_interest
        seq = self._expect(is_payload=True)
        entry = request.entry(seq)
        if reason == packets.UNAVAILABLE and interest.mandatory:
            raise Violation("mandatory-payload-skipped", f"payload {seq} is mandatory, and was skipped")
        if reason == packets.TOO_SMALL and (entry.size if entry else 0) >= interest.min_size:
            raise Violation("false-size-skip", f"payload {seq} was skipped as too small, and is not")
        if reason == packets.TOO_LARGE and (entry.size if entry else ALL) <= interest.max_size:
            raise Violation("false-size-skip", f"payload {seq} was skipped as too large, and is not")
        if self._cursor.index >= request.ours.index and len(request.skipped_by_them) < _MAX_SKIPS_REMEMBERED:
            request.skipped_by_them.add(self._cursor.index)
        self._pass(1)
        return PayloadSkipped(request, seq)

    def notified(self, count: int) -> Event:
        request, cursor = self._request, self._cursor
        self._check_not_held_up()
        if count == 0:
            cursor.is_idle = True
            return Idle(request)
        if (last := request.items.at(cursor.index + count - 1)) is None or last.seq > self._end:
            raise Violation("past-end", "a notification moves past the end of its request")
        if (eagerness := request.our_interest.eagerness) != NOTIFY:
            for index in range(max(cursor.index, request.ours.furthest[0]), cursor.index + count):
                item = request.items.at(index)
                if not (item and item.is_payload and request.known_entry(item.seq).size > eagerness):
                    raise Violation(
                        "notified-instead-of-sent", "a notification came where data was asked for"
                    )
        self._pass(count)
        return Notified(request, count)

    def apologized(self) -> Event:
        request, cursor = self._request, self._cursor
        index = cursor.index - (self._last is not _Last.UNFINISHED)
        if not self._is_greedy:
            raise Violation(
                "apology-in-safe-mode", "an apology came, but the peer may only send verified data"
            )
        if cursor.apologized_at == (cursor.index if self._last is _Last.SOUND else index):
            raise Violation("repeated-apology", "a second apology came for one item")
        item = request.items.at(index) if self._last is not _Last.SOUND else None
        unchecked = self._unlinked if item and not item.is_payload and not self._verify else None
        if item is None or (unchecked and unchecked.is_signed()):
            raise Violation(
                "apology-for-valid-data", "an apology came for data that was valid, or never sent"
            )
        if unchecked:
            request.last_received, self._unlinked, self._end = None, None, ALL
        request.rewind(cursor, index)
        self._last, self._running_hash = _Last.SOUND, None
        return Apologized(request, item)

    def reject(self) -> None:
        if self._last is _Last.UNCHECKED:
            self._found_invalid("the last item that came is not valid")

    def _link_targets(self) -> bamboo.LinkTargets:
        entry, self._unlinked = self._unlinked, None
        if entry:
            self._request.link_targets.add(entry)
        return self._request.link_targets

    def _expect(self, is_payload: bool) -> int:
        self._check_not_held_up()
        item = self._request.items.at(self._cursor.index)
        if item is None or item.seq > self._end:
            raise Violation("past-end", "data came after the end of its request")
        if item.is_payload != is_payload:
            expected = "payload" if item.is_payload else "metadata"
            raise Violation("out-of-turn", f"a packet came where the {expected} of entry {item.seq} was due")
        return item.seq

    def _entry_with_room(self, length: int) -> Entry:
        entry = self._request.known_entry(self._expect(is_payload=True))
        if self._cursor.offset + length > entry.size:
            raise Violation("payload-too-long", f"payload {entry.seq} is longer than its entry says")
        return entry

    def _finish_payload(self, entry: Entry) -> bool:
        running = self._running_hash
        self._pass(1)
        if running is None:
            self._last = _Last.UNCHECKED
        elif running.digest() != entry.payload_hash:
            self._found_invalid(f"payload {entry.seq} does not match its hash")
            return False
        return True

    def _pass(self, items: int) -> None:
        self._cursor.advance(items)
        self._last, self._running_hash = _Last.SOUND, None

    def _found_invalid(self, detail: str) -> None:
        if not self._is_greedy:
            raise Violation("invalid-data", detail)
        self._last = _Last.INVALID

    def _check_not_held_up(self) -> None:
        if self._last is _Last.INVALID:
            raise Violation("missing-apology", "the peer went on after invalid data without an apology")
