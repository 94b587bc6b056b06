"""Who has each payload, and why each copy that is gone went. This is the check on all that destroys data."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import Enum, auto

from logferry.formats import bamboo
from logferry.formats.scopes import EVERYTHING
from logferry.replica.branches import standing
from logferry.sim.machine import Machine
from logferry.store.entries import Stored
from logferry.store.logs import StoredLog
from logferry.store.retention import Rule


class Cause(Enum):
    FAULT = auto()  # a disk went back or was damaged, which no rule could foresee
    FORGET = auto()


def rows_of(host: Machine, log: StoredLog) -> Iterator[Stored]:
    """What it serves of a log, on every branch, but for its blocks."""
    for branch, last in standing(host.store, b"", log):
        yield from host.store.entries.page(branch.id, 1, last, 1 << 62)


class Custody:
    """Payloads go by the bytes of their entries."""

    def __init__(self, violate: Callable[[str], None]) -> None:
        self.checkpoints: set[bytes] = set()  # later ones take their place, so their last copy may go
        self.kept_out: set[bytes] = set()  # by a tombstone that was there first
        self.lake: set[bytes] = set()
        self.held: dict[Machine, set[bytes]] = defaultdict(set)
        self._gone: dict[Machine, dict[bytes, Cause | Rule]] = defaultdict(dict)
        self._forgotten: dict[Machine, set[bytes]] = defaultdict(set)  # since its disk last went back
        self._removed: set[bytes] = set()  # a restore may go back to when it was gone
        self._violate = violate

    def gained(self, host: Machine, entry: bytes) -> None:
        self.held[host].add(entry)
        if entry in self._forgotten[host]:
            self._violate(f"{host} has taken back {_name(entry)}, which it had forgotten")

    def recount(self, host: Machine, cause: Cause | Rule | None = None) -> None:
        """Whatever it no longer holds went by `cause`. Without one, nothing may have gone."""
        rows = (row for log in host.store.logs.within(EVERYTHING) for row in rows_of(host, log))
        before, self.held[host] = self.held[host], {row.encoded for row in rows if row.payload is not None}
        gone = sorted(before - self.held[host]) if host.is_honest else []
        if cause is None:
            for entry in gone:
                self._violate(
                    f"{host} no longer serves {_name(entry)}, though nothing was dropped or forgotten"
                )
            return
        self._gone[host] |= dict.fromkeys(gone, cause)
        self._removed.update(() if cause is Cause.FAULT else gone)
        if cause is Cause.FAULT:
            self._forgotten[host].clear()
        elif cause is Cause.FORGET:
            self._forgotten[host].update(gone)
        else:
            for entry in (entry for entry in gone if entry not in self.checkpoints):
                self._check_drop(host, entry, cause)

    def was_removed(self, entry: bytes) -> bool:
        """On purpose, by some node, which others may then be unable to get it through."""
        return entry in self.kept_out or entry in self._removed

    def _check_drop(self, host: Machine, entry: bytes, rule: Rule) -> None:
        if rule.lake and entry not in self.lake:
            self._violate(f"{host} dropped {_name(entry)}, which nobody answers for: the lake lacks it")
        elif rule.hub and host.store.access.is_blocked(host.key.public, rule.hub):
            self._violate(f"{host} dropped {_name(entry)}, which nobody answers for: its hub is blocked")
        elif not (rule.lake or self._answers_for(rule.hub, entry, {host})):
            is_last = entry not in self.lake and not any(entry in held for held in self.held.values())
            why = "it was the last copy" if is_last else "its hub lacks it"
            self._violate(f"{host} dropped {_name(entry)}, which nobody answers for: {why}")

    def _answers_for(self, key: bytes | None, entry: bytes, asked: set[Machine]) -> bool:
        """Follows the hubs that were counted on, to one that has it, a lake, a `forget` or a broken disk."""
        for host in [host for host in self.held if host.key.public == key and host not in asked]:
            cause = self._gone[host].get(entry)
            if entry in self.held[host] or isinstance(cause, Cause):
                return True
            if cause and (cause.lake or self._answers_for(cause.hub, entry, asked | {host})):
                return True
        return False


def _name(entry: bytes) -> str:
    decoded = bamboo.decode(entry)
    return f"payload {decoded.seq} by {decoded.author.hex()[:12]}"
