import random
import struct
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xxhash import xxh3_128_digest

from logferry.errors import UsageError
from logferry.protocols.p2panda import Index, Item, lift, tree, union
from logferry.protocols.p2panda import index as index_module
from logferry.protocols.p2panda.index import key_of

AUTHORS = [bytes(32), b"\x01" + bytes(31), b"\x80" * 32, b"\xff" * 32]


def item(author, log_id, value):
    return Item(author, log_id, value, lift(author, log_id, value, b""))


def plain_fingerprint(items):
    halves = [struct.unpack(">QQ", item.lift) for item in items]
    sums = [sum(pair[half] for pair in halves) % 2**64 for half in (0, 1)]
    return xxh3_128_digest(struct.pack(">QQQ", *sums, len(items)))


def check(view, items, rng):
    assert (len(view), list(view), view.fingerprint()) == (len(items), items, plain_fingerprint(items))
    for author in AUTHORS:
        own = [item for item in items if item.author == author]
        assert (list(view.by_author(author)), view.by_author(author).fingerprint()) == (
            own,
            plain_fingerprint(own),
        )
    for rank in rng.sample(range(len(items)), min(8, len(items))):
        assert view.key_at(rank) == key_of(*items[rank][:2])
        assert view.get(*items[rank][:2]) == items[rank]
        below, above = view.cut(view.key_at(rank))
        assert (list(below), above.fingerprint()) == (items[:rank], plain_fingerprint(items[rank:]))


def test_the_lift_and_fingerprints_have_their_stated_values():
    lifted = lift(bytes(range(32)), 1, 2, b"\x00\x20" + bytes(32))
    assert lifted.hex() == "392dcefd2e98b3ab1f887ea388069ca1"
    assert Index([(bytes(range(32)), 1, 2, lifted)]).fingerprint().hex() == "4e1541233a344f441c421d477639dc07"
    assert Index().fingerprint().hex() == "10e45c7ce2292320743df94ee4c78a2a"


@settings(max_examples=25)
@given(st.integers(), st.sampled_from([2, 3, 64]))
def test_every_snapshot_stays_equal_to_a_plain_dict(seed, width):
    rng = random.Random(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tree, "WIDTH", width)
        patch.setattr(index_module, "WIDTH", width)
        model, index, snapshots = {}, Index(), []
        for _ in range(6):
            values = rng.choice([[0], [0, 1, 2**64 - 1], [1, 2]])
            logs = [
                (rng.choice(AUTHORS), rng.choice([2**64 - 1, *range(60)]))
                for _ in range(rng.choice([1, 400]))
            ]
            changes = [item(*log, rng.choice(values)) for log in logs]
            index = index.updated(changes)
            model.update((change[:2], change) for change in changes)
            snapshots.append((index, sorted(item for item in model.values() if item.value)))
        for index, items in snapshots:
            check(index, items, rng)
        check(Index(iter(items)), items, rng)


@settings(max_examples=25)
@given(st.integers(), st.integers(1, 40), st.booleans())
def test_a_union_reads_as_one_index(seed, count, is_interleaved):
    rng = random.Random(seed)
    items = sorted({item(rng.choice(AUTHORS), rng.randrange(999), 1) for _ in range(rng.randrange(600))})
    homes = [int(rng.random() ** 3 * count) for _ in items]
    homes = homes if is_interleaved else sorted(homes)
    parts = [Index(item for item, home in zip(items, homes, strict=True) if home == n) for n in range(count)]
    check(union(parts), items, rng)


def test_an_index_is_compact_and_an_update_copies_little():
    tracemalloc.start()
    try:
        index = Index((AUTHORS[1], log_id, 1, bytes(16)) for log_id in range(30_000))
        built, peak = tracemalloc.get_traced_memory()
        newer = index.updated([item(AUTHORS[1], 7, 2)])
        grown = tracemalloc.get_traced_memory()[0] - built
    finally:
        tracemalloc.stop()
    assert peak < 100 * len(index)
    assert grown < 40_000
    assert (index.get(AUTHORS[1], 7).value, newer.get(AUTHORS[1], 7).value) == (1, 2)
    assert newer.get(AUTHORS[2], 7) is None


@pytest.mark.parametrize(
    "items",
    [
        [item(AUTHORS[1], 2, 1), item(AUTHORS[1], 1, 1)],
        [item(AUTHORS[1], 1, 1), item(AUTHORS[1], 1, 2)],
        [(b"short", 1, 1, bytes(16))],
        [(AUTHORS[1], 1, 1, bytes(15))],
        [(AUTHORS[1], -1, 1, bytes(16))],
        [(AUTHORS[1], 1, 2**64, bytes(16))],
    ],
)
def test_unsorted_or_misshapen_items_are_refused(items):
    with pytest.raises(UsageError):
        Index(items)
