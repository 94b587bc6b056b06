"""Digests: a few characters, kept elsewhere, that pin all the manifests which an audit saw.

A digest is the hash of a receipt that lists the newest manifests; each of those pins the ones before it.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b

import zstandard

from logferry.errors import UsageError
from logferry.lake.findings import Finding, Kind
from logferry.lake.folder import Folder
from logferry.lake.manifests import hub_of
from logferry.lake.volumes import MIN_LOOSE, SMALL_BYTES, Finder
from logferry.spark.tables.inventory import Inventory

FOLDER = "digests"

_TITLE = b"logferry digest "
_HEADER = "logferry digest 1"
_LOOSE = re.compile(rf"{FOLDER}/[0-9a-f]{{32}}\.txt")
_BOOK = re.compile(rf"{_LOOSE.pattern}\.zst")
_MAX_BYTES = 64 << 20


def digest_of(inventory: Inventory) -> str:
    return _digest(_receipt(inventory))


def keep_receipt(folder: Folder, inventory: Inventory) -> None:
    folder.write(_name(digest_of(inventory)), _receipt(inventory))


def mend_receipt(folder: Folder, inventory: Inventory) -> None:
    if folder.read(_name(digest_of(inventory)), _MAX_BYTES) != _receipt(inventory):
        keep_receipt(folder, inventory)


def parse(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{32}", digest := text.strip().lower()):
        raise UsageError(f"{text[:80]!r} is not a digest: that is 32 hex digits, as `audit` prints them")
    return digest


def rollbacks(digest: str, inventory: Inventory, places: tuple[Folder, Folder]) -> list[Finding]:
    """`places` are the lake and the folder of its tables."""
    receipt = _receipt(inventory) if digest == digest_of(inventory) else _found(digest, places)
    if receipt is None:
        detail = f"the lake has no record of the audit {digest}: it was rolled back, or is another lake"
        return [Finding(Kind.ROLLBACK, detail, file=_name(digest))]
    finder = Finder(places[0])
    gone = [name for name in receipt.decode().splitlines()[1:] if not inventory.knows(finder, name)]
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


def _found(digest: str, places: Iterable[Folder]) -> bytes | None:
    for place in places:
        names, tried = {_name(digest)}, set[str]()
        while names:  # a compaction may bind them meanwhile
            for receipt in (receipt for name in names for receipt in _receipts_in(place, name)):
                if _digest(receipt) == digest:
                    return receipt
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


def _receipt(inventory: Inventory) -> bytes:
    return "".join(f"{line}\n" for line in (_HEADER, *sorted(inventory.heads))).encode()


def _digest(receipt: bytes) -> str:
    return blake2b(receipt, digest_size=16).hexdigest()


def _name(digest: str) -> str:
    return f"{FOLDER}/{digest}.txt"
