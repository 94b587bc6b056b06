"""A home's state, as plain data."""

import os
from typing import Any

from logferry.formats.scopes import EVERYTHING
from logferry.formats.ssb.ids import feed_id
from logferry.formats.topics import LogName
from logferry.node.home import quotas
from logferry.node.home.folder import Home
from logferry.node.ops import readers, retain
from logferry.records import moments
from logferry.records.roster import read_roster
from logferry.replica.branches import count_disputed, describe_fork, standing
from logferry.replica.delivery import count_carried, count_unheld
from logferry.store import Store
from logferry.store.logs import LogState
from logferry.store.problems import Problem

_KEY_FIELDS = {"logs": "author", "forks": "author", "peers": "id", "problems": "peer"}


def status(home: Home, roster: str | os.PathLike[str] | None) -> dict[str, Any]:
    with home.reading() as store:
        state = read_status(store, home.key.public) | {"quotas": quotas.describe(home, store)}
        return _with_names(state | readers.describe(home, store), store, roster)


def read_status(store: Store, owner: bytes) -> dict[str, Any]:
    held = store.logs_within(EVERYTHING)
    logs = [_log(store, owner, log) for log in held]
    interests = [store.interests, store.p2panda.interests]
    troubled = store.problems.by_peer()
    return {
        "id": owner.hex(),
        "ssb_id": feed_id(owner),
        "entries": sum(log["entries"] for log in logs),
        "records": sum(log["records"] for log in logs),
        "rejects": sum(log["rejects"] for log in logs),
        "undelivered": count_unheld(store, owner),
        "carried": count_carried(store, owner),
        "retention": retain.describe(store),
        "logs": logs,
        "forks": [_fork(store, owner, log) for log in held if log.fork is not None],
        "follows": [
            {
                "topic": scope.topic,
                "author": scope.author and scope.author.hex(),
                "tail": tail,
                "max_payload": size,
            }
            for each in interests
            for scope, tail, size in each.follows()
        ]
        + [
            {"topic": None, "author": feed_id(feed), "tail": None, "max_payload": None, "hops": hops}
            for feed, hops in store.ssb.roots().items()
        ],
        "peers": [
            {"id": key.hex(), "last_contact": moments.as_text(seen_us), "behind": behind, "ahead": ahead}
            | _stalls(*troubled.get(key, (0, None)))
            for key, seen_us, behind, ahead in store.peers.lags()
        ],
        "problems": [{"peer": each.peer.hex()} | _problem(each) for each in store.problems.newest()],
    }


def _stalls(count: int, latest: Problem | None) -> dict[str, Any]:
    return {"stalls": count, "problem": latest and _problem(latest)}


def _problem(problem: Problem) -> dict[str, Any]:
    return {"cause": problem.cause, "time": moments.as_text(problem.time_us)}


def _name(log: LogState) -> dict[str, Any]:
    name = log.name
    named = {
        "author": name.format.show_author(name.author),
        "topic": name.topic,
        "generation": name.generation,
    }
    return named if isinstance(name, LogName) else {"format": name.format.name, "log_id": name.log_id} | named


def _fork(store: Store, owner: bytes, log: LogState) -> dict[str, Any]:
    disputed, branches = count_disputed(store, owner, log)
    description = describe_fork(store, owner, log)
    return _name(log) | {
        "seq": log.fork,
        "disputed": disputed,
        "branches": branches,
        "description": description,
    }


def _log(store: Store, owner: bytes, log: LogState) -> dict[str, Any]:
    branches = standing(store, owner, log)
    top = max(last for _, last in branches)
    entries = sum(
        each.held if last == each.top else store.entries.count(each.id, 1, last) for each, last in branches
    )
    extra, rejects = map(sum, zip(*(store.batches.totals(each.id) for each, _ in branches), strict=True))
    return _name(log) | {
        "format": log.name.format.name,
        "entries": entries,
        "records": entries + extra,
        "rejects": rejects,
        "height": log.served(log.height),
        "latest": top,
        "absent_payloads": sum(
            store.entries.count_absent(each.id, last=last) for each, last in branches if each.complete < last
        ),
        "dropped_through": log.dropped,
        "provisional": branches[0][1] - log.checked(branches[0][1]),
        "ended": log.ended,
    }


def _with_names(state: dict[str, Any], store: Store, roster: str | os.PathLike[str] | None) -> dict[str, Any]:
    """From that roster, or else from the one that `allow` last copied. Each key has its latest name."""
    if roster is None:
        names = {each.key: each.name for each in store.access.allowed() or () if each.name}
    else:
        names = read_roster(roster).names()
    shown = {text: name for key, name in names.items() for text in (key.hex(), feed_id(key))}
    for section, field in _KEY_FIELDS.items():
        state[section] = [row | {"name": shown.get(row[field])} for row in state[section]]
    return state
