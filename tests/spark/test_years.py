"""A lake after many small exports. Only one test needs a JVM."""

import random
from dataclasses import replace

import orjson
import pytest
import zstandard

from logferry.formats import statements
from logferry.lake import manifests, volumes
from logferry.lake.erasures import Erasures
from logferry.lake.folder import Folder
from logferry.lake.logs import LogPath
from logferry.lake.rewriter import Rewriter
from logferry.lake.volumes import Library
from logferry.replica.blocks import Order
from logferry.spark import audit, compact
from logferry.spark.audits import digests
from logferry.spark.tables.inventory import Inventory, restamped
from logferry.spark.tables.versions import Version

from support.lakes import Hub, flip, published, watched
from support.logs import key_of, numbered, signed_log
from support.spark import rows_in

PAYLOADS = numbered(400)
LOG = signed_log(PAYLOADS)


def publish(hub, first, last):
    for index in range(first - 1, last):
        hub.publish([LOG[index]], [PAYLOADS[index]])


def updated(inventory, lake):
    """As an audit does it, through JSON. Returns the new sources too."""
    library = Library(Folder(lake))
    assert inventory.changed_manifest(library) is None
    known = inventory.opened(library)
    grown = replace(known, sources=restamped(library.lake, known.sources)).extended(library)
    stored = Inventory.from_json(orjson.loads(orjson.dumps(grown.folded(library).to_json())))
    return stored, grown.sources[len(known.sources) :]


def pack(lake):
    folder, hubs = Folder(lake), updated(Inventory(), lake)[0].hubs_by_file()
    Rewriter(folder, Erasures()).rewrite({name: hub for name, hub in hubs.items() if folder.file(name)})


@pytest.mark.parametrize("seed", range(4))
def test_whatever_is_bound_when_each_segment_is_new_once_and_the_digest_is_the_same(
    tmp_path, seed, monkeypatch
):
    chance, inventory, seen, receipts = random.Random(seed), Inventory(), [], []
    monkeypatch.setattr(volumes, "MIN_LOOSE", 3)
    monkeypatch.setattr(volumes, "SMALL_BYTES", 1500)
    monkeypatch.setattr(digests, "MIN_LOOSE", 3)
    hubs, folder, count = [Hub(tmp_path, "north"), Hub(tmp_path, "south")], Folder(tmp_path), 0
    for _ in range(25):
        publish(hub := chance.choice(hubs), count + 1, count := count + chance.randint(1, 5))
        if chance.random() < 0.2:
            hub.forget("bob", 1, count)
        if chance.random() < 0.5:
            with monkeypatch.context() as patch:
                if chance.random() < 0.3:  # as if killed before it removed anything
                    patch.setattr(Folder, "remove", lambda *_: None)
                volumes.bind(folder)
                digests.bind(folder)
        if chance.random() < 0.3:
            pack(tmp_path)
        inventory, new = updated(inventory, tmp_path)
        seen += [source.digest for source in new]
        assert (len(seen), len(set(seen)), inventory.findings()) == (count, count, [])
        assert inventory.heads == {hub.manifests[-1] for hub in hubs if hub.manifests}
        assert updated(inventory, tmp_path) == (inventory, [])
        digests.keep_receipt(folder, version := Version(0, inventory))
        receipts.append(digests.digest_of(version))
    assert inventory.lots and list(tmp_path.glob("digests/*.zst"))
    assert len(published(tmp_path)) == sum(len(hub.manifests) for hub in hubs)
    assert [digests.rollbacks(digest, version, (folder, folder)) for digest in receipts] == [[]] * 25
    alice = LogPath("readings", key_of("alice").public.hex(), 0)
    assert [source.digest for source in inventory.touching(folder, {alice: [(2, 2)]})] == [seen[1]]


def without_one(lines):
    return lines[:4] + lines[6:]


def with_one_changed(lines):
    return [*lines[:4], lines[4].replace(b'"rows":1', b'"rows":2'), *lines[5:]]


@pytest.mark.parametrize("change", [None, bytes, without_one, with_one_changed])
def test_a_volume_that_is_removed_or_altered_is_found(tmp_path, change):
    hub = Hub(tmp_path, "hub")
    for number in range(1, 41):
        hub.forget("alice", number, number) if number > 38 else publish(hub, number, number)
    assert volumes.bind(Folder(tmp_path)) == 38
    before, [volume] = updated(Inventory(), tmp_path)[0], tmp_path.glob("volumes/*/*/*")
    if change is None:
        volume.unlink()
    elif change is bytes:
        volume.write_bytes(volume.read_bytes()[:-1])
    else:
        lines = zstandard.decompress(volume.read_bytes()).splitlines(keepends=True)
        volume.write_bytes(zstandard.compress(b"".join(change(lines))))
    name = str(volume.relative_to(tmp_path))
    assert before.changed_manifest(Library(Folder(tmp_path))) == name
    found = [(finding.kind, finding.file) for finding in audit(None, tmp_path).findings]
    assert found == [("altered", name)] * bool(change) + [("missing", hub.manifests[37])]


def test_the_manifests_of_a_hub_that_writes_version_1_stay_loose(tmp_path, monkeypatch):
    hub, sign = Hub(tmp_path, "hub"), manifests.sign
    with monkeypatch.context() as patch:
        patch.setattr(manifests, "sign", lambda manifest, key: sign(manifest._replace(version=1), key))
        publish(hub, 1, 40)
    assert volumes.bind(Folder(tmp_path)) == 0
    publish(hub, 41, 41)
    assert volumes.bind(Folder(tmp_path)) == 40


def test_after_compaction_an_audit_costs_the_same_for_ten_times_the_exports(spark, tmp_path, monkeypatch):
    lake, hub, costs, reports = tmp_path / "lake", Hub(tmp_path / "lake", "hub"), [], []
    for first, last in (1, 39), (41, 399):
        publish(hub, first, last)
        reports.append(compact(spark, lake).audit)
        publish(hub, last + 1, last + 1)
        with monkeypatch.context() as patch:
            counts = watched(patch)
            reports.append(audit(spark, lake))
        files = [path for path in lake.rglob("*") if path.is_file() and "tables" not in path.parts]
        costs.append((len(files), counts["reads"], counts["bytes_read"], counts["bytes_written"]))
    assert [(r.checked, r.findings, r.rebuilt_because) for r in reports] == [(0, [], None), (1, [], None)] * 2
    assert all(late <= 1.5 * early for early, late in zip(*costs, strict=True)), costs
    assert audit(spark, lake, expect=reports[0].digest).findings == []

    hub.forget("alice", 7, 7)
    done = compact(spark, lake)
    assert (done.erased, done.audit.findings, done.audit.rebuilt_because) == (1, [], None)
    assert [row["seq"] for row in rows_in(lake / "tables", "entries") if row["content"] == "absent"] == [7]

    [packed] = lake.glob("packs/*/*")
    flip(packed, b"record 399")
    assert [(finding.kind, finding.seq) for finding in audit(spark, lake).findings] == [("damaged", 399)]


@pytest.mark.parametrize("is_heeded", [False, True])
def test_a_receipt_says_whose_blocks_counted(tmp_path, is_heeded):
    said = statements.encode(statements.Block(0, key_of("alice").public, ())).decode()
    orders = [Order(key_of("hub").public.hex(), 0, 1, said, False)]
    version = Version(0, Inventory(orders=orders, blocks=orders * is_heeded))
    digests.keep_receipt(Folder(tmp_path), version)
    assert digests.find(digests.digest_of(version), [Folder(tmp_path)]).in_force(orders) == orders * is_heeded
