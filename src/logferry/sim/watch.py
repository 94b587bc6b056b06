"""The checks. They trust none of the code that they watch: the truth is what the simulated authors signed."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from logferry.formats import bamboo
from logferry.formats.scopes import EVERYTHING, Scope
from logferry.formats.topics import LogName
from logferry.mesh.link import Link
from logferry.replica import Outcome, Verdict
from logferry.sim.clock import Clock
from logferry.sim.machine import Machine
from logferry.store.entries import Stored
from logferry.store.logs import StoredLog

MAX_JOBS = 256  # of one link
MAX_UNSENT_BYTES = 4 << 20
_MAX_VIOLATIONS = 20


class Watch:
    def __init__(self, clock: Clock) -> None:
        self.violations: list[str] = []
        self.delivery_seconds: list[float] = []
        self.stored = self.repeated = 0  # arrivals on links
        self._clock = clock
        self._signed: dict[
            bytes, tuple[float, bytes | None]
        ] = {}  # by the entry's bytes: when, and its payload
        self._versions: dict[tuple[LogName, int], set[bytes]] = defaultdict(set)
        self._inspected: dict[int, int] = defaultdict(int)  # each host's arrival number
        self._held: dict[tuple[int, LogName], int] = defaultdict(
            int
        )  # the most that a host has ever held whole
        self._kept: dict[tuple[int, LogName], int] = defaultdict(int)  # the same, since its last restore

    def violate(self, text: str) -> None:
        if len(self.violations) < _MAX_VIOLATIONS:
            self.violations.append(f"at {self._clock.now:.3f} s, {text}")

    def signed(self, host: Machine, name: LogName, seqs: range) -> None:
        log = host.store.logs.get(name.key)
        for row in host.store.entries.page(log.id, seqs[0], seqs[-1], 1 << 40) if log else ():
            self._signed[row.encoded] = (
                self._clock.now,
                row.payload if isinstance(row.payload, bytes) else None,
            )
            self._versions[name, row.seq].add(row.encoded)
            if len(self._versions[name, row.seq]) > 1 and not host.restores:
                self.violate(f"{host} forked {name} at {row.seq}, though it was never restored")

    def restored(self, host: Machine) -> None:
        self._inspected[host.number] = host.store.last_arrival()
        for key in [key for key in self._kept if key[0] == host.number]:
            del self._kept[key]

    def inspect(self, host: Machine) -> None:
        """After every commit: nothing invalid has been stored, and no log has shrunk."""
        store, after = host.store, self._inspected[host.number]
        self._inspected[host.number] = store.last_arrival()
        for log in store.logs.changed_after(after, -1):
            key = (host.number, log.name)
            if host.is_honest and log.complete < self._kept[key]:
                self.violate(f"{host} lost entries of {log.name}")
            self._kept[key], self._held[key] = log.complete, max(log.complete, self._held[key])
            if host.is_honest and log.fork is not None and len(self._versions[log.name, log.fork]) < 2:
                self.violate(f"{host} holds a false fork of {log.name} at {log.fork}")
        for row in store.entries.page_after(after, 1 << 40) if host.is_honest else ():
            self._inspect_entry(host, store.logs.by_id(row.log), row)

    def committed(self, outcomes: Sequence[Outcome]) -> None:
        self.stored += sum(outcome.verdict in (Verdict.STORED, Verdict.FILLED) for outcome in outcomes)
        self.repeated += sum(outcome.verdict is Verdict.DUPLICATE for outcome in outcomes)

    def after_step(self, host: Machine, link: Link, unsent: int, committed_by_peer: int) -> None:
        if link.report.sent > committed_by_peer:
            self.violate(f"a peer of {host} acknowledged an entry before it had committed it")
        if link.jobs.outstanding > MAX_JOBS or unsent > MAX_UNSENT_BYTES:
            self.violate(f"a queue of {host} has passed its bound")

    def sync_promise(self, host: Machine) -> Callable[[Machine], None]:
        """Call the result once the sync that starts now is complete."""
        own = host.store.logs.within(Scope(None, host.key.public))

        def check(hub: Machine) -> None:
            for log in own:
                is_forked = any(len(self._versions[log.name, seq]) > 1 for seq in range(1, log.top + 1))
                if not is_forked and self._held[hub.number, log.name] < log.complete:
                    self.violate(f"{host} completed a sync, and {hub} lacks some of {log.name}")

        return check

    def check_ledgers(self, hosts: list[Machine]) -> None:
        """No host believes that a peer holds what it never did."""
        by_key = {host.key.public: host for host in hosts}
        for host in (host for host in hosts if host.is_honest):
            for peer in (by_key[lag.key] for lag in host.store.peers.lags()):
                for holding in (host.store.peers.holdings(peer.key.public) or {}).values():
                    name = host.store.logs.by_id(holding.log).name
                    if peer.is_honest and holding.complete > self._held[peer.number, name]:
                        self.violate(f"{host} takes more of {name} for delivered than {peer} ever held")

    def _inspect_entry(self, host: Machine, log: StoredLog, row: Stored) -> None:
        signed_at, payload = self._signed.get(row.encoded, (None, None))
        if signed_at is None or row.payload not in (None, payload):
            self.violate(f"{host} stored entry {row.seq} of {log.name}, which its author never signed")
            return
        for seq, claimed in bamboo.decode(row.encoded).links().items():
            if (
                (target := host.store.entries.get(log.id, seq))
                and target.hash != claimed
                and log.served(seq) == seq
            ):
                self.violate(
                    f"{host} serves entries {seq} and {row.seq} of {log.name} from different histories"
                )
        if row.payload is not None and log.name.author != host.key.public:
            self.delivery_seconds.append(self._clock.now - signed_at)


def disagreement(hosts: list[Machine]) -> str | None:
    """None once every follower of each log is level with the best copy, below any fork, and holds the proof."""
    held = [{log.name: log for log in host.store.logs.within(EVERYTHING)} for host in hosts]
    for name in dict.fromkeys(name for logs in held for name in logs):
        follows = [host.store.interests.follow_of(name) for host in hosts]
        copies = [logs.get(name) or StoredLog(0, name) for logs in held]
        is_whole = [
            follow is not None and (follow.tail, follow.max_payload) == (None, None) for follow in follows
        ]
        sources = [
            log
            for host, log, whole in zip(hosts, copies, is_whole, strict=True)
            if whole or host.key.public == name.author
        ]
        best = max(sources, key=lambda log: (-(log.fork or 2**63), log.served(log.complete)), default=None)
        for host, log, follow, whole in zip(hosts, copies, follows, is_whole, strict=True):
            if best is None or follow is None:
                continue
            if whole and _state(log) != _state(best):
                return f"{host} has {_describe(log)} of {name}, and another node {_describe(best)}"
            if (
                not whole
                and best.fork is None
                and log.fork is None
                and log.top < best.complete
                and any(is_whole)
            ):
                return f"{host} lacks the newest entries of {name}"
    return None


def _state(log: StoredLog) -> tuple[int, bytes, int | None]:
    return log.served(log.complete), log.head, log.fork


def _describe(log: StoredLog) -> str:
    return f"{log.served(log.complete)} entries, to {log.head[:4].hex()}," + (
        f" and a fork at {log.fork}" if log.fork else ""
    )
