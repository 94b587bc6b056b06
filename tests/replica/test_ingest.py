import random
import sqlite3

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logferry.errors import HomeError, InputError
from logferry.formats import bamboo
from logferry.formats.lipmaa import lipmaa, lower_pool
from logferry.formats.scopes import EVERYTHING, Follow, Scope
from logferry.replica import Piece
from logferry.replica.author import Author
from logferry.replica.erasure import forget
from logferry.store import Store

from support.homes import give, open_store
from support.logs import key_of, numbered, signed_log

PAYLOADS = numbered(40)
LOG = signed_log(PAYLOADS)
BRANCH = signed_log(numbered(5) + numbered(35, "other"))
LARGE = random.Random(1).randbytes(700_000)
LARGE_LOG = signed_log([LARGE])


@pytest.fixture
def store(tmp_path):
    store = open_store(tmp_path / "home")
    yield store
    store.close()


def state(store):
    return store.logs.get(LOG[0].log)


def payloads(store):
    return [row.payload for row in store.entries.page(state(store).id, 1, 2**64 - 1)]


def test_entries_are_stored_once(store):
    assert give(store, LOG[:3], PAYLOADS[:3]) == ["stored"] * 3
    assert give(store, LOG[1:4], PAYLOADS[1:4]) == ["duplicate", "duplicate", "stored"]
    assert payloads(store) == PAYLOADS[:4]
    assert (state(store).height, state(store).complete, state(store).head) == (4, 4, LOG[3].hash)


def test_only_followed_logs_are_stored(store):
    assert give(store, LOG[:1], asked_for=False) == ["refused"]
    assert state(store) is None
    store.interests.follow(Follow(Scope("readings")))
    assert give(store, LOG[:1], asked_for=False) == ["stored"]


def test_a_bad_signature_or_payload_is_invalid_and_leaves_nothing(store):
    forged = bamboo.decode(LOG[0].encoded[:-1] + b"\0")
    assert give(store, [forged, LOG[0], LOG[1]], [PAYLOADS[0], b"record 9", None]) == [
        "invalid",
        "invalid",
        "gap",
    ]
    assert state(store) is None


def test_an_entry_under_another_logs_name_is_invalid(store):
    assert give(store, LOG[:1], topic="other") == ["invalid"]


def test_a_payload_may_come_after_its_entry(store):
    give(store, LOG[:3], [PAYLOADS[0], None, PAYLOADS[2]])
    assert (state(store).height, state(store).complete) == (3, 1)
    before = store.last_arrival()
    assert give(store, LOG[:3], PAYLOADS[:3]) == ["duplicate", "filled", "duplicate"]
    assert state(store).complete == 3
    assert [row.seq for row in store.entries.page_after(before)] == [2]


@settings(max_examples=40)
@given(st.lists(st.lists(st.integers(1, 40), min_size=1, max_size=25), max_size=12))
def test_heights_follow_a_plain_model_in_any_order(tmp_path_factory, batches):
    store, held = open_store(tmp_path_factory.mktemp("home")), {1}
    give(store, LOG[:1])
    for batch in batches:
        batch = [seq for wanted in batch for seq in (lower_pool(wanted) if wanted % 2 else [wanted])]
        expected = []
        for seq in batch:
            expected.append("duplicate" if seq in held else "stored" if lipmaa(seq) in held else "gap")
            held |= {seq} if expected[-1] == "stored" else set()
        assert give(store, [LOG[seq - 1] for seq in batch]) == expected
        log = state(store)
        assert log.height == min(set(range(1, 42)) - held) - 1
        assert (log.top, log.held) == (max(held), len(held))
        assert log.tail_start == max(set(range(log.top)) - held) + 1
    store.close()


@pytest.mark.parametrize(
    ("held", "incoming", "position"),
    [
        (LOG[:6], BRANCH[5], 6),
        (LOG[:6], BRANCH[6], 6),
        ([LOG[n - 1] for n in (1, 4, 5, 6, 8)], BRANCH[6], 6),
        ([BRANCH[n - 1] for n in (1, 4, 8)] + LOG[4:6], LOG[6], 7),
        (LOG[:6], signed_log(numbered(3), ended=True)[2], 3),
        (signed_log(numbered(3), ended=True), LOG[3], 3),
        ([LOG[n - 1] for n in (1, 4)], signed_log(numbered(2), ended=True)[1], 2),
    ],
)
def test_a_conflict_is_kept_as_a_proof_and_both_histories_stay(store, held, incoming, position):
    assert set(give(store, held)) == {"stored"}
    assert give(store, [incoming]) == ["stored"]
    proof = store.logs.proof(state(store))
    assert proof.position == position
    assert incoming in proof
    assert state(store).held == len(held)
    assert give(store, [incoming, LOG[12]]) == ["duplicate", "stored"]
    assert sum(branch.held for branch in store.logs.branches(state(store))) == len(held) + 2


