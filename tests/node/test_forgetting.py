"""What `forget` leaves in a home's files, and what it costs."""

import random

import pytest

from support.secrets import files_with


def marked(number, noise):
    return b"<marker %d>" % number * noise.choice([1, 5, 40, 300, 900])


def changed_pages(before, after):
    return sum(before[at : at + 4096] != after[at : at + 4096] for at in range(0, len(before), 4096))


@pytest.mark.parametrize("seed", range(6))
def test_no_copy_stays_whatever_was_forgotten_or_dropped_before(nodes, tmp_path, seed):
    node, noise, kept = nodes("home"), random.Random(seed), {}
    for turn in range(40):
        topic = "dropped" if turn % 3 else "readings"
        records = [marked(100 * turn + n, noise) for n in range(noise.randint(1, 60))]
        kept |= {
            (topic, seq): each for seq, each in zip(node.log(topic).extend(records), records, strict=True)
        }
        if seed % 2 and turn % 10 == 9:  # as retention does, among the payloads that stay
            with node._home.writing() as store:
                [log] = [
                    log for log in store.logs.by_author(bytes.fromhex(node.id)) if log.name.topic == "dropped"
                ]
                store.retention.drop(log.id, 1, log.top)
        topic, seq = place = noise.choice(sorted(kept))
        node.forget(topic, first=seq, last=seq)
        marker = kept.pop(place).partition(b">")[0] + b">"
        assert not [file for file in (tmp_path / "home").glob("logferry.db*") if marker in file.read_bytes()]
    assert [each.payload for each in node.read("readings")] == [
        kept[at] for at in kept if at[0] == "readings"
    ]
    assert not node.check().damage


def test_forgetting_one_record_changes_only_a_few_pages(nodes, tmp_path):
    node, noise, database = nodes("home"), random.Random(0), tmp_path / "home/logferry.db"
    node.log("readings").extend(marked(n, noise) for n in range(2000))
    node.forget("readings", first=1, last=1)
    before = database.read_bytes()
    assert node.forget("readings", first=8, last=8) == 1
    assert changed_pages(before, database.read_bytes()) < 20 < len(before) / 4096 / 50
    assert not files_with(tmp_path / "home", b"<marker 7>")
