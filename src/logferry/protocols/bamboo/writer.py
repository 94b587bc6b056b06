"""Packets on their way to the data channel: notifications are merged, and payloads compressed in batches."""

from logferry.formats import varu64
from logferry.protocols.bamboo import packets
from logferry.protocols.bamboo.lzfoo import MAX_BATCH, Compressor

_MOST_BATCHES_UNTRIED = 32


class PacketWriter:
    def __init__(self) -> None:
        self.compress = False
        self.queued = 0  # bytes, roughly
        self.payload_bytes = 0  # in all, before compression
        self._compressor: Compressor | None = None
        self._parts: list[bytes] = []
        self._current: int | None = None
        self._notifications = 0
        self._batch: list[int] = []  # which of the parts are payloads that still lack their packet header
        self._batch_bytes = 0
        self._untried = self._backoff = 0

    def set_window(self, window: int) -> None:
        self._compressor = Compressor(window) if window else None

    def packet(self, number: int, data: bytes) -> None:
        self._turn_to(number)
        self._append(data)

    def notify(self, number: int, count: int = 1) -> None:
        if number != self._current:
            self._turn_to(number)
        self._notifications += count

    def payload(self, number: int, data: bytes) -> None:
        self._turn_to(number)
        self.payload_bytes += len(data)
        if not data:
            self._append(bytes([packets.RAW, 0]))
        for start in range(0, len(data), MAX_BATCH):
            piece = data[start : start + MAX_BATCH]
            if self._batch_bytes + len(piece) > MAX_BATCH:
                self._frame_batch()
            self._batch.append(len(self._parts))
            self._batch_bytes += len(piece)
            self._append(piece)

    def cancelled(self, number: int) -> None:
        self.packet(number, bytes([packets.CANCELLED]) + varu64.encode(number))
        self._current = None

    def take(self) -> bytes:
        self._write_notifications()
        self._frame_batch()
        data, self._parts, self.queued = b"".join(self._parts), [], 0
        return data

    def _append(self, data: bytes) -> None:
        self._parts.append(data)
        self.queued += len(data)

    def _turn_to(self, number: int) -> None:
        if self._notifications:
            self._write_notifications()
        if number != self._current:
            self._current = number
            self._append(bytes([packets.SWITCH]) + varu64.encode(number))

    def _write_notifications(self) -> None:
        count, self._notifications = self._notifications, 0
        if count == 1:
            self._append(bytes([packets.NOTIFY_ONE]))
        elif count:
            self._append(bytes([packets.NOTIFY_MANY]) + varu64.encode(count))

    def _frame_batch(self) -> None:
        if not self._batch:
            return
        pieces = [self._parts[index] for index in self._batch]
        if bodies := self._compressed(pieces):
            first = bytes([packets.COMPRESSED])
            for index, piece, body in zip(self._batch, pieces, bodies, strict=True):
                self._parts[index] = first + varu64.encode(len(piece)) + varu64.encode(len(body)) + body
        else:
            first = bytes([packets.RAW])
            for index, piece in zip(self._batch, pieces, strict=True):
                self._parts[index] = first + varu64.encode(len(piece)) + piece
        self._batch, self._batch_bytes = [], 0

    def _compressed(self, pieces: list[bytes]) -> list[bytes] | None:
        if not self.compress or self._compressor is None:
            return None
        if self._untried:
            self._untried -= 1
            return None
        bodies = self._compressor.compress(pieces)
        # Data that does not shrink is tried ever more rarely. A small batch says too little to judge by.
        if bodies or self._batch_bytes < MAX_BATCH // 4:
            self._backoff = 0
        else:
            self._untried = self._backoff
            self._backoff = min(2 * self._backoff + 1, _MOST_BATCHES_UNTRIED)
        return bodies