def test_the_lowest_proof_counts(store):
    give(store, LOG[:20])
    give(store, [BRANCH[19], BRANCH[5], BRANCH[10]])
    assert (state(store).fork, state(store).head) == (6, LOG[4].hash)


def test_a_large_payload_is_whole_only_when_its_hash_says_so(store):
    assert give(store, LARGE_LOG, [Piece(0, LARGE[:300_000])], source=b"a") == ["stored"]
    assert (payloads(store), state(store).complete) == ([None], 0)
    assert give(store, LARGE_LOG, [Piece(400_000, LARGE[400_000:])], source=b"b") == ["gap"]
    assert give(store, LARGE_LOG, [Piece(200_000, LARGE[200_000:])], source=b"b") == ["filled"]
    [path] = payloads(store)
    assert path.read_bytes() == LARGE
    assert list(path.parent.iterdir()) == [path]


def test_a_bad_source_cannot_spoil_anothers_part(store):
    give(store, LARGE_LOG, [Piece(0, LARGE[:100_000])], source=b"good")
    give(store, LARGE_LOG, [Piece(0, bytes(600_000))], source=b"bad")
    assert give(store, LARGE_LOG, [Piece(100_000, LARGE[100_000:])], source=b"good") == ["filled"]


def test_a_wrong_large_payload_is_thrown_away(store, tmp_path):
    assert give(store, LARGE_LOG, [Piece(0, bytes(len(LARGE)))]) == ["invalid"]
    assert payloads(store) == [None]
    assert not list((tmp_path / "home/payloads").iterdir())


def test_bytes_that_a_crash_left_beyond_a_part_do_not_count(store, tmp_path):
    give(store, LARGE_LOG, [Piece(0, LARGE[:300_000])])
    with (tmp_path / "home/payloads/1").open("ab") as file:
        file.write(bytes(600_000))
    assert give(Store(tmp_path / "home"), LARGE_LOG, [Piece(300_000, LARGE[300_000:])]) == ["filled"]
    assert payloads(store)[0].read_bytes() == LARGE


def test_forgotten_payloads_are_not_stored_again(store):
    give(store, [LOG[0], LOG[3]], [PAYLOADS[0], PAYLOADS[3]])
    with store.transaction():
        assert forget(store, EVERYTHING, 2, 100) == 1
    give(store, LOG[:5], PAYLOADS[:5])
    assert payloads(store) == [PAYLOADS[0], None, None, None, PAYLOADS[4]]
    assert state(store).complete == 5


def append(store, payloads):
    with store.transaction():
        author = Author(store, key_of("alice"), "readings", 0.0)
        return author.name.generation, list(author.extend(payloads))


def test_an_author_signs_the_same_log_across_transactions(store):
    append(store, PAYLOADS[:12])
    assert append(store, PAYLOADS[12:]) == (0, list(range(13, 41)))
    assert state(store).head == LOG[-1].hash


def test_an_author_goes_on_in_a_new_generation_after_a_fork_or_an_end(store):
    append(store, PAYLOADS[:8])
    give(store, [BRANCH[5]])
    generation, appended = append(store, [b"x"])
    assert generation > 0 and appended == [1]
    assert append(store, [b"x"]) == (generation, [2])
    with store.transaction():
        Author(store, key_of("alice"), "readings", 0.0).end()
    assert append(store, [b"y"]) == (generation + 1, [1])


def test_a_failed_append_leaves_nothing(store, tmp_path):
    def failing():
        yield from [LARGE, LARGE, LARGE]
        raise InputError("bad line")

    with pytest.raises(InputError):
        append(store, failing())
    assert state(store) is None
    assert not list((tmp_path / "home/payloads").iterdir())


def test_a_home_from_a_newer_release_is_refused(store, tmp_path):
    sqlite3.connect(tmp_path / "home/logferry.db").execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(HomeError, match="newer logferry"):
        Store(tmp_path / "home")
