"""Turning a bundle's frames, sound or not, into what may be offered to `ingest`."""

from collections.abc import Callable, Iterator
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from logferry.bundles import frames, records
from logferry.bundles.cargo import Cargo, ForeignCargo
from logferry.bundles.records import (
    Carried,
    End,
    Foreign,
    Forked,
    Keyed,
    Listed,
    Payload,
    ReceiptPart,
    Sealed,
    Spare,
    Start,
    Unknown,
)
from logferry.bundles.tally import Tally
from logferry.errors import InputError
from logferry.formats.bamboo import Entry
from logferry.formats.envelopes import Opened
from logferry.formats.topics import LogName
from logferry.formats.varu64 import Malformed
from logferry.replica import Arrival, Piece

_MAX_SPARES = 256  # two lower pools are fewer

Other = ReceiptPart | Sealed | Keyed | Opened


def unpack(
    path: Path,
    file: BinaryIO,
    tally: Tally,
    on_read: Callable[[int], None],
    on_other: Callable[[Other], bytes | None],
) -> Iterator[Cargo | ForeignCargo]:
    """`on_other` returns the content of an envelope that it can open."""

    def opened() -> Iterator[records.Known]:
        for record in _records(path, file, tally, on_read):
            if not isinstance(record, Other):
                yield record
            elif content := on_other(record):
                yield from _inside(content, tally, on_other)

    return _cargo(opened(), tally)


def unpack_content(
    content: bytes, tally: Tally, on_receipt: Callable[[ReceiptPart], object]
) -> Iterator[Cargo | ForeignCargo]:
    return _cargo(_inside(content, tally, on_receipt), tally)


def _cargo(found: Iterator[records.Known], tally: Tally) -> Iterator[Cargo | ForeignCargo]:
    unpacker, assembler = _Unpacker(tally), _Assembler(tally)
    for record in found:
        yield from assembler.take(record) if isinstance(record, Foreign) else unpacker.take(record)
    assembler.give_up()
    yield from unpacker.give_up_payload()


def _inside(
    content: bytes, tally: Tally, on_receipt: Callable[[ReceiptPart], object]
) -> Iterator[records.Known]:
    """Envelopes never nest."""
    for frame in frames.read(BytesIO(content)):
        try:
            record = records.decode(frame.kind, frame.body) if isinstance(frame, frames.Frame) else None
        except Malformed:
            record = None
        if isinstance(record, ReceiptPart):
            on_receipt(record)
        elif record is None or isinstance(record, Other) or record == Unknown(is_optional=False):
            tally.flaw("an envelope holds what its sealer has spoilt, or what needs a newer logferry")
        elif not isinstance(record, Unknown):
            yield record


def _records(
    path: Path, file: BinaryIO, tally: Tally, on_read: Callable[[int], None]
) -> Iterator[records.Known]:
    record: records.Known | Unknown | None = None
    for frame in frames.read(file):
        on_read(frame.end)
        try:
            if isinstance(frame, frames.Damage):
                raise Malformed("they are no whole frame")
            record = records.decode(frame.kind, frame.body)
        except Malformed as error:
            tally.flaw(f"bytes {frame.start:,} to {frame.end - 1:,} of {path} are damaged: {error}")
            continue
        if isinstance(record, Start) and record.version != records.VERSION:
            raise InputError(f"{path} has format {record.version}, from a newer logferry; upgrade to read it")
        if not isinstance(record, Unknown):
            yield record
        elif not record.is_optional:
            tally.flaw(f"{path} holds records of kind {frame.kind}, which need a newer logferry")
    if record is None:
        raise InputError(f"{path} is not a bundle, or nothing of it is left; nothing was stored")
    if not isinstance(record, End):
        tally.flaw(f"{path} is cut short, or its end is damaged")


class _Assembler:
    """Joins the pieces of a foreign entry's payload."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._begun: Foreign | None = None

    def take(self, piece: Foreign) -> Iterator[ForeignCargo]:
        begun = self._begun
        if begun and begun.entry == piece.entry and len(begun.data) <= 4 * records.PIECE_BYTES:
            piece = piece._replace(data=begun.data + piece.data)
        else:
            self.give_up()
        self._begun = None if piece.is_last else piece
        try:
            if piece.is_last:
                yield ForeignCargo.decode(piece.format, piece.entry, piece.data)
        except Malformed as error:
            self._tally.refuse(f"one {piece.format} {piece.format.noun}: {error}")

    def give_up(self) -> None:
        if begun := self._begun:
            self._tally.refuse(f"one {begun.format} {begun.format.noun}: its payload is damaged or cut off")
        self._begun = None


class _Unpacker:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._spares: list[Spare] = []
        self._waiting: Carried | None = None  # for the bytes of its payload, from `_offset` on
        self._offset = 0

    def take(self, record: records.Known) -> Iterator[Cargo]:
        if isinstance(record, Payload):
            yield from self._take_payload(record)
            return
        if self._waiting and record == self._waiting._replace(offset=self._offset):
            return  # the payload goes on in another envelope
        yield from self.give_up_payload()
        match record:
            case Carried(name, entry, has_payload, is_stranded, offset):
                if self._spares and not is_stranded:
                    yield from self._spares_before(name, entry)
                if has_payload:
                    self._waiting, self._offset = record, offset
                else:
                    yield Cargo(name, Arrival(entry), is_stranded=is_stranded)
            case Spare():
                self._spares = [*self._spares[-_MAX_SPARES:], record]
            case Listed(name, first, last):
                self._tally.expect(name, first, last)
            case Forked():
                yield Cargo(*record)

    def give_up_payload(self, reason: str = "its payload is damaged or cut off") -> Iterator[Cargo]:
        """The entry is still of use: later ones link to it."""
        waiting, self._waiting = self._waiting, None
        if waiting:
            self._tally.fail(waiting.name, waiting.entry.seq, reason)
            yield Cargo(waiting.name, Arrival(waiting.entry), is_stranded=waiting.is_stranded)

    def _take_payload(self, piece: Payload) -> Iterator[Cargo]:
        if self._waiting is None:
            return
        name, entry, _, is_stranded, _ = self._waiting
        due = (
            entry.hash[: records.TAG_BYTES],
            self._offset,
            min(records.PIECE_BYTES, entry.size - self._offset),
        )
        is_whole = entry.size <= records.PIECE_BYTES
        if (piece.tag, piece.offset, len(piece.data)) != due:
            yield from self.give_up_payload()
        elif is_whole and not entry.matches(piece.data):
            yield from self.give_up_payload("its payload does not match its hash")
        else:
            self._offset += len(piece.data)
            if self._offset == entry.size:
                self._waiting = None
            payload = piece.data if is_whole else Piece(piece.offset, piece.data)
            yield Cargo(name, Arrival(entry, payload), is_stranded=is_stranded)

    def _spares_before(self, name: LogName, entry: Entry) -> Iterator[Cargo]:
        """Spares that `entry` has overtaken stand in for entries that the bundle has not brought."""
        if self._spares[0].entry.seq > entry.seq and self._spares[0].name == name == self._spares[-1].name:
            return
        spares = [spare for spare in self._spares if spare.name == name and spare.entry != entry]
        self._spares = [spare for spare in spares if spare.entry.seq > entry.seq]
        for spare in spares:
            if spare.entry.seq <= entry.seq:
                yield Cargo(name, Arrival(spare.entry), is_spare=True)
