import random

import pytest

from logferry.formats import bamboo, ranges
from logferry.formats.lipmaa import lower_pool
from logferry.formats.topics import log_id
from logferry.spark.audits.outline import Outline

from support.audit_model import judge
from support.logs import key_of, numbered, signed_log

PAYLOADS = numbered(130)
TRUNK = signed_log(PAYLOADS)


def outline_of(entries):
    outline = Outline()
    outline.add(list(entries))
    outline.sound = list(outline.held)
    outline.settle()
    return Outline.decode(outline.encode())


def merged(groups):
    total = Outline()
    for group in groups:
        total.merge(outline_of(group))
        total.settle()
    return total


def some_entries(chance):
    entries = set()
    for _ in range(chance.randrange(1, 5)):
        log, split = TRUNK, chance.randrange(1, 130)
        if (luck := chance.random()) < 0.2:
            log = signed_log(PAYLOADS[:split] + numbered(130 - split, "other"))
        elif luck < 0.3:
            log = signed_log(PAYLOADS[:split], ended=True)
        first = chance.randrange(1, len(log) + 1)
        pool = lower_pool(first) if chance.random() < 0.7 else []
        entries.update(log[first - 1 : first + chance.randrange(30)], (log[seq - 1] for seq in pool))
    return {entry for entry in entries if chance.random() < 0.97}


def test_outlines_agree_with_the_model_however_a_log_is_cut_up():
    chance, outcomes = random.Random(1), set()
    for _ in range(400):
        entries = some_entries(chance)
        width = chance.choice([1, 3, 16])
        group_of = [chance.randrange(6) for _ in range(131)]
        total = merged([e for e in entries if group_of[e.seq // width] == group] for group in range(6))
        fork, verified = judge(entries)
        assert (total.fork, total.served()) == (fork, ranges.of(entry.seq for entry in verified))
        outcomes.update(flaw[0] for flaw in total.flaws())
    assert outcomes == {"fork", "gap", "unlinked"}


OTHER = signed_log([*PAYLOADS[:3], *numbered(10, "other")])
ENDED = signed_log(PAYLOADS[:4], ended=True)


@pytest.mark.parametrize(
    ("groups", "position"),
    [
        ([[TRUNK[3], OTHER[3]]], 4),
        ([[TRUNK[7]], [OTHER[12]]], 4),
        ([TRUNK[:4], [OTHER[4]]], 4),
        ([ENDED, [TRUNK[9]]], 4),
    ],
    ids=["one number twice", "two links differ", "a link misses its target", "an entry after the end"],
)
def test_each_kind_of_fork_proof(groups, position):
    assert merged(groups).fork == merged(groups[::-1]).fork == position


def test_the_highest_number_verifies_through_its_pool():
    pool = {}
    for seq in lower_pool(2**64 - 1):
        hash_of = lambda n: pool[n].hash if n in pool else bytes(64)  # noqa: E731
        pool[seq] = bamboo.sign(key_of("alice"), log_id("readings"), seq, hash_of, b"")
    assert outline_of(pool.values()).served() == ranges.of(pool)


def test_an_outline_keeps_one_pool_of_hashes():
    assert sorted(merged([entry] for entry in TRUNK).claims) == lower_pool(130)
