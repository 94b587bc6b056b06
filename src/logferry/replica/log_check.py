"""Verifying all that a home holds, a page at a time, while others use it.

What is damaged is taken out and marked. That leaves a hole, which any sync or import can fill.
"""

from collections.abc import Callable, Iterator
from typing import Any

from logferry.formats import bamboo, registry
from logferry.formats.bamboo import Entry
from logferry.formats.foreign import AnyName
from logferry.formats.keys import KeyPair
from logferry.formats.lipmaa import lower_pool
from logferry.replica.provisional import Opening
from logferry.replica.repairs import as_held, decode
from logferry.store import Store
from logferry.store.damage import Mark
from logferry.store.files import pieces_of
from logferry.store.logs import MAX_SEQ, name_in_row, unsigned
from logferry.store.own import Side
from logferry.store.presence import Presence
from logferry.store.repairs import EntryRow, LogRow, Mending

Found = Callable[[AnyName | None, int | None, str, bool], None]
"""Hears of damage that leaves no mark: the log, the entry, the problem, and whether it has been put right."""

_NO_PAYLOAD = (Presence.ABSENT, Presence.FORGOTTEN, Presence.DROPPED, Presence.UNSEEN)


def _name_of(row: LogRow) -> AnyName | None:
    """None if the row makes no sense."""
    numbers = (row.log_id, row.generation, *row.recorded[:5], row.recorded.fork or 0)
    if row.format not in registry.MODULES or not all(type(number) is int for number in numbers):
        return None
    if not (row.topic.isascii() and row.generation >= 0):
        return None
    name = name_in_row(row.format, row.author, row.log_id, row.topic, row.generation)
    return name if name.key.log_id == unsigned(row.log_id) else None


def refuse_to_sign(store: Store, *sides: Side) -> None:
    store.own.set_unrecovered(store.own.unrecovered() | set(sides))


def check_log(
    reading: Opening,
    writing: Opening,
    key: KeyPair,
    row: LogRow,
    found: Found,
    on_page: Callable[[int], None],
) -> bool:
    """`on_page` hears how many entries each step has passed. False if the log's name is damaged."""
    name = _name_of(row)
    return name is not None and _LogCheck(reading, writing, key, row, name, found).run(on_page)


