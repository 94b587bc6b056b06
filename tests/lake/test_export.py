import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from logferry import Node
from logferry.errors import LakeError
from logferry.formats.scopes import Scope
from logferry.lake import export as exporting
from logferry.lake import segments, volumes
from logferry.lake.export import export
from logferry.lake.folder import Folder
from logferry.replica.erasure import forget

from support.homes import give, open_store
from support.lakes import published, published_rows, watched
from support.logs import key_of, numbered, signed_log
from support.needs import PROJECT

KEY = key_of("hub")
PAYLOADS = numbered(30)
ALICE, BOB = signed_log(PAYLOADS), signed_log(PAYLOADS, author="bob")


@pytest.fixture
def store(tmp_path):
    return open_store(tmp_path / "home")


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


@pytest.fixture
def small_rounds(monkeypatch):
    monkeypatch.setattr(exporting, "ROUND_BYTES", 2000)


@pytest.fixture(params=["loose", "bound"])
def export_and_bind(request, monkeypatch):
    """The second kind of lake has its manifests bound after every export."""
    monkeypatch.setattr(volumes, "MIN_LOOSE", 1 if request.param == "bound" else 1000)
    monkeypatch.setattr(exporting, "ROUND_BYTES", 1000)

    def both(store, key, lake):
        rows = export(store, key, lake)
        volumes.bind(Folder(lake))
        return rows

    return both


def take(store, log, first, last):
    give(store, log[first - 1 : last], PAYLOADS[first - 1 : last])


def copy_home(store, to):
    shutil.copytree(store.home, to)
    return open_store(to)


def assert_holds_once(lake, entries):
    assert sorted(row["entry"] for row in published_rows(lake)) == sorted(e.encoded for e in entries)


def test_only_what_is_new_is_published(store, lake, small_rounds):
    take(store, ALICE, 1, 20)
    steps = []
    assert export(store, KEY, lake, lambda *step: steps.append(step)) == 20
    assert len(steps) > 1 and steps[-1] == (20, 20)
    take(store, ALICE, 21, 30)
    assert export(store, KEY, lake) == 10
    assert [(row["seq"], row["payload"]) for row in published_rows(lake)] == list(enumerate(PAYLOADS, 1))
    assert len({manifest.epoch for manifest in published(lake)}) == 1


def test_with_nothing_new_it_neither_lists_nor_writes(store, lake, monkeypatch):
    take(store, ALICE, 1, 5)
    export(store, KEY, lake)
    monkeypatch.delattr(Folder, "files")
    monkeypatch.delattr(Folder, "write")
    assert export(store, KEY, lake) == 0


def test_an_entry_goes_out_once_more_when_its_payload_comes(store, lake):
    give(store, ALICE[:3])
    assert export(store, KEY, lake) == 3
    take(store, ALICE, 2, 2)
    assert [export(store, KEY, lake), export(store, KEY, lake)] == [1, 0]
    rows = [(row["seq"], row["presence"]) for row in published_rows(lake)]
    assert rows == [(1, "absent"), (2, "absent"), (3, "absent"), (2, "inline")]


def test_tombstones_go_out_and_forgotten_payloads_do_not(store, lake):
    take(store, ALICE, 1, 4)
    for first, last, rows in [(2, 3, 4), (4, 4, 0)]:
        with store.transaction():
            forget(store, Scope("readings"), first, last)
        assert export(store, KEY, lake) == rows
    assert [row["payload"] for row in published_rows(lake)] == [PAYLOADS[0], None, None, PAYLOADS[3]]
    alice = ALICE[0].author.hex()
    tombstones = [manifest.tombstones for manifest in published(lake)]
    assert tombstones == [{"readings": [(alice, 0, 2, 3)]}, {"readings": [(alice, 0, 4, 4)]}]


def test_both_sides_of_each_fork_go_out_with_all_that_lies_beyond(store, lake):
    take(store, ALICE, 1, 10)
    export(store, KEY, lake)
    rivals = [signed_log([*PAYLOADS[:at], b"other"])[-1] for at in (7, 4)]
    for rival in rivals:
        give(store, [rival])
        assert export(store, KEY, lake) == 1
    assert_holds_once(lake, ALICE[:10] + rivals)


def test_large_payloads_lie_beside_their_segment(store, lake):
    payloads = [b"m" * segments.MAX_INLINE_BYTES, b"l" * (segments.MAX_INLINE_BYTES + 1)]
    give(store, signed_log(payloads), payloads)
    export(store, KEY, lake)
    assert [row["payload"] for row in published_rows(lake)] == [payloads[0], None]
    assert [path.read_bytes() for path in lake.glob("payloads/*/*/*")] == payloads[1:]


def test_a_payload_forgotten_during_the_export_stays_out(store, lake, monkeypatch):
    payloads = [b"l" * (segments.MAX_INLINE_BYTES + 1)]
    give(store, signed_log(payloads), payloads)
    other, write = open_store(store.home), segments.write

    def forget_first(*arguments):
        with other.transaction():
            forget(other, Scope("readings"), 1, 1)
        return write(*arguments)

    monkeypatch.setattr(segments, "write", forget_first)
    assert export(store, KEY, lake) == 1
    assert [row["presence"] for row in published_rows(lake)] == ["absent"]


def test_a_restored_home_neither_skips_nor_doubles(store, lake, tmp_path, export_and_bind):
    export = export_and_bind
    take(store, ALICE, 1, 10)
    export(store, KEY, lake)
    take(store, ALICE, 11, 12)
    restored = copy_home(store, tmp_path / "backup")
    take(store, ALICE, 13, 20)
    export(store, KEY, lake)

    take(restored, BOB, 1, 15)  # under arrival numbers that the lake has seen
    assert export(restored, KEY, lake) == 15
    take(restored, ALICE, 13, 25)  # the lost entries come back, after an export
    assert export(restored, KEY, lake) == 5
    assert_holds_once(lake, ALICE[:25] + BOB[:15])
    assert len({manifest.epoch for manifest in published(lake)}) == 2


