"""Calls that look right to their author: numbers from NumPy, a node's own ticket, a callback that fails."""

import asyncio
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest

from logferry import AsyncNode, InputError, LogferryError, Node, SyncError, UsageError
from logferry.node.net.live_links import _target as target


def outcome(call):
    """A call that hangs fails its test, and not the whole run."""
    done = Future()

    def run():
        try:
            done.set_result(call())
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return done.result(30)


@pytest.fixture
def pair(nodes):
    hub = nodes.serving("hub")
    edge = nodes("edge", join=hub.ticket)
    edge.log("readings").extend("record" for _ in range(10))
    edge.sync()
    return hub, edge


def seqs(records):
    return [record.seq for record in records]


@pytest.mark.parametrize("number", [np.int64, np.uint8, float, np.float32])
@pytest.mark.among_readers
def test_whole_numbers_of_any_type_mean_the_same(pair, nodes, tmp_path, number):
    hub, edge = pair
    assert seqs(edge.read("readings", first=number(2), last=number(3))) == [2, 3]
    assert edge.prove("readings", number(2), tmp_path / "proof", generation=number(0)).seq == 2
    assert edge.forget("readings", first=number(2), last=number(3)) == 2
    assert edge.log("readings").append("more") == 11

    other = nodes("other", join=hub.ticket)
    other.fetch("readings", author=edge.id, first=number(4), last=number(4))
    other.follow("readings", tail=number(2), max_payload=number(100))
    other.follow(hops=number(1))
    other.sync()
    assert seqs(other.read("readings")) == [4, 9, 10]
    assert [each["hops"] for each in other.status()["follows"] if "hops" in each] == [1]


@pytest.mark.parametrize("value", [1.5, float("nan"), float("inf"), "2", True])
def test_what_is_no_whole_number_is_refused(nodes, tmp_path, value):
    node = nodes("edge")
    for name, call in {
        "first": lambda: node.forget("readings", first=value),
        "last": lambda: node.read("readings", last=value),
        "tail": lambda: node.follow("readings", tail=value),
        "max_payload": lambda: node.follow("readings", max_payload=value),
        "hops": lambda: node.follow(hops=value),
        "seq": lambda: node.prove("readings", value, tmp_path / "proof"),
        "generation": lambda: node.prove("readings", 1, tmp_path / "proof", generation=value),
    }.items():
        with pytest.raises(UsageError, match=f"`{name}` is a whole number"):
            call()


@pytest.mark.parametrize(
    "call",
    [
        lambda node: Node("other", listen=7654),
        lambda node: Node("other", join=[node.ticket]),
        lambda node: Node(""),
        lambda node: node.serve_http(8080),
        lambda node: node.sync(node),
        lambda node: node.connect(None),
        lambda node: node.log(None),
        lambda node: node.follow(["one", "two"]),
        lambda node: node.unfollow(author=node),
        lambda node: node.read(author=bytes(32)),
        lambda node: node.forget(None),
        lambda node: node.fetch("readings", author=None),
        lambda node: node.documents(None),
        lambda node: node.define_schema("job", ["title"]),
        lambda node: node.add_pub(None),
        lambda node: node.bundle(None),
        lambda node: node.bundle("stick", peer=node),
        lambda node: node.bundle("stick", topics=[None]),
        lambda node: node.bundle("stick", topics=5),
        lambda node: node.import_file("stick", format=None),
        lambda node: node.sync(deadline="5"),
        lambda node: node.rotate(grace_days="3"),
        lambda node: Node("other", checkpoint_every="5"),
        lambda node: Node("other", compression=True),
        lambda node: node.allow([node.id]),
        lambda node: node.disallow(None),
        lambda node: node.block(None),
        lambda node: node.unblock(bytes(32)),
        lambda node: node.retain(hub=node),
        lambda node: node.log("readings").extend(None),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(pair, tmp_path, monkeypatch, call):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(
        UsageError, match=r"is text, not|is a number, not|takes many|is a path, not|is empty|are a mapping"
    ):
        call(pair[1])
    assert sorted(os.listdir()) == ["edge", "hub"]


@pytest.fixture
def restored(nodes, tmp_path):
    """A serving backup that lacks its key's newest entries."""
    with Node(tmp_path / "old") as old:
        old.follow(everything=True)
        old.log("readings").append("one")
        old.publish({"type": "post"})
        old.backup(tmp_path / "backup")
    return nodes("backup", listen="127.0.0.1:0", ssb="127.0.0.1:0")


def assert_signs_nothing(node):
    with pytest.raises(LogferryError, match="recover"):
        node.log("readings").append("two")
    with pytest.raises(LogferryError, match="recover"):
        node.publish({"type": "post"})


def test_a_node_is_not_its_own_peer(restored):
    for call in (restored.recover, restored.sync):
        for address in (restored.ticket, restored.ssb_address):
            with pytest.raises(UsageError, match="this node's own"):
                call(address)
    assert_signs_nothing(restored)


def test_a_remembered_ticket_of_its_own_is_not_asked(restored, nodes):
    restored.add_pub(restored.ssb_address)
    again = nodes("backup", join=restored.ticket)
    for call in (again.recover, again.sync):
        with pytest.raises(UsageError, match="knows no peer"):
            call()
    assert_signs_nothing(restored)


def test_its_own_bundle_stands_for_no_peer(restored, tmp_path):
    restored.bundle(tmp_path / "stick")
    with pytest.raises(SyncError, match="no peer that answered follows readings"):
        restored.recover(bundle=tmp_path / "stick")
    assert_signs_nothing(restored)


def test_its_own_bundle_says_nothing_of_its_documents(nodes, tmp_path):
    old = nodes("old")
    old.define_schema("job", {"title": "str"})
    old.backup(tmp_path / "backup")
    nodes("backup").bundle(tmp_path / "stick")
    with pytest.raises(SyncError, match="no peer has answered"):
        nodes("backup").recover(bundle=tmp_path / "stick")


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit])
@pytest.mark.parametrize("method", ["sync", "recover"])
@pytest.mark.parametrize("place", ["ticket", "ssb_address"])
def test_what_a_progress_callback_raises_reaches_the_caller(nodes, tmp_path, error, method, place):
    def fail(_):
        raise error

    hub = nodes.serving("hub", ssb="127.0.0.1:0")
    edge = Node(tmp_path / "edge", join=hub.ticket)
    with pytest.raises(error):
        outcome(lambda: getattr(edge, method)(getattr(hub, place), progress=fail))
    assert outcome(edge.sync).complete
    outcome(edge.close)


