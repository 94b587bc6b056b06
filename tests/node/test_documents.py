"""p2panda's documents through `Node`, files and real sockets."""

import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

from logferry import AsyncNode, InputError, Node, UsageError
from logferry.bundles import cargo
from logferry.formats.p2panda import edits, entries, operations, records
from logferry.node.ops import documents
from logferry.store import Store

from support.commands import Cli, eventually, json_lines
from support.p2panda import Replica, expected_fields, line_of, vectors

NOTE = {"title": "str", "n": "int"}


@pytest.fixture
def node(tmp_path):
    with ExitStack() as stack:
        yield lambda name="alice", **options: stack.enter_context(Node(tmp_path / name, **options))


@pytest.fixture
def load(tmp_path):
    def load(into, lines):
        (path := tmp_path / "lines.jsonl").write_text("".join(f"{line}\n" for line in lines), newline="")
        return into.import_file(path, format="p2panda")

    return load


def counts(result):
    return result.stored, result.duplicate, result.invalid


def assert_has_the_public_documents(holder):
    for row in vectors("documents"):
        document = holder.document(row["document_id"])
        assert (document.view_id, document.deleted) == ("_".join(row["view_id"]), row["deleted"])
        assert (document.schema_id, document.fields) == (row["schema_id"], expected_fields(row))


def test_a_document_is_created_updated_listed_and_deleted(node):
    alice = node()
    notes = alice.define_schema("note", NOTE)
    one, two = (alice.create_document(notes, {"title": title, "n": 0}) for title in "ab")
    updated = alice.update_document(one.id.upper(), {"n": 5})
    assert updated == alice.document(one.id) and updated.fields == {"title": "a", "n": 5}
    assert one.view_id == one.id != updated.view_id
    gone = alice.delete_document(two.id)
    assert (gone.deleted, gone.fields) == (True, {})
    assert list(alice.documents(notes)) == [updated]
    assert list(alice.documents(notes, deleted=True)) == sorted([updated, gone], key=lambda each: each.id)
    assert alice.document("0020" + "00" * 32) is None
    assert [follow["topic"] for follow in alice.status()["follows"]] == [notes]


def test_an_edit_does_not_read_the_whole_history_again(node, monkeypatch):
    alice = node()
    note = alice.create_document(alice.define_schema("note", NOTE), {"title": "", "n": 0})
    for n in range(100):
        alice.update_document(note.id, {"n": n})
    alice.document(note.id)
    decoded, decode = [], records.decode
    monkeypatch.setattr(records, "decode", lambda *both: decoded.append(both) or decode(*both))
    assert alice.update_document(note.id, {"title": "new"}) == alice.document(note.id)
    assert len(decoded) < 10


@pytest.mark.parametrize("seed", range(4))
def test_a_kept_view_equals_a_fresh_one_through_merges_rollbacks_and_forks(node, load, seed):
    chance, holder, first = random.Random(seed), node(), Replica("first")
    note = first.create(first.define(), title="", n=0)
    for n in range(32):  # the view of a shorter history is not kept
        first.update(note, n=n)
    writers = [first, Replica("second", first.records()), Replica("first", first.records())]
    for step in range(24):
        writer = chance.choice(writers[: 2 if step < 20 else 3])  # the last forks the first's log
        for record in chance.choice(writers[:2]).records() if step < 20 and chance.random() < 0.7 else ():
            writer.add(record)
        writer.update(note, **chance.choice([{"n": step}, {"title": str(step)}]))
        load(holder, map(line_of, writer.records()))
        with suppress(KeyError), holder._home.writing() as store:
            if view := store.documents.view(note):
                documents._publish(
                    holder._home, store, edits.update(first.schema(view.schema_id), view, {"n": -1})
                )
                store.documents.view(note)
            raise KeyError
        with holder._home.writing() as store, closing(Store(store.home)) as fresh:
            assert store.documents.view(note) == fresh.documents.view(note)


def test_relations_are_written_and_read_as_text(node):
    alice = node()
    notes = alice.define_schema("note", NOTE)
    note = alice.create_document(notes, {"title": "", "n": 0})
    kinds = ["relation", "relation_list", "pinned_relation", "pinned_relation_list"]
    links = alice.define_schema("link", {kind: f"{kind}({notes})" for kind in kinds} | {"raw": "bytes"})
    tips = f"0020{'01' * 32}_0020{'02' * 32}"
    fields = dict(zip(kinds, [note.id, [note.id] * 2, tips, [note.view_id, tips]], strict=True))
    fields["raw"] = bytes.fromhex(note.id)
    assert alice.create_document(links, fields).fields == fields


