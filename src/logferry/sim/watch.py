"""The checks. They trust none of the code that they watch: the truth is what the simulated authors signed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from logferry.formats import bamboo, statements
from logferry.formats.scopes import Scope
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.formats.topics import LogName
from logferry.mesh.link import Link
from logferry.replica import Outcome, Verdict
from logferry.replica.delivery import shortfalls
from logferry.replica.quotas import Quotas
from logferry.sim.clock import Clock
from logferry.sim.custody import Cause, Custody, rows_of
from logferry.sim.machine import Machine
from logferry.store.entries import Stored
from logferry.store.logs import StoredLog
from logferry.store.presence import Presence

MAX_JOBS = 256  # of one link
MAX_UNSENT_BYTES = 4 << 20
_MAX_VIOLATIONS = 20
_MARK_BYTES = 20


class Watch:
    def __init__(self, clock: Clock) -> None:
        self.violations: list[str] = []
        self.delivery_seconds: list[float] = []
        self.stored = self.repeated = 0  # arrivals on links
        self._clock = clock
        self._signed: dict[bytes, tuple[float, bytes]] = {}  # by the entry's bytes: when, and its payload
        self._versions: dict[tuple[LogName, int], set[bytes]] = defaultdict(set)
        self._inspected: dict[Machine, int] = defaultdict(int)  # an arrival number
        self._held: dict[tuple[bytes, LogName], int] = defaultdict(int)  # the most that a key ever held whole
        self._kept: dict[tuple[Machine, LogName], int] = defaultdict(int)  # since its disk last failed
        self.custody = Custody(self.violate)

    def violate(self, text: str) -> None:
        if len(self.violations) < _MAX_VIOLATIONS:
            self.violations.append(f"at {self._clock.now:.3f} s, {text}")

    def signed(self, host: Machine, after: int) -> None:
        """All that a command has stored since that arrival is the host's own."""
        for row in host.store.entries.page_after(after, 1 << 62):
            name = host.store.logs.by_id(row.log).name
            self._signed[row.encoded] = self._clock.now, row.inline
            self._versions[name, row.seq].add(row.encoded)
            if name.topic == STATEMENTS and isinstance(statements.decode(row.inline), statements.Checkpoint):
                self.custody.checkpoints.add(row.encoded)
            if len(self._versions[name, row.seq]) > 1 and not host.restores:
                self.violate(f"{host} forked {name} at {row.seq}, though it was never restored")

    def copied(self, twin: Machine) -> None:
        self._inspected[twin] = twin.store.last_arrival()
        self.custody.recount(twin)

    @contextmanager
    def destroying(self, host: Machine, cause: Cause) -> Iterator[None]:
        self.custody.recount(host)
        yield
        self.custody.recount(host, cause)
        if cause is Cause.FAULT:
            self._inspected[host] = host.store.last_arrival()
            for key in [key for key in self._kept if key[0] is host]:
                del self._kept[key]

    @contextmanager
    def admitting(self, host: Machine, quotas: Quotas, is_asked_for: bool) -> Iterator[None]:
        """Around a commit of what links have brought: nothing comes past a block or an author's quota."""
        store, before = host.store, host.store.last_arrival()
        blocked = [key for signer, key in store.access.blocks() if signer == host.key.public]
        pins = {log.name: log.top for key in blocked for log in store.logs.by_author(key)}
        yield
        for row in store.entries.page_after(before, 1 << 62) if blocked or quotas.author else ():
            author, topic, _ = name = store.logs.by_id(row.log).name
            if (
                author in blocked
                and store.access.is_blocked(host.key.public, author)
                and row.seq > pins.get(name, 0)
            ):
                self.violate(f"{host} stored entry {row.seq} of {name}, past its own block")
            if quotas.author and not is_asked_for and author != host.key.public and topic != STATEMENTS:
                rows = (each for log in store.logs.by_author(author) for each in rows_of(host, log))
                if sum(r.size for r in rows if r.payload) > quotas.author:
                    self.violate(f"{host} stored entry {row.seq} of {name}, past its quota")

    def inspect(self, host: Machine) -> None:
        """After every commit: nothing invalid has been stored, and no log has shrunk."""
        store, after = host.store, self._inspected[host]
        self._inspected[host] = store.last_arrival()
        for log in store.logs.changed_after(after, -1):
            if host.is_honest and log.complete < self._kept[host, log.name]:
                self.violate(f"{host} lost entries of {log.name}")
            self._kept[host, log.name], key = log.complete, (host.key.public, log.name)
            self._held[key] = max(log.complete, self._held[key])
            if host.is_honest and log.fork is not None and len(self._versions[log.name, log.fork]) < 2:
                self.violate(f"{host} holds a false fork of {log.name} at {log.fork}")
            if not (host.is_reader or log.name.author == host.key.public or log.name.topic == STATEMENTS):
                self.violate(f"{host} holds {log.name}, which it may not read")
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
            lacking = {each.topic for each in shortfalls(host.store, host.key.public, hub.key.public, own)}
            is_whole = True
            for log in own:
                rows = host.store.entries.page(log.id, 1, log.top, 1 << 62)
                is_forked = any(len(self._versions[log.name, seq]) > 1 for seq in range(1, log.top + 2))
                whole = next(
                    (n for n, row in enumerate(rows) if row.payload is None or row.seq > n + 1), len(rows)
                )
                is_whole &= whole == log.top and not (is_forked or host.store.logs.by_id(log.id).branches)
                if not is_forked and self._held[hub.key.public, log.name] < min(whole, log.complete):
                    self.violate(f"{host} completed a sync, and {hub} lacks some of {log.name}")
            if lacking and is_whole:
                self.violate(f"{host} completed a sync, and takes {min(lacking)} for undelivered")

        return check

    def check_secrecy(self, host: Machine) -> None:
        """Nowhere in the database of a node that is no reader, free pages included, is another's record plain."""
        image = b"" if host.is_reader else host.store.image()
        for (name, seq), versions in self._versions.items() if image else ():
            is_secret = name.author != host.key.public and name.topic != STATEMENTS
            ends = (self._signed[entry][1][-_MARK_BYTES:] for entry in versions if is_secret)
            if any(len(end) == _MARK_BYTES and end in image for end in ends):
                self.violate(f"{host} holds payload {seq} of {name}, which it may not read")

    def check_ledgers(self, hosts: list[Machine]) -> None:
        """No host believes that a peer holds what it never did."""
        by_key = {host.key.public: host for host in hosts}
        for host in (host for host in hosts if host.is_honest):
            for peer in (by_key[lag.key] for lag in host.store.peers.lags()):
                for holding in (host.store.peers.holdings(peer.key.public) or {}).values():
                    name = host.store.logs.by_id(holding.log).name
                    if peer.is_honest and holding.complete > self._held[peer.key.public, name]:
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
                and (log.branch or log.served(seq) == seq)
                and not (log.branch and seq < row.seq - 1)
            ):
                self.violate(
                    f"{host} serves entries {seq} and {row.seq} of {log.name} from different histories"
                )
        if row.presence == Presence.UNSEEN:
            self.custody.kept_out.add(row.encoded)
        if row.payload is not None:
            self.custody.gained(host, row.encoded)
        if row.payload is not None and log.name.author != host.key.public and log.name.topic != STATEMENTS:
            self.delivery_seconds.append(self._clock.now - signed_at)
