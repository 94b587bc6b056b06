"""p2panda's logs in a bundle."""

from collections.abc import Iterator, Sequence

from logferry.bundles.p2panda_import import Found
from logferry.bundles.records import PIECE_BYTES, Operation
from logferry.bundles.tally import Tally
from logferry.formats.p2panda import records as p2panda_records
from logferry.formats.p2panda.ids import DEFINITIONS
from logferry.formats.scopes import EVERYTHING
from logferry.formats.varu64 import Malformed
from logferry.replica.p2panda import name_of
from logferry.store import Store
from logferry.store.foreign import ForeignLog


def chosen_logs(store: Store, schema_ids: Sequence[str] | None) -> list[ForeignLog]:
    """Definitions come first, and go with any schema."""
    if schema_ids is None:
        logs = list(store.p2panda.within(EVERYTHING))
    elif logs := [log for each in sorted(set(schema_ids)) for log in store.p2panda.of_topic(each)]:
        logs += [
            log for each in sorted(DEFINITIONS.difference(schema_ids)) for log in store.p2panda.of_topic(each)
        ]
    return sorted(logs, key=lambda log: (log.name.topic not in DEFINITIONS, log.id))


def pieces_of(store: Store, log: ForeignLog) -> Iterator[Operation]:
    """Its served entries, then the two that prove its fork."""
    first = 1
    while first <= log.served:
        with store.snapshot():
            rows = store.entries.page(log.id, first, log.served)
        for row in rows:
            yield from _pieces(row.encoded, row.inline)
        first = rows[-1].seq + 1
    with store.snapshot():
        proof = store.p2panda.proof(log)
    if proof:
        yield from _pieces(proof.first.encoded, proof.first_payload)
        yield from _pieces(proof.second.encoded, proof.second_payload)


def _pieces(entry: bytes, payload: bytes) -> Iterator[Operation]:
    for start in range(0, len(payload), PIECE_BYTES):
        yield Operation(entry, start + PIECE_BYTES >= len(payload), payload[start : start + PIECE_BYTES])


class Assembler:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._entry, self._payload = b"", b""

    def take(self, piece: Operation) -> Iterator[Found]:
        if piece.entry != self._entry or len(self._payload) > 4 * PIECE_BYTES:
            self.give_up()
        self._entry, self._payload = piece.entry, self._payload + piece.data
        if piece.is_last:
            entry, payload, self._entry, self._payload = self._entry, self._payload, b"", b""
            try:
                record = p2panda_records.decode(entry, payload)
            except Malformed as error:
                self._tally.refuse(f"a p2panda entry: {error}")
            else:
                yield Found(f"{name_of(record)}, entry {record.entry.seq}", record)

    def give_up(self) -> None:
        if self._entry:
            self._tally.refuse("a p2panda entry: its operation is damaged or cut off")
        self._entry, self._payload = b"", b""
