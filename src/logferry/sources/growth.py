"""`append --new`: one pass of `collect`, whose records need not say where they came from."""

import os
import stat
from dataclasses import replace
from typing import IO

from logferry.errors import InputError
from logferry.records.limits import MAX_RECORD_BYTES
from logferry.records.lines import Splitter
from logferry.records.options import Options
from logferry.records.report import Report
from logferry.sources.decoder import Decoded
from logferry.sources.files import Files
from logferry.sources.patterns import live_names, matches, rotated_in
from logferry.sources.places import Place, Sight, read_at, since_name
from logferry.sources.sinks import Sink


class Growth(Files):
    """A line that it read twice would be two records. So where `collect` reads a file again, this refuses."""

    def __init__(
        self, patterns: list[str], options: Options, sink: Sink, from_start: bool, finished: bool
    ) -> None:
        self.bad_lines: list[str] = []
        paths = [path for pattern in patterns for path in matches(pattern)]
        for path in paths:
            if not stat.S_ISREG(os.stat(path).st_mode):
                raise Report(path, print).refusal(None, "--new needs a regular file, to go back to")
        known = sink.remembered("since ")
        since = {path: 0 for path in paths if since_name(path) not in known}
        for old in (old for folder in set(map(os.path.dirname, since)) for old in rotated_in(folder)):
            for path in since.keys() & live_names(old):
                since[path] = max(since[path], os.stat(old).st_mtime_ns)
        sink.sign([], {since_name(path): b"%d" % moment for path, moment in since.items()})
        self._fresh = set(paths if from_start else ())
        super().__init__(patterns, options, sink, once=True, finished=finished)
        self._sights |= dict.fromkeys(self._fresh)

    def _note_losses(self) -> bool:
        return False

    def _find(self, file: IO[bytes], path: str, sight: Sight) -> tuple[str, Place | None]:
        if path in self._fresh and os.stat(path).st_ino == sight[0]:
            self._fresh.remove(path)
            return f"file {os.urandom(8).hex()}", None
        name, place = super()._find(file, path, sight)
        return name, place and replace(place, again=None)

    def _changed(self, file: IO[bytes], path: str, alike: Place | None) -> tuple[str, Place | None]:
        if moved := self._moved(file, path):
            return moved
        if alike and alike.last_path == path:
            raise InputError(
                f"{self._report.name}: begins with rows already taken, but no longer has the last of them "
                f"(line {alike.line}), so its new rows cannot be told from the old. "
                "Restore it; or, if it is a new file, pass --from-start once"
            )
        if alike and alike.last_path in live_names(path) and not read_at(file, alike.tail[0], 1):
            return "", replace(alike, tail=(-1, ""), floor=alike.tail[0] + alike.shift)  # an earlier copy
        return "", None

    def _chunk(self, file: IO[bytes], offset: int, splitter: Splitter) -> tuple[bytes, bytes, bool]:
        """A record may be as long as in a plain `append`."""
        before, data, is_last = super()._chunk(file, offset, splitter)
        if not is_last and len(splitter.split(data)) == 1:
            data, *rest = splitter.split(read_at(file, offset, MAX_RECORD_BYTES))
            is_last = not rest and len(data) < MAX_RECORD_BYTES
        return before, data, is_last

    def _check(self, taken: Decoded, is_begun: bool) -> None:
        super()._check(taken, is_begun)
        if not is_begun and len(taken.bad) > len(taken.records):  # a flag is missing
            raise InputError(taken.bad[0][1])

    def _sign(self, name: str, place: Place, taken: Decoded, least: int) -> Place:
        floor = place.shift + max(place.tail[0], place.torn)
        return super()._sign(name, replace(place, floor=floor), taken, least)

    def _name_bad(self, texts: list[str]) -> None:
        self.bad_lines = (self.bad_lines + texts)[:3]
