"""Checking evidence. tests/spark/test_evidence.py has that which a lake gives."""

import json
import random
import subprocess
import sys
from io import BytesIO
from itertools import combinations

import pytest

import logferry
from logferry.bundles import evidence
from logferry.bundles.evidence import About, Run, carried
from logferry.bundles.examination import examine
from logferry.bundles.records import Carried, End, Forked, Payload, Spare
from logferry.formats import bamboo, batches, statements
from logferry.formats.forks import find_fork
from logferry.formats.lipmaa import path
from logferry.formats.statements import Checkpoint, Head, Loss
from logferry.formats.topics import LogName

from support.carrying import flipped
from support.logs import key_of, signed_log

NOON_US = 1_700_049_600_000_000
ALICE, BOB = sorted(LogName(key_of(name).public, "readings") for name in ("alice", "bob"))
NAMES = {key_of(name).public: name for name in ("alice", "bob")}


class Log:
    def __init__(self, name, payloads):
        self.name, self.payloads = name, payloads
        self.entries = signed_log(payloads, author=NAMES[name.author])

    def run(self, first, last, branch=0, erased=()):
        yield Run(self.name, first, last, branch)
        for seq in range(first, last + 1):
            yield from carried(
                self.name, self.entries[seq - 1], None if seq in erased else [self.payloads[seq - 1]]
            )

    def checkpoint(self, seq, since):
        head = self.entries[seq - 1]
        yield from (Spare(self.name, self.entries[step - 1]) for step in path(seq, since)[1:])
        yield from self.says(Checkpoint(NOON_US, (Head("bamboo", head.log_id, "readings", seq, head.hash),)))

    def says(self, statement):
        payload = statements.encode(statement)
        [entry] = signed_log([payload], author=NAMES[self.name.author], topic=statements.TOPIC)
        return carried(self.name._replace(topic=statements.TOPIC), entry, [payload])


def batch(name, seq, numbers, **options):
    origin = batches.Origin(bytes(12), [n * 10 for n in numbers])
    return batches.mark(name.key, seq) + batches.pack(
        batches.Batch([b'{"n":%d}' % n for n in numbers], origin, **options)
    )


PLAIN = [b'{"n":%d}' % n for n in range(101, 121)]
ONE = Log(
    ALICE,
    [
        b"0",
        batch(ALICE, 2, [1, 2, 3]),
        batch(ALICE, 3, [3, 4]),
        batch(ALICE, 4, [9], is_rejects=True),
        *PLAIN,
    ],
)
TRUNK, RIVAL = Log(BOB, PLAIN[:5]), Log(BOB, [*PLAIN[:3], b'{"n":1000}'])
FORK = Forked(BOB, find_fork(TRUNK.entries[3], RIVAL.entries[3]))
PARTS = [
    About("data.n > 0", "0" * 32),
    *ONE.run(2, 7, erased=[6]),
    *ONE.says(Loss(NOON_US, "readings", 0, (), ((8, 9),))),
    *ONE.run(10, 11),
    *ONE.checkpoint(20, since=11),
    FORK,
    *TRUNK.run(2, 3),
    *TRUNK.run(4, 5),
    *TRUNK.checkpoint(5, since=5),
    *RIVAL.run(4, 4, branch=1),
    End(),
]
NUMBERS = [1, 2, 3, 4, 101, 103, 106, 107, 102, 103, 104, 105, 1000]


def encoded(parts):
    evidence.write(file := BytesIO(), parts)
    return file.getvalue()


def examined(data):
    records = []
    return examine(BytesIO(data), None, records.append), records


def test_a_plain_install_checks_it_and_writes_its_records(tmp_path):
    (tmp_path / "e").write_bytes(encoded(PARTS))
    rows = [f"{ALICE.author.hex()},pier", f"{BOB.author.hex()},roof", f"{'ab' * 32},cellar"]
    (tmp_path / "fleet.csv").write_text("\n".join(["key,name", *rows]))
    code = "import sys, runpy; sys.modules.update(pyarrow=None, pyspark=None, pandas=None); "
    code += "runpy.run_module('logferry', run_name='__main__')"
    arguments = ["verify", "e", "--roster", "fleet.csv", "--out", "e.jsonl", "--home", "none"]
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    vouched = "its checkpoint of 2023-11-15T12:00:00Z names entry"
    assert done.stdout.splitlines()[:8] == [
        "valid: 13 records of readings, signed by 2 authors",
        f"pier ({ALICE.author.hex()})",
        "  entries 2 to 7: 6 records, 1 entry erased or withheld, 1 rejected line, 1 more signed twice; no checkpoint",
        f"  entries 10 to 11: 2 records; {vouched} 20",
        f"roof ({BOB.author.hex()})",
        "  entries 2 to 3: 2 records, the log forks at entry 4; no checkpoint",
        f"  entries 4 to 5: 2 records, 2 disputed, the log forks at entry 4; {vouched} 5",
        "  entries 4 to 4 on branch 1: 1 record, 1 disputed, the log forks at entry 4; no checkpoint",
    ]
    assert all(
        text in done.stdout
        for text in ("no entry here: cellar", "Entries 8 to 9", "also meets the condition")
    )
    lines = [json.loads(line) for line in (tmp_path / "e.jsonl").read_text().splitlines()]
    assert [line["data"]["n"] for line in lines] == NUMBERS
    assert [lines[3][key] for key in ("author_name", "seq", "item", "disputed")] == ["pier", 3, 1, False]
    assert [lines[-1][key] for key in ("author_name", "seq", "branch", "disputed")] == ["roof", 4, 1, True]
    assert not (tmp_path / "none").exists()


