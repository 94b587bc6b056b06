"""`check`, on homes whose database and files were damaged from outside."""

import json
import sqlite3
from contextlib import closing, suppress

import pytest

from logferry import HomeError, InputError, Node, SyncError
from logferry.formats.topics import LogName
from logferry.replica import Arrival, Arrivals, ingest
from logferry.replica.arrivals import check_chain

from support import ssb
from support.commands import Cli
from support.homes import give
from support.logs import numbered, signed_log
from support.ssb_peers import CAP

LARGE = bytes(range(256)) * 1200
RECORDS = [*numbered(13), LARGE, *numbered(6, "late")]


def execute(node, statement, *values):
    with closing(sqlite3.connect(node._home.path / "logferry.db")) as db, db:
        return db.execute(statement, values).fetchall()


def flip(node, seq, at=-1, table="entries", where="1"):
    column = "entry" if table == "entries" else "data"
    place = f"arrival = (SELECT max(arrival) FROM entries WHERE seq = {seq} AND {where})"
    data = bytearray(execute(node, f"SELECT {column} FROM {table} WHERE {place}")[0][0])
    data[at] ^= 4
    execute(node, f"UPDATE {table} SET {column} = ? WHERE {place}", data)


def file_of(node):
    [path] = (node._home.path / "payloads").iterdir()
    return path


def payloads(node):
    return [record.payload for record in node.read("readings")]


def found(result):
    return [(item.seq, item.state) for item in result.damage]


def forks(*nodes):
    return [fork for node in nodes for fork in node.status()["forks"]]


@pytest.fixture
def pair(nodes):
    hub = nodes.serving("hub")
    device = nodes("device", join=hub.ticket)
    device.log("readings").extend(RECORDS)
    device.sync()
    return hub, device


@pytest.fixture
def alone(nodes):
    node = nodes("alone")
    node.log("readings").extend(RECORDS)
    return node


DAMAGE = {
    "first entry": (lambda node: flip(node, 1), [1]),
    "a link target, unreadable": (lambda node: flip(node, 4, 0), [4]),
    "author of the last entry": (lambda node: flip(node, 20, 5), [20]),
    "entry of a file": (lambda node: flip(node, 14, 60), [14]),
    "small payload": (lambda node: flip(node, 7, table="payloads"), [7]),
    "entry and payload": (lambda node: [flip(node, 20), flip(node, 20, table="payloads")], [20]),
    "lost payload": (lambda node: execute(node, "DELETE FROM payloads WHERE data = ?", RECORDS[2]), [3]),
    "changed file": (lambda node: file_of(node).write_bytes(LARGE[::-1]), [14]),
    "short file": (lambda node: file_of(node).write_bytes(LARGE[:9]), [14]),
    "lost file": (lambda node: file_of(node).unlink(), [14]),
    "lost rows": (
        lambda node: execute(node, "DELETE FROM entries WHERE seq IN (1, 2, 13, 19, 20)"),
        [1, 13, 19],
    ),
    "every entry": (lambda node: execute(node, "UPDATE entries SET entry = 'x'"), list(range(1, 21))),
    "heights": (lambda node: execute(node, "UPDATE logs SET height = 3, top = 99, ended = 1"), [None]),
    "head": (lambda node: execute(node, "UPDATE logs SET head = x'00'"), [None]),
    "size": (lambda node: execute(node, "UPDATE entries SET size = 1 WHERE seq = 2"), [2]),
    "counter": (lambda node: execute(node, "UPDATE counters SET value = 2"), [None]),
}


@pytest.mark.among_readers
def test_each_kind_of_damage_is_named_and_fetched_again(nodes, pair):
    hub, device = pair
    replica = nodes("replica", join=hub.ticket)
    replica.follow("readings")
    replica.sync()
    for node in (replica, device):
        for kind, (harm, places) in DAMAGE.items():
            harm(node)
            assert found(node.check()) == [(seq, "repaired") for seq in places], kind
            again = node.check()
            assert (again.entries, again.damage, payloads(node)) == (20, (), RECORDS), kind
            assert file_of(node).read_bytes() == LARGE
    assert device.log("readings").append("next") == 21
    assert (device.sync().sent, forks(hub, device, replica)) == (1, [])


