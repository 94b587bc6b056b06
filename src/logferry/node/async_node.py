"""`Node` for asyncio programs. Each call does what its namesake on `Node` or `Log` does."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar

from logferry.errors import LogferryError, UsageError
from logferry.node.home.results import Record, SyncResult
from logferry.node.node import Node
from logferry.node.ops import documents
from logferry.node.ops.documents import Document
from logferry.node.ops.log import Log
from logferry.node.ops.read import read_pages
from logferry.node.ops.selection import part_of

_TICKET_SECONDS = 1.0

P = ParamSpec("P")
S = TypeVar("S", covariant=True)
T = TypeVar("T")


@contextmanager
def _own_thread() -> Iterator[ThreadPoolExecutor]:
    thread = ThreadPoolExecutor(1, "logferry-call")
    try:
        yield thread
    finally:
        thread.shutdown(wait=False)


async def _to_its_end(start: Callable[[], Future[T]]) -> T:
    """Starting a link reads the home, so a thread does it."""
    with _own_thread() as thread:
        starting = thread.submit(start)
        try:
            return await asyncio.wrap_future(await asyncio.wrap_future(starting))
        finally:
            thread.submit(lambda: starting.result().cancel())


class _Twin(Protocol[S]):
    @property
    def _plain(self) -> S: ...


def _described_as(member: object) -> Callable[[T], T]:
    def describe(twin: T) -> T:
        twin.__doc__ = member.__doc__
        return twin

    return describe


def _in_thread(
    method: Callable[Concatenate[S, P], T],
) -> Callable[Concatenate[_Twin[S], P], Coroutine[Any, Any, T]]:
    """The same method, with its signature and docstring, as a coroutine that leaves the event loop free."""

    @wraps(method)
    async def call(self: _Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> T:
        bound: Callable[P, T] = getattr(self._plain, method.__name__)
        return await asyncio.to_thread(bound, *args, **kwargs)

    return call


class AsyncLog:
    """`Log`, for asyncio programs."""

    def __init__(self, log: Log) -> None:
        self.topic = log.topic
        self._plain = log

    append = _in_thread(Log.append)
    extend = _in_thread(Log.extend)
    append_file = _in_thread(Log.append_file)  # type: ignore[arg-type]  # an option could be named self
    end = _in_thread(Log.end)


class AsyncNode:
    """Open it with `async with`. Progress callbacks are called from other threads."""

    def __init__(
        self,
        home: str | os.PathLike[str],
        *,
        join: str | None = None,
        key: str | os.PathLike[str] | None = None,
        listen: str | None = None,
        advertise: str | None = None,
        compression: str | None = None,
        create: bool = True,
        ssb: str | None = None,
        ssb_cap: str | None = None,
        ssb_lan: bool = False,
        checkpoint_every: float | None = None,
    ) -> None:
        self._open = partial(
            Node,
            home,
            join=join,
            key=key,
            listen=listen,
            advertise=advertise,
            compression=compression,
            create=create,
            ssb=ssb,
            ssb_cap=ssb_cap,
            ssb_lan=ssb_lan,
            checkpoint_every=checkpoint_every,
        )
        self._opened: Node | None = None
        self._ticket = ""
        self._inviting: threading.Thread | None = None  # notes in the home that a ticket was given out
        self._watching: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        with _own_thread() as thread:
            opening = thread.submit(self._open)
            try:
                self._opened = await asyncio.wrap_future(opening)
                await self._read_ticket()
            except asyncio.CancelledError:  # nobody else could close it, and it would keep its port
                thread.submit(lambda: opening.result().close())
                raise
        self._watching = asyncio.create_task(self._watch_ticket())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @_described_as(Node.close)
    async def close(self) -> None:
        if self._watching:
            self._watching.cancel()
        if self._inviting:
            await asyncio.to_thread(self._inviting.join)
        await asyncio.to_thread(self._plain.close)

    @property
    @_described_as(Node.id)
    def id(self) -> str:
        return self._plain.id

    @property
    @_described_as(Node.address)
    def address(self) -> str | None:
        return self._plain.address

    @property
    def ticket(self) -> str:
        """As `Node.ticket`. It follows a rotation by another process, or by a hub, within a second."""
        if self._inviting is None:
            self._inviting = threading.Thread(target=self._plain.invite, name="logferry-invite")
            self._inviting.start()
        return self._ticket

    @property
    @_described_as(Node.ssb_id)
    def ssb_id(self) -> str:
        return self._plain.ssb_id

    @property
    @_described_as(Node.ssb_address)
    def ssb_address(self) -> str | None:
        return self._plain.ssb_address

    @_described_as(Node.log)
    def log(self, topic: str) -> AsyncLog:
        return AsyncLog(self._plain.log(topic))

    @_described_as(Node.read)
    async def read(
        self,
        topic: str | None = None,
        *,
        author: str | None = None,
        first: int = 1,
        last: int | None = None,
        newest: int | None = None,
        follow: bool = False,
    ) -> AsyncIterator[Record]:
        pages = read_pages(self._plain._home, topic, author, first, last, newest, follow)
        with _own_thread() as thread:  # a few live readers would keep all of the loop's threads waiting
            while (page := await asyncio.wrap_future(thread.submit(next, pages, None))) is not None:
                for record in page:
                    yield record

    follow = _in_thread(Node.follow)
    unfollow = _in_thread(Node.unfollow)
    define_schema = _in_thread(Node.define_schema)
    create_document = _in_thread(Node.create_document)
    update_document = _in_thread(Node.update_document)
    delete_document = _in_thread(Node.delete_document)
    document = _in_thread(Node.document)

    @_described_as(Node.documents)
    async def documents(self, schema_id: str, *, deleted: bool = False) -> AsyncIterator[Document]:
        pages = documents.pages(self._plain._home, schema_id, deleted)
        while (page := await asyncio.to_thread(next, pages, None)) is not None:
            for document in page:
                yield document

    publish = _in_thread(Node.publish)
    add_pub = _in_thread(Node.add_pub)
    remove_pub = _in_thread(Node.remove_pub)
    connect = _in_thread(Node.connect)

    async def sync(
        self,
        ticket: str | None = None,
        *,
        compare: str = "sets",
        deadline: float | None = None,
        progress: Callable[[SyncResult], None] | None = None,
    ) -> SyncResult:
        """Cancelling it closes the link. What has arrived stays."""
        return await _to_its_end(partial(self._plain._start_sync, ticket, progress, None, compare, deadline))

    @_described_as(Node.fetch)
    async def fetch(
        self,
        topic: str,
        ticket: str | None = None,
        *,
        author: str,
        first: int = 1,
        last: int | None = None,
        progress: Callable[[SyncResult], None] | None = None,
    ) -> SyncResult:
        part = part_of(topic, author, first, last)
        return await _to_its_end(partial(self._plain._start_sync, ticket, progress, part))

    recover = _in_thread(Node.recover)
    backup = _in_thread(Node.backup)
    check = _in_thread(Node.check)
    forget = _in_thread(Node.forget)
    retain = _in_thread(Node.retain)
    checkpoint = _in_thread(Node.checkpoint)
    collect = _in_thread(Node.collect)  # type: ignore[arg-type]  # an option could be named self
    allow = _in_thread(Node.allow)
    disallow = _in_thread(Node.disallow)
    block = _in_thread(Node.block)
    unblock = _in_thread(Node.unblock)
    end_grace = _in_thread(Node.end_grace)
    invite = _in_thread(Node.invite)
    share = _in_thread(Node.share)
    unshare = _in_thread(Node.unshare)
    appoint = _in_thread(Node.appoint)
    found = _in_thread(Node.found)
    access = _in_thread(Node.access)
    status = _in_thread(Node.status)
    peers = _in_thread(Node.peers)
    serve_http = _in_thread(Node.serve_http)
    export = _in_thread(Node.export)
    bundle = _in_thread(Node.bundle)
    import_file = _in_thread(Node.import_file)
    prove = _in_thread(Node.prove)

    @_described_as(Node.rotate)
    async def rotate(self, *, grace_days: float = 30) -> None:
        await asyncio.to_thread(self._plain.rotate, grace_days=grace_days)
        await self._read_ticket()

    async def _read_ticket(self) -> None:
        """A property cannot wait for the disk, so the ticket is read ahead."""
        self._ticket = await asyncio.to_thread(self._plain._ticket)

    async def _watch_ticket(self) -> None:
        while True:
            await asyncio.sleep(_TICKET_SECONDS)
            with suppress(LogferryError):  # the calls that need the home say what is wrong with it
                await self._read_ticket()

    @property
    def _plain(self) -> Node:
        if self._opened is None:
            raise UsageError("open the node first: `async with AsyncNode(...) as node`")
        return self._opened
