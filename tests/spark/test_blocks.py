"""A hub's block, in the lake."""

import json
import os

import pytest

from logferry.formats import ranges, statements
from logferry.formats.statements import Block, Checkpoint, Unblock
from logferry.lake.erasures import Erasures
from logferry.lake.folder import Folder
from logferry.lake.inspection import Copy, State
from logferry.lake.logs import LogPath
from logferry.replica import blocks
from logferry.replica.blocks import Order, Pins
from logferry.spark import audit, read_stream, sql
from logferry.spark.audits import segments, verify
from logferry.spark.audits.outline import Outline
from logferry.spark.audits.plan import Planner
from logferry.spark.jobs import wire
from logferry.spark.tables import parquet
from logferry.spark.tables.trust import Choice
from logferry.spark.tables.versions import Version

from support.lakes import NOON_US, Hub, badly_signed
from support.logs import key_of, numbered, signed_log
from support.p2panda import Replica
from support.spark import all_tables, rows_in, sunk
from support.ssb import feed
from support.statements import (
    document_head,
    feed_head,
    head,
    hex_of,
    publish_documents,
    publish_feed,
    state,
)

ALICE = key_of("alice").public


def orders(hub, *said, is_own_copy=True):
    return [
        Order(hex_of(hub), 0, seq, statements.encode(each).decode(), is_own_copy)
        for seq, each in enumerate(said, 1)
    ]


def block(name, time_us=0, *heads):
    return Block(time_us, key_of(name).public, heads)


def pinned(*logs, trusted=None):
    """The hub and time of the block that pins each key."""
    names = {hex_of(name): name for name in ("alice", "bob", "north", "south")}
    in_force = blocks.in_force(
        [order for log in logs for order in log], trusted and set(map(hex_of, trusted))
    )
    return {names[key]: (names[hub], each.time_us) for key, (hub, each) in Pins(in_force).blocks.items()}


def test_the_earliest_standing_block_pins_a_key():
    north, south = orders("north", block("alice", 1), block("alice", 9)), orders("south", block("alice", 5))
    assert pinned(south, north) == {"alice": ("north", 1)}
    assert pinned(south, north, trusted=["south"]) == {"alice": ("south", 5)}
    lifted = orders("north", block("alice", 1), Unblock(2, ALICE))
    assert (pinned(lifted), pinned(lifted, south)) == ({}, {"alice": ("south", 5)})
    assert pinned(north, orders("south", Unblock(3, ALICE))) == {"alice": ("north", 1)}
    assert pinned(orders("north", block("alice", 1), Unblock(2, ALICE), block("alice", 3))) == {
        "alice": ("north", 3)
    }
    assert pinned(orders("north", block("north"))) == {}


@pytest.mark.parametrize(
    ("clock", "held", "winner"),
    [(9, 3, "north"), (9, 1, "north"), (1, 3, "north"), (1, 2, "north"), (1, 1, "south")],
)
def test_a_wrong_clock_lets_in_no_more_than_the_block_that_was_published_first(tmp_path, clock, held, winner):
    log, lake = signed_log(numbered(3)), Folder(tmp_path)
    hubs = {name: Hub(tmp_path, name) for name in ("north", "south")}
    for moment, (name, time_us, seq) in enumerate([("north", 5, 2), ("south", clock, held)], 1):
        state(hubs[name], name, [block("alice", time_us, head(log[seq - 1]))])
        os.utime(tmp_path / hubs[name].manifests[-1], (moment, moment))
    last = Version()
    for _ in range(2):  # the second time from scratch, in a copy whose files are dated the other way round
        last = Version(
            inventory=Planner(None, lake, lake, last, {}, Erasures(), Choice()).plan(True).inventory
        )
        assert [order.hub for order in last.inventory.blocks] == [hubs[winner].id]
        os.utime(tmp_path / hubs["north"].manifests[-1], (3, 3))


