"""Seeded walks through the features of real nodes. To go further: `python tests/node/test_walk.py FIRST LAST`."""

import random
import shutil
import sys
import tempfile
import traceback
from contextlib import closing, suppress
from itertools import permutations
from pathlib import Path
from unittest.mock import patch

import pytest

from logferry import LogferryError, Node
from logferry.store.presence import Presence

from support.homes import make_reader

TOPICS = ("a", "b")
STEPS = {
    "append": 8,
    "sync": 14,
    "bundle": 4,
    "carry": 5,
    "retain": 6,
    "export": 2,
    "follow": 2,
    "unfollow": 1,
    "fetch": 3,
    "forget": 1,
    "checkpoint": 1,
    "block": 1,
    "quota": 1,
    "backup": 1,
    "restore": 1,
    "check": 1,
    "reopen": 1,
}


class Walk:
    """A payload is known by its first bytes, which no other shares."""

    def __init__(self, folder, seed):
        self.folder, self.dice, self.history = folder, random.Random(seed), []
        self.names = "ABCD"[: self.dice.choice((3, 4))]
        self.nodes, self.rules, self.backups, self.sticks = {}, {}, {}, []
        self.written, self.excused, self.in_lakes, self.segments = {}, set(), set(), set()
        self.held = {name: set() for name in self.names}
        self.dropped = {name: set() for name in self.names}
        self.ever_held = {name: set() for name in self.names}
        for name in self.names:
            make_reader(Node(folder / name)).close()
            self.open(name).follow(everything=True)

    def close(self):
        for node in self.nodes.values():
            node.close()

    def configure(self, name, *lines):
        lines = ("version = 1", f'network = "{"07" * 32}"', "gossip = false", "checkpoint_every = 0", *lines)
        (self.folder / name / "config.toml").write_text("\n".join(lines))

    def open(self, name):
        self.configure(name)
        self.nodes[name] = Node(self.folder / name, listen="127.0.0.1:0")
        return self.nodes[name]

    def run(self, length):
        for step in self.dice.choices(list(STEPS), list(STEPS.values()), k=length):
            name, other = self.dice.sample(self.names, 2)
            self.history.append(f"{step} {name} {other}")
            try:
                getattr(self, step)(name, other)
            except LogferryError as error:
                self.note(f"-> {error}")
            self.verify()
        self.heal()

    def note(self, detail):
        self.history[-1] += f" {detail}"
        return detail

    def pick(self, *choices):
        return self.note(self.dice.choice(choices))

    def append(self, name, _):
        node, topic = self.nodes[name], self.pick(*TOPICS)
        sizes = self.dice.choices((20, 2000, 270_000), (10, 5, 1), k=self.dice.randint(1, 4))
        marks = [b"%08d" % (len(self.written) + n) for n in range(len(sizes))]
        seqs = self.note(node.log(topic).extend(map(bytes.ljust, marks, sizes)))
        self.written |= {mark: (node.id, topic, seq) for mark, seq in zip(marks, seqs, strict=True)}

    def sync(self, name, other):
        self.nodes[name].sync(self.nodes[other].ticket, compare=self.pick("sets", "heights"))

    def bundle(self, name, other):
        kind = self.pick("all", "peer", "topics", "receipt_only")
        options = {"peer": self.nodes[other].id, "topics": self.pick(*TOPICS), "receipt_only": True}
        stick = self.folder / f"stick{len(self.history)}"
        self.nodes[name].bundle(stick, **{key: options[key] for key in options if key == kind})
        self.sticks.append(stick)

    def carry(self, name, _):
        if self.sticks:
            self.nodes[name].import_file(self.folder / self.pick(*(each.name for each in self.sticks[-3:])))

    def retain(self, name, other):
        kind = self.pick("hub", "hub", "hub", "hub", "lake", "hub and lake", "all")
        self.rules[name] = other if "hub" in kind else None
        self.nodes[name].retain(
            hub=self.nodes[other].id if "hub" in kind else None,
            lake=self.folder / "lakes" / name if "lake" in kind else None,
            max_size=None if kind == "all" else self.pick(None, None, None, 400_000),
        )

    def export(self, name, _):
        self.nodes[name].export(self.folder / "lakes" / name)

    def follow(self, name, _):
        topic, limit = self.pick(None, *TOPICS), self.pick({}, {}, {"tail": 2}, {"max_payload": 100})
        self.nodes[name].follow(topic, everything=topic is None, **limit)

    def unfollow(self, name, _):
        topic = self.pick(None, *TOPICS)
        self.nodes[name].unfollow(topic, everything=topic is None)

    def fetch(self, name, other):
        topic, author = self.pick(*TOPICS), self.nodes[self.pick(*self.names)].id
        self.nodes[name].fetch(topic, self.nodes[other].ticket, author=author, first=self.pick(1, 1, 3))

    def forget(self, name, _):
        if self.written:
            author, topic, seq = self.written[mark := self.pick(*self.written)]
            self.excused.add(mark)
            self.nodes[name].forget(topic, author=author, first=seq, last=seq)

    def checkpoint(self, name, _):
        self.nodes[name].checkpoint()

    def block(self, name, other):
        if not self.unblock(name):
            self.backups.pop(name, None)  # its `recover` could not ask every peer
            self.note(self.nodes[name].block(self.nodes[other].id))

    def unblock(self, name):
        return [node for node in self.nodes.values() if self.nodes[name].unblock(node.id)]

    def quota(self, name, _):
        self.configure(name, self.pick("", "", "author_quota = 5000", "home_quota = 400000"))

    def backup(self, name, _):
        self.unblock(name)
        self.nodes[name].backup(path := self.folder / f"backup{len(self.history)}")
        self.backups[name] = path, self.rules.get(name), self.held[name], self.dropped[name]

    def restore(self, name, _):
        if name not in self.backups:
            return
        for each in self.names:
            self.unblock(each)
        path, self.rules[name], kept, self.dropped[name] = self.backups.pop(name)
        self.excused |= self.ever_held[name] - kept  # they went with the old disk
        self.sticks.clear()  # `recover` cannot know what these hold
        self.nodes.pop(name).close()
        shutil.rmtree(self.folder / name)
        path.rename(self.folder / name)
        self.configure(name, f"peers = {[node.ticket for node in self.nodes.values()]}")
        try:
            with Node(self.folder / name) as node:
                node.export(self.folder / "lakes" / name) if self.pick(False, True) else None
                node.recover()
        finally:
            self.open(name)

    def check(self, name, _):
        result = self.nodes[name].check()
        assert not result.damage, result

    def reopen(self, name, _):
        self.nodes[name].close()
        self.open(name)

    def verify(self):
        from pyarrow import parquet

        for path in set(self.folder.glob("lakes/**/*.parquet")) - self.segments:
            self.segments.add(path)
            payloads = parquet.ParquetFile(path).read(["payload"])["payload"].to_pylist()
            self.in_lakes |= {payload[:8] for payload in payloads if payload}
        before, self.dropped = self.dropped, {name: self.dropped_by(name) for name in self.names}
        self.held = {
            name: {record.payload[:8] for topic in TOPICS for record in node.read(topic) if record.payload}
            for name, node in self.nodes.items()
        }
        for name, node in self.nodes.items():
            self.ever_held[name] |= self.held[name] | self.dropped[name]
            assert not node.status()["forks"], f"{name} knows of a fork"
        for name, hub in self.rules.items():
            unsafe = self.dropped[name] - before[name] - self.excused - self.ever_held.get(hub, self.in_lakes)
            assert not unsafe, f"{name} dropped what was never delivered: {self.places(unsafe)}"
        lost = self.written.keys() - self.excused - self.in_lakes - set().union(*self.held.values())
        assert not lost, f"lost: {self.places(lost)}"

    def dropped_by(self, name):
        """A payload can come and go within one step."""
        with self.nodes[name]._home.reading() as store:
            query = (
                "SELECT lower(hex(author)), topic, seq FROM entries JOIN logs ON id = log WHERE presence = ?"
            )
            places = set(store.connection.execute(query, (int(Presence.DROPPED),)))
        return {mark for mark, place in self.written.items() if place in places}

    def places(self, marks):
        names = {node.id: name for name, node in self.nodes.items()}
        return [(names[self.written[mark][0]], *self.written[mark][1:]) for mark in sorted(marks)]

    def heal(self):
        self.history.append("heal")
        for name, node in self.nodes.items():
            self.configure(name)
            self.unblock(name)
            node.retain()
            node.follow(everything=True)
            for topic in TOPICS:
                node.unfollow(topic)
        for is_last in (False, False, True):
            for node, peer in permutations(self.nodes.values(), 2):
                with suppress(*() if is_last else (LogferryError,)):
                    node.sync(peer.ticket)
        self.verify()
        heights = [
            sorted((log["author"], log["topic"], log["height"]) for log in node.status()["logs"])
            for node in self.nodes.values()
        ]
        assert all(each == heights[0] for each in heights), heights
        somewhere = set().union(*self.held.values()) - self.excused
        for name in self.names:
            lacking = somewhere - self.ever_held[name]
            assert not lacking, f"{name} never got {self.places(lacking)}"


def walk(folder, seed, length):
    # Without the timer, only the seed decides when room is made.
    with patch("logferry.node.ops.upkeep.Upkeep.start"), closing(Walk(folder, seed)) as each:
        try:
            each.run(length)
        except Exception as error:
            error.add_note("\n".join(f"{n} {line}" for n, line in enumerate(each.history, 1)))
            raise


@pytest.mark.parametrize("seed", [6, 26])  # each loses a payload if handovers are not heeded
def test_nothing_is_lost_or_forked_and_the_nodes_converge(tmp_path, seed):
    walk(tmp_path, seed, 100)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        with tempfile.TemporaryDirectory() as folder:
            try:
                walk(Path(folder), seed, 200)
                print(f"seed {seed}: sound", flush=True)
            except Exception:
                print(f"seed {seed}: FAILED", traceback.format_exc(), flush=True)
