"""p2panda's logs over real links and stores."""

from contextlib import contextmanager
from itertools import permutations

import pytest

from logferry import InputError
from logferry.formats.p2panda import records
from logferry.formats.scopes import EVERYTHING, Follow, Scope
from logferry.mesh import messages
from logferry.mesh.intake import MAX_UNCOMMITTED_BYTES
from logferry.node import ops
from logferry.node.ops import documents
from logferry.protocols.p2panda import messages as p2panda_messages
from logferry.replica import Verdict, ingest, p2panda

from support.p2panda import Replica, record_of, vectors
from support.wires import Wires


class Editor:
    """A peer of the wires, as the home that `node.documents` works on."""

    def __init__(self, peer):
        self.peer, self.key, self.store = peer, peer.key, peer.store

    @contextmanager
    def writing(self):
        with self.store.transaction():
            yield self.store

    reading = writing

    def define(self, name="note"):
        return documents.define_schema(self, name, {"title": "str", "n": "int"}, "")

    def create(self, schema_id, title="first"):
        return documents.create(self, schema_id, {"title": title, "n": 0}).id

    def update(self, document_id, **fields):
        return documents.change(self, document_id, fields)

    def view(self, document_id):
        return documents.read(self, document_id)

    def put(self, some, forged=False):
        batch = p2panda.Arrivals(some, asked_for=True)
        with self.writing():
            outcomes = ingest(self.store, b"", p2panda.Checked(batch) if forged else p2panda.check(batch), 0)
        assert {outcome.verdict for outcome in outcomes} == {Verdict.STORED}

    def logs(self):
        return {log.name: (log.served_height, log.fork) for log in self.store.p2panda.within(EVERYTHING)}


def follow_schema(home, schema_id):
    ops.follow.follow(home, schema_id, None, False, None, None, None)


@pytest.fixture
def editor(peer):
    def make(name, *schema_ids, follow=None, **options):
        made = Editor(peer(name, follow=follow, **options))
        for schema_id in schema_ids:
            follow_schema(made, schema_id)
        return made

    return make


@pytest.fixture
def said(monkeypatch):
    """Every message on stream 2, either way."""
    sent, encode = [], messages.encode
    monkeypatch.setattr(
        messages, "encode", lambda message, *packer: encode(sent.append(message) or message, *packer)
    )
    return sent


def carried(said, kind=object):
    return [m.message for m in said if isinstance(m, messages.Carried) and isinstance(m.message, kind)]


def sync(wires, dialler, listener, **options):
    report = wires.sync(dialler.peer, listener.peer, **options)
    assert report.is_complete, report.problems
    return report


@pytest.mark.parametrize("reconciles", [True, False])
def test_the_public_entries_cross_a_link_with_their_definitions(editor, wires, said, reconciles):
    rows = vectors("entries")
    full = editor("full")
    full.put([record_of(row) for row in rows])
    empty = editor("empty", *{name.topic for name in full.logs() if "_0020" in name.topic})
    report = sync(wires, empty, full, reconciles=reconciles)
    assert (report.received, report.sent) == (len(rows), 0)
    assert empty.logs() == full.logs()
    assert bool(carried(said, p2panda_messages.Have)) != reconciles
    schemas = [
        records.decode(m.entry, m.operation).operation.schema_id
        for m in carried(said, p2panda_messages.Entry)
    ]
    assert schemas == sorted(schemas, key=lambda schema_id: "_0020" in schema_id)

    said.clear()
    assert sync(wires, full, empty, reconciles=reconciles).sent == 0
    assert not carried(said, p2panda_messages.Entry)


