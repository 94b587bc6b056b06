"""`--new`: what a file has gained since a position, across rotations."""

import os
import stat
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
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


def read_growth(path: Path, options: Options, position: bytes | None) -> Records:
    with ExitStack() as stack:
        growth = _Growth(path, options, stack)
        with growth.report.reading():
            reached = growth.read(Position.load(position, growth.report) if position else None)
        return Records(growth.parts, growth.notes, reached.dump(), stack.pop_all())


def find_former(path: Path, known: Iterable[tuple[Path, bytes]]) -> tuple[Path, bytes] | None:
    """Among other paths and their positions, the one whose file has moved to `path`."""
    report = Report(path, lambda _: None)

    def holds(name: Path, position: Position) -> bool:
        with suppress(OSError):
            if name.is_file():
                with name.open("rb") as file:
                    return position.is_in(Source(name, file, report))
        return False

    moved = [
        (position.offset, former, saved)
        for former, saved in known
        if (position := Position.load(saved, report)).is_distinctive
        and holds(path, position)
        and not holds(former, position)
    ]
    return max(moved)[1:] if moved else None


class _Growth:
    def __init__(self, path: Path, options: Options, stack: ExitStack) -> None:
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
                    self._note_unread(siblings, None)
                return self._take(current, last)
            if moved := last.find_moved(current, self._options.encoding):
                return self._after_move(current, last, moved)
            if last.opens(current):
                raise self.report.refusal(
                    None,
                    f"begins with rows already taken, but no longer has the last of them (line {last.line}), "
                    "so its new rows cannot be told from the old. Restore it; or move it to another folder, "
                    "append its new rows without --new, and let the logger start afresh",
                )
        old = old or siblings.copied()
        self._note_unread(siblings, old)
        return self._after_rotation(old, current, last)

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

    def _after_rotation(self, old: Source | None, current: Source, last: Position) -> Position:
        if old:
            finished = self._scan(old, last.last_line, last.table)
            self.report.note(
                None, f"was rotated; {printable(old.path.name)} had {finished.total} more records"
            )
            last = Position.after(finished, self._format, last)
        else:
            lost = f"any rows that it gained after line {last.line} are not appended"
            self.report.note(
                None, f"was rotated or emptied, and its old content is not in its folder: {lost}"
            )
        fresh = self._scan(current, START, last.table)
        self._note_rest(fresh, "left for next time")
        if old:
            self._note_rest(finished, "not appended" if fresh.total else "left for next time")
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
        self.parts.append(Part(source, reader, self._options.encoding, after, growing=True))
        return self.parts[-1]

    def _note_rest(self, part: Part, fate: str) -> None:
        if part.reader.waiting:
            part.source.report.note(None, f"{part.reader.waiting}; the rest is {fate}")
        elif part.splitter.unfinished:
            part.source.report.note(None, f"the last line has no line end, so it may be half-written; {fate}")

    def _note_unread(self, siblings: Siblings, old: Source | None) -> None:
        if names := siblings.unread(old):
            listed = ", ".join(map(printable, names[:10]))
            advice = "if they hold rows of this log, append them without --new"
            self.report.note(None, f"not read, though written since the last run: {listed}; {advice}")
