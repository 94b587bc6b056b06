"""Redialling, for a one-shot sync whose link stalls or breaks."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from logferry.mesh.context import Report
from logferry.node.home.results import Fork, SyncResult

R = TypeVar("R", bound=Report)

MAX_LINKS = 50
MAX_TRIES_IN_VAIN = 5  # in a row
FIRST_PAUSE_SECONDS = 0.25  # it doubles with each try in vain
_PROGRESS_BYTES = 64 << 10  # a part of a large payload is progress too

logger = logging.getLogger("logferry")


async def run_resuming(
    run_link: Callable[[Callable[[R], None]], Awaitable[R]],
    on_progress: Callable[[R], None],
    deadline: float | None,
) -> R:
    """Returns the last link's report, with the counts of all. Only a sync that has moved something is resumed."""
    loop = asyncio.get_running_loop()

    async def after(earlier: R) -> R:
        return await run_link(lambda report: on_progress(_added(earlier, report)))

    total = await run_link(on_progress)
    if total.is_complete and total.forks:  # the side that heard of one last may not have offered its branch
        total = _added(total, await after(total))
    if not _has_moved(total):
        return total
    in_vain, breakage = 0, total.problems[-1:]
    for _ in range(MAX_LINKS - 1):
        pause = FIRST_PAUSE_SECONDS * 2**in_vain
        is_late = deadline is not None and loop.time() + pause >= deadline
        if total.is_complete or not total.may_resume or in_vain == MAX_TRIES_IN_VAIN or is_late:
            break
        if not in_vain:
            logger.warning("%s; trying again", total.problems[-1])
        await asyncio.sleep(pause)
        report = await after(total)
        total = _added(total, report)
        in_vain, breakage = (0, []) if _has_moved(report) else (in_vain + 1, breakage)
        breakage = breakage or report.problems[-1:]
    if total.is_complete:
        return total
    return replace(
        total, problems=[*(each for each in breakage if each not in total.problems), *total.problems]
    )


def _has_moved(report: Report) -> bool:
    return bool(report.received or report.sent) or report.bytes_in + report.bytes_out >= _PROGRESS_BYTES


def _added(earlier: R, later: R) -> R:
    return replace(
        later,
        received=earlier.received + later.received,
        sent=earlier.sent + later.sent,
        expected=earlier.received + earlier.sent + later.expected if later.expected else earlier.expected,
        bytes_in=earlier.bytes_in + later.bytes_in,
        bytes_out=earlier.bytes_out + later.bytes_out,
        forks=earlier.forks | later.forks,
    )


def result_of(report: Report) -> SyncResult:
    forks = report.forks.items()
    return SyncResult(
        received=report.received,
        sent=report.sent,
        expected=max(report.expected, report.received + report.sent),
        bytes_in=report.bytes_in,
        bytes_out=report.bytes_out,
        complete=report.is_complete,
        lacking=report.lacking,
        forks=tuple(
            Fork(
                author=n.author.hex(),
                topic=n.topic,
                generation=n.generation,
                seq=seq,
            )
            for n, seq in forks
        ),
        problems=tuple(report.problems),
    )
