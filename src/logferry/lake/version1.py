"""p2panda's segments in a lake of version 1, which gave them a folder and columns of their own."""

from contextlib import suppress

import pyarrow as pa

from logferry.formats.p2panda import entries
from logferry.formats.p2panda.format import P2PANDA
from logferry.formats.varu64 import Malformed
from logferry.lake import manifests
from logferry.lake.folder import Folder
from logferry.lake.segments import INLINE, MOMENT, Cells
from logferry.store import Store

SCHEMA = pa.schema(
    {"document_id": pa.binary(), "received_at": MOMENT, "entry": pa.binary(), "operation": pa.binary()}
)


def cells_of(_: bytes | None, received_us: int | None, encoded: bytes | None, payload: bytes | None) -> Cells:
    """The row as a segment has it now."""
    cells = Cells(
        P2PANDA.name, P2PANDA.lake_topic, None, None, 0, None, None, received_us, INLINE, encoded, payload
    )
    with suppress(Malformed):
        entry = entries.decode(encoded or b"")
        return cells._replace(author=entry.author.hex(), log_id=entry.log_id, seq=entry.seq, hash=entry.hash)
    return cells


def covered(
    document_id: bytes | None, received_us: int | None, encoded: bytes | None, _: bytes | None
) -> tuple[bytes, int, str]:
    """What the segment's digest covers of the row."""
    return entries.digest(encoded or b"") + (document_id or b""), received_us or 0, INLINE


def may_leave_out(store: Store, lake: Folder, manifest: str) -> bool:
    """Whether the export that wrote this passed over p2panda's entries, and so does not vouch for them."""
    with suppress(manifests.BadManifest):
        return bool(store.p2panda.last_change()) and manifests.load(lake, manifest).version == 1
    return False