def test_two_copies_of_a_home_take_turns(store, lake, tmp_path, export_and_bind):
    export = export_and_bind
    take(store, ALICE, 1, 5)
    export(store, KEY, lake)
    twin = copy_home(store, tmp_path / "twin")
    for home, log, last in [(store, ALICE, 9), (twin, BOB, 9), (twin, ALICE, 14), (store, BOB, 20)]:
        take(home, log, 1, last)
        export(home, KEY, lake)
    assert_holds_once(lake, ALICE[:14] + BOB[:20])


def test_a_lake_that_was_emptied_moved_or_copied(store, lake, tmp_path, export_and_bind):
    export = export_and_bind
    take(store, ALICE, 1, 10)
    export(store, KEY, lake)
    shutil.rmtree(lake)
    assert export(store, KEY, lake) == 10
    moved = lake.rename(tmp_path / "moved")
    assert export(store, KEY, moved) == 0
    shutil.copytree(moved, lake)
    take(store, ALICE, 11, 15)
    assert export(store, KEY, moved) == 5
    take(store, ALICE, 16, 20)
    assert [export(store, KEY, lake), export(store, KEY, moved)] == [10, 5]
    assert_holds_once(lake, ALICE[:20])
    assert_holds_once(moved, ALICE[:20])


def test_the_rows_of_a_lost_manifest_are_published_again(store, lake, small_rounds):
    take(store, ALICE, 1, 29)
    export(store, KEY, lake)
    sorted(lake.rglob("*.jsonl"))[1].unlink()
    take(store, ALICE, 30, 30)
    export(store, KEY, lake)
    assert_holds_once(lake, ALICE)


def test_exports_list_little_even_without_compaction_and_still_mend_a_loss(store, lake, monkeypatch):
    payloads = numbered(340)
    log, counts = signed_log(payloads), watched(monkeypatch)
    for seq, (entry, payload) in enumerate(zip(log, payloads, strict=True), 1):
        if seq == 100:
            volumes.bind(Folder(lake))
        elif seq == 320:
            [volume] = lake.glob("volumes/*/*/*")
            volume.unlink()
        give(store, [entry], [payload])
        export(store, KEY, lake)
    assert counts["listed"] < 34 * len(log)
    assert_holds_once(lake, log)


def test_exports_at_once_share_the_work(store, lake, small_rounds):
    take(store, ALICE, 1, 30)
    with ThreadPoolExecutor(4) as pool:
        counts = list(pool.map(lambda _: export(open_store(store.home), KEY, lake), range(4)))
    assert sum(counts) == 30
    assert_holds_once(lake, ALICE)


_KILLED_AT_A_SYNC = """
import itertools, os, pathlib, sys
from logferry.formats.keys import KeyPair
from logferry.lake import export, folder
from logferry.store import Store

syncs = itertools.count(1)
folder.sync_to_disk = lambda path: next(syncs) == int(sys.argv[1]) and os.kill(os.getpid(), 9)
export.ROUND_BYTES = 2000
export.export(Store(pathlib.Path(sys.argv[2])), KeyPair(bytes.fromhex(sys.argv[3])), sys.argv[4])
"""


def test_killed_at_every_step(store, lake):
    """Each run is killed one step later than the last: before or after a file gets its name."""
    take(store, ALICE, 1, 30)
    for step in count(1):
        arguments = [str(step), store.home, KEY.seed.hex(), lake]
        if (code := subprocess.run([sys.executable, "-c", _KILLED_AT_A_SYNC, *arguments]).returncode) == 0:
            break
        assert code == -9
    assert step > 4
    assert_holds_once(lake, ALICE)


def test_places_that_cannot_be_written(store, lake):
    lake.write_text("a file")
    with pytest.raises(LakeError, match="is a file, and a lake is a folder"):
        export(store, KEY, lake)
    with pytest.raises(LakeError, match="cannot write"):
        export(store, KEY, lake / "below")
    lake.unlink()
    export(store, KEY, lake)
    (lake / "logferry-lake.json").write_text('{"version": 2}')
    with pytest.raises(LakeError, match="newer logferry"):
        export(store, KEY, lake)


@pytest.mark.parametrize(("module", "extra"), [("lake.export", "lake"), ("spark", "spark")])
def test_a_missing_extra_is_named(module, extra):
    code = f"import sys; sys.modules.update(pyarrow=None, pyspark=None); import logferry.{module}"
    last_line = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stderr.splitlines()[-1]
    assert last_line.startswith("logferry.errors.SetupError") and f"pip install '.[{extra}]'" in last_line


@pytest.mark.parametrize("was_cut_short", [False, True])
def test_a_hub_of_version_1_goes_on_with_its_documents(tmp_path, was_cut_short):
    """That release exported them last, to a folder of their own."""
    home, lake = tmp_path / "home", tmp_path / "lake"
    shutil.unpack_archive(PROJECT / "tests/compatibility/v1/home.tar.xz", home)
    shutil.unpack_archive(PROJECT / "tests/compatibility/v1/lake.tar.xz", lake)
    [old] = [segment for each in published(lake) for segment in each.segments if segment.topic == "documents"]
    if was_cut_short:
        shutil.rmtree(lake / "p2panda")
    with Node(home) as hub:
        assert [hub.export(lake), hub.export(lake)] == [old.rows if was_cut_short else 0, 0]
        hub.define_schema("later", {"done": "bool"})
        assert hub.export(lake) == 2
