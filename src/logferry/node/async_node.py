"""`Node` for asyncio programs. Each call does what its namesake on `Node` or `Log` does."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

from logferry.errors import UsageError
from logferry.node.home.results import Progress, Record, SyncResult
from logferry.node.node import Node
from logferry.node.ops import documents
from logferry.node.ops.backup import BackupResult
from logferry.node.ops.carry import BundleResult, ImportResult, Proof
from logferry.node.ops.checkpoints import CheckpointResult
from logferry.node.ops.documents import Document
from logferry.node.ops.log import Log
from logferry.node.ops.read import read_pages
from logferry.node.ops.repair import CheckResult
from logferry.node.ops.selection import part_of, selection_of, span_of


@contextmanager
def _own_thread() -> Iterator[ThreadPoolExecutor]:
    thread = ThreadPoolExecutor(1, "logferry-call")
    try:
        yield thread
    finally:
        thread.shutdown(wait=False)


class AsyncLog:
    """`Log`, for asyncio programs."""

    def __init__(self, log: Log) -> None:
        self.topic = log.topic
        self._log = log

    async def append(self, record: object) -> int:
        return await asyncio.to_thread(self._log.append, record)

    async def extend(self, records: Iterable[object]) -> range:
        return await asyncio.to_thread(self._log.extend, records)

    async def append_file(
        self,
        path: str | os.PathLike[str],
        *,
        new: bool = False,
        progress: Progress | None = None,
        **options: Any,
    ) -> range:
        return await asyncio.to_thread(self._log.append_file, path, new=new, progress=progress, **options)

    async def end(self) -> int:
        return await asyncio.to_thread(self._log.end)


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

    async def __aenter__(self) -> Self:
        with _own_thread() as thread:
            opening = thread.submit(self._open)
            try:
                self._opened = await asyncio.wrap_future(opening)
            except asyncio.CancelledError:  # nobody else could close it, and it would keep its port
                thread.submit(lambda: opening.result().close())
                raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.to_thread(self._node.close)

    @property
    def id(self) -> str:
        return self._node.id

    @property
    def address(self) -> str | None:
        return self._node.address

    @property
    def ticket(self) -> str:
        return self._node.ticket

    @property
    def ssb_id(self) -> str:
        return self._node.ssb_id

    @property
    def ssb_address(self) -> str | None:
        return self._node.ssb_address

    def log(self, topic: str) -> AsyncLog:
        return AsyncLog(self._node.log(topic))

    async def read(
        self,
        topic: str | None = None,
        *,
        author: str | None = None,
        first: int = 1,
        last: int | None = None,
        follow: bool = False,
    ) -> AsyncIterator[Record]:
        pages = read_pages(self._node._home, selection_of(topic, author), *span_of(first, last), follow)
        with _own_thread() as thread:  # a few live readers would keep all of the loop's threads waiting
            while (page := await asyncio.wrap_future(thread.submit(next, pages, None))) is not None:
                for record in page:
                    yield record

    async def follow(
        self,
        topic: str | None = None,
        *,
        author: str | None = None,
        everything: bool = False,
        tail: int | None = None,
        max_payload: int | None = None,
        hops: int | None = None,
    ) -> None:
        follow = partial(self._node.follow, topic, author=author, everything=everything)
        await asyncio.to_thread(follow, tail=tail, max_payload=max_payload, hops=hops)

    async def unfollow(
        self, topic: str | None = None, *, author: str | None = None, everything: bool = False
    ) -> bool:
        return await asyncio.to_thread(self._node.unfollow, topic, author=author, everything=everything)

    async def define_schema(self, name: str, fields: Mapping[str, str], *, description: str = "") -> str:
        return await asyncio.to_thread(self._node.define_schema, name, fields, description=description)

    async def create_document(self, schema_id: str, fields: Mapping[str, Any]) -> Document:
        return await asyncio.to_thread(self._node.create_document, schema_id, fields)

    async def update_document(self, document_id: str, fields: Mapping[str, Any]) -> Document:
        return await asyncio.to_thread(self._node.update_document, document_id, fields)

    async def delete_document(self, document_id: str) -> Document:
        return await asyncio.to_thread(self._node.delete_document, document_id)

    async def document(self, document_id: str) -> Document | None:
        return await asyncio.to_thread(self._node.document, document_id)

    async def documents(self, schema_id: str, *, deleted: bool = False) -> AsyncIterator[Document]:
        pages = documents.pages(self._node._home, documents.check_schema_id(schema_id), deleted)
        while (page := await asyncio.to_thread(next, pages, None)) is not None:
            for document in page:
                yield document

    async def publish(self, content: dict[str, Any]) -> str:
        return await asyncio.to_thread(self._node.publish, content)

    async def add_pub(self, address: str) -> str:
        return await asyncio.to_thread(self._node.add_pub, address)

    async def remove_pub(self, address: str) -> bool:
        return await asyncio.to_thread(self._node.remove_pub, address)

    async def connect(self, ticket: str) -> None:
        await asyncio.to_thread(self._node.connect, ticket)

    async def sync(
        self,
        ticket: str | None = None,
        *,
        compare: str = "sets",
        deadline: float | None = None,
        progress: Callable[[SyncResult], None] | None = None,
    ) -> SyncResult:
        """Cancelling it closes the link. What has arrived stays."""
        return await asyncio.wrap_future(
            self._node._start_sync(ticket, progress, compare=compare, deadline=deadline)
        )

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
        return await asyncio.wrap_future(self._node._start_sync(ticket, progress, part))

    async def recover(
        self,
        ticket: str | None = None,
        *,
        bundle: str | os.PathLike[str] | None = None,
        accept_risk: bool = False,
        progress: Callable[[SyncResult], None] | None = None,
    ) -> SyncResult:
        return await asyncio.to_thread(
            self._node.recover, ticket, bundle=bundle, accept_risk=accept_risk, progress=progress
        )

    async def backup(self, path: str | os.PathLike[str], *, progress: Progress | None = None) -> BackupResult:
        return await asyncio.to_thread(self._node.backup, path, progress=progress)

    async def check(
        self, ticket: str | None = None, *, accept_loss: bool = False, progress: Progress | None = None
    ) -> CheckResult:
        return await asyncio.to_thread(self._node.check, ticket, accept_loss=accept_loss, progress=progress)

    async def forget(
        self, topic: str, *, author: str | None = None, first: int = 1, last: int | None = None
    ) -> int:
        return await asyncio.to_thread(self._node.forget, topic, author=author, first=first, last=last)

    async def retain(
        self,
        *,
        hub: str | None = None,
        lake: str | os.PathLike[str] | None = None,
        max_size: int | None = None,
    ) -> int:
        return await asyncio.to_thread(self._node.retain, hub=hub, lake=lake, max_size=max_size)

    async def checkpoint(self) -> CheckpointResult:
        return await asyncio.to_thread(self._node.checkpoint)

    async def allow(
        self, *keys: str, roster: str | os.PathLike[str] | None = None, everyone: bool = False
    ) -> None:
        await asyncio.to_thread(self._node.allow, *keys, roster=roster, everyone=everyone)

    async def disallow(self, key: str) -> bool:
        return await asyncio.to_thread(self._node.disallow, key)

    async def block(self, key: str) -> bool:
        return await asyncio.to_thread(self._node.block, key)

    async def unblock(self, key: str) -> bool:
        return await asyncio.to_thread(self._node.unblock, key)

    async def rotate(self, *, grace_days: float = 30) -> None:
        await asyncio.to_thread(self._node.rotate, grace_days=grace_days)

    async def end_grace(self) -> None:
        await asyncio.to_thread(self._node.end_grace)

    async def access(self) -> dict[str, Any]:
        return await asyncio.to_thread(self._node.access)

    async def status(self, *, roster: str | os.PathLike[str] | None = None) -> dict[str, Any]:
        return await asyncio.to_thread(self._node.status, roster=roster)

    async def peers(self) -> list[dict[str, Any]]:
        return await asyncio.to_thread(self._node.peers)

    async def serve_http(self, address: str, *, roster: str | os.PathLike[str] | None = None) -> str:
        return await asyncio.to_thread(self._node.serve_http, address, roster=roster)

    async def export(self, lake: str | os.PathLike[str], *, progress: Progress | None = None) -> int:
        return await asyncio.to_thread(self._node.export, lake, progress=progress)

    async def bundle(
        self,
        path: str | os.PathLike[str],
        *,
        topics: str | Iterable[str] | None = None,
        peer: str | None = None,
        receipt_only: bool = False,
        progress: Progress | None = None,
    ) -> BundleResult:
        return await asyncio.to_thread(
            self._node.bundle, path, topics=topics, peer=peer, receipt_only=receipt_only, progress=progress
        )

    async def import_file(
        self,
        path: str | os.PathLike[str],
        *,
        format: str = "bundle",
        follow: bool = False,
        progress: Progress | None = None,
    ) -> ImportResult:
        return await asyncio.to_thread(
            self._node.import_file, path, format=format, follow=follow, progress=progress
        )

    async def prove(
        self,
        topic: str,
        seq: int,
        path: str | os.PathLike[str],
        *,
        author: str | None = None,
        generation: int | None = None,
    ) -> Proof:
        prove = partial(self._node.prove, topic, seq, path)
        return await asyncio.to_thread(prove, author=author, generation=generation)

    @property
    def _node(self) -> Node:
        if self._opened is None:
            raise UsageError("open the node first: `async with AsyncNode(...) as node`")
        return self._opened
