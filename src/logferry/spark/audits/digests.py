"""Digests: a few characters, kept elsewhere, that pin all which decided an audit's tables.

A digest is the hash of a receipt. That lists the newest manifests, each of which pins the ones before it, and the
erasures, blocks and named time fields that were in force.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b
from typing import NamedTuple
from urllib.parse import quote, unquote

import zstandard

from logferry.errors import UsageError
from logferry.lake.erasures import manifest_of
from logferry.lake.findings import Finding, Kind
from logferry.lake.folder import Folder
from logferry.lake.manifests import hub_of, parse_name
from logferry.lake.volumes import MIN_LOOSE, SMALL_BYTES, Finder
from logferry.replica.blocks import Order, in_force
from logferry.spark.tables.versions import Version

FOLDER = "digests"

_TITLE = b"logferry digest "
_BLOCK, _TIME = "block ", "time "
_LOOSE = re.compile(rf"{FOLDER}/[0-9a-f]{{32}}\.txt")
_BOOK = re.compile(rf"{_LOOSE.pattern}\.zst")
_MAX_BYTES = 64 << 20


class Receipt(NamedTuple):
    heads: list[str]
    erasures: list[str]
    blocks: list[str] | None  # each one's hash; None where every hub's counted
    time_fields: dict[str, str]

    @classmethod
    def parse(cls, text: bytes) -> "Receipt":
        header, *lines = text.decode(errors="replace").splitlines()
        blocks = [line.removeprefix(_BLOCK) for line in lines if line.startswith(_BLOCK)]
        heads, erased = list(filter(parse_name, lines)), list(filter(manifest_of, lines))
        named = (line.removeprefix(_TIME).partition(" ") for line in lines if line.startswith(_TIME))
        times = {topic: unquote(name) for topic, _, name in named}
        return cls(heads, erased, None if header.endswith(" 1") else blocks, times)

    def in_force(self, orders: Iterable[Order]) -> list[Order]:
        """The blocks that were."""
        if self.blocks is None:
            return in_force(orders, None)
        return sorted(
            {order._replace(is_own_copy=False) for order in orders if _mark_of(order) in self.blocks}
        )


def _mark_of(block: Order) -> str:
    return _digest(f"{block.hub} {block.text}".encode())


def digest_of(version: Version) -> str:
    return _digest(_receipt(version))


def keep_receipt(folder: Folder, version: Version) -> None:
    folder.write(_name(digest_of(version)), _receipt(version))


def mend_receipt(folder: Folder, version: Version) -> None:
    if folder.read(_name(digest_of(version)), _MAX_BYTES) != _receipt(version):
        keep_receipt(folder, version)


def parse(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{32}", digest := text.strip().lower()):
        raise UsageError(f"{text[:80]!r} is not a digest: that is 32 hex digits, as `audit` prints them")
    return digest


def rollbacks(digest: str, version: Version, places: tuple[Folder, Folder]) -> list[Finding]:
    """`places` are the lake and the folder of its tables."""
    if digest == digest_of(version):
        return []
    if (receipt := find(digest, places)) is None:
        detail = f"the lake has no record of the audit {digest}: it was rolled back, or is another lake"
        return [Finding(Kind.ROLLBACK, detail, file=_name(digest))]
    finder = Finder(places[0])
    gone = [name for name in receipt.heads if not version.inventory.knows(finder, name)]
    detail = f"a manifest that the audit {digest} saw is gone"
    return [Finding(Kind.ROLLBACK, detail, hub=hub_of(name), file=name) for name in gone]


def bind(place: Folder) -> None:
    """Many receipts become one book. A file goes only once a book holds it, so a kill loses none."""
    files = place.files(FOLDER)
    names = [name for name in files if _LOOSE.fullmatch(name)]
    if len(names) < MIN_LOOSE:
        return
    names += [name for name, file in files.items() if _BOOK.fullmatch(name) and file.size < SMALL_BYTES]
    held: dict[str, list[bytes]] = {}
    size = 0
    for name in names:
        if receipts := _receipts_in(place, name):
            if (size := size + sum(map(len, receipts))) > _MAX_BYTES:
                _write_book(place, held)
                held, size = {}, sum(map(len, receipts))
            held[name] = receipts
    _write_book(place, held)


def _write_book(place: Folder, held: dict[str, list[bytes]]) -> None:
    if len(held) > 1:
        text = b"".join(sorted({receipt for receipts in held.values() for receipt in receipts}))
        place.write(book := f"{FOLDER}/{_digest(text)}.txt.zst", zstandard.compress(text))
        for name in held.keys() - {book}:
            place.remove(name)


def find(digest: str, places: Iterable[Folder]) -> Receipt | None:
    for place in places:
        names, tried = {_name(digest)}, set[str]()
        while names:  # a compaction may bind them meanwhile
            for receipt in (receipt for name in names for receipt in _receipts_in(place, name)):
                if _digest(receipt) == digest:
                    return Receipt.parse(receipt)
            tried |= names
            names = set(filter(_BOOK.fullmatch, place.files(FOLDER))) - tried
    return None


def _receipts_in(place: Folder, name: str) -> list[bytes]:
    """None, unless the file has the hash that is in its name."""
    text = place.read(name, _MAX_BYTES) or b""
    with suppress(zstandard.ZstdError):
        if _BOOK.fullmatch(name) and 0 < zstandard.frame_content_size(text) <= _MAX_BYTES:
            text = zstandard.decompress(text)
    if not name.startswith(_name(_digest(text))):
        return []
    return [_TITLE + rest for rest in text.split(_TITLE)[1:]]


def _receipt(version: Version) -> bytes:
    """Of format 1 where the manifests say it all."""
    inventory, format, lines = version.inventory, 1, [*version.inventory.heads]
    if inventory.erasures or version.time_fields or inventory.blocks != in_force(inventory.orders, None):
        format = 2
        lines += [*inventory.erasures, *(_BLOCK + _mark_of(block) for block in inventory.blocks)]
        lines += [f"{_TIME}{topic} {quote(name)}" for topic, name in version.time_fields.items()]
    return _TITLE + "".join(f"{line}\n" for line in (format, *sorted(lines))).encode()


def _digest(receipt: bytes) -> str:
    return blake2b(receipt, digest_size=16).hexdigest()


def _name(digest: str) -> str:
    return f"{FOLDER}/{digest}.txt"
