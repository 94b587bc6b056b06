"""Whether a fleet has converged: every follower holds each record once, on whichever branch it was signed."""

from collections import Counter, defaultdict

from logferry.formats.scopes import EVERYTHING
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.formats.topics import LogName
from logferry.sim.custody import Custody, rows_of
from logferry.sim.machine import Machine
from logferry.store.logs import StoredLog
from logferry.store.presence import Presence

Copies = dict[Machine, StoredLog]


def disagreement(hosts: list[Machine], hub: Machine | None, custody: Custody) -> str | None:
    """None once they agree. The hub is owed what any node holds; others, what authors and whole followers do."""
    if hub is None:  # a mesh keeps one link for each key, so it may pass one of two clones by
        keys = Counter(host.key.public for host in hosts)
        hosts = [host for host in hosts if keys[host.key.public] == 1]
    copies: dict[LogName, Copies] = defaultdict(dict)
    for host in hosts:
        for log in host.store.logs.within(EVERYTHING):
            copies[log.name][host] = log
    for name, logs in copies.items():
        follows = {
            host: follow
            for host in hosts
            if host.is_reader and (follow := host.store.interests.follow_of(name))
        }
        whole = [
            host for host, follow in follows.items() if (follow.tail, follow.max_payload) == (None, None)
        ]
        if len({host.key.public for host in whole} | {name.author}) == 1:
            continue  # the copies of one home cannot link to each other
        sources = {host: log for host, log in logs.items() if host in whole or host.key.public == name.author}
        fork = min((log.fork for log in sources.values() if log.fork), default=None)
        pruned = max(log.pruned for log in logs.values())
        due = _due(sources, custody)
        for host in follows:
            lack: object
            log = logs.get(host) or StoredLog(0, name)
            if host in whole:
                # A node that does not follow statements passes them on only beside their author's other logs.
                is_owed_all = host is hub and name.topic != STATEMENTS
                lack = _lack(host, log, _due(logs, custody) if is_owed_all else due, pruned)
                lack = lack or (log.fork != fork and f"does not know the fork at {fork}")
            else:
                newest = max((each.height for each in sources.values()), default=0)
                if pruned:  # then, as for whole followers, an entry is due only along with its payload
                    newest = min(newest, max((seq for seq, is_held in due.values() if is_held), default=0))
                top = max(each.top for each in host.store.logs.branches(log)) if log.id else 0
                lack = bool(whole) and not (fork or log.fork) and top < newest and "lacks the newest entries"
            if lack:
                return f"{host} {lack} of {name}"
    return None


def _due(sources: Copies, custody: Custody) -> dict[bytes, tuple[int, bool]]:
    """Each entry's number, and whether its payload can still reach everyone."""
    due: dict[bytes, tuple[int, bool]] = {}
    for row in (row for host, log in sources.items() for row in rows_of(host, log)):
        if row.payload is not None or row.encoded not in due:
            due[row.encoded] = row.seq, row.payload is not None and not custody.was_removed(row.encoded)
    return due


def _lack(host: Machine, log: StoredLog, due: dict[bytes, tuple[int, bool]], pruned: int) -> str | None:
    """Where some node has pruned, an entry is due only along with its payload."""
    presences: dict[bytes, int] = {}
    for row in rows_of(host, log):
        if row.encoded in presences:
            return f"has two copies of entry {row.seq}"
        presences[row.encoded] = row.presence
    for entry, (seq, has_payload) in due.items():
        if entry not in presences and (has_payload or not pruned):
            return f"lacks entry {seq}"
        if has_payload and presences.get(entry) == Presence.ABSENT:
            return f"lacks payload {seq}"
    return None
