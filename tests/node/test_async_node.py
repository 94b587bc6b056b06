"""`AsyncNode` never makes its caller's event loop wait for the home."""

import asyncio
import threading

from logferry import AsyncNode, Node
from logferry.store import Store


def test_no_call_reads_the_home_on_the_event_loop(tmp_path, monkeypatch):
    threads, snapshot = set(), Store.snapshot

    def noting(store):
        threads.add(threading.current_thread())
        return snapshot(store)

    monkeypatch.setattr(Store, "snapshot", noting)

    async def story():
        async with (
            AsyncNode(tmp_path / "hub", listen="127.0.0.1:0") as hub,
            AsyncNode(tmp_path / "edge", join=hub.ticket) as edge,
        ):
            await hub.follow("readings")
            await edge.log("readings").append("one")
            assert (await edge.sync()).sent == 1
            assert (await edge.fetch("readings", author=edge.id)).complete

    asyncio.run(story())
    assert threads and threading.current_thread() not in threads


def test_the_ticket_follows_a_rotation(tmp_path):
    def rotated_elsewhere():
        with Node(tmp_path) as other:
            other.rotate()
            return other.ticket

    async def story():
        async with AsyncNode(tmp_path) as hub, asyncio.timeout(60):
            first = hub.ticket
            await hub.rotate()
            assert hub.ticket != first
            newest = await asyncio.to_thread(rotated_elsewhere)
            while hub.ticket != newest:
                await asyncio.sleep(0.05)

    asyncio.run(story())


def test_its_methods_keep_their_docstrings():
    assert AsyncNode.follow.__doc__ == Node.follow.__doc__ and "topic" in AsyncNode.follow.__doc__