def test_a_stolen_hub_keeps_only_the_orders_that_it_gave_before():
    (first,) = signed_log([b""], author="south", topic=statements.TOPIC)
    north = orders("north", block("south", 5, head(first, statements.TOPIC)))
    south = orders("south", block("alice", 1), Unblock(6, ALICE), block("bob", 7))
    assert pinned(north, south) == {"south": ("north", 5), "alice": ("south", 1)}
    rewritten = orders("south", block("bob", 1), is_own_copy=False)
    assert pinned(north, rewritten) == {"south": ("north", 5)}
    retort = orders("south", block("north", 1))
    assert pinned(north, retort).keys() == {"north", "south"}
    assert pinned(north, retort, trusted=["north"]) == {"south": ("north", 5)}


@pytest.mark.parametrize("held_bytes", [0, 1 << 24])
def test_a_long_log_is_walked_down_from_its_pin(tmp_path, monkeypatch, held_bytes):
    monkeypatch.setattr(verify, "HELD_BYTES", held_bytes)
    monkeypatch.setattr(segments, "PIECE_BYTES", 1000)
    payloads = numbered(1100)
    others = payloads[:1] + numbered(1050, "stolen")
    true, false = signed_log(payloads), signed_log(others)
    log, pins = (
        LogPath("readings", ALICE.hex(), 0),
        Pins(orders("north", block("alice", 0, head(true[1089])))),
    )
    reader = segments.Reader(None, None, segments.Routing(8, {}), None, None, {}, set(pins.blocks))
    copies = [zip(true[:500], payloads, strict=False), zip(true[510:], payloads[510:], strict=True)]
    pieces = [
        piece
        for pairs in (*copies, zip(false, others, strict=True))
        for piece in reader._pieces(
            log, [Copy(entry, 0, State.INLINE, p, "hub") for entry, p in pairs], "file"
        )
    ]
    assert len({piece.task for piece in pieces}) == 1
    pieces.sort(key=lambda piece: (piece.chunk, piece.offset))
    outline, verifier = Outline(), verify.Verifier(Folder(tmp_path), None, pins)
    for name, _, note in wire.rows_in(verifier(wire.batched(pieces, wire.PIECES, "data"))):
        if name:
            outline.merge(Outline.decode(note))
    outline.settle()

    reached = {1090}
    for entry in reversed(true[:500] + true[510:]):
        reached |= entry.links().keys() if entry.seq in reached else set()
    reached -= set(range(501, 511))
    assert len(reached) > 1000 and outline.held == ranges.of(reached) and outline.fork is None
    (file,) = tmp_path.glob("entries/*/*/*")
    written = parquet.read_table(Folder(tmp_path), str(file.relative_to(tmp_path)))["payload"].to_pylist()
    assert sorted(written) == sorted(payloads[seq - 1] for seq in reached)


