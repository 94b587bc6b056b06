"""One-shot links: run one, and judge it as its user would."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from logferry.formats import ranges
from logferry.formats.p2panda.ids import DEFINITIONS
from logferry.formats.scopes import Scope, covers
from logferry.mesh.context import Fetch, LinkOptions, Report
from logferry.node.home.folder import Home
from logferry.node.home.results import SyncError, SyncResult, added, wait_for
from logferry.node.home.ticket import Ticket
from logferry.node.net.background import Background
from logferry.node.net.network import Network
from logferry.node.net.redials import result_of, run_resuming
from logferry.node.ops import unread
from logferry.node.ops.retain import make_room
from logferry.replica.branches import describe_fork
from logferry.replica.delivery import Shortfall, best_delivered, count_delivered_since, shortfalls
from logferry.replica.readers import Keyring
from logferry.store.logs import MAX_SEQ, StoredLog

_SECOND_LOOKS = 2

logger = logging.getLogger("logferry")


def one_link(
    background: Background, ticket: Ticket, progress: Callable[[SyncResult], None] | None, **options: Any
) -> Report:
    """With these `LinkOptions`. It is neither resumed nor judged."""
    chosen = background.options._replace(is_live=False, **options)

    async def ask(show: Callable[[SyncResult], None] | None, network: Network) -> Report:
        return await network.sync(ticket, chosen, lambda now: show(result_of(now)) if show else None)

    return wait_for(background.watch(ask, progress))


async def sync(
    home: Home,
    tickets: tuple[Ticket, ...],
    options: LinkOptions,
    seconds: float | None,
    progress: Callable[[SyncResult], None] | None,
    network: Network,
) -> SyncResult:
    """Try the tickets in turn, until a link has completed and some peer holds all that this node had written."""
    deadline = None if seconds is None else asyncio.get_running_loop().time() + seconds
    own_logs, held = await asyncio.to_thread(_own_logs, home)
    problems: tuple[str, ...] = ()
    done, remark = None, ""

    def run(ticket: Ticket) -> Awaitable[Report]:
        return run_resuming(
            partial(network.sync, ticket, options, deadline=deadline),
            lambda report: progress(result_of(report)) if progress else None,
            deadline,
        )

    for ticket in tickets:
        judge = partial(_judge, home, ticket, options.fetch, own_logs, held)
        result, said = await asyncio.to_thread(judge, report := await run(ticket))
        # Another link of this home to the same peer may have overwritten its word with an older one.
        for _look in range(_SECOND_LOOKS):
            if not _lacks_what_it_follows(report, own_logs, result):
                break
            again, said = await asyncio.to_thread(judge, report := await run(ticket))
            result = added(result, again)
        remark = said if result.complete else remark
        if not result.complete:
            problems += result.problems
        elif not (done := added(done, result) if done else result).unheld:
            break
    if done is None:
        raise SyncError(replace(result, problems=problems))
    if remark:
        logger.warning("%s", "; ".join([remark, *problems[:1]]))
    return done


def _judge(
    home: Home,
    ticket: Ticket,
    fetch: Fetch | None,
    own_logs: list[StoredLog],
    held: dict[int, int],
    report: Report,
) -> tuple[SyncResult, str]:
    with home.reading() as store:
        delivered = count_delivered_since(store, home.key.public, held)
    result, remark = replace(result_of(report), delivered=delivered), ""
    if not fetch:
        make_room(home)
    if result.complete and fetch:
        result = _judge_fetch(home, fetch, result)
    elif result.complete:
        result, remark = _judge_delivery(home, ticket, own_logs, report, result)
    if report.is_complete and report.withheld:
        result = _judge_withheld(home, report.withheld, result)
    if report.withholds and not report.received and ticket not in home.config.peers:
        _warn_of_withholding(home)
    return result, remark


def _lacks_what_it_follows(report: Report, own_logs: list[StoredLog], result: SyncResult) -> bool:
    topics = set(result.undelivered) if result.unheld and report.is_peer_reader else set()
    return any(log.name.topic in topics and covers(report.peer_follows, log.name) for log in own_logs)


def _own_logs(home: Home) -> tuple[list[StoredLog], dict[int, int]]:
    with home.reading() as store:
        return store.logs.within(Scope(None, home.key.public)), best_delivered(store, home.key.public)


def _judge_delivery(
    home: Home, ticket: Ticket, before: list[StoredLog], report: Report, result: SyncResult
) -> tuple[SyncResult, str]:
    """Also returns one short text on all that is undelivered."""
    with home.reading() as store:
        after = [store.logs.by_id(log.id) for log in before]
        lacks = sorted(
            (
                lack
                for lack in shortfalls(store, home.key.public, ticket.key, before)
                if report.is_peer_reader or lack.unheld
            ),
            key=lambda each: not each.unheld,
        )
        ring = home.keyring(store)
        written = store.p2panda.topics_of(home.key.public)
        problems = tuple(
            f"this node's own log {describe_fork(store, home.key.public, now)}"
            for then, now in zip(before, after, strict=True)
            if now.fork is not None and then.fork is None
        )
    unshared = [
        schema_id for schema_id in written if schema_id not in report.schemas and schema_id not in DEFINITIONS
    ]
    names = tuple(dict.fromkeys([*(each.topic for each in lacks), *unshared]))
    unheld = sum(each.unheld for each in lacks)
    result = replace(result, undelivered=names, unheld=unheld, problems=problems, complete=not problems)
    if not names:
        return result, ""
    unsent = f"this node's edits in {names[0]} were not sent: both sides must follow that schema"
    more = f"; and so for {len(names) - 1:,} more, such as {names[1]}" if names[1:] else ""
    describe = _describe if report.is_peer_reader else partial(_describe_unsealed, ring)
    return result, (describe(lacks[0]) if lacks else unsent) + more


def _judge_withheld(home: Home, scopes: list[str], result: SyncResult) -> SyncResult:
    """A sync fails where that is why it moved nothing. A relay or a courier follows topics just to carry them."""
    with home.reading() as store:
        if result.complete and store.own.address.get():
            return result
        has_carried = unread.has_carried(home, store)
        text = unread.describe_withheld(home.keyring(store), scopes)
    if result.complete and (result.sent or result.received or has_carried):
        logger.warning("%s", text)
        return result
    return replace(result, complete=False, problems=(text, *result.problems))


def _warn_of_withholding(home: Home) -> None:
    with home.reading() as store:
        if home.keyring(store).is_reader:
            logger.warning(
                "the peer is no reader of this node's network, so it has not got others' logs; to make it one, "
                "run `logferry invite --reader` here, and `join --replace` with that ticket there"
            )


def _describe_unsealed(ring: Keyring, lack: Shortfall) -> str:
    if ring.newest is None:
        cause = "this node has no reading key to seal them to; `logferry join` the hub with a new ticket"
    elif ring.is_founder:
        cause = "this node is the founder; `logferry share` the topic, or give the peer a ticket from `invite --reader`"
    else:
        cause = "it does not follow that topic"
    return f"the peer is no reader, and has not taken {lack.unheld:,} of this node's records in {lack.topic}: {cause}"


def _describe(lack: Shortfall) -> str:
    topic, ours, theirs, stranded, _ = lack
    if stranded and theirs.height >= ours:
        return (
            f"the peer lacks {stranded} of this node's records in {topic}, which lie beyond a fork or a lost entry: "
            "it follows that topic in part or not at all, or runs logferry 0.1 and needs an upgrade"
        )
    if theirs.height < ours:
        held = f"{theirs.complete} of this node's {ours} entries in {topic}"
        return f"the peer holds {held}: it follows that topic in part or not at all"
    return (
        f"the peer holds all {ours} of this node's entries in {topic}, but not every payload, from entry "
        f"{theirs.complete + 1} on: they were forgotten or dropped here before it had them, or it follows it in part"
    )


def _judge_fetch(home: Home, fetch: Fetch, result: SyncResult) -> SyncResult:
    with home.reading() as store:
        for log in store.logs.within(fetch.scope):
            branches = store.logs.branches(log)
            last = max(each.top for each in branches) if fetch.last == MAX_SEQ else fetch.last
            whole = (
                span for each in branches for span in store.entries.whole_spans(each.id, fetch.first, last)
            )
            if ranges.size(ranges.union(whole)) == last + 1 - fetch.first > 0:
                return result
    span = f"{fetch.first} onward" if fetch.last == MAX_SEQ else f"{fetch.first} to {fetch.last}"
    problem = f"entries {span} of {fetch.scope} are not all here: the peer lacks some, or they were forgotten"
    return replace(result, complete=False, problems=(problem,))
