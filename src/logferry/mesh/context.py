"""What the parts of one link share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from logferry.formats.foreign import AnyName
from logferry.formats.scopes import Scope, covers
from logferry.formats.topics import LogName
from logferry.mesh import messages
from logferry.mesh.budget import Budget
from logferry.mesh.choices import Compression, Verify
from logferry.mesh.jobs import Jobs
from logferry.mesh.packer import Packer
from logferry.mesh.steps import describe
from logferry.protocols.bamboo import Session
from logferry.protocols.ebt import Suppliers
from logferry.replica.readers import ALL, Keyring
from logferry.store import Store

NOTES = 2  # the bymux stream of the link's own messages
SHUTTING_DOWN = "its node is shutting down"
STOPPED = "this node stopped during the sync"  # the same, as it records it
HEARSAY = "the peer says: "
ONE_STALL_SECONDS = 30.0  # a supplier that stalls loses each of its logs in turn, and that counts once
MAX_RECORDED = 10  # of one link's refusals
_MAX_REMARKS = 100


class Fetch(NamedTuple):
    """Take only this part of these logs, whatever is followed, and give nothing."""

    scope: Scope
    first: int
    last: int


class LinkOptions(NamedTuple):
    is_live: bool = True  # a listener does as the dialler says
    compression: Compression = "auto"
    fetch: Fetch | None = None
    reconciles: bool = True  # otherwise both sides list every shared log
    verify: Verify = "all"
    is_quiet: bool = False  # its bytes are paid for, so both sides ping rarely
    recovers: bool = False  # with `fetch`: also take every schema that the peer has; ours may be among them
    is_traced: bool = False  # each step goes into `Report.steps`


@dataclass
class Report:
    received: int = 0  # new entries, committed here
    sent: int = 0  # entries that the peer has committed
    expected: int = 0  # both ways, as far as the heads tell
    lacking: int = 0  # wanted payloads that the peer could not supply either
    bytes_in: int = 0
    bytes_out: int = 0
    is_complete: bool = False
    forks: dict[AnyName, int] = field(default_factory=dict)  # learned on this link
    schemas: tuple[str, ...] = ()  # p2panda's, that both sides replicate
    peer_follows: frozenset[Scope] = frozenset()
    problems: list[str] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)  # what is followed here, and may not be read
    is_peer_reader: bool = True  # of our own logs, at least
    withholds: bool = False  # the peer follows logs of ours that it may not read
    is_over_quota: bool = False  # this node has refused entries for that
    may_resume: bool = False  # the link ended for a cause that may pass
    unrecorded: list[str] = field(default_factory=list)  # stalls and refusals, for the driver to record
    steps: list[str] = field(default_factory=list)  # of a traced link, for the driver to take and show


@dataclass
class Context:
    owner: bytes
    peer: bytes
    options: LinkOptions
    session: Session
    jobs: Jobs
    report: Report
    warnings: list[str]  # for the driver to take and show
    now: float
    suppliers: Suppliers[Any, LogName]  # shared by all the node's links
    wake: Callable[[], None]  # another link has left work for this one
    budget: Budget
    ours: messages.Interests = messages.Interests(frozenset(), frozenset())  # noqa: RUF009 (immutable)
    theirs: messages.Interests = messages.Interests(frozenset(), frozenset())  # noqa: RUF009
    has_strands: bool = False  # the peer has named that feature
    packer: Packer | None = None  # once the peer has said that it can unpack
    has_turn: bool = True  # at the budget, to decode what has come
    hidden: frozenset[bytes] = frozenset()  # the authors who block the peer, whose logs it does not get
    keyring: Keyring | None = None  # without one, as between two bare links, both ends are readers
    is_reader: bool = True  # the peer
    sight: frozenset[Scope] = ALL

    def may_get(self, name: LogName) -> bool:
        return name.author not in self.hidden and covers(self.sight, name)

    def takes(self, store: Store, name: LogName) -> bool:
        """Of what the peer offers."""
        return self.is_reader or self.keyring is None or self.keyring.takes(store, name, self.peer)

    def remark(self, text: str) -> None:
        """Something was not stored, by no fault of the peer's."""
        self.warnings.append(text)
        self.report.unrecorded += [text][: MAX_RECORDED - len(self.report.unrecorded)]

    def send(self, message: messages.Message) -> None:
        self.trace("said", message)
        self.session.mux.write(NOTES, messages.encode(message, self.packer))

    def trace(self, verb: str, *subjects: object) -> None:
        if self.options.is_traced:
            self.report.steps.append(" ".join([verb, *map(describe, subjects)]))

    def problem(self, text: str) -> None:
        """Something that was wanted has not arrived, though the link can go on."""
        self.warnings.append(text)
        if len(self.report.problems) < _MAX_REMARKS:
            self.report.problems.append(text)
        if len(self.report.problems) <= MAX_RECORDED:
            self.report.unrecorded.append(text)

    def found_fork(self, name: AnyName, position: int) -> None:
        if name not in self.report.forks:
            self.warnings.append(f"{name} has forked, at entry {position} or earlier")
        self.report.forks[name] = position