def test_mistakes_are_named_and_write_nothing(node):
    alice = node()
    notes = alice.define_schema("note", NOTE)
    note = alice.create_document(notes, {"title": "", "n": 0})
    gone = alice.delete_document(alice.create_document(notes, note.fields).id)
    before = alice.status()
    for error, text, call in [
        (UsageError, "not a field type", lambda: alice.define_schema("bad", {"a": "text"})),
        (UsageError, "n is missing", lambda: alice.create_document(notes, {"title": ""})),
        (UsageError, "not of the type int", lambda: alice.update_document(note.id, {"n": "1"})),
        (UsageError, "at least one field", lambda: alice.update_document(note.id, None)),
        (UsageError, "is deleted", lambda: alice.update_document(gone.id, {"n": 1})),
        (UsageError, "68 hex digits", lambda: alice.document("abc")),
        (UsageError, "followed by a view id", lambda: alice.follow(notes[:-1])),
        (UsageError, "followed whole", lambda: alice.follow(notes, tail=1)),
        (UsageError, "topics only", lambda: alice.forget(notes)),
        (UsageError, "topics only", lambda: alice.prove(notes, 1, "unused")),
        (InputError, "holds no document", lambda: alice.delete_document("0020" + "00" * 32)),
        (InputError, "follow it and sync", lambda: alice.create_document("xx_0020" + "00" * 32, {"a": 1})),
    ]:
        with pytest.raises(error, match=text):
            call()
    assert alice.status() == before


def test_the_async_node_does_the_same_past_one_page(tmp_path):
    async def main():
        async with AsyncNode(tmp_path) as alice:
            notes = await alice.define_schema("note", NOTE)
            made = [await alice.create_document(notes, {"title": "", "n": n}) for n in range(260)]
            await alice.delete_document(made[0].id)
            assert await alice.update_document(made[1].id, {"n": 260}) == await alice.document(made[1].id)
            return sorted([document.fields["n"] async for document in alice.documents(notes)])

    assert asyncio.run(main()) == list(range(2, 261))


@pytest.mark.parametrize("order", [list, reversed, lambda rows: random.Random(1).sample(rows, len(rows))])
def test_the_public_entries_are_imported_in_any_order(node, load, order, monkeypatch):
    monkeypatch.setattr(cargo, "TRANSACTION_BYTES", 20_000)
    alice, lines = node(), [json.dumps(row) for row in order(vectors("entries"))]
    assert counts(load(alice, lines + lines[:3])) == (64, 3, 0)
    assert_has_the_public_documents(alice)
    assert (alice.status()["entries"], len(alice.status()["logs"])) == (64, 34)


def test_no_invalid_public_row_is_stored_and_the_fork_is_kept(node, load):
    for number, row in enumerate(vectors("invalid"), 1):
        with node(str(number)) as alice:
            result = load(alice, map(json.dumps, [*vectors("entries"), row]))
            assert counts(result) == (64, 0, 1) and result.problems[0].startswith("line 65: ")
            assert len(result.forks) == len(alice.status()["forks"]) == (number == 21)


def test_a_file_as_users_save_it_is_read_and_bad_lines_are_named(node, load):
    source = Replica()
    source.create(source.define(), title="", n=0)
    lines = [line_of(record) for record in source.records()]
    shouted = json.dumps({key: text.upper() for key, text in json.loads(lines[1]).items()})
    saved = [f"\ufeff{lines[0]}\r", " \r", shouted, "[1]", '{"entry": "zz"}', lines[2][:40], *lines[2:], ""]
    result = load(node(), saved)
    assert counts(result) == (4, 0, 3)
    assert [problem[:22] for problem in result.problems] == [
        "line 4: it is not a JS",
        "line 5: its `entry` is",
        "line 6: it is not one ",
    ]


def test_old_line_ends_are_read_and_a_line_past_the_limit_costs_only_itself(node, load, monkeypatch):
    monkeypatch.setattr("logferry.bundles.p2panda_lines.MAX_LINE_CHARS", 1000)
    source = Replica()
    source.define()
    result = load(node(), [" " * 3500 + "x", "\r".join(map(line_of, source.records())), "?"])
    assert counts(result) == (3, 0, 2)
    assert [problem[:18] for problem in result.problems] == ["line 1: it is long", "line 5: it is not "]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b" \n", "is empty"), (b"[\n{}\n]", "JSON array"), ("{}".encode("utf-16"), "UTF-16")],
)
def test_another_kind_of_file_is_refused_by_name(node, tmp_path, content, cause):
    (path := tmp_path / "other").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        node().import_file(path, format="p2panda")