def test_a_later_sync_or_import_completes_the_repair_and_the_lake_gets_it(pair, tmp_path):
    hub, device = pair
    device.bundle(tmp_path / "bundle")
    for deliver in (device.sync, lambda: hub.import_file(tmp_path / "bundle")):
        for seq, table in ((1, "entries"), (13, "entries"), (9, "payloads")):
            flip(hub, seq, table=table)
        assert found(hub.check()) == [(1, "remains"), (9, "remains"), (13, "remains")]
        assert hub.check().remaining == 3 and len(payloads(hub)) == 17
        hub.export(tmp_path / "lake")
        deliver()
        assert (hub.check().damage, payloads(hub), hub.export(tmp_path / "lake")) == ((), RECORDS, 3)


@pytest.mark.among_readers
def test_a_hole_that_no_peer_can_fill_does_not_stop_later_entries(nodes, pair):
    hub, device = pair
    tail = nodes("tail", join=hub.ticket)
    tail.follow("readings", tail=2)
    tail.sync()
    flip(tail, 13)
    tail._home.config = type(tail._home.config)(tail._home.config.network)  # it knows no peer now
    assert found(tail.check()) == [(13, "remains")]
    device.log("readings").append("next")
    device.sync()
    tail.sync(hub.ticket)
    assert payloads(tail)[-1] == b"next"


def test_a_sound_payload_outlives_its_damaged_entry(pair):
    hub, device = pair
    assert device.retain(hub=hub.id) == 20
    for seq in (5, 14):
        flip(hub, seq)
        flip(device, seq + 1)
    assert found(device.check()) == [(6, "repaired"), (15, "repaired")]
    assert hub.check().remaining == 2
    device.sync()
    assert (hub.check().damage, payloads(hub), payloads(device)) == ((), RECORDS, [])


def test_forgetting_erases_what_check_has_set_aside(alone):
    flip(alone, 15, 0, "payloads")
    file_of(alone).write_bytes(b"spoiled")
    assert alone.check().remaining == 2
    alone.forget("readings")
    assert b"ate 1" not in (alone._home.path / "logferry.db").read_bytes()
    assert (list((alone._home.path / "payloads").iterdir()), alone.check().damage) == ([], ())


def test_a_damaged_entry_is_no_fork(pair, tmp_path):
    hub, device = pair
    hub.bundle(tmp_path / "bundle")
    flip(device, 20)
    assert "damaged here" in device.import_file(tmp_path / "bundle").problems[0]
    with pytest.raises(HomeError, match=r"entry 20 of .* is damaged"):
        device.log("readings").append("on top of it")
    assert device.check().repaired == 1
    device.log("readings").append("next")
    flip(hub, 20)
    with pytest.raises(SyncError, match="entry 20 is damaged; run `logferry check`"):
        device.sync()
    assert forks(hub, device) == [] and [log["generation"] for log in device.status()["logs"]] == [0]


def test_own_entries_are_rebuilt_without_a_peer(alone):
    hashes = [record.hash for record in alone.read()]
    for seq, at in ((1, 0), (14, 70), (20, -1)):
        flip(alone, seq, at)
    assert found(alone.check()) == [(1, "repaired"), (14, "repaired"), (20, "repaired")]
    assert [record.hash for record in alone.read()] == hashes


def test_a_lost_position_is_never_signed_again(alone):
    execute(alone, "DELETE FROM entries WHERE seq > 18")
    for _ in range(2):
        with pytest.raises(HomeError, match="entry 20 of"):
            alone.log("readings").append("again")
        assert found(alone.check()) == [(19, "remains")]
    assert found(alone.check(accept_loss=True)) == [(19, "lost")]
    assert alone.log("readings").append("anew") == 1
    logs = [(log["topic"], log["generation"], log["latest"]) for log in alone.status()["logs"]]
    assert logs == [("checkpoints", 0, 1), ("readings", 0, 18), ("readings", 1, 1)]
    assert alone.check().damage == ()


def test_a_wrong_height_does_not_make_it_sign_again(alone):
    execute(alone, "UPDATE logs SET top = 7")
    with pytest.raises(HomeError, match="entry 8 of"):
        alone.log("readings").append("again")
    assert (alone.check().repaired, alone.log("readings").append("next")) == (1, 21)


def test_a_true_fork_is_no_damage_but_a_false_proof_is(nodes):
    node = nodes("node")
    with node._home.borrow() as store:
        for records in ([b"a", b"b", b"c"], [b"a", b"x"]):
            give(store, signed_log(records), records)
    assert (node.check().damage, len(forks(node))) == ((), 1)
    execute(node, "UPDATE forks SET second = first")
    assert (found(node.check()), forks(node)) == ([(2, "repaired")], [])