def test_the_pinned_history_stays_whichever_comes_first_and_an_unblock_undoes_it(spark, tmp_path):
    lake = tmp_path / "lake"
    north, south = Hub(lake, "north"), Hub(lake, "south")
    payloads = [b'{"n": %d}' % n for n in range(1, 7)] + [b'{"stolen": 7}']
    others = payloads[:1] + [b'{"stolen": %d}' % n for n in range(2, 10)]
    true, false, bob = signed_log(payloads), signed_log(others), signed_log(payloads[:3], author="bob")
    bobs_rival = signed_log(others[:2], author="bob")
    messages = feed("alice", 3)
    writer, thief = Replica(), Replica()
    writer.key = thief.key = key_of("alice")
    schema = writer.define()
    document = writer.create(schema, title="true", n=1)
    for record in writer.records():
        thief.add(record)
    writer.update(document, n=2)
    thief.update(document, title="stolen")
    thief.create(schema, title="stolen", n=3)

    def verdict(**flags):
        report = audit(spark, lake, **flags)
        return report, {(f.kind, f.topic, f.seq, f.last_seq) for f in report.findings}

    def served():
        return [row["payload"] for row in rows_in(lake / "tables", "entries")]

    # Bob's fork comes before his block, which overtakes his head. Alice's fork comes after hers.
    north.publish(true[:6] + bob[:2], payloads[:6] + payloads[:2])
    south.publish(bobs_rival, others[:2])
    publish_feed(north, messages)
    publish_documents(north, writer.records())
    said = [Checkpoint(NOON_US, (head(true[5]),))]
    heads = [head(true[5]), head(state(north, "alice", said)[0], "checkpoints"), feed_head(messages[2])]
    heads += [document_head(log[-1]) for log in writer.logs.values()]
    given = [block("alice", 1, *heads)]
    state(north, "north", given)
    report, found = verdict()
    assert (found, report.blocked) == ({("fork", "readings", 2, None)}, {ALICE.hex(): north.id})

    given.append(block("bob", 2, head(bob[2])))
    state(south, "north", given, skip=1)  # relayed
    report, found = verdict()
    assert found == {("blocked", "readings", 1, 2), ("gap", "readings", 3, 3)}
    assert hex_of("bob") in report.rebuilt_because
    north.publish(bob[2:], payloads[2:3])
    assert verdict()[1] == {("blocked", "readings", 2, 2)}
    history = sorted(served())

    south.publish(false, others)
    south.publish(true[3:], payloads[3:])
    south.publish([badly_signed(true[6])], payloads[6:])
    south.publish(signed_log([b"stolen"], topic="loot"), [b"stolen"], topic="loot")
    publish_feed(south, feed("alice", [{"type": "stolen"}] * 4, after=messages[0]))
    publish_documents(south, thief.records())
    state(south, "alice", [*said, Unblock(3, ALICE), block("north"), Checkpoint(NOON_US + 1, ())])
    report, found = verdict()
    assert report.rebuilt_because is None and sorted(served()) == history
    assert found == {
        ("blocked", "readings", 2, 2),
        ("blocked", "readings", 2, 9),
        ("blocked", "loot", 1, 1),
        ("blocked", "checkpoints", 2, 4),
        ("blocked", "ssb_messages", 2, 5),
        ("blocked", "documents", 2, 2),
        ("blocked", "documents", 1, 1),
        ("forged", "readings", 7, 7),
    }
    assert audit(spark, lake, full=True, tables=tmp_path / "full").findings == report.findings
    assert all_tables(tmp_path / "full") == all_tables(lake / "tables")
    logs = {
        (r["topic"], r["height"], r["complete"], r["forked_at"]) for r in rows_in(lake / "tables", "logs")
    }
    assert logs == {
        (topic, height, True, None)
        for topic, height in [
            ("readings", 6),
            ("readings", 3),
            ("ssb_messages", 3),
            ("documents", 1),
            ("documents", 2),
            ("checkpoints", 1),
            ("checkpoints", 2),
        ]
    }
    assert len(history) == 6 + 3 + 3 + 1 + 2 + 5 and not any(b"stolen" in payload for payload in history)
    (row,) = sql(spark, lake, f"SELECT * FROM documents WHERE schema_id = '{schema.id}'").collect()
    assert json.loads(row.fields_json) == {"title": "true", "n": 2}
    (roster := tmp_path / "fleet.csv").write_text(f"key,name\n{ALICE.hex()},pier")
    streamed = sunk(read_stream(spark, lake, "readings", roster=roster), tmp_path / "stream")
    assert sorted(row.seq for row in streamed if row.author_name == "pier") == [1, 2, 3, 4, 5, 6]
    assert sorted(row.data.asDict()["n"] for row in streamed) == [1, 1, 2, 2, 3, 3, 4, 5, 6]

    state(north, "north", [*given, Unblock(4, ALICE)], skip=2)
    report, found = verdict()
    assert {(topic, seq) for kind, topic, seq, _ in found if kind == "fork"} == {
        ("readings", 2),
        ("ssb_messages", 2),
        ("documents", 2),
    }
    assert b"stolen" in served() and list(report.blocked) == [hex_of("bob")]
    assert "shrunk" not in {finding.kind for finding in report.findings}