def test_log_ids_use_all_64_bits_and_stay_apart_from_native_logs(node, load):
    source = Replica()
    schema = source.define()
    payload = operations.encode(edits.create(schema, {"title": "", "n": 0}))
    log_ids = [2**63 - 1, 2**63, 2**64 - 1]
    made = [records.decode(entries.sign(source.key, n, 1, None, payload).encoded, payload) for n in log_ids]
    hub = node("hub", listen="127.0.0.1:0")
    assert counts(load(hub, map(line_of, source.records() + made))) == (6, 0, 0)
    bob = node("bob", join=hub.invite(reader=True))
    bob.follow(everything=True)
    assert bob.sync().received == 6
    assert [log["log_id"] for log in bob.status()["logs"] if log["topic"] == schema.id] == log_ids
    assert not list(bob.read())


def test_a_bundle_carries_documents_their_definitions_and_forks(node, load, tmp_path):
    alice, bob, carol = node(), node("bob"), node("carol")
    load(alice, map(json.dumps, [*vectors("entries"), vectors("invalid")[-1]]))
    notes = alice.define_schema("note", NOTE)
    large = alice.create_document(notes, {"title": "x" * 1_000_000, "n": 0})
    alice.log("readings").append({"n": 1})
    written = alice.bundle(tmp_path / "all")
    assert (written.entries, written.forks) == (alice.status()["entries"], 1)
    assert bob.import_file(tmp_path / "all").forks
    assert [bob.status()[key] for key in ("logs", "forks")] == [
        alice.status()[key] for key in ("logs", "forks")
    ]
    alice.bundle(tmp_path / "some", topics=notes)
    assert not carol.import_file(tmp_path / "some").problems
    assert carol.document(large.id) == large and carol.update_document(large.id, {"n": 1})
    assert not list(carol.read())


def test_three_nodes_edit_apart_and_push_at_once_over_sockets(node):
    hub = node("hub", listen="127.0.0.1:0")
    editors = [node(name, join=hub.invite(reader=True)) for name in ("alice", "bob", "carol")]
    notes = editors[0].define_schema("note", NOTE)
    note = editors[0].create_document(notes, {"title": "", "n": 0})
    assert editors[0].sync().undelivered == (notes,)

    with Node(editors[0]._home.path, listen="127.0.0.1:0") as served:
        for editor in editors[1:]:
            editor.follow(notes)
            assert editor.sync(served.invite(reader=True)).received == 4
    tips = [editor.update_document(note.id, {"n": n}).view_id for n, editor in enumerate(editors)]
    hub.follow(notes)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(Node.sync, editors))
    assert sum(result.sent for result in results) == hub.status()["entries"] == 7
    for editor in editors:
        editor.sync()
        assert editor.document(note.id).view_id == "_".join(sorted(tips))
        assert editor.document(note.id).fields["n"] == tips.index(max(tips))

    editors[1].connect(hub.invite(reader=True))
    hub.delete_document(note.id)
    eventually(lambda: editors[1].document(note.id).deleted)


def test_the_commands_import_follow_sync_and_print_documents(tmp_path):
    source = Replica()
    document_id = source.create(schema := source.define(title="str", raw="bytes"), title="é", raw=b"\xff")
    (path := tmp_path / "lines.jsonl").write_text("\n".join([*map(line_of, source.records()), "?"]))
    alice, bob = Cli(tmp_path / "alice"), Cli(tmp_path / "bob")
    Node(alice.home).close()
    result = alice.json("import", path, "--format", "p2panda", expect=1)
    assert (result["stored"], result["duplicate"], result["invalid"]) == (4, 0, 1)
    with Node(alice.home, listen="127.0.0.1:0") as served:
        Node(bob.home, join=served.invite(reader=True)).close()
        bob("follow", schema.id)
        assert bob.json("sync")["received"] == 4
    [printed] = json_lines(bob("cat", schema.id).stdout)
    assert (printed["id"], printed["fields"]) == (document_id.hex(), {"raw": "/w==", "title": "é"})
    assert "left out" in bob("cat").stderr
    assert "(p2panda log 3)" in bob("status").stdout
    assert bob.json("unfollow", schema.id) == {"unfollowed": True}
