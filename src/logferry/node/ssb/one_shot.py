"""One-shot SSB links, judged as their user would."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace

from logferry.errors import PeerError
from logferry.formats.ssb import ids
from logferry.mesh.ssb.context import SsbReport
from logferry.node.home.folder import Home
from logferry.node.home.results import SyncError, SyncResult
from logferry.node.net.redials import result_of, run_resuming
from logferry.node.ssb import feeds
from logferry.node.ssb.addresses import SsbAddress
from logferry.node.ssb.network import SsbNetwork

logger = logging.getLogger("logferry")


async def sync(
    home: Home,
    address: SsbAddress,
    cap: bytes,
    seconds: float | None,
    progress: Callable[[SyncResult], None] | None,
    network: SsbNetwork,
) -> SyncResult:
    clock = asyncio.get_running_loop().time
    deadline = None if seconds is None else clock() + seconds

    async def run_link(on_progress: Callable[[SsbReport], None]) -> SsbReport:
        return await network.sync(address, cap, on_progress, deadline and deadline - clock())

    report = await run_resuming(run_link, lambda now: progress(_result(now)) if progress else None, deadline)
    result, own = _result(report), ids.feed_id(home.key.public)
    if any(fork.author == own for fork in result.forks):
        problem = "this node's own SSB feed has forked: its key was used in two places"
        result = replace(result, complete=False, problems=(*result.problems, problem))
    if not result.complete:
        raise SyncError(result)
    if not report.is_own_feed_delivered:
        logger.warning("the peer does not hold all of this node's own feed: it does not follow %s", own)
        return replace(result, undelivered=(own,))
    return result


async def redeem(home: Home, address: SsbAddress, seed: bytes, network: SsbNetwork) -> None:
    report = await network.redeem(address, seed)
    if not report.is_complete:
        raise PeerError(f"the invite was not accepted: {report.problems[-1]}")
    await asyncio.to_thread(feeds.befriend, home, address.key)


def _result(report: SsbReport) -> SyncResult:
    result = result_of(report)
    forks = tuple(replace(fork, author=ids.feed_id(bytes.fromhex(fork.author))) for fork in result.forks)
    return replace(result, forks=forks, method=report.method)