@pytest.mark.parametrize("method", ["sync", "close"])
def test_a_progress_callback_cannot_wait_for_its_own_thread(nodes, tmp_path, method):
    edge = Node(tmp_path / "edge", join=nodes.serving("hub").ticket)
    with pytest.raises(UsageError, match="progress callback"):
        outcome(lambda: edge.sync(progress=lambda _: getattr(edge, method)()))
    assert outcome(edge.sync).complete
    outcome(edge.close)


def test_a_record_never_shows_another_payload(nodes):
    node = nodes("edge")
    node.log("photos").append(b"a" * 300_000)
    [record] = node.read("photos")
    node.forget("photos")
    node.log("photos").append(b"b" * 300_000)
    for read in (lambda: record.payload, record.open):
        with pytest.raises(InputError, match="forgotten or dropped"):
            read()


def test_live_readers_leave_the_loops_threads_to_others(tmp_path):
    async def main():
        loop, is_free = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        async with AsyncNode(tmp_path / "edge") as node:
            await node.log("readings").append("one")
            busy = loop.run_in_executor(None, is_free.wait)
            try:
                record = await asyncio.wait_for(anext(node.read("readings", follow=True)), 10)
            finally:
                is_free.set()
            await busy
        return record.payload

    assert asyncio.run(main()) == b"one"


def test_a_node_whose_opening_is_cancelled_closes(tmp_path, monkeypatch):
    is_opening, may_open, is_closed = threading.Event(), threading.Event(), threading.Event()

    class Slow(Node):
        def __init__(self, *arguments, **options):
            is_opening.set()
            may_open.wait()
            super().__init__(*arguments, **options)

        def close(self):
            super().close()
            is_closed.set()

    async def main():
        opening = asyncio.create_task(AsyncNode(tmp_path / "hub", listen="127.0.0.1:0").__aenter__())
        await asyncio.to_thread(is_opening.wait)
        opening.cancel()
        with pytest.raises(asyncio.CancelledError):
            await opening
        may_open.set()

    monkeypatch.setattr("logferry.node.async_node.Node", Slow)
    asyncio.run(main())
    assert is_closed.wait(10)


def test_a_live_link_to_itself_is_never_planned(nodes, monkeypatch):
    """Hubs that share one list of peers would each count their own entries as delivered."""
    plans = []
    monkeypatch.setattr(
        "logferry.node.net.live_links._target",
        lambda ticket: plans.append(ticket.key.hex()) or target(ticket),
    )
    hub, other = nodes.serving("hub"), nodes.serving("other")
    again = nodes("hub", join=hub.ticket, listen="127.0.0.1:0")
    again.connect(hub.ticket)
    again.connect(other.ticket)
    assert set(plans) == {other.id}


def test_a_documents_fields_may_come_from_numpy(nodes):
    node = nodes("edge")
    jobs = node.define_schema("job", {"count": "int", "mean": "float", "title": "str"})
    job = node.create_document(
        jobs, {"count": np.int64(3), "mean": np.float64(1.5), "title": np.str_("pump")}
    )
    assert job.fields == {"count": 3, "mean": 1.5, "title": "pump"}
    with pytest.raises(UsageError, match="not of the type int"):
        node.update_document(job.id, {"count": True})


@pytest.mark.parametrize("name", ["logferry.db", "logferry.db-shm", "logferry.db-wal"])
def test_carrying_never_replaces_the_homes_database(pair, tmp_path, name):
    _, edge = pair
    for call in (edge.bundle, lambda path: edge.prove("readings", 1, path)):
        with pytest.raises(InputError, match="this home's own database"):
            call(tmp_path / "edge" / name)
