"""A node's own log of one topic."""

import logging
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from logferry import records
from logferry.errors import InputError, UsageError
from logferry.formats import batches
from logferry.formats.scopes import Scope
from logferry.formats.topics import check_topic
from logferry.node.home.arguments import as_text
from logferry.node.home.folder import Home
from logferry.node.home.paths import typed_path
from logferry.node.ops.retain import make_room
from logferry.records import encode_record
from logferry.replica.author import Author
from logferry.store import Store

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

        With `new`, bad lines are signed as rejects, and raise `InputError` once all else is in.
        `options` are `format`, `encoding`, `delimiter`, `decimal`, `header_line`, `date_order`, `names`, `missing`,
        `text_columns` and `number_columns`.
        """
        path, settings = typed_path(path), records.Options.of(options)
        if (from_start or finished) and not new:
            raise UsageError("--from-start and --finished go with --new")
        with ExitStack() as stack:
            # Growth is read under the write lock, so that two runs at once cannot both take the same rows.
            source = None if new else stack.enter_context(records.read_file(path, settings))
            with self._home.writing() as store:
                place = _place_of(path)
                if source is None:
                    former, position = (None, None) if from_start else _position(store, self.topic, path)
                    source = stack.enter_context(records.read_growth(path, settings, position, finished))
                    if former:
                        store.positions.remove(self.topic, former)
                        source.notes.insert(0, f"{path} was {former}; going on after the rows taken there")
                total = source.total
                author = Author(store, self._home.key, self.topic, time.time())
                appended = author.extend(
                    source, (lambda done: progress(done, total)) if progress else None, batch
                )
                _sign_rejects(author, source)
                # A whole file leaves a position too, but never over one that may still wait for a rotated file.
                if source.position is not None and (new or not store.positions.get(self.topic, place)):
                    store.positions.save(self.topic, place, source.position)
        for note in source.notes:
            logger.warning("%s", note)
        make_room(self._home)
        if bad := source.bad_lines:
            named = "; ".join(line.error for line in bad[:3])
            raise InputError(f"{named} ({total:,} records went in, and {len(bad):,} bad line(s) as rejects)")
        return appended

    def end(self) -> int:
        """Close this log for good, and return the closing entry's number. A later append starts a new generation."""
        with self._home.writing() as store:
            author = Author(store, self._home.key, self.topic, time.time())
            if not author.seq:
                raise InputError(f"this node has no open log in {Scope(self.topic)}")
            return author.end()


def _sign_rejects(author: Author, source: records.Records) -> None:
    if source.bad_lines:
        from logferry.sources.source import reject

        lines = (
            reject(line.source, line.error.removeprefix(f"{line.source}, "), line.raw)
            for line in source.bad_lines
        )
        for run in batches.in_batches(lines):
            author.add_batch(batches.Batch(run, is_rejects=True))


def _can_iterate(records: object) -> bool:
    return isinstance(records, Iterable) or hasattr(records, "__getitem__")


def append_payloads(home: Home, topic: str, payloads: Iterable[bytes | Path], batch: bool = False) -> range:
    with home.writing() as store:
        appended = Author(store, home.key, topic, time.time()).extend(payloads, batch=batch)
    make_room(home)
    return appended


def _position(store: Store, topic: str, path: Path) -> tuple[Path | None, bytes | None]:
    """Where the file was before, if it has moved, and how far it has been read."""
    own = store.positions.get(topic, _place_of(path))
    if position := records.find_rotated(path, own, store.positions.of_topic(topic)) or own:
        return None, position
    return records.find_former(path, store.positions.of_topic(topic)) or (None, None)


def _place_of(path: Path) -> Path:
    """The file's own name is not resolved: a link that is moved to a new file is a rotation."""
    return path.parent.resolve() / path.name


def preview_file(
    home: Home, topic: str, path: Path, options: records.Options, new: bool, from_start: bool, finished: bool
) -> records.Records:
    """What `append_file` would take now."""
    if not new:
        return records.read_file(path, options)
    with home.reading() as store:
        _, position = _position(store, topic, path)
    return records.read_growth(path, options, None if from_start else position, finished)
