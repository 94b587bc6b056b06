import random
from itertools import combinations

import pytest

from logferry.errors import Violation
from logferry.protocols.ebt import Note, Tree, decode_note, encode_note
from logferry.protocols.ebt import tree as tree_module

from support.broadcast import Network

SEND, HINT = True, False


def tree_with(peers="a", *, held=0, **saved):
    """We are the server, we follow "feed", and our opening notes have gone."""
    tree = Tree("us")
    tree.request("feed", True, 0)
    tree.appended("feed", held, 0)
    for peer in peers:
        tree.connect(peer, 0, is_client=False, saved_clock=saved)
        tree.take_notes(peer)
    return tree


def say(tree, peer, seq, receive=HINT, now=0):
    tree.receive_notes(peer, {"feed": None if seq is None else Note(seq, receive)}, now)
    return tree.take_notes(peer)


@pytest.mark.parametrize(
    ("number", "note"),
    [(-1, None), (0, (0, SEND)), (1, (0, HINT)), (2, (1, SEND)), (3, (1, HINT)), (123, (61, HINT))],
)
def test_note_numbers(number, note):
    assert decode_note(number) == note
    assert encode_note(note and Note(*note)) == number
    assert decode_note(-7) is None


def test_the_server_speaks_first_even_with_nothing_to_say():
    client, server = Tree("client"), Tree("server")
    client.request("feed", True, 0)
    client.connect("server", 0, is_client=True)
    server.connect("client", 0, is_client=False)
    assert client.take_notes("server") is None
    assert server.take_notes("client") == {}
    client.receive_notes("server", {}, 0)
    assert client.take_notes("server") == {"feed": (0, HINT)}


def test_only_requested_feeds_are_replicated_and_ids_that_are_no_feeds_are_ignored():
    tree = Tree("us", is_feed=lambda feed: feed != "junk")
    tree.request("junk", True, 0)
    tree.connect("a", 0, is_client=False)
    tree.receive_notes("a", {"junk": Note(1, SEND), "other": Note(1, SEND), "declined": None}, 0)
    assert tree.take_notes("a") == {"other": None}
    assert not tree.receive_message("a", "other", 1, 0)


def test_a_request_that_changes_reaches_connected_peers():
    tree = tree_with(held=2)
    say(tree, "a", 2)
    tree.request("feed", False, 0)
    assert (tree.take_notes("a"), tree.clock_of("a")) == ({"feed": None}, {})
    tree.request("feed", True, 0)
    assert tree.take_notes("a") == {"feed": (2, HINT)}


@pytest.mark.parametrize(
    ("held", "saved", "is_skipped"), [(5, 5, True), (5, 4, False), (5, -1, False), (0, 0, False)]
)
def test_request_skipping(held, saved, is_skipped):
    tree = tree_with("", held=held)
    tree.connect("a", 0, is_client=False, saved_clock={"feed": saved})
    assert (tree.take_notes("a") == {}) == is_skipped


def test_a_skipped_feed_still_moves_both_ways():
    tree = tree_with("ab", held=5, feed=5)
    assert say(tree, "a", 6) == {"feed": (5, SEND)}
    tree.appended("feed", 6, 0)
    assert tree.take_notes("b") == {"feed": (6, HINT)}


def test_a_feed_has_one_supplier():
    tree = tree_with("abc")
    assert say(tree, "a", 0) is None
    assert say(tree, "b", 3) == {"feed": (0, SEND)}
    assert say(tree, "c", 9) is None
    assert tree.supplier("feed") == "b"


@pytest.mark.parametrize("how", ["disconnects", "declines", "lies", "is blocked"])
def test_a_supplier_that_leaves_is_replaced_at_once(how):
    tree = tree_with("ab")
    say(tree, "a", 3)
    say(tree, "b", 3)
    {
        "disconnects": lambda: tree.disconnect("a", 0),
        "declines": lambda: say(tree, "a", None),
        "lies": lambda: tree.distrust("a", "feed", 0),
        "is blocked": lambda: tree.block("feed", "a", True, 0),
    }[how]()
    assert tree.take_notes("b") == {"feed": (0, SEND)}


def test_each_feed_times_out_by_itself_and_suppliers_take_turns():
    tree = tree_with("abc")
    tree.request("busy", True, 0)
    for peer in "abc":
        tree.receive_notes(peer, {"feed": Note(5, HINT), "busy": Note(5, HINT)}, 0)
        tree.take_notes(peer)
    tree.receive_message("a", "busy", 1, 2.9)
    tree.tick(3)
    assert [tree.take_notes(peer) for peer in "abc"] == [{"feed": (0, HINT)}, {"feed": (0, SEND)}, None]
    suppliers = []
    for now in (6, 11.9, 12):
        tree.tick(now)
        suppliers.append(tree.supplier("feed"))
    assert suppliers == ["c", "c", "a"]


def test_peers_that_claim_much_and_send_nothing_cost_a_proven_supplier_one_timeout():
    tree = tree_with("abcd")
    for peer, seq in zip("abcd", (1, 99, 99, 99), strict=True):
        say(tree, peer, seq)
    for seq, start in [(1, 0), (2, 500), (3, 1000)]:
        say(tree, "a", seq, now=start)
        tree.tick(start + 3 * (seq > 1))
        assert tree.supplier("feed") == "a"
        tree.receive_message("a", "feed", seq, start + 3)
        tree.appended("feed", seq, start + 3)
        while tree.deadline < start + 500:
            tree.tick(tree.deadline)


def test_a_quiet_supplier_is_kept():
    tree = tree_with("ab")
    say(tree, "a", 1)
    say(tree, "b", 1)
    tree.appended("feed", 1, 1)
    tree.tick(1000)
    assert tree.supplier("feed") == "a"


