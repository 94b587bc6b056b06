"""Threads that carry out the mesh's jobs, so that the network thread never waits for a disk or a signature."""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from logferry.errors import HomeError
from logferry.mesh.jobs import Commit, Compute, Job, Read
from logferry.node.home.folder import Home
from logferry.node.net.verifiers import Verifiers

_READERS = 2
_MAX_GROUP = 256  # commits in one transaction

Done = Callable[[Job, Any, Exception | None], None]


class Workers:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._loop = asyncio.get_running_loop()
        self._readers = ThreadPoolExecutor(_READERS, "logferry-read")
        self._checkers = ThreadPoolExecutor(os.cpu_count(), "logferry-check")
        self.verifiers = Verifiers()
        self._commits: SimpleQueue[tuple[Commit, Done] | None] = SimpleQueue()
        self._committer = threading.Thread(target=self._commit_groups, name="logferry-commit", daemon=True)
        self._committer.start()

    def submit(self, job: Job, done: Done) -> None:
        """`done` is called on the event loop, with the job's result or its error."""
        if isinstance(job, Commit):
            self._commits.put((job, done))
        elif job.is_brief:
            done(job, *self._attempt(job))
        else:
            (self._readers if isinstance(job, Read) else self._checkers).submit(self._run, job, done)

    def close(self) -> None:
        self._readers.shutdown()
        self._checkers.shutdown()
        self.verifiers.close()
        self._commits.put(None)
        self._committer.join()

    def _run(self, job: Read | Compute, done: Done) -> None:
        self._loop.call_soon_threadsafe(done, job, *self._attempt(job))

    def _attempt(self, job: Read | Compute) -> tuple[Any, Exception | None]:
        try:
            if isinstance(job, Compute):
                return job.work(), None
            with self._home.reading() as store:
                return job.work(store), None
        except Exception as error:
            return None, error

    def _commit_groups(self) -> None:
        """All that gathers during one commit goes into the next, so a slow disk makes larger groups."""
        while True:
            waiting = [self._commits.get()]
            while not self._commits.empty() and len(waiting) < _MAX_GROUP:
                waiting.append(self._commits.get())
            if group := [commit for commit in waiting if commit]:
                self._commit(group)
            if None in waiting:
                return

    def _commit(self, group: list[tuple[Commit, Done]]) -> None:
        try:
            with self._home.writing() as store:
                results = [job.work(store, time.time()) for job, _ in group]
        except Exception as error:
            if len(group) > 1 and not isinstance(error, HomeError):
                for commit in group:  # one link's fault must not cost the others theirs
                    self._commit([commit])
            else:
                self._loop.call_soon_threadsafe(_report, group, [None] * len(group), error)
        else:
            self._loop.call_soon_threadsafe(_report, group, results, None)


def _report(group: list[tuple[Commit, Done]], results: list[Any], error: Exception | None) -> None:
    for (job, done), result in zip(group, results, strict=True):
        done(job, result, error)