@pytest.mark.parametrize("meetings", list(permutations([(0, 1), (1, 2), (2, 0)])), ids=str)
def test_three_nodes_edit_apart_and_meet_in_any_order(editor, meetings):
    wires = Wires(str(meetings))
    alice = editor("alice")
    document = alice.create(schema_id := alice.define())
    nodes = [alice, editor("bob", schema_id), editor("carol", schema_id)]
    for node in nodes[1:]:
        sync(wires, node, alice)
    edits = {}
    for number, node in enumerate(nodes):
        first = node.update(document, title=f"by {number}").view_id
        edits[first] = number, node.update(document, n=number).view_id
    for one, other in meetings:
        sync(wires, nodes[one], nodes[other])
    winner = edits[max(edits)][0]
    for node in nodes:
        assert node.view(document).fields == {"title": f"by {winner}", "n": winner}
        assert node.view(document).view_id == "_".join(sorted(tip for _, tip in edits.values()))


def test_three_peers_push_one_new_log_at_once(editor, wires):
    author = editor("author")
    document = author.create(schema_id := author.define())
    for n in range(30):
        author.update(document, n=n)
    pushers, hub = [editor(name, schema_id) for name in "abc"], editor("hub", schema_id)
    for pusher in pushers:
        sync(wires, pusher, author)
    pairs = [wires.connect(pusher.peer, hub.peer) for pusher in pushers]
    hub.peer.disk_is_paused = True
    wires.run()
    assert not any(near.link.is_closed or near.link.report.sent for near, _ in pairs)
    hub.peer.disk_is_paused = False
    wires.run()
    for link in (end.link for pair in pairs for end in pair):
        assert link.report.is_complete and not link.failure and not link.warnings
    assert sum(near.link.report.sent for near, _ in pairs) == hub.store.entries.count_after(0) == 34
    assert hub.view(document) == author.view(document)


def test_only_followed_schemas_move_unless_everything_is_followed(editor, wires):
    alice = editor("alice")
    wanted, other = alice.define("wanted"), alice.define("other")
    kept, left = alice.create(wanted), alice.create(other)
    bob, hub, mirror = (
        editor("bob", wanted),
        *(editor(name, follow=Follow(EVERYTHING)) for name in ("hub", "mirror")),
    )
    sync(wires, alice, bob)
    sync(wires, alice, hub)
    sync(wires, mirror, hub)
    assert bob.view(kept) == alice.view(kept) and bob.view(left) is None
    assert hub.logs() == mirror.logs() == alice.logs()


@pytest.mark.parametrize("is_live", [True, False])
def test_a_peer_without_schemas_hears_nothing_of_them(editor, wires, said, is_live):
    hub, device = editor("hub", follow=Follow(EVERYTHING)), editor("alice")
    hub.create(hub.define())
    wires.connect(editor("idle").peer, hub.peer)
    wires.run()
    device.peer.append([b"x"])
    wires.connect(device.peer, hub.peer, is_live=is_live)
    wires.run()
    assert hub.peer.payloads() == {1: b"x"}
    assert said and not carried(said)


def test_live_links_relay_edits_and_follow_changes_of_interest(editor, wires):
    alice, hub, bob = editor("alice"), editor("hub", follow=Follow(EVERYTHING)), editor("bob")
    ends = [
        *wires.connect(alice.peer, hub.peer, is_live=True),
        *wires.connect(hub.peer, bob.peer, is_live=True),
    ]
    wires.run()
    document = alice.create(schema_id := alice.define())
    wires.run()
    assert hub.view(document) and not bob.view(document)
    follow_schema(bob, schema_id)
    wires.wait(300)
    bob.update(document, n=1)
    second = alice.create(alice.define("second"))
    wires.run()
    assert alice.view(document).fields["n"] == 1 and hub.view(second)
    ops.follow.unfollow(bob, schema_id, None, False)
    wires.run()
    alice.update(document, n=2)
    wires.wait(300)
    assert bob.view(document).fields["n"] == 1
    follow_schema(bob, schema_id)
    wires.run()
    assert bob.view(document).fields["n"] == 2
    assert [(end.link.failure, end.link.warnings) for end in ends] == [(None, [])] * 4


