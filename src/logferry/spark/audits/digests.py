"""Digests: a few characters, kept elsewhere, that pin all the manifests which an audit saw.

A digest is the hash of a receipt that lists the newest manifests; each of those pins the ones before it.
"""

import re
from collections.abc import Iterable
from hashlib import blake2b

from logferry.errors import UsageError
from logferry.lake.findings import Finding, Kind
from logferry.lake.folder import Folder
from logferry.lake.manifests import hub_of
from logferry.spark.tables.inventory import Inventory

_HEADER = "logferry digest 1"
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


def rollbacks(digest: str, inventory: Inventory, places: Iterable[Folder]) -> list[Finding]:
    receipts = [_receipt(inventory), *(place.read(_name(digest), _MAX_BYTES) or b"" for place in places)]
    receipt = next((receipt for receipt in receipts if _digest(receipt) == digest), None)
    if receipt is None:
        detail = f"the lake has no record of the audit {digest}: it was rolled back, or is another lake"
        return [Finding(Kind.ROLLBACK, detail, file=_name(digest))]
    gone = [name for name in receipt.decode().splitlines()[1:] if name not in inventory.stamps]
    detail = f"a manifest that the audit {digest} saw is gone"
    return [Finding(Kind.ROLLBACK, detail, hub=hub_of(name), file=name) for name in gone]


def _receipt(inventory: Inventory) -> bytes:
    return "".join(f"{line}\n" for line in (_HEADER, *sorted(inventory.heads))).encode()


def _digest(receipt: bytes) -> str:
    return blake2b(receipt, digest_size=16).hexdigest()


def _name(digest: str) -> str:
    return f"digests/{digest}.txt"
