"""Sending what a peer lacks: definitions first, and all in the order of arrival here, so that none has to wait."""

from array import array
from collections.abc import Iterator
from functools import partial
from itertools import islice

from logferry.formats.bamboo import LogKey
from logferry.formats.p2panda.ids import DEFINITIONS
from logferry.mesh.context import Context
from logferry.protocols.p2panda import Difference, Session
from logferry.store import Store

_LOGS_A_JOB = 1024
_ENTRIES_A_JOB = 512
_PAGE_BYTES = 256 << 10
_LATER = 1 << 63  # added to an arrival number, it sorts behind every definition

_Page = list[tuple[bytes, bytes]]


class Supply:
    """The answer to one `Wanted`. It holds eight bytes for each entry, and one page of them."""

    def __init__(self, link: Context, session: Session, logs: Iterator[Difference]) -> None:
        self.is_done = False
        self._link = link
        self._session = session
        self._unlisted: Iterator[Difference] | None = logs
        self._turns = array("Q")
        self._sent = 0
        self._forked: list[int] = []
        self._is_busy = False

    def advance(self) -> None:
        jobs, session = self._link.jobs, self._session
        if self._is_busy or session.queued_bytes >= _PAGE_BYTES:
            return
        self._is_busy = True
        if self._unlisted and (logs := list(islice(self._unlisted, _LOGS_A_JOB))):
            jobs.read(partial(_list, logs), self._listed)
        elif self._unlisted and self._turns:
            self._unlisted = None
            jobs.compute(lambda: array("Q", sorted(self._turns)), self._sorted)
        elif turns := self._turns[self._sent : self._sent + _ENTRIES_A_JOB]:
            alike = [turn % _LATER for turn in turns if turn // _LATER == turns[0] // _LATER]
            jobs.read(partial(_read_entries, alike), self._send)
        elif self._forked:
            jobs.read(partial(_read_proof, self._forked.pop()), self._send)
        else:
            self.is_done = True
            session.sent_all()

    def _listed(self, found: tuple[list[int], list[int]]) -> None:
        self._is_busy = False
        self._turns.extend(found[0])
        self._forked += found[1]
        self._link.report.expected += len(found[0])

    def _sorted(self, turns: "array[int]") -> None:
        self._is_busy, self._turns = False, turns

    def _send(self, page: _Page) -> None:
        self._is_busy = False
        self._sent += len(page)
        for entry, operation in page:
            self._session.send(entry, operation)


def _list(differences: list[Difference], store: Store) -> tuple[list[int], list[int]]:
    """Each entry's turn, and the logs that have forked."""
    turns, forked = [], []
    for author, log_id, ours, theirs in differences:
        log = store.p2panda.get(LogKey(author, log_id))
        assert log is not None
        # A proof may lie far above where the histories part. With all before it, the peer finds that place.
        first = 1 if log.fork else min(theirs + 1, ours)
        lateness = 0 if log.name.topic in DEFINITIONS else _LATER
        turns += [n + lateness for n in store.entries.arrivals(log.id, first, min(ours, log.served_height))]
        if log.fork:
            forked.append(log.id)
    return turns, forked


def _read_entries(arrivals: list[int], store: Store) -> _Page:
    return [(row.encoded, row.inline) for row in store.entries.page_of(arrivals, _PAGE_BYTES)]


def _read_proof(log: int, store: Store) -> _Page:
    proof = store.p2panda.proof(store.p2panda.by_id(log))
    assert proof is not None
    return [(proof.first.encoded, proof.first_payload), (proof.second.encoded, proof.second_payload)]