def test_well_signed_entries_that_do_not_link_are_named(nodes):
    node, records = nodes("node"), [b"a", b"b", b"c"]
    with node._home.borrow() as store:
        give(store, signed_log(records), records)
    execute(node, "UPDATE entries SET entry = ? WHERE seq = 3", signed_log([b"a", b"x", b"c"])[2].encoded)
    assert "does not link to entry 2" in node.check().damage[0].description


def test_provisional_entries_are_checked_too(nodes):
    node, records = nodes("node"), numbered(5)
    entries = signed_log(records)
    batch = Arrivals(
        LogName(entries[0].author, "readings"), list(map(Arrival, entries, records)), asked_for=True
    )
    with node._home.writing() as store:
        ingest(store, node._home.key.public, check_chain(batch), 0.0)
    flip(node, 3)
    assert node.status()["logs"][0]["provisional"] == 4
    assert (found(node.check()), node.status()["logs"][0]["provisional"]) == ([(3, "remains")], 0)


@pytest.mark.among_readers
def test_documents_are_repaired(nodes):
    hub = nodes.serving("hub")
    alice = nodes("alice", join=hub.ticket)
    schema = alice.define_schema("note", {"n": "int"})
    document = alice.create_document(schema, {"n": 0})
    for n in (1, 2, 3):
        document = alice.update_document(document.id, {"n": n})
    alice.sync()
    for seq, table in ((1, "entries"), (2, "payloads"), (4, "entries")):
        flip(alice, seq, table=table, where="log = (SELECT max(id) FROM logs)")
        assert (found(alice.check()), alice.document(document.id)) == ([(seq, "repaired")], document)
    flip(hub, 2)
    assert found(hub.check()) == [(2, "remains")]
    alice.sync()
    late = nodes("late", join=hub.ticket)
    late.follow(schema)
    late.sync()
    assert (hub.check().damage, late.document(document.id)) == ((), document)

    hub.close()
    flip(alice, 4)
    for _ in range(2):
        with pytest.raises(HomeError, match="damaged"):
            alice.update_document(document.id, {"n": 9})
        assert found(alice.check()) == [(4, "remains")]
    assert forks(alice) == []


def test_feeds_are_repaired(nodes):
    pub, node = nodes("pub", ssb="127.0.0.1:0", ssb_cap=CAP), nodes("node", ssb_cap=CAP)
    pub.follow(author=node.ssb_id)
    published = [node.publish({"type": "post", "n": n}) for n in range(5)]
    node.sync(pub.ssb_address)
    for seq, at in ((1, 0), (5, -30), (3, -30)):
        flip(node, seq, at)
        with suppress(SyncError):
            node.sync(pub.ssb_address)
        assert (found(node.check()), forks(node, pub)) == ([(seq, "remains")], [])
        with pytest.raises(HomeError, match=f"entry {seq} of"):
            node.publish({"type": "post"})
        assert found(node.check(pub.ssb_address)) == [(seq, "repaired")]
        assert ssb.ids_in(node, node.ssb_id) == published
    flip(pub, 2, -30)
    assert pub.check().remaining == 1
    published.append(node.publish({"type": "post"}))
    node.sync(pub.ssb_address)
    assert (ssb.ids_in(pub, node.ssb_id), pub.check().damage) == (published, ())


@pytest.mark.parametrize("statement", ["UPDATE logs SET topic = 'reodings'", "DELETE FROM logs"])
def test_a_log_that_has_lost_its_name_stops_all_signing(alone, statement):
    execute(alone, statement)
    assert found(alone.check()) == [(None, "remains")]
    assert execute(alone, "SELECT count(*) FROM entries") == [(20,)]
    with pytest.raises(InputError, match="recover"):
        alone.log("readings").append("again")


def test_the_command_names_damage_and_salvages_sqlites_own(tmp_path):
    cli = Cli(tmp_path / "home")
    with Node(cli.home) as node:
        node.log("readings").extend(RECORDS)
        flip(node, 2, table="payloads")
        [(page,)] = execute(node, "SELECT rootpage FROM sqlite_master WHERE name = 'entries_by_position'")
    assert "entry 2: its payload does not match its hash" in cli("check", expect=1).stdout
    with (cli.home / "logferry.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    done = cli("check", "--json", expect=1)
    assert "SQLite found it corrupt" in json.loads(done.stdout)["damage"][0]["description"]
    assert "salvaged; nothing was lost" in done.stderr
