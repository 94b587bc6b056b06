"""A node's own log of one topic."""

import logging
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from logferry import records
from logferry.errors import InputError, UsageError
from logferry.formats.scopes import Scope
from logferry.formats.topics import check_topic
from logferry.node import ops
from logferry.node.home.arguments import as_text
from logferry.node.home.folder import Home
from logferry.node.home.paths import typed_path
from logferry.node.ops.retain import make_room
from logferry.records import encode_record
from logferry.records.checked_file import CheckedFile
from logferry.replica.author import Author
from logferry.sources.places import Place, place_name, place_of, since_name
from logferry.store.sources import Sources

if TYPE_CHECKING:
    from logferry.node.home.results import Progress

logger = logging.getLogger("logferry")


class Log:
    """Get one from `Node.log`. Every call returns only when its entries are on disk."""

    def __init__(self, home: Home, topic: str) -> None:
        self.topic = check_topic(as_text(topic, "a topic"))
        self._home = home
        if topic == "checkpoints":
            raise UsageError("the topic 'checkpoints' is kept for logferry's own entries")

    def append(self, record: object) -> int:
        """Append a dict or list (as JSON), text or bytes, and return its sequence number."""
        return self.extend([record])[0]

    def extend(self, records: Iterable[object], *, batch: bool = False) -> range:
        """Append all of these or, on any error, none. One commit makes it far quicker than many `append`s.

        With `batch`, many records share one compressed entry. The result is the numbers of the entries.
        """
        if isinstance(records, str | bytes | Mapping) or not _can_iterate(records):
            raise UsageError("`extend` takes many records; use `append` for one")
        if hasattr(records, "columns"):  # a table would yield its columns, or their names
            raise UsageError('`extend` takes rows, not a table; from pandas, pass `to_dict("records")`')
        return append_payloads(self._home, self.topic, map(encode_record, records), batch)

    def append_file(
        self,
        path: str | os.PathLike[str],
        *,
        new: bool = False,
        from_start: bool = False,
        finished: bool = False,
        batch: bool = False,
        progress: "Progress | None" = None,
        **options: Any,
    ) -> range:
        """Append a file's records, all or none. With `new`, only those that it has gained since the last call.

        With `new`, it may be a pattern. Bad lines are signed as rejects, and raise `InputError` once all else is in.
        `options` are `format`, `encoding`, `delimiter`, `decimal`, `header_line`, `date_order`, `names`, `missing`,
        `short_rows`, `text_columns` and `number_columns`.
        """
        path, settings = typed_path(path), records.Options.of(options)
        check_growth_flags(new, from_start, finished)
        if new:
            files = ops.growth.Growing([path], settings, from_start, finished)
            appended, count = ops.growth.append_growth(self._home, self.topic, files, batch)
            if progress and count:
                progress(count, count)
            return appended
        with records.read_file(path, settings) as source:
            return append_records(self._home, self.topic, source, batch, progress)

    def end(self) -> int:
        """Close this log for good, and return the closing entry's number. A later append starts a new generation."""
        with self._home.writing() as store:
            author = Author(store, self._home.key, self.topic, time.time())
            if not author.seq:
                raise InputError(f"this node has no open log in {Scope(self.topic)}")
            return author.end()


def check_growth_flags(new: bool, from_start: bool, finished: bool) -> None:
    if (from_start or finished) and not new:
        raise UsageError("--from-start and --finished go with --new")


def append_records(
    home: Home, topic: str, source: records.Records, batch: bool, progress: "Progress | None"
) -> range:
    with home.writing() as store:
        appended = Author(store, home.key, topic, time.time()).extend(
            source, (lambda done: progress(done, source.total)) if progress else None, batch
        )
        if source.growing:
            _leave_place(Sources(store.connection, topic), source.growing)
    for note in source.notes:
        logger.warning("%s", note)
    make_room(home)
    return appended


def _leave_place(kept: Sources, part: CheckedFile) -> None:
    """So that `--new` goes on after these rows. One that it already has may still wait for a rotated file."""
    path, reader, status = place_of(part.source.path), part.reader, part.source.stat
    if since_name(path) not in kept.remembered(since_name(path)):
        place = Place.after(part.source.file, part.splitter, reader.start, reader.done)
        place = replace(place, memory=reader.memory(), path=os.fsencode(path).hex(), inode=status.st_ino)
        kept.remember({place_name(path): place.dump(), since_name(path): b"%d" % (status.st_mtime_ns - 1)})


def _can_iterate(records: object) -> bool:
    return isinstance(records, Iterable) or hasattr(records, "__getitem__")


def append_payloads(home: Home, topic: str, payloads: Iterable[bytes | Path], batch: bool = False) -> range:
    with home.writing() as store:
        appended = Author(store, home.key, topic, time.time()).extend(payloads, batch=batch)
    make_room(home)
    return appended
