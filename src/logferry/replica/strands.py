"""Strands: the runs of a native log that Bamboo cannot carry, because they lie beyond a fork or above a lost entry.

There a number does not name an entry, so two nodes speak of a run by the hash of its last one, from which the
backlinks lead to the rest.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from logferry.formats import ranges
from logferry.formats.lipmaa import lower_pool
from logferry.formats.ranges import Ranges
from logferry.replica.acknowledgements import MAX_MISSED, missed_spans
from logferry.replica.branches import standing
from logferry.store import Store
from logferry.store.branches import PeerSpans
from logferry.store.logs import StoredLog
from logferry.store.peers import Spans
from logferry.store.presence import CAME, WHOLE, Presence

HASH_BYTES = 16
MAX_WORDS = 8  # in answer to one strand

_SETTLED = tuple(each for each in Presence if each is not Presence.ABSENT)


class Strand(NamedTuple):
    branch: int  # its row in this home
    first: int
    last: int


class Word(NamedTuple):
    """I hold the entries from `first` up to the one with this hash, and wait for no payload of them but `missed`."""

    first: int
    last: int
    hash: bytes
    missed: Spans = ()
    offset: int = 0  # the bytes that are held of the first missed payload


def first_stranded(store: Store, trunk: StoredLog) -> int | None:
    """From here on, the trunk's own entries are strands."""
    has_lost = trunk.height < trunk.top and (trunk.branches or store.damage.last_hole(trunk.id))
    return trunk.served(trunk.height) + 1 if has_lost else trunk.fork


def strands_of(store: Store, owner: bytes, trunk: StoredLog) -> Iterator[Strand]:
    for branch, top in standing(store, owner, trunk):
        seq, top = 1 if branch.branch else first_stranded(store, trunk), branch.checked(top)
        while seq and (first := store.entries.first_held(branch.id, seq)) and first <= top:
            last = (
                branch.top
                if first >= max(branch.tail_start, branch.pruned)
                else store.entries.run_end(branch.id, first)
            )
            yield Strand(branch.id, first, min(last, top))
            seq = last + 1


def word_on(store: Store, trunk: StoredLog, tip: Strand) -> Word:
    """What is held here of the history that leads to the last entry of `tip`, back to its first."""
    path = _path(store, trunk, tip)[::-1]
    missed: Ranges = []
    offset = 0
    for branch, first, last in path:
        while first <= last and (absent := store.entries.first_absent(branch, first, last)):
            if not missed:
                offset = max((part.length for part in store.files.parts(branch, absent)), default=0)
            has_room = len(missed) < MAX_MISSED
            first = (has_room and store.retention.first(branch, absent, last, *_SETTLED)) or last + 1
            missed.append((absent if has_room else missed.pop()[0], first - 1))
    if skipped := _skipped(store, trunk, path):
        missed, offset = ranges.union([*missed, *skipped]), 0
        missed[MAX_MISSED - 1 :] = [(first, missed[-1][1]) for first, _ in missed[MAX_MISSED - 1 :][:1]]
    entry = store.entries.get(tip.branch, tip.last)
    return Word(path[0].first, tip.last, entry.hash[:HASH_BYTES] if entry else b"", tuple(missed), offset)


def acknowledging(store: Store, trunk: StoredLog) -> Iterator[Word]:
    """On the parts of a trunk that a head cannot speak of: above a gap, pruned, or past its last missed span."""
    top = min(trunk.checked(trunk.top), (first_stranded(store, trunk) or trunk.top + 1) - 1)
    if trunk.height < trunk.tail_start <= top:
        yield word_on(store, trunk, Strand(trunk.id, trunk.tail_start, top))
    for seq in lower_pool(trunk.pruned) if trunk.pruned and trunk.branches else ():  # some has come again
        yield from (
            [word_on(store, trunk, Strand(trunk.id, 1, seq))] if store.entries.encoded(trunk.id, seq) else ()
        )
    missed, last = missed_spans(store, trunk), min(top, trunk.height)
    while len(missed) == MAX_MISSED and (first := missed[-1][0]) <= last:
        yield (word := word_on(store, trunk, Strand(trunk.id, first, last)))
        missed = word.missed if word.missed[-1:] != missed[-1:] else ()