def test_a_slow_disk_slows_the_sender_of_the_largest_operations(editor):
    wires, alice = Wires(), editor("alice")
    document = alice.create(schema_id := alice.define())
    for letter in "abcdefgh":
        alice.update(document, title=letter * ((1 << 20) - 500))
    hub = editor("hub", schema_id)
    hub.peer.disk_is_paused = True
    near, _ = wires.connect(alice.peer, hub.peer)
    wires.wait(100)
    assert MAX_UNCOMMITTED_BYTES < near.link.report.bytes_out < MAX_UNCOMMITTED_BYTES + (2 << 20)
    hub.peer.disk_is_paused = False
    wires.run()
    assert near.link.report.is_complete and near.link.report.sent == 12
    assert hub.view(document) == alice.view(document)


def test_a_large_entry_on_a_slow_line_is_not_taken_for_silence(editor):
    wires, alice = Wires(), editor("alice")
    document = alice.create(schema_id := alice.define(), "x" * 900_000)
    hub = editor("hub", schema_id)
    near, far = wires.connect(alice.peer, hub.peer)
    while not near.link.is_closed:
        far.allowance = 70_000
        wires.wait(12)
    assert wires.now > 120 and near.link.report.is_complete and hub.view(document)


@pytest.mark.parametrize("lengths", [(1, 1), (2, 9), (9, 2)], ids=str)
def test_a_fork_reaches_every_node_and_leaves_one_view(editor, wires, said, lengths):
    alice = editor("alice")
    document = alice.create(schema_id := alice.define())
    before = alice.update(document, n=1)
    twin, late = editor("twin", schema_id, key="alice"), editor("late", schema_id)
    sync(wires, twin, alice)
    for node, length in zip((alice, twin), lengths, strict=True):
        for n in range(length):
            node.update(document, title=f"{length} {n} {node is twin}")
    for _ in range(3):
        sync(wires, alice, twin)
    assert list(sync(wires, late, twin).forks.values()) == [3]
    assert alice.view(document) == twin.view(document) == late.view(document) == before
    said.clear()
    sync(wires, late, alice)
    assert not carried(said, p2panda_messages.Entry)


def test_an_edit_built_on_a_withheld_branch_counts_nowhere(editor, wires):
    alice = editor("alice")
    document = alice.create(schema_id := alice.define())
    before = alice.view(document)
    twin, bob, late = (
        editor("twin", schema_id, key="alice"),
        editor("bob", schema_id),
        editor("late", schema_id),
    )
    sync(wires, twin, alice)
    twin.update(document, n=-1)
    for n in range(3):
        alice.update(document, n=n)
    sync(wires, bob, alice)
    bob.update(document, title="on a branch")
    for node in (twin, twin, twin, late):
        wires.sync(bob.peer, node.peer)
    sync(wires, late, bob)
    with pytest.raises(InputError, match="can no longer edit"):  # no other node could accept it
        bob.update(document, title="after the branch")
    assert bob.view(document) == twin.view(document) == late.view(document) == before


def test_a_forged_entry_closes_the_link(editor, wires):
    source = Replica()
    source.create(schema := source.define(), title="", n=0)
    *sound, last = source.records()
    liar, bob = editor("liar"), editor("bob", schema.id)
    liar.put([*sound, records.decode(last.entry.encoded[:-64] + bytes(64), last.payload)], forged=True)
    near, _ = wires.connect(bob.peer, liar.peer)
    wires.run()
    assert "signature is wrong" in near.link.failure and not near.link.report.is_complete
    assert not list(bob.store.p2panda.within(Scope(schema.id)))


def test_the_index_is_brought_up_to_date_and_not_built_again(editor, wires, monkeypatch):
    alice = editor("alice")
    schema_id = alice.define()
    ids = [alice.create(schema_id, str(n)) for n in range(100)]
    hub = editor("hub", schema_id)
    whole = sync(wires, alice, hub).bytes_out
    sync(wires, alice, hub)
    monkeypatch.delattr(type(hub.store.p2panda), "of_topic")
    alice.update(ids[7], n=1)
    report = sync(wires, alice, hub)
    assert report.sent == 1 and report.bytes_out < whole / 10
