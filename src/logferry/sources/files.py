"""Files that loggers write, rotate, compress and truncate. Each is known by its content, and never by its name.

A file's fingerprint is the hash of its start, through its first record. Its batches carry that and their
offsets, so a line that is read twice, as by a home that was restored, is still one record.
"""

import logging
import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import IO

import orjson

from logferry.errors import InputError, UsageError
from logferry.formats.batches import Batch
from logferry.records.files import format_of
from logferry.records.jsonl import OVER_LINES
from logferry.records.lines import START, Line, Splitter
from logferry.records.options import Format, Options
from logferry.records.report import Report, printable
from logferry.sources.decoder import CHUNK_BYTES, SHORT_ROW, Decoded, Decoder, End
from logferry.sources.patterns import HOT_FILES, UNREADABLE, Patterns, format_by_name, live_names
from logferry.sources.places import (
    OPENING,
    PACKED,
    WINDOW,
    Place,
    Sight,
    checksum_before,
    digest,
    mark,
    mark_in,
    opened,
    read_at,
)
from logferry.sources.sinks import Sink, placed_batches

IDLE_SECONDS = 3600  # after which no line end will come for a last line
KEPT_SECONDS = 30 * 86400  # for which the place in a file that is gone is remembered

_REWRITE_SECONDS = 0.2  # that a logger gets to write its file anew
_BLOCK = 512  # a power cut, or a logger's buffer, ends a file at a multiple of this
_AT_END_ONLY = "rows are taken only at a file's end, so move them there"
_ENDING = re.compile(r"(?:([.,]\d+)|(\d)|([^\W\d])|(.))\Z", re.S)

logger = logging.getLogger("logferry")