def test_messages_go_in_order_once_and_only_when_asked_for():
    tree = tree_with(held=5)
    say(tree, "a", 1)
    assert tree.take_due("a", 0) is None
    say(tree, "a", 1, SEND)
    assert tree.take_due("a", 0, limit=2) == ("feed", 2, 3)
    say(tree, "a", 1, HINT)
    assert tree.take_due("a", 0) is None
    say(tree, "a", 1, SEND)
    assert tree.take_due("a", 0, limit=9) == ("feed", 4, 5)
    assert tree.clock_of("a") == {"feed": 1}


@pytest.mark.parametrize(("seq", "now"), [(0, 0), (2, 30)], ids=["it lost data", "it asks again much later"])
def test_messages_are_sent_again_only_where_they_cannot_be_on_their_way(seq, now):
    tree = tree_with(held=5)
    say(tree, "a", 2, SEND)
    tree.take_due("a", 0, limit=9)
    say(tree, "a", seq, SEND, now)
    assert tree.take_due("a", now, limit=9) == ("feed", seq + 1, 5)


def test_only_what_is_committed_is_noted():
    tree = tree_with("ab")
    say(tree, "a", 1)
    assert tree.receive_message("a", "feed", 1, 0)
    tree.tick(1)
    assert (tree.take_notes("a"), tree.take_notes("b"), tree.is_settled("a")) == (None, None, False)
    tree.appended("feed", 1, 1)
    assert (tree.take_notes("a"), tree.take_notes("b")) == ({"feed": (1, SEND)}, {"feed": (1, HINT)})
    assert tree.is_settled("a")
    assert not tree.receive_message("b", "feed", 1, 1)


def test_a_block_holds_a_feed_back_both_ways_until_it_is_lifted():
    tree = tree_with(held=5)
    tree.block("feed", "a", True, 0)
    assert say(tree, "a", 0, SEND) == {"feed": None}
    assert tree.take_due("a", 0) is None
    assert not tree.receive_message("a", "feed", 6, 0)
    tree.block("feed", "a", False, 0)
    assert tree.take_notes("a") == {"feed": (5, HINT)}
    tree.block("us", "a", True, 0)
    assert tree.is_blocked("a") and say(tree, "a", 0, SEND) == {"feed": None}


def test_progress_reaches_its_total():
    tree = tree_with()
    assert tree.progress() == (0, 0, 1)
    say(tree, "a", 2)
    seen = [tree.progress()]
    for seq in (1, 2):
        tree.receive_message("a", "feed", seq, 0)
        tree.appended("feed", seq, 0)
        seen.append(tree.progress())
    assert seen == [(0, 1, 3), (0, 2, 3), (0, 3, 3)]


def test_unread_answers_are_bounded(monkeypatch):
    monkeypatch.setattr(tree_module, "MAX_UNREAD_REFUSALS", 10)
    with pytest.raises(Violation, match="too-many-notes"):
        tree_with().receive_notes("a", dict.fromkeys(range(12), Note(1, SEND)), 0)


def complete_graph(size, feeds):
    network = Network(size, feeds)
    for one, other in combinations(range(size), 2):
        network.connect(one, other)
    network.run(1)
    return network


def test_in_a_graph_with_cycles_each_message_reaches_each_node_once():
    network = complete_graph(8, range(8))
    for turn in range(40):
        network.publish(turn % 8)
        network.run(0.2)
    assert network.counts["copies"] == network.counts["useful"] == 40 * 7


def test_a_settled_reconnect_needs_no_notes():
    network = complete_graph(2, range(2))
    for node in (0, 1, 0):
        network.publish(node, 3)
        network.run(1)
    network.disconnect(0, 1)
    network.counts.clear()
    network.connect(0, 1)
    network.run(1)
    assert network.counts["notes"] == 0 and network.trees[0].is_settled(1)


def test_a_frozen_supplier_costs_the_timeout():
    network = Network(4, [0])
    for one, other, delay in [(0, 1, 0.01), (1, 3, 0.01), (0, 2, 0.05), (2, 3, 0.05)]:
        network.connect(one, other, delay)
    network.publish(0)
    network.run(10)
    assert network.trees[3].supplier(0) == 1
    network.frozen.add(1)
    network.publish(0)
    network.run(10)
    assert network.stored_at[3] - 10 == pytest.approx(0.05 + 0.35 + 0.05 + 3 + 0.1)


@pytest.mark.parametrize("seed", range(60))
def test_all_converge_under_changing_links_follows_and_blocks(seed):
    chance, size = random.Random(seed), 6
    network = Network(size, range(size))
    for _ in range(150):
        one, other, third = chance.sample(range(size), 3)
        match chance.randrange(5):
            case 0 if other in network.links[one]:
                network.disconnect(one, other)
            case 0 | 1 if other not in network.links[one]:
                network.connect(one, other, chance.uniform(0.01, 0.5))
            case 2:
                network.trees[one].request(other, chance.random() < 0.6, network.now)
            case 3:
                network.trees[one].block(other, third, chance.random() < 0.3, network.now)
            case _:
                network.publish(one, chance.randrange(1, 4))
        network.flush(one)
        network.run(chance.choice([0, 0.05, 1]))
    for node, tree in enumerate(network.trees):
        for feed in range(size):
            tree.request(feed, True, network.now)
            for peer in range(size):
                tree.block(feed, peer, False, network.now)
        if (node - 1) % size not in network.links[node]:
            network.connect(node, (node - 1) % size)
        network.flush(node)
    network.run(120)
    published = {node: tree.clock[node] for node, tree in enumerate(network.trees) if tree.clock.get(node)}
    assert all(tree.clock == published for tree in network.trees)
    assert all(tree.progress().current == tree.progress().total for tree in network.trees)
