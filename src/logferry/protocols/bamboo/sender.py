"""Moving our cursor: for each item that the application offers, send it, notify of it, or skip it."""

from collections.abc import Iterable

from logferry.errors import UsageError
from logferry.formats import bamboo, varu64
from logferry.formats.bamboo import Entry
from logferry.protocols.bamboo import packets
from logferry.protocols.bamboo.request import Request
from logferry.protocols.bamboo.terms import ALL, NOTIFY
from logferry.protocols.bamboo.writer import PacketWriter

_METADATA = bytes([packets.METADATA])


class Sender:
    def __init__(self) -> None:
        self.writer = PacketWriter()
        self.is_greedy = False

    def offer(self, request: Request, entry: Entry, payload: bytes | None) -> bool:
        """Move our cursor over this entry's items, as far as they are next. True once it is past them all.

        `payload` is None if we lack it. Otherwise it holds the bytes from `request.ours.offset` on: all of
        them, some, or none (which still moves the cursor if the peer needs no bytes).
        """
        _check_open(request)
        item = request.next_to_send
        if item is None or item.seq != entry.seq or (entry.author, entry.log_id) != request.log:
            raise UsageError(f"entry {entry.seq} was offered where the request expects {item} of its own log")
        if payload and request.ours.offset + len(payload) > entry.size:
            raise UsageError(f"the payload offered for entry {entry.seq} is longer than the entry says")
        if entry.is_end:
            request.log_end = entry.seq
        if not item.is_payload:
            self._offer_metadata(request, entry)
            item = request.items.at(request.ours.index)
            if item is None or not item.is_payload:
                return True
        return self._offer_payload(request, entry, payload)

    def offer_run(self, request: Request, records: Iterable[tuple[int, int, bytes, bytes | None]]) -> int:
        """`offer` for the common case, at a third of the cost: entries that go out whole, with their payloads.

        A record is an entry's number, its payload's size, its bytes and its payload. Returns how many were taken.
        """
        _check_open(request)
        cursor, interest, item = request.ours, request.their_interest, request.next_to_send
        is_ahead = (cursor.index, 0) >= (request.theirs.index, request.theirs.offset)
        if item is None or not is_ahead or interest.eagerness == NOTIFY or request.log_end != ALL:
            return 0
        sizes = range(max(1, interest.min_size), min(interest.max_size, interest.eagerness) + 1)
        due = range(item.seq, item.seq + request.items.plain_entries_from(cursor.index))
        taken = 0
        for expected, (seq, size, encoded, payload) in zip(due, records, strict=False):
            if seq != expected or encoded[0] or size not in sizes or not payload or len(payload) != size:
                break
            self.writer.packet(request.number, _METADATA + bamboo.tail_of(encoded, size))
            self.writer.payload(request.number, payload)
            taken += 1
        if taken:
            request.their_eagerness, cursor.is_after_data = interest.eagerness, True
            cursor.advance(2 * taken)
        return taken

    def acknowledge(self, request: Request, entries: int) -> None:
        """Say that we now hold the next entries of a `Run`, with their payloads. Quicker than offering each."""
        _check_open(request)
        if request.ours.index + 2 * entries > request.theirs.index:
            raise UsageError("only what the peer has sent can be acknowledged")
        self.writer.notify(request.number, 2 * entries)
        request.ours.advance(2 * entries)
        request.ours.is_after_data = False

    def idle(self, request: Request) -> None:
        """Say that we have nothing more for now."""
        _check_open(request)
        if not request.ours.is_idle:
            request.ours.is_idle = True
            self.writer.packet(request.number, bytes([packets.NOTIFY_MANY, 0]))

    def apologize(self, request: Request) -> None:
        """Withdraw the item being sent or, between items, the one just sent. Greedy mode only."""
        _check_open(request)
        cursor = request.ours
        started = cursor.offset > ((request.span.offset or 0) if cursor.index == 0 else 0)
        index = cursor.index if started else cursor.index - 1
        if not (self.is_greedy and cursor.is_after_data) or index <= cursor.apologized_at:
            raise UsageError("an apology needs greedy mode, and data that has had no apology yet")
        request.rewind(cursor, index)
        self.writer.packet(request.number, bytes([packets.APOLOGY]))

    def _offer_metadata(self, request: Request, entry: Entry) -> None:
        cursor = request.ours
        request.their_eagerness = request.their_interest.eagerness
        cursor.is_after_data = cursor.index >= request.theirs.index and request.their_eagerness != NOTIFY
        if not cursor.is_after_data:
            self.writer.notify(request.number)
        else:
            parts = [bytes([packets.END_METADATA if entry.is_end else packets.METADATA])]
            if entry.backlink and request.items.carries_backlink(cursor.index, entry.seq):
                parts += (bamboo.HASH_PREFIX, entry.backlink)
            parts += (varu64.encode(entry.size), bamboo.HASH_PREFIX, entry.payload_hash, entry.signature)
            self.writer.packet(request.number, b"".join(parts))
        cursor.advance()

    def _offer_payload(self, request: Request, entry: Entry, payload: bytes | None) -> bool:
        cursor, interest = request.ours, request.their_interest
        they_hold_it = cursor.index < request.theirs.index and cursor.index not in request.skipped_by_them
        is_data = False
        if request.span.payloads_only and not cursor.offset:  # it has no metadata for a raise to wait for
            request.their_eagerness = interest.eagerness
        if they_hold_it and payload is not None and cursor.index != cursor.apologized_at:
            self.writer.notify(request.number)
        elif not interest.min_size <= entry.size <= interest.max_size:
            is_small = entry.size < interest.min_size
            self.writer.packet(request.number, bytes([packets.TOO_SMALL if is_small else packets.TOO_LARGE]))
        elif payload is None:
            if interest.mandatory:
                return False
            self.writer.packet(request.number, bytes([packets.UNAVAILABLE]))
        elif entry.size > request.their_eagerness:
            self.writer.notify(request.number)
        elif not (is_data := self._send_bytes(request, entry, payload)):
            return False
        request.skipped_by_them.discard(cursor.index)
        cursor.is_after_data = is_data
        cursor.advance()
        return True

    def _send_bytes(self, request: Request, entry: Entry, data: bytes) -> bool:
        cursor, theirs = request.ours, request.theirs
        end = cursor.offset + len(data)
        cursor.is_after_data |= bool(data)
        if theirs.index == cursor.index and (behind := min(theirs.offset, end) - cursor.offset) > 0:
            self.writer.packet(request.number, bytes([packets.SKIP_BYTES]) + varu64.encode(behind))
            cursor.is_idle = False
            data = data[behind:]
        if data or cursor.offset == entry.size:
            self.writer.payload(request.number, data)
            cursor.is_idle = False
        cursor.offset = end
        return end == entry.size


def _check_open(request: Request) -> None:
    if not request.is_open:
        raise UsageError(f"request {request.number} is not confirmed, or has been cancelled")