class Files:
    """All the files of one topic, since a file may move from one pattern to another."""

    def __init__(
        self, patterns: list[str], options: Options, sink: Sink, once: bool = False, finished: bool = False
    ) -> None:
        if options.format == "raw":
            raise UsageError("a growing file is read by lines; a plain `append --format raw` takes it whole")
        self._options, self._sink, self._decoder = options, sink, Decoder(options)
        self._once, self._finished = once, finished
        self.stuck: set[str] = set()  # the files that cannot be read to their ends
        self._report = Report("", partial(logger.warning, "%s"))
        self._patterns = Patterns(patterns, options.format is not None, sink.remembered("since "))
        saved = [(name, Place.load(state)) for name, state in sink.remembered("file ").items()]
        self._places = dict(sorted(saved, key=lambda pair: pair[1].time))
        self._sights = {place.last_path: place.sight for place in self._places.values()}

    def collect(self) -> None:
        """Sign what the files have gained."""
        is_listed = self._note_losses() | self._patterns.refresh(self._places.values())
        due = self._patterns.paths if is_listed else self._patterns.in_turn()
        problems = {path: problem for path in due if (problem := self._look_at(path))}
        if len(problems) < len(due):  # a later file may have shown how to read them
            problems = {path: problem for path in problems if (problem := self._look_at(path))}
        self.stuck = set(problems) if is_listed else self.stuck.difference(due).union(problems)
        for problem in problems.values():
            self._sink.complain(problem)
        for pattern in self._patterns.empty:
            self._sink.complain(f"there is no file yet for {printable(pattern)}")
        if is_listed:
            self._sights = {path: self._sights.get(path) for path in due}
            self._forget_gone()
            self._name_passed_over()

    def _name_passed_over(self) -> None:
        for path in self._patterns.passed_over:
            if path not in self._patterns.former:
                self._report.name = printable(path)
                text = "is passed over, as is any folder, or file whose name tells no format; a pattern takes them"
                self._report.note(None, text, once=text)

    def _note_losses(self) -> bool:
        """The home names the files that its lost entries came from, or "" if it cannot tell."""
        if not (lost := self._sink.remembered("lost ")):
            return False
        changed = {}
        for name, place in self._places.items():
            if firsts := [int(lost[key]) for key in ("lost ", f"lost {place.fingerprint}") if key in lost]:
                again = min(firsts if place.again is None else [*firsts, place.again])
                changed[name] = replace(place, again=again, sight=None)
        self._sink.sign([], dict.fromkeys(lost) | {name: place.dump() for name, place in changed.items()})
        self._places |= changed
        self._sights = {place.last_path: place.sight for place in self._places.values()}
        return True

    def _forget_gone(self) -> None:
        old = [
            name
            for name, place in self._places.items()
            if time.time() - place.time > KEPT_SECONDS
            and self._sights.get(place.last_path, ()) not in (place.sight, None)
            and self._patterns.cover(place.last_path)
        ]
        paths = self._patterns.paths
        if (
            old and not self._patterns.empty and all(map(self._sights.get, paths[:-1]))
        ):  # or it has just moved
            self._sink.sign([], dict.fromkeys(old))
            self._places = {name: place for name, place in self._places.items() if name not in old}

    def _look_at(self, path: str) -> str | None:
        """Why it cannot be read to its end, if that is so."""
        try:
            status = os.stat(path)
            if self._sights.get(path) != (sight := (status.st_ino, status.st_size, status.st_mtime_ns)):
                self._sights[path] = None
                self._read(path, sight)
        except FileNotFoundError:
            self._patterns.outdate()
        except UNREADABLE as error:  # it may still be being compressed
            return f"{printable(path)} cannot be read: {getattr(error, 'strerror', None) or error}"
        except InputError as error:
            return str(error)
        return None

    def _read(self, path: str, sight: Sight) -> None:
        named, self._report.name = self._patterns.former.get(path, path), printable(path)
        form = format_of(Path(path), self._options, self._report, format_by_name(named))
        age = abs(time.time_ns() - sight[2]) / 1e9
        is_idle = self._finished or Path(path).suffix in PACKED or age > IDLE_SECONDS
        with opened(path) as file:
            name, place, after = self._recognise(file, named, sight)
            first_byte, splitter = read_at(file, 0, 1), self._splitter(file)
            memory = place.memory if place else self._last_memory()
            torn = place.torn if place and after.end == place.tail[0] else 0
            is_begun = place is not None and after.end == place.tail[0] and place.again is None
            skipped = (place.again or 0) if place else 0
            skipped = max(skipped, place.floor) if place and not is_begun else skipped
            checksum = place.checksum if place and is_begun else None
            checksum = checksum_before(file, after.end) if checksum is None else checksum
            while True:
                before, data, is_last = self._chunk(file, after.end, splitter)
                if place and is_begun and digest(before) != place.tail[1]:
                    return  # it was emptied just now, and the next pass looks again
                base, end = after.end - len(before), after.end + len(data)
                ending: End = "open"
                if is_last and end != torn:
                    ending = self._ending(before + data, end, form, splitter, is_idle)
                taken = self._decoder.decode(path, form, first_byte, data, after, memory, ending)
                is_whole = is_last and end in (taken.done.end, torn)
                least = skipped - (place.shift if place else 0)
                if torn > after.end and data[torn - after.end :].lstrip(b"\0").startswith((b"\r", b"\n")):
                    least = max(least, torn)  # that line was signed before its end came
                if taken.unended:  # a logger that buffers may yet go on, and its rest alone is no line
                    taken.done, torn = taken.unended, end
                self._check(taken, is_begun)
                if not (taken.first_end or is_begun) or (taken.done.end == after.end and not is_whole):
                    break
                place = self._begun(place, taken, before + data, base, form)
                checksum = zlib.crc32(data[: taken.done.end - after.end], checksum)
                place = replace(
                    place.moved_to(taken.done, before + data, base, splitter),
                    checksum=checksum,
                    torn=torn,
                    again=None if is_last else place.again,
                    memory=taken.memory,
                    path=os.fsencode(named).hex(),
                    inode=sight[0],
                    sight=sight if is_whole else None,
                )
                name = name or f"file {os.urandom(8).hex()}"
                place = self._sign(name, place, taken, least)
                self._places.pop(name, None)
                self._places[name], after, memory, is_begun = place, taken.done, taken.memory, True
                if is_whole:
                    break
        if taken.doubt:
            raise InputError(taken.doubt)
        if taken.waiting:
            self._report.note(None, taken.waiting, once=taken.waiting)
        self._sights[path] = sight if is_whole or is_idle else None
        if (
            self._once
            and not (is_whole or is_idle)
            and splitter.loosely(data[-4:]).strip("\0")[-1:] not in "\r\n"
        ):
            advice = "it is taken once it ends or the file has rested for an hour, or at once with --finished"
            self._report.note(None, f"its last row has no line end, so it may be half-written; {advice}")

    def _last_memory(self) -> dict[str, object] | None:
        return next((each.memory for each in reversed(self._places.values()) if each.memory), None)

    def _splitter(self, file: IO[bytes]) -> Splitter:
        return Splitter(self._options.encoding, read_at(file, 0, 1), self._report)

    def _chunk(self, file: IO[bytes], offset: int, splitter: Splitter) -> tuple[bytes, bytes, bool]:
        """What lies before the offset, what follows it, and whether that is all."""
        back = min(offset, WINDOW)
        data = read_at(file, offset - back, back + CHUNK_BYTES)
        before, data, is_last = data[:back], data[back:], len(data) - back < CHUNK_BYTES
        if is_last and data.endswith(b"\0") and not (room := splitter.split(data)[-1]).strip(b"\0"):
            data = data.removesuffix(room)  # a logger may have made room for its next rows
        return before, data, is_last

    def _ending(self, data: bytes, end: int, form: Format, splitter: Splitter, is_idle: bool) -> End:
        """What to make of a last line that has no line end. JSON shows by itself whether an object is whole."""
        *above, last = [splitter.loosely(raw) for raw in splitter.split(data[-WINDOW * 16 :])[-20:]] or [""]
        if self._finished or last.endswith(("\r", "\n")):
            return "meant" if is_idle else "open"
        with suppress(ValueError):
            if form == "jsonl" and isinstance(orjson.loads(last), dict):
                return "meant"
        if not is_idle:
            return "open"
        is_usual = form != "csv" or len(above) < 2 or _end_of(last) in map(_end_of, above[1:])
        return "meant" if is_usual and end % _BLOCK else "torn"

    def _check(self, taken: Decoded, is_begun: bool) -> None:
        """A station takes whatever comes in lines."""
        if not is_begun and len(taken.bad) > len(taken.records) and OVER_LINES in taken.bad[0][1]:
            raise InputError(f"{taken.bad[0][1]}; a plain `append` reads a whole JSON document")
        short = [text for _, text in taken.bad if text.endswith(SHORT_ROW)]
        if not is_begun and len(short) > max(2, len(taken.records)):  # no power cut tears so many
            raise InputError(short[0])

    def _sign(self, name: str, place: Place, taken: Decoded, least: int) -> Place:
        self._sink.sign(list(_batches_of(taken, place, least)), {name: place.dump()})
        self._name_bad([text for offset, text in taken.bad if offset >= least][:3])
        return place

    def _name_bad(self, texts: list[str]) -> None:
        for text in texts:
            logger.warning("%s", text)

    def _begun(self, place: Place | None, taken: Decoded, data: bytes, base: int, form: Format) -> Place:
        """With the marks at its start, as far as those have been read. `data` is the file from `base` on."""
        if place is None:
            head = mark(data, base, taken.first_end)
            # Files whose first records are the very same, as where no line has a time, must not hide each other's.
            twins = len({each.fingerprint for each in self._places.values() if each.head == head})
            fingerprint = digest(data[: taken.first_end - base] + b"\n" * twins)
            start = min(offset for offset, _ in taken.records[:1] + taken.rejects[:1])
            ends = [offset for offset, _ in taken.records[1:3]] + [taken.done.end]
            top = data[start - base : ends[:2][-1] - base] if form != "lines" else b""
            place = Place(fingerprint, start, head, head, head, top=(len(ends[:2]), len(top), digest(top)))
        # Plain logs often open with the same banner, so it takes more to know one.
        opening = place.head[0] + (WINDOW if form == "lines" else OPENING)
        opening = min(opening, taken.done.end, taken.last_end)  # the next row may take a footer's place
        is_at_hand = opening > place.opening[0] and (not base or opening - base >= WINDOW)
        return replace(place, opening=mark(data, base, opening)) if is_at_hand else place

    def _recognise(self, file: IO[bytes], path: str, sight: Sight) -> tuple[str, Place | None, Line]:
        """The name of its place, if it has one; that place; and the line after which to go on."""
        name, place = self._find(file, path, sight)
        if not (name or place) and (last := self._last_at(path)):
            time.sleep(min(_REWRITE_SECONDS, max(0, sight[2] / 1e9 + _REWRITE_SECONDS - time.time())))
            file.seek(0, os.SEEK_END)  # or what it has buffered would be read again
            name, place = self._find(file, path, sight)
            if not (name or place) and last.inode not in self._moved_inodes() and last.last_path == path:
                if last.has_top_lower_in(file, self._splitter(file)):
                    raise self._report.refusal(None, f"has gained rows above those taken; {_AT_END_ONLY}")
                lost = f"any rows that it gained after line {last.line} are not appended"
                text = f"was rotated or emptied, and its old content is not in its folder: {lost}"
                self._report.note(None, text, once=path)
        if place and name and place.again is None:
            return name, place, Line(place.line, place.line_end, place.tail[0])
        return name, place, _after_hole(file)

    def _find(self, file: IO[bytes], path: str, sight: Sight) -> tuple[str, Place | None]:
        """A place without a name is that of a file which began alike, and then lost its end or went another way."""
        has = cache(partial(mark_in, file))
        checksum = cache(partial(checksum_before, file))
        for name, place in islice(reversed(self._places.items()), HOT_FILES):
            has_grown = (place.last_path, place.inode) == (path, sight[0]) and sight[1] > place.tail[0]
            if has_grown and place.is_in(file):
                return name, place
        alike = [
            (name, place)
            for name, place in self._places.items()
            if has(place.head[0]) == place.head and has(place.opening[0]) == place.opening
        ]
        for name, place in sorted(alike, key=lambda pair: -pair[1].tail[0]):
            end = place.tail[0]
            if has(end) == place.tail and (place.checksum is None or checksum(end) == place.checksum):
                return name, place
        return self._changed(file, path, alike[-1][1] if alike else None)

    def _changed(self, file: IO[bytes], path: str, alike: Place | None) -> tuple[str, Place | None]:
        """Reading it again from its start gives just the lines that differ, unless the others have moved."""
        moved = self._moved(file, path)
        if moved and not (alike and moved[1].tail[0] == alike.tail[0]):
            return moved
        if (
            alike and alike.floor > alike.shift
        ):  # those lines have no origin, by which to tell them from these
            if alike.last_path not in (path, *live_names(path)):
                return "", None
            self._report.note(
                None, "has changed where `append` had read it; only the rows beyond that are taken"
            )
        return "", alike and replace(alike, tail=(-1, ""), torn=0)

    def _moved(self, file: IO[bytes], path: str) -> tuple[str, Place] | None:
        """Its place, if it is a file written anew around the last lines taken, as a sliding window is."""
        if not (last := self._last_at(path)):
            return None
        is_successor = last.last_path != path or last.inode in self._moved_inodes()
        splitter = self._splitter(file)
        is_edit = any(name.endswith(("~", ".bak", ".orig")) for name in self._patterns.former)
        if not (line := last.find_moved(file, splitter, is_successor and not is_edit)):
            return None
        if line.number > last.line:
            gained = f"has gained {line.number - last.line:,} line(s) above the last row taken"
            if not read_at(file, line.end, 1):  # newest first, so no pass would ever take a row
                raise self._report.refusal(None, f"{gained}, and no row below it; {_AT_END_ONLY}")
            self._report.note(None, f"{gained}, which are not appended")
        dropped = last.tail[0] - line.end
        place = replace(
            Place.after(file, splitter, min(last.start, line.end), line),
            fingerprint=last.fingerprint,
            shift=last.shift + dropped,
            floor=last.floor if line.number < last.line else last.shift + last.tail[0],
            again=last.again,
            torn=max(0, last.torn - dropped) if last.torn else 0,
            memory=last.memory,
        )
        own = next(name for name, each in reversed(self._places.items()) if each is last)
        return f"file {os.urandom(8).hex()}" if is_successor else own, place

    def _last_at(self, path: str) -> Place | None:
        """Of the file that had this path last, which may have been rotated since."""
        stem = os.path.splitext(path)[0].encode(errors="surrogateescape").hex()
        near = (each for each in reversed(self._places.values()) if each.path.startswith(stem))
        return next((each for each in near if path in (each.last_path, *live_names(each.last_path))), None)

    def _moved_inodes(self) -> set[int]:
        return {os.stat(path).st_ino for path in self._patterns.former}


def _end_of(line: str) -> object:
    """A number that was cut short has often lost its fraction."""
    found = _ENDING.search(line.rstrip("\r\n")[-40:])
    return found and (found[4] or found.lastindex)


def _after_hole(file: IO[bytes]) -> Line:
    """Truncation under a logger that keeps its offset leaves zeros, which may be longer than any line."""
    end = 0
    while (data := read_at(file, end, WINDOW * 16)).startswith(bytes(4)):
        end += len(data) - len(data.lstrip(b"\0"))
    return START._replace(end=end)


def _batches_of(taken: Decoded, place: Place, least: int) -> Iterator[Batch]:
    for placed, is_rejects in ((taken.records, False), (taken.rejects, True)):
        shifted = [(max(0, offset + place.shift), record) for offset, record in placed if offset >= least]
        yield from placed_batches(bytes.fromhex(place.fingerprint), shifted, is_rejects)
