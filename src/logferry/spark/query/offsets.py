"""What a stream has delivered, in a form that outlives merged files, rebuilt tables and later forks.

An offset names no file, audit or branch: a branch's number can change when a hub exports late. It lists, for
each log, some tips, each with the numbers delivered of the entries that lead to it.
"""

import zlib
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import orjson

from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.lake.folder import Folder
from logferry.lake.logs import LogPath
from logferry.spark.audits.branches import Strand, history
from logferry.spark.audits.outline import Outline
from logferry.spark.tables import parquet
from logferry.spark.tables.parquet import OUTLINES, read_table, rows_of
from logferry.spark.tables.versions import Version

Offset = dict[str, Any]
Branches = dict[int, Ranges]  # some entries of one log


class Piece(NamedTuple):
    seq: int
    tag: str  # the start of that entry's hash
    spans: Ranges


Pieces = dict[str, list[Piece]]  # by log


class Offer:
    """What one version of the tables has for a stream."""

    def __init__(self, folder: Folder, version: Version, topic: str, await_payloads: bool) -> None:
        self.version, self._folder = version, folder
        self.pieces: Pieces = {}
        self.forked: dict[str, list[Strand]] = {}
        self._branch_of: dict[tuple[str, int, str], int] = {}  # each tip
        for log, note in (
            row for file in version.of(OUTLINES) for row in rows_of(read_table(folder, file.name))
        ):
            if topic in ("", log.partition("/")[0]):
                outline = Outline.decode(note)
                # A fork's proof brings an entry ahead of its payload, so a disputed one always waits for that.
                self.pieces[log] = [
                    Piece(s.last, s.tip.hex(), s.filled if await_payloads or s.root else s.served)
                    for s in outline.all_strands()
                ]
                self._branch_of |= {(log, s.last, s.tip.hex()): s.branch for s in outline.strands}
                if outline.strands:
                    self.forked[log] = outline.strands

    def added_to(self, delivered: Pieces) -> Pieces | None:
        """None if it has nothing more."""
        grown = {}
        for log, pieces in self.pieces.items():
            old, offered = delivered.get(log, []), self.located(log, pieces)
            if without(offered, self.located(log, old)):
                rests = ((piece, without(self.located(log, [piece]), offered).values()) for piece in old)
                kept = [
                    piece._replace(spans=ranges.union(chain.from_iterable(rest))) for piece, rest in rests
                ]
                grown[log] = [piece for piece in pieces + kept if piece.spans]
        return delivered | grown if grown else None

    def serves(self, log: str, branch: int, spans: Ranges) -> bool:
        """Whether that branch has any of these numbers, given that the log has them."""
        strands = self.forked.get(log, [])
        own = [span for strand in strands if strand.branch == branch for span in strand.served]
        undisputed = [(1, min(strand.first for strand in strands) - 1)] if strands else spans
        return bool(ranges.common(spans, ranges.union(own + undisputed * (branch == 0))))

    def located(self, log: str, pieces: list[Piece]) -> Branches:
        """By the numbers that the branches have in this version."""
        found: Branches = defaultdict(list)
        for piece in pieces:
            for branch, span in self._history(log, piece):
                found[branch] += ranges.common(piece.spans, [span])
        return {branch: ranges.union(spans) for branch, spans in found.items()}

    def _history(self, log: str, piece: Piece) -> Iterator[tuple[int, tuple[int, int]]]:
        strands, tip = self.forked.get(log, []), (log, piece.seq, piece.tag)
        if piece.tag and tip not in self._branch_of and any(s.first <= piece.seq <= s.last for s in strands):
            self._branch_of[tip] = self._looked_up(*tip)
        return history(strands, self._branch_of.get(tip, 0), piece.seq)

    def _looked_up(self, log: str, seq: int, tag: str) -> int:
        for file in self.version.of(*parquet.HOLDERS):
            is_near = file.topic == LogPath.parse(log).topic
            if is_near and ranges.holds(parquet.spans_in(self._folder, file.name).get(log, []), seq):
                for shown, branch in rows_of(parquet.read_table(self._folder, file.name, ["hash", "branch"])):
                    if shown.startswith(tag):
                        return int(branch)
        return 0


def without(some: Branches, others: Branches) -> Branches:
    left = {branch: ranges.without(spans, others.get(branch, [])) for branch, spans in some.items()}
    return {branch: spans for branch, spans in left.items() if spans}


def encode(pieces: Pieces) -> Offset:
    packed = zlib.compress(orjson.dumps(pieces, default=list, option=orjson.OPT_SORT_KEYS))
    return {"version": 2, "delivered": b64encode(packed).decode()}


def decode(offset: Offset) -> Pieces:
    logs = orjson.loads(zlib.decompress(b64decode(offset["delivered"])))
    if offset["version"] == 1:  # which had numbers alone, and so means the branch first received
        logs = {log: [(spans[-1][1], "", spans)] for log, spans in logs.items() if spans}
    return {
        log: [Piece(seq, tag, list(map(tuple, spans))) for seq, tag, spans in each]
        for log, each in logs.items()
    }
