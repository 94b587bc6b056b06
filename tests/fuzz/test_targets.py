"""A short, seeded form of the fuzzing, which also keeps its targets in working order."""

from random import Random

import pytest

from support.fuzzing import TARGETS


def mutated(data, random):
    at = random.randrange(len(data))
    return (
        data[:at]
        + random.randbytes(random.randrange(3))
        + data[at + random.choice([0, 1, 1, 40, len(data)]) :]
    )


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_takes_or_refuses_damaged_input(name):
    target, random = TARGETS[name], Random(name)
    seeds = target.seeds()
    for data in [b"", *seeds, *(mutated(random.choice(seeds), random) for _ in range(20))]:
        target.feed(data)