class _LogCheck:
    def __init__(
        self, reading: Opening, writing: Opening, key: KeyPair, row: LogRow, name: AnyName, found: Found
    ) -> None:
        self._reading, self._writing, self._key, self._found = reading, writing, key, found
        self._id, self._name, self._format, self._before = row.id, name, name.format, row.recorded
        self._is_own = name.author == key.public

    def run(self, on_page: Callable[[int], None]) -> bool:
        self._mark_missing()
        self._check_proofs()
        first = 1
        with self._reading() as store:
            _, last = Mending(store).extent(self._id)
        while True:
            with self._reading() as store:
                rows = Mending(store).page(self._id, first, min(last, MAX_SEQ))
            if not rows:
                break
            if not self._check_page(rows):
                return False
            first = rows[-1].seq + 1
            on_page(len(rows))
        self._check_record()
        return True

    def _mark_missing(self) -> None:
        with self._reading() as store:
            if next(self._missing(store), None) is None:
                return
        with self._writing() as store:
            for mark in self._missing(store):
                store.damage.add(mark)
            self._record(store)

    def _missing(self, store: Store) -> Iterator[Mark]:
        mending = Mending(store)
        said, (count, top) = mending.recorded(self._id), mending.extent(self._id)
        if not self._format.is_sparse:
            spans = [(1, max(top, said.height if said.held == said.height else 0))]
        elif count >= said.held:
            return
        else:
            start = max(1, mending.pruned(self._id))
            spans = [(seq, seq) for seq in lower_pool(start)[:-1]]
            spans += [(start, said.height), (max(said.tail_start, said.height + 1), said.top)]
        for first, last in (gap for span in spans for gap in mending.gaps(self._id, *span)):
            if not all(store.damage.covering(self._id, seq) for seq in (first, last)):
                presence = Presence.INLINE if first <= said.complete else Presence.ABSENT
                yield Mark(self._id, first, last, "it is missing", presence)

    def _check_proofs(self) -> None:
        with self._reading() as store:
            proofs = Mending(store).proofs(self._id)
        for position, *encoded in proofs:
            pair = [decode(self._format, each) for each in encoded[:2]]
            is_sound = all(
                entry
                and entry.log == self._name.key
                and entry.is_signed()
                and (data is None or entry.matches(data))
                for entry, data in zip(pair, encoded[2:], strict=True)
            )
            if not (is_sound and self._format.fork_position(*pair) == position):
                with self._writing() as store:
                    Mending(store).remove_proof(self._id, position)
                    self._record(store)
                    if self._is_own:  # the other branch may be longer
                        refuse_to_sign(store, Side(self._format.side))
                self._found(
                    self._name, position, "the proof of a fork here proves none, and was dropped", True
                )

    def _check_page(self, rows: list[EntryRow]) -> bool:
        sound: dict[int, Any] = {}
        bad_entries: list[tuple[EntryRow, str]] = []
        bad_payloads: list[tuple[EntryRow, str]] = []
        for row in rows:
            entry = decode(self._format, row.encoded)
            if entry is None or not entry.is_signed():
                if not (entry and self._is_missigned(row, entry)):
                    bad_entries.append((row, "its signature is wrong" if entry else "it cannot be read"))
            elif entry.log != self._name.key:
                return False  # a whole log must not be thrown away for a fault in its name
            elif entry.seq != row.seq:
                bad_entries.append((row, f"entry {entry.seq} lies in its place"))
            else:
                sound[row.seq] = entry
                if problem := self._payload_problem(row, entry):
                    (bad_payloads if self._format.is_sparse else bad_entries).append((row, problem))
                elif row.size != entry.size:
                    with self._writing() as store:
                        Mending(store).set_size(row, entry.size)
                    self._found(self._name, row.seq, "its recorded size was wrong", True)
        if self._is_own and self._format.is_sparse:
            bad_entries = self._rebuild_all(bad_entries)
        if bad_entries or bad_payloads:
            with self._writing() as store:
                self._take_out(store, bad_entries, bad_payloads)
        self._check_links(sound)
        return True

    def _is_missigned(self, row: EntryRow, entry: Any) -> bool:
        """A provisional entry that the next one vouches for is as its author wrote it."""
        if not self._format.is_sparse:
            return False
        with self._reading() as store:
            following = decode(self._format, store.entries.encoded(self._id, row.seq + 1))
            if store.logs.by_id(self._id).checked(row.seq) == row.seq:
                return False
        if is_vouched := bool(following and following.backlink == entry.hash):
            self._found(
                self._name, row.seq, "its author signed it wrongly, so no peer has a sound copy", False
            )
        return is_vouched

    def _payload_problem(self, row: EntryRow, entry: Any) -> str | None:
        if not self._format.has_payloads or (self._format.is_sparse and row.presence in _NO_PAYLOAD):
            return None
        if row.payload is None or row.presence not in (Presence.INLINE, Presence.FILE):
            return "its payload is missing"
        if isinstance(row.payload, bytes):
            return None if entry.matches(row.payload) else "its payload does not match its hash"
        try:
            is_sound = bamboo.measure(pieces_of(row.payload)) == (entry.size, entry.payload_hash)
        except PermissionError:
            raise  # that says nothing of the file
        except OSError as error:
            return f"its payload file {row.payload.name} cannot be read: {error.strerror}"
        return None if is_sound else f"its payload file {row.payload.name} does not match its hash"

    def _take_out(
        self, store: Store, entries: list[tuple[EntryRow, str]], payloads: list[tuple[EntryRow, str]]
    ) -> None:
        mending = Mending(store)
        for found, remove in ((entries, mending.remove_entry), (payloads, mending.remove_payload)):
            for row, problem in found:
                if mending.page(self._id, row.seq, row.seq) != [row]:
                    continue  # it was dropped or forgotten meanwhile, or another check was quicker
                presence = row.presence if row.presence in _NO_PAYLOAD else Presence.INLINE
                kept = row.payload if isinstance(row.payload, bytes) and self._format.is_sparse else None
                store.damage.add(Mark(self._id, row.seq, row.seq, problem, presence), kept)
                remove(self._id, row)
        self._record(store)

    def _rebuild(self, store: Store, first: int) -> range:
        """Sign a run of damaged own entries again, as Ed25519 signs alike each time.

        The result is kept only if the next sound entry, or the log's head, shows it to be the very same.
        """
        mending, rebuilt = Mending(store), dict[int, tuple[EntryRow, Entry]]()

        def hash_of(seq: int) -> bytes:
            if seq in rebuilt:
                return rebuilt[seq][1].hash
            return bamboo.digest(store.entries.encoded(self._id, seq) or b"")

        rows = mending.page(self._id, first, first)
        while rows and (facts := self._size_and_hash(row := rows[0])):
            rows = mending.page(self._id, row.seq + 1, row.seq + 1)
            following = decode(self._format, rows[0].encoded) if rows else None
            for is_end in (True, False):
                entry = bamboo.assemble(self._name.key, row.seq, hash_of, *facts, is_end, self._key.sign)
                rebuilt[row.seq] = row, entry
                if entry.hash in (following and following.backlink, self._before.head):
                    for row, entry in rebuilt.values():
                        mending.rewrite_entry(self._id, row, entry.encoded, entry.size)
                    self._record(store)
                    return range(first, row.seq + 1)
            if following and following.is_signed():
                break
        return range(0)

    def _size_and_hash(self, row: EntryRow) -> tuple[int, bytes] | None:
        if isinstance(row.payload, bytes):
            return len(row.payload), bamboo.digest(row.payload)
        if row.payload and row.payload.is_file():
            return bamboo.measure(pieces_of(row.payload))
        damaged = decode(self._format, row.encoded)
        return (damaged.size, damaged.payload_hash) if damaged else None

    def _rebuild_all(self, bad: list[tuple[EntryRow, str]]) -> list[tuple[EntryRow, str]]:
        """Returns those that are still damaged."""
        left: list[tuple[EntryRow, str]] = []
        done = range(0)
        for row, problem in bad:
            if row.seq not in done and not (left and left[-1][0].seq == row.seq - 1):
                with self._writing() as store:
                    done = self._rebuild(store, row.seq)
                for seq in done:
                    self._found(self._name, seq, problem, True)
            left += [] if row.seq in done else [(row, problem)]
        return left

    def _check_links(self, sound: dict[int, Any]) -> None:
        with self._reading() as store:
            fork = Mending(store).first_fork(self._id) or MAX_SEQ + 1
            for seq, entry in sound.items():
                for linked, claimed in entry.links().items() if seq < fork else ():
                    target = sound.get(linked) or decode(
                        self._format, store.entries.encoded(self._id, linked)
                    )
                    if target and target.hash != claimed:
                        problem = f"it does not link to entry {linked}, though both are well signed"
                        self._found(self._name, seq, problem, False)

    def _check_record(self) -> None:
        with self._reading() as store:
            said, held = Mending(store).recorded(self._id), as_held(store, self._id, self._format)
        if said != held:
            with self._writing() as store:
                self._record(store)
            wrong = [name for name, one, other in zip(said._fields, said, held, strict=True) if one != other]
            self._found(self._name, None, f"its record was wrong ({', '.join(wrong)})", True)

    def _record(self, store: Store) -> None:
        Mending(store).record(self._id, as_held(store, self._id, self._format))
        if self._format.side == Side.SSB:
            store.ssb_peers.forget_clocks()  # peers must hear that we hold less
