"""Large payloads on their way in, a piece at a time."""

from logferry.formats.bamboo import Entry
from logferry.replica.arrivals import Outcome, Piece, Verdict
from logferry.store.files import Part, PayloadFiles


def discard_spare(files: PayloadFiles, parts: list[Part], source: bytes) -> int:
    """Keep only the longest part, and the one that `source` fills. Returns the bytes freed."""
    spare = [part for part in parts[1:] if part.source != source]
    for part in spare:
        files.discard(part)
    return sum(part.length for part in spare)


def add_piece(files: PayloadFiles, log: int, entry: Entry, piece: Piece, source: bytes) -> Outcome:
    """Add to the part that `source` is filling. A piece at offset 0 starts that part anew."""
    parts = files.parts(log, entry.seq)
    part = next((part for part in parts if part.source == source), None)
    if piece.offset > (parts[0].length if parts else 0):
        return Outcome(Verdict.GAP, "the bytes before this piece of its payload are not held")
    if part is None or not 0 < piece.offset <= part.length:
        if part is not None:
            files.discard(part)
        part = files.begin(log, entry.seq, source, copy_of=parts[0] if piece.offset else None)

    part = files.extend(part, piece.data[part.length - piece.offset :])
    if part.length < entry.size:
        return Outcome(Verdict.PART)
    is_sound = files.finish(part) == entry.payload_hash
    # After a wrong hash every part goes: the bad bytes may have been copied from any of them.
    for other in files.parts(log, entry.seq):
        if not (is_sound and other.id == part.id):
            files.discard(other)
    return (
        Outcome(Verdict.FILLED)
        if is_sound
        else Outcome(Verdict.INVALID, "its payload does not match its hash")
    )