def test_a_key_that_was_not_expected_fails_it_and_no_record_is_written(tmp_path, node):
    (file := tmp_path / "e").write_bytes(encoded(PARTS))
    (roster := tmp_path / "fleet.csv").write_text(f"key,name\n{ALICE.author.hex()},pier")
    for options in {"roster": roster}, {"author": ALICE.author.hex()}:
        assert BOB.author.hex() in logferry.verify(file, out=tmp_path / "out", **options).problem
    assert not (tmp_path / "out").exists()
    with pytest.raises(logferry.InputError, match="is not a file of records"):
        logferry.verify(file, out=roster)
    with pytest.raises(logferry.InputError, match="`logferry verify` reads"):
        (edge := node("edge")).import_file(file)
    edge.log("readings").append({})
    edge.prove("readings", 1, tmp_path / "proof")
    assert "not on the roster" in logferry.verify(tmp_path / "proof", roster=roster).problem


def test_no_byte_can_change_and_nothing_can_be_cut_or_added():
    data, chance = encoded(PARTS), random.Random(1)
    assert examined(data)[0]
    changed = [flipped(data, at, 1 << at % 8) for at in chance.sample(range(len(data)), 400)]
    changed += [data[:at] for at in chance.sample(range(len(data)), 100)] + [data + b"\0", data + data]
    assert not any(examined(each)[0] for each in changed)


def altered(part, chance):
    """As a forger would, who can work out checksums."""
    match part:
        case Run():
            return part._replace(**{chance.choice(["first", "last", "branch"]): chance.randint(1, 11)})
        case Payload():
            return part._replace(data=flipped(part.data, chance.randrange(len(part.data)), 1))
        case Carried() if chance.random() < 0.5:
            return part._replace(has_payload=not part.has_payload)
        case Carried() | Spare():
            signed = flipped(part.entry.encoded, len(part.entry.encoded) - chance.randint(1, 128), 1)
            return part._replace(entry=bamboo.decode(signed))
        case Forked():
            return part._replace(
                proof=part.proof._replace(second=altered(Spare(BOB, part.proof.second), chance).entry)
            )
    return part


def shuffled(seed):
    chance, parts = random.Random(seed), list(PARTS)
    for _ in range(chance.choice([1, 1, 2])):
        at, to, count = (
            chance.randrange(len(parts)),
            chance.randrange(len(parts)),
            chance.choice([1, 2, 3, 5]),
        )
        some, rest = parts[at : at + count], parts[:at] + parts[at + count :]
        changed = [*parts[:at], altered(parts[at], chance), *parts[at + 1 :]]
        parts = chance.choice([changed, rest, parts[:to] + some + parts[to:], rest[:to] + some + rest[to:]])
    return parts


def test_whatever_is_changed_dropped_repeated_or_moved_it_fails_or_claims_less():
    whole, records = examined(encoded(PARTS))
    true = {(record.entry, record.item): record.payload for record in records}
    vouched = {(each.author, each.last, each.checkpoint, each.checkpoint_seq) for each in whole.logs}
    survivors = 0
    cuts = [PARTS[:start] + PARTS[end:] for start, end in combinations(range(len(PARTS) + 1), 2)]
    for seed, parts in enumerate([*map(shuffled, range(600)), *cuts]):
        shown, found = examined(encoded(parts))
        if not shown:
            continue
        survivors += parts != PARTS
        places = [(record.entry, record.item) for record in found]
        assert shown.records == len(places) == len(set(places)), seed
        assert all(true.get(place) == record.payload for place, record in zip(places, found, strict=True)), (
            seed
        )
        for each in shown.logs:  # what a range claims is all there, or is said to be erased
            own = [record for record in found if record.run[1:] == (each.first, each.last, each.branch)]
            without_records = 1 if each.rejected else 0
            held = {record.entry.seq for record in own if record.entry.author.hex() == each.author}
            assert len(held) + each.erased + without_records == each.last + 1 - each.first, seed
            assert (
                not each.checkpoint
                or (each.author, each.last, each.checkpoint, each.checkpoint_seq) in vouched
            ), seed
    assert survivors > 10


@pytest.mark.parametrize(
    ("parts", "problem"),
    [
        ([*ONE.run(5, 6), *ONE.run(8, 9)], "entries 7 to 7 of readings"),
        (
            [*ONE.run(5, 6), *TRUNK.says(Loss(0, "readings", 0, (), ((7, 7),))), *ONE.run(8, 9)],
            "does not vouch",
        ),
        ([*ONE.run(5, 6), *ONE.run(6, 7)], "is there twice"),
        ([FORK, *TRUNK.run(4, 5), *TRUNK.run(4, 5, branch=1)], "is there twice"),
        ([*TRUNK.run(2, 5), *RIVAL.run(4, 4)], "forks at entry 4, and the file does not say so"),
        ([*TRUNK.run(2, 3, branch=1)], "where it has not forked"),
        ([FORK, *RIVAL.run(4, 4), *TRUNK.checkpoint(5, since=4)], "does not vouch"),
        ([*ONE.run(5, 6), *TRUNK.run(1, 1), *ONE.run(8, 9)], "out of order"),
        ([], "no entries"),
    ],
)
def test_well_signed_entries_must_also_be_unbroken(parts, problem):
    assert problem in examined(encoded([PARTS[0], *parts, End()]))[0].problem
