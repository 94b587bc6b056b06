"""Counts each peer's bytes in memory, and adds them all to the home in one rare commit."""

import asyncio
import time
from collections import Counter
from typing import Any

from logferry.mesh.jobs import Commit, Job
from logferry.node.net.connection import Driver
from logferry.node.net.workers import Workers
from logferry.store.link_bytes import month_of, start_of

SAVE_SECONDS = 900.0
SAVE_BYTES = 10**6  # fewer wait, so a quiet station's card is left alone
_MAX_UNSAVED = 10_000  # keys, of which strangers can bring any number


class Meter:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._counted: dict[Driver[Any], int] = {}  # of each open connection
        self._unsaved: Counter[bytes] = Counter()
        self._month = month_of(time.time())  # in which they passed

    def add(self, connection: Driver[Any]) -> None:
        if not (self._counted or self._unsaved):
            self._month = month_of(time.time())
        self._counted[connection] = 0

    def remove(self, connection: Driver[Any]) -> None:
        self._count(connection)
        del self._counted[connection]
        if len(self._unsaved) >= _MAX_UNSAVED:
            self.save()

    def unsaved(self) -> Counter[bytes]:
        for connection in self._counted:
            self._count(connection)
        return self._unsaved.copy()

    async def run(self) -> None:
        while self._counted or self._unsaved:
            await asyncio.sleep(min(SAVE_SECONDS, start_of(month_of(time.time()) + 1) - time.time()))
            if self.unsaved().total() >= SAVE_BYTES or self._month != month_of(time.time()):
                self.save()

    def save(self) -> None:
        counts, month = self.unsaved(), self._month
        self._unsaved, self._month = Counter(), month_of(time.time())

        def done(job: Job, result: None, error: Exception | None) -> None:
            if error and month == self._month and len(counts) < _MAX_UNSAVED:
                self._unsaved.update(counts)

        if counts:
            commit = Commit(lambda store, _: store.link_bytes.add(month, counts), lambda _: None)
            self._workers.submit(commit, done)

    def _count(self, connection: Driver[Any]) -> None:
        link = connection.link
        total = link.report.bytes_in + link.report.bytes_out
        if link.peer and total > self._counted[connection]:
            self._unsaved[link.peer] += total - self._counted[connection]
            self._counted[connection] = total