def answer(store: Store, trunk: StoredLog, offered: Word) -> list[Word]:
    """Without the offered tip we cannot tell which branch is meant, so we speak of those that changed last."""
    if found := store.branches.find(trunk.name.key, offered.last, offered.hash):
        tips = [(found[0], offered.last)]
    else:
        newest = sorted(store.logs.branches(trunk), key=lambda branch: -branch.changed)[:MAX_WORDS]
        tips = [(branch.id, min(branch.top, offered.last)) for branch in newest]
    return [
        word_on(store, trunk, Strand(branch, offered.first, last))
        for branch, last in tips
        if last >= offered.first
        and store.entries.encoded(branch, last)
        and (branch != trunk.id or trunk.checked(last) == last)
    ]


def note(store: Store, peer: bytes, trunk: StoredLog, words: Iterable[Word]) -> list[Word]:
    """Inside the caller's transaction: add what a peer has said to what it is known to hold.

    Returns the words that name an entry which is here, since only those say anything of ours.
    """
    understood = []
    for word in words:
        if found := store.branches.find(trunk.name.key, word.last, word.hash):
            understood.append(word)
            for branch, first, last in _path(store, trunk, Strand(found[0], word.first, word.last)):
                entries, payloads = store.branches.of_peer(peer, branch)
                had = ranges.without([(first, last)], ranges.union(word.missed))
                spans = PeerSpans(ranges.union([*entries, (first, last)]), ranges.union([*payloads, *had]))
                store.branches.set_of_peer(peer, branch, spans)
    return understood


def unsay(store: Store, peer: bytes, strand: Strand) -> None:
    """Before a newer word, since the peer may have been restored from a backup."""
    known = store.branches.of_peer(peer, strand.branch)
    spans = PeerSpans._make(ranges.without(each, [strand[1:]]) for each in known)
    store.branches.set_of_peer(peer, strand.branch, spans)


def owed(store: Store, strand: Strand, known: PeerSpans) -> list[Strand]:
    """The parts that hold something which a peer lacks."""
    lacked = ranges.without([strand[1:]], known.entries)
    for first, last in ranges.without(ranges.common([strand[1:]], known.entries), known.payloads):
        if held := store.retention.first(strand.branch, first, last, *WHOLE):
            lacked.append((held, last))
    return [Strand(strand.branch, *span) for span in ranges.union(lacked)]


def count_undelivered(store: Store, owner: bytes, trunk: StoredLog, peer: bytes | None = None) -> int:
    """The stranded records that `peer` has not had, or that no peer has."""
    count = 0
    for branch, first, last in strands_of(store, owner, trunk):
        known = [store.branches.of_peer(peer, branch)] if peer else store.branches.of_peers(branch)
        had = ranges.union(span for each in known for span in each.payloads)
        count += sum(
            store.entries.count_payloads(branch, *span) for span in ranges.without([(first, last)], had)
        )
    return count


def held_path(store: Store, trunk: StoredLog, branch: int, last: int) -> Iterator[Strand]:
    """Down the backlinks from an entry, through those that are really here: a pruned one ends it."""
    while True:
        yield (run := Strand(branch, store.entries.run_start(branch, last), last))
        lowest, last = store.entries.get(branch, run.first), run.first - 1
        if not (
            found := lowest and lowest.backlink and store.branches.find(trunk.name.key, last, lowest.backlink)
        ):
            return
        branch = found[0]


def _skipped(store: Store, trunk: StoredLog, path: list[Strand]) -> Ranges:
    """The payloads on a path that were pruned without having come, and have not come since."""
    on_trunk = [part[1:] for part in path if part.branch == trunk.id]
    if not (trunk.pruned and (spans := ranges.common(on_trunk, store.retention.skipped(trunk.id)))):
        return []
    runs = held_path(store, trunk, path[-1].branch, path[-1].last)
    return ranges.without(
        spans, ranges.union(span for run in runs for span in store.entries.spans(*run, *CAME))
    )


def _path(store: Store, trunk: StoredLog, tip: Strand) -> list[Strand]:
    """Down the backlinks from its last entry, from branch to branch, as far as entries are held."""
    path, (branch, floor, last) = [], tip
    while True:
        log = store.logs.by_id(branch)
        if last <= log.height:
            start = 1
        else:
            start = log.tail_start if last >= log.tail_start else store.entries.run_start(branch, last)
        path.append(Strand(branch, max(start, floor), last))
        lowest = store.entries.get(branch, start) if start > floor else None
        if not (lowest and lowest.backlink):
            return path
        if (found := store.branches.find(trunk.name.key, start - 1, lowest.backlink)) is None:
            return path
        branch, last = found[0], start - 1
