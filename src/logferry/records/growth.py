"""`--new`: what a file has gained since a position, across rotations."""

import os
import stat
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from logferry.errors import UsageError
from logferry.records.files import Records, format_of, make_reader
from logferry.records.lines import START, Line
from logferry.records.options import Options
from logferry.records.part import Part
from logferry.records.position import Position, is_copied_into
from logferry.records.report import Report, printable
from logferry.records.rotation import Siblings
from logferry.records.source import Source

_BACKUPS = ("~", ".bak", ".orig")  # an editor renames a file too


def read_growth(path: Path, options: Options, position: bytes | None, finished: bool = False) -> Records:
    with ExitStack() as stack:
        growth = _Growth(path, options, stack, finished)
        with growth.report.reading():
            last = Position.load(position, growth.report) if position else None
            reached = growth.read(last)
        reached = replace(reached, rotated=growth.rotated or (last.rotated if last else ()))
        return Records(growth.parts, growth.notes, reached.dump(), stack.pop_all())


def _holds(path: Path, position: Position) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return position.is_in(Source(path, file, Report(path, lambda _: None)))
    return False


def find_rotated(path: Path, own: bytes | None, known: Iterable[tuple[Path, bytes]]) -> bytes | None:
    """How far this file was read under the name that it had before a rotation, if that is further than `own`."""
    report = Report(path, lambda _: None)
    last = Position.load(own, report) if own else None
    reached = last.offset if last and _holds(path, last) else 0
    for former, saved in known:
        for position in (Position(**fields) for fields in Position.load(saved, report).rotated):
            if position.offset > reached and saved != own and _holds(path, position):
                is_same = position.is_distinctive or position.inode == path.stat().st_ino
                if is_same and former.parent == path.parent.resolve():
                    return position.dump()
    return None


def find_former(path: Path, known: Iterable[tuple[Path, bytes]]) -> tuple[Path, bytes] | None:
    """Among other paths and their positions, the one whose file has moved to `path`."""
    report = Report(path, lambda _: None)
    moved = [
        (position.offset, former, saved)
        for former, saved in known
        if (position := Position.load(saved, report)).is_distinctive
        and _holds(path, position)
        and not _holds(former, position)
    ]
    return max(moved)[1:] if moved else None


