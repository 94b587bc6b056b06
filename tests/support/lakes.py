"""Lakes for tests: written without a home, read without Spark, and tampered with."""

import secrets
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq

from logferry.formats import bamboo, batches
from logferry.formats.topics import log_id
from logferry.lake import manifests, marker, segments, volumes
from logferry.lake.folder import Folder
from logferry.lake.logs import format_of
from logferry.lake.manifests import Manifest, Span
from logferry.lake.segments import Row

from support.logs import key_of

NOON_US = 1_700_049_600_000_000  # 2023-11-15 12:00 UTC
DAY_US = 86_400_000_000


class Hub:
    """Publishes whatever it is given, as no real home would."""

    def __init__(self, lake, name, founder=None):
        self._founder = founder and key_of(founder).public
        self._path, self._lake, self._key = lake, marker.create_lake(lake, self._founder), key_of(name)
        self._epoch = secrets.token_hex(8)
        self.id = self._key.public.hex()
        self.manifests = []

    def publish(self, entries, payloads=None, *, topic="readings", at=NOON_US, generation=0):
        """Returns the segment's path."""
        pairs = zip(entries, payloads or [None] * len(entries), strict=True)
        has_ids = format_of(topic).lake_topic
        rows = [Row(e.log.log_id if has_ids else generation, e, at, payload) for e, payload in pairs]
        segment = segments.write(self._lake, self.id, topic, rows)
        self._sign([segment], {})
        return self._path / segment.file

    def forget(self, author, first, last, *, topic="readings"):
        self._sign([], {topic: [Span(key_of(author).public.hex(), 0, first, last)]})

    def _sign(self, *content):
        manifest = Manifest(self.id, self._epoch, len(self.manifests) + 1, self.manifests[-1:], *content)
        name, data = manifests.sign(
            manifest._replace(founder=self._founder and self._founder.hex()), self._key
        )
        self._lake.write(name, data)
        self.manifests.append(name)


def batched(runs, *, topic="readings", author="alice"):
    """The payloads of a log that has a batch for each run of records."""
    log = bamboo.LogKey(key_of(author).public, log_id(topic))
    return [batches.mark(log, seq) + batches.pack(batches.Batch(run)) for seq, run in enumerate(runs, 1)]


def published(lake):
    library = volumes.Library(marker.open_lake(lake))
    names = {name for volume in library.bound for name in library.members(volume)}.union(library.loose)
    return [library.load(name) for name in sorted(names)]


def published_rows(lake):
    files = [segment.file for manifest in published(lake) for segment in manifest.segments]
    return [row for file in files for row in pq.read_table(lake / file).to_pylist()]


def flip(path, text):
    """Flip one bit of the file, where `text` lies in it. A segment is first written without compression."""
    if path.parent.parent.name in ("segments", "packs"):
        pq.write_table(pq.read_table(path), path, compression="none", write_statistics=False)
    data = bytearray(path.read_bytes())
    assert data.count(text) == 1
    data[data.index(text)] ^= 1
    path.write_bytes(data)


def rewrite(path, change):
    """Write the file anew with pyarrow's defaults, after `change` has had its list of rows."""
    table = pq.read_table(path)
    rows = table.to_pylist()
    change(rows)
    pq.write_table(pa.Table.from_pylist(rows, table.schema), path)


def badly_signed(entry):
    return bamboo.decode(entry.encoded[:-64] + bytes(64))


def watched(monkeypatch):
    """Counts the files that this process lists in any folder, and the files and bytes that it reads and writes."""
    counts, files, read, write = Counter(), Folder.files, Folder.read, Folder.write

    def counted_files(folder, under):
        counts.update(listed=len(found := files(folder, under)))
        return found

    def counted_read(folder, *arguments):
        counts.update(reads=1, bytes_read=len((data := read(folder, *arguments)) or b""))
        return data

    def counted_write(folder, name, data):
        counts.update(bytes_written=len(data) if isinstance(data, bytes) else 0)
        write(folder, name, data)

    for name, method in {"files": counted_files, "read": counted_read, "write": counted_write}.items():
        monkeypatch.setattr(Folder, name, method)
    return counts