class _Growth:
    def __init__(self, path: Path, options: Options, stack: ExitStack, finished: bool) -> None:
        self.rotated: list[dict[str, Any]] = []
        self._finished = finished
        self.notes: list[str] = []
        self.parts: list[Part] = []
        self.report = Report(path, self.notes.append)
        self._path = path
        self._options = options
        self._stack = stack
        if path.exists() and not stat.S_ISREG(path.stat().st_mode):
            raise self.report.refusal(None, "--new needs a regular file, since it goes back to it")
        self._format = format_of(path, options, self.report)
        if self._format == "raw":
            raise UsageError("--new reads lines, so it cannot go with --format raw")

    def read(self, last: Position | None) -> Position:
        if last and last.offset and last.format != self._format:
            raise self.report.refusal(None, f"was read as {last.format} so far; pass --format {last.format}")
        try:
            current = Source(self._path, self._stack.enter_context(self._path.open("rb")), self.report)
        except FileNotFoundError:
            if not last or not (old := (siblings := self._siblings(last)).renamed() or siblings.copied()):
                raise
            self.report.note(None, f"is gone for now; went on in {printable(old.path.name)}")
            return self._take(old, last)
        if not last:
            return self._take(current, None)
        if last.offset and current.stat.st_ino == last.inode and last.is_in(current):
            return self._take(current, last)
        return self._after_change(current, last)

    def _siblings(self, last: Position) -> Siblings:
        return Siblings(self._path, last, self.notes, self._stack)

    def _after_change(self, current: Source, last: Position) -> Position:
        siblings = self._siblings(last)
        old = siblings.renamed()
        is_renamed = old and not old.path.name.endswith(_BACKUPS) and not is_copied_into(old, current)
        if not is_renamed:
            if last.is_in(current):
                if not last.offset:
                    self._note_unread(siblings, [])
                return self._take(current, last)
            if moved := last.find_moved(current, self._options.encoding):
                return self._after_move(current, last, moved)
            # The hole that truncation leaves under a writer looks the same each time.
            if last.opens(current) and current.read(0, 4) != bytes(4):
                raise self.report.refusal(
                    None,
                    f"begins with rows already taken, but no longer has the last of them (line {last.line}), "
                    "so its new rows cannot be told from the old. "
                    "Restore it; or, if it is a new file, pass --from-start once",
                )
        old = old or siblings.copied()
        if not old and (kept := last.find_overlap(current, self._options.encoding)):
            return self._after_move(current, last, kept)
        olds = [old, *siblings.between(old)] if old else []
        self._note_unread(siblings, olds)
        return self._after_rotation(olds, current, last)

    def _after_move(self, current: Source, last: Position, moved: Line) -> Position:
        self.report.note(moved.number, "the last row taken has moved here; going on after it")
        reached = self._take(current, replace(last, offset=moved.end, line=moved.number))
        if moved.number > last.line:
            gained = f"has gained {moved.number - last.line:,} line(s) above the last row taken"
            if not self.parts[-1].total:  # newest first, so no run would ever take a row
                advice = "--new takes rows only at a file's end, so move them there"
                raise self.report.refusal(None, f"{gained}, and no row below it; {advice}")
            self.report.note(None, f"{gained}, which are not appended")
        return reached

    def _after_rotation(self, olds: list[Source], current: Source, last: Position) -> Position:
        for old in olds:
            earlier = last if old is olds[0] else None
            finished = self._scan(old, earlier.last_line if earlier else START, last.table)
            self.report.note(
                None, f"was rotated; {printable(old.path.name)} had {finished.total} more records"
            )
            if earlier or finished.total:
                last = Position.after(finished, self._format, earlier)
                self.rotated.append(asdict(last))
        if not olds:
            lost = f"any rows that it gained after line {last.line} are not appended"
            self.report.note(
                None, f"was rotated or emptied, and its old content is not in its folder: {lost}"
            )
        fresh = self._scan(current, START, last.table)
        self._note_rest(fresh, "left for next time")
        for part in self.parts[:-1]:
            is_watched = part is self.parts[-2] and not fresh.total
            self._note_rest(part, "left for next time" if is_watched else "not appended")
        # Until the new file has a record, its logger may still be writing to the old one.
        return Position.after(fresh, self._format, None) if fresh.total else last

    def _take(self, source: Source, last: Position | None) -> Position:
        part = self._scan(source, last.last_line if last else START, last.table if last else None)
        self._note_rest(part, "left for next time")
        return Position.after(part, self._format, last)

    def _scan(self, source: Source, after: Line, table: dict[str, Any] | None) -> Part:
        if source.size > after.end:
            with suppress(OSError):  # or a power cut could take back rows that the position has passed
                os.fsync(source.descriptor)
        reader = make_reader(self._format, self._options, source.report, table, resumed=after.end > 0)
        reader.bad = {}
        self.parts.append(Part(source, reader, self._options.encoding, after, growing=not self._finished))
        return self.parts[-1]

    def _note_rest(self, part: Part, fate: str) -> None:
        if part.reader.waiting:
            part.source.report.note(None, f"{part.reader.waiting}; the rest is {fate}")
        elif part.splitter.unfinished:
            part.source.report.note(None, f"the last line has no line end, so it may be half-written; {fate}")

    def _note_unread(self, siblings: Siblings, read: list[Source]) -> None:
        if names := siblings.unread(read):
            listed = ", ".join(map(printable, names[:10]))
            advice = "if they hold rows of this log, append them without --new"
            self.report.note(None, f"not read, though written since the last run: {listed}; {advice}")
