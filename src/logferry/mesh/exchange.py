"""What two nodes do once they know each other: say hello, compare heads, and pull what differs.

Each side goes through the phases below, and tells the other of each step: Hello, Listed, Settled. A live link
never settles. A side of a one-shot link settles once the peer has listed its logs, all that it wants of them is
on its disk, it has sent its new heads as the peer's receipt, and the peer has answered for its strands. The sync
ends, and `is_done` says so, when both sides have settled and no request is open. `Link.close` then ends the link,
as it does on any failure.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from enum import IntEnum, auto

from logferry.errors import LinkBroken, PeerError, Violation
from logferry.formats.bamboo import LogKey
from logferry.formats.foreign import AnyName
from logferry.formats.p2panda.format import P2PANDA
from logferry.formats.scopes import Scope
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.formats.topics import LogName
from logferry.mesh import messages
from logferry.mesh.announcer import Announcer, is_shared, read_interests
from logferry.mesh.catalog import Catalog, Shared
from logferry.mesh.changes import Changes
from logferry.mesh.clearance import Clearance
from logferry.mesh.companions import is_offered
from logferry.mesh.comparison import Comparison, lists_cheaply
from logferry.mesh.concern import Concern
from logferry.mesh.context import HEARSAY, MAX_RECORDED, NOTES, Context
from logferry.mesh.courier import Courier, Notice
from logferry.mesh.envelopes.notes import Ids, Key, Parcel, Wishes, Withheld
from logferry.mesh.guard import Guard
from logferry.mesh.jobs import Job
from logferry.mesh.ledger import Ledger
from logferry.mesh.messages import (
    QUIET,
    RECONCILES,
    Carried,
    Committed,
    Failed,
    Heads,
    Hello,
    Interests,
    Listed,
    Ranges,
    Secret,
    Settled,
)
from logferry.mesh.p2panda.replication import Replication
from logferry.mesh.p2panda.schemas import Schemas, read_schemas
from logferry.mesh.packer import PACKS, Packer, Unpacker
from logferry.mesh.puller import Puller
from logferry.mesh.strands.giver import Giver
from logferry.mesh.strands.notes import STRANDS, Answer, Delivery, Offer
from logferry.mesh.strands.taker import Taker
from logferry.mesh.supplier import Supplier
from logferry.protocols import bymux
from logferry.protocols.p2panda import Reconciler
from logferry.store import Store

NOTES_WINDOW = 128 << 10
STALL_SECONDS = 120.0
QUIET_PING_SECONDS = 300.0


class Phase(IntEnum):
    OPENING = auto()  # before its Hello
    LISTING = auto()  # it compares logs, and names the heads of those that differ
    LISTED = auto()  # its later heads are news
    SETTLED = auto()  # it has committed all that it will


class Exchange:
    def __init__(
        self,
        link: Context,
        catalog: Catalog,
        is_dialler: bool,
        guard: Guard | None,
        clearance: Clearance | None = None,
    ) -> None:
        self._link = link
        self._guard, self._clearance = guard, clearance
        self._courier: Courier | None = None
        self._notice: Notice | None = None
        self._has_claimed = False  # the peer
        self._is_dialler = is_dialler
        self._ledger = Ledger(link)
        self._giver = Giver(link)
        self._announcer = Announcer(link, self._giver.told)
        self._comparison = Comparison(link, catalog, is_dialler, self._compared)
        self._reconciles = link.options.reconciles and not link.options.fetch
        self._puller = Puller(link, self._ledger)
        self._taker = Taker(link, self._puller.is_pulling)
        self._supplier = Supplier(link, self._puller.intake)
        self._catalog = catalog
        self._schemas = Schemas()  # as our Hello told of them
        self._later_schemas: Schemas | None = None
        self._their_features: tuple[str, ...] = ()
        self._p2panda: Replication | None = None  # once both have said Hello
        self._reader = messages.MessageReader(Unpacker(link.owner, link.peer))
        self._early: deque[messages.Message] = deque()  # came before our Hello was out; credit bounds them
        self._their_notes_credit = NOTES_WINDOW
        self._ours = self._theirs = Phase.OPENING
        self._concern = Concern.of(link)
        self._problems_told = 0
        self._has_looked_again = False
        self._progress_at = link.now
        if is_dialler:  # a listener hears the peer's Hello first, and so knows whether it may pack its own
            self.reread_interests()

    @property
    def is_live(self) -> bool:
        return self._theirs > Phase.OPENING and self._link.options.is_live

    @property
    def has_more_to_say(self) -> bool:
        """As soon as a quick read is done."""
        return self._ours is Phase.OPENING or self._link.jobs.reading > 0

    @property
    def is_settled(self) -> bool:
        """Both sides of a one-shot link have committed all that they will."""
        return self._ours is self._theirs is Phase.SETTLED

    @property
    def is_done(self) -> bool:
        # Acknowledgements travel before the end of each request, so waiting for those counts them all.
        return self.is_settled and not self._link.session.requests and self._is_courier_idle

    @property
    def uncommitted(self) -> int:
        foreign = self._p2panda.uncommitted if self._p2panda else 0
        sealed = self._courier.taker.uncommitted if self._courier else 0
        return self._puller.intake.uncommitted + self._taker.uncommitted + foreign + sealed

    @property
    def buffered(self) -> int:
        """What no credit bounds: notes and payloads that are not yet whole, and notes that the peer does not take."""
        return self._reader.buffered + self._puller.unfinished + self._link.session.mux.queued(NOTES)

    @property
    def deadline(self) -> float:
        link = self._link
        deadline = min(link.session.deadline, self._puller.deadline, self._ledger.deadline)
        if self._p2panda and self._p2panda.is_active:
            deadline = min(deadline, self._p2panda.deadline)
        return min(deadline, self._progress_at + STALL_SECONDS) if self._waits_for_peer else deadline

    def receive(self, data: bytes) -> None:
        for event in self._link.session.receive(data, self._link.now):
            if isinstance(event, bymux.Data):
                self._their_notes_credit -= len(event.data)
                for message in self._reader.receive(event.data):
                    self._link.trace("heard", message)
                    self._hear(message)
                if self._p2panda and not self._reader.is_between_messages:
                    self._p2panda.keep_waiting()
            elif isinstance(event, bymux.Closed | bymux.StoppedReading) and event.stream == NOTES:
                raise PeerError("the peer closed the stream of notes")
            if not isinstance(event, bymux.Pong):
                self._progress_at = self._link.now

    def job_done(self, job: Job, result: object) -> None:
        self._progress_at = self._link.now
        job.then(result)

    def tick(self) -> None:
        link = self._link
        link.session.tick(link.now)
        if link.now >= self._ledger.deadline:
            self._ledger.write()
        if self._p2panda:
            self._p2panda.tick()
        if self._waits_for_peer and link.now >= self._progress_at + STALL_SECONDS:
            raise LinkBroken(
                f"the peer is reachable, but has made no progress for {STALL_SECONDS:.0f} seconds"
            )

    def may_concern(self, changes: Changes) -> bool:
        link = self._link
        if self._p2panda is None or self._p2panda.is_active:
            return True
        if self._concern.theirs is not link.theirs or self._concern.sight is not link.sight:
            self._concern = Concern.of(link)
        return self._concern.meets(changes)

    def logs_changed(self, names: Iterable[AnyName]) -> None:
        link = self._link
        for name in names:
            if isinstance(name, LogName):
                if self._courier:
                    self._courier.log_changed(name)
                self._supplier.wake(name.key)
                self._puller.reconsider(name)
                if (
                    link.options.is_live
                    and (name.topic == STATEMENTS or is_shared(link.ours, link.theirs, name))
                    and link.may_get(name)
                ):
                    self._announcer.wake()
            elif self._p2panda and name.format is P2PANDA:
                self._p2panda.logs_changed()

    def apply_rules(self) -> None:
        link, before = self._link, (self._link.hidden, self._link.sight, self._link.keyring)
        if self._guard:
            self._guard.check()
        if self._guard and self._p2panda:
            self._guard.tell()
            self._clear()
            if (before[0] - link.hidden or link.sight - before[1]) and link.options.is_live:
                self._announcer.restart()
                self._giver.restart()
                self._p2panda.logs_changed()
            if (
                self._courier
                and link.options.is_live
                and (link.keyring != before[2] or before[0] - link.hidden)
            ):
                self._courier.restart()

    def reread_interests(self) -> None:
        owner, fetch, recovers = self._link.owner, self._link.options.fetch, self._link.options.recovers

        def read(store: Store) -> tuple[Interests, Schemas, bool]:
            schemas = Schemas(takes_any=recovers) if fetch else read_schemas(store)
            interests = read_interests(store, owner, fetch)
            return interests, schemas, self._is_dialler and lists_cheaply(store, interests)

        self._link.jobs.read(read, lambda found: self._state_interests(*found))

    def advance(self, is_writable: bool) -> None:
        link, session = self._link, self._link.session
        if self._p2panda is None:
            if session.next_control_event():
                raise Violation("hello-first", "the peer proposed before both sides had said Hello")
            return
        intake = self._puller.intake
        self._ask_for_turn(self._p2panda)
        while event := session.next_event() if intake.has_room else session.next_control_event():
            self._progress_at = link.now
            (self._puller if event.request.is_ours else self._supplier).handle(event)
        self._puller.advance()
        self._supplier.advance(is_writable)
        if is_writable:
            self._comparison.advance()
        if is_writable and not self._comparison.is_running:
            self._announcer.advance()
        if self._ours is Phase.LISTING and self._announcer.has_listed:
            self._ours = Phase.LISTED
        self._advance_strands(is_writable)
        if self._courier:
            self._courier.advance(is_writable)
        self._p2panda.advance(is_writable)
        is_credit_due = session.owes_word or self._their_notes_credit <= NOTES_WINDOW // 2
        if self._puller.has_room and self._has_room and self._p2panda.has_room and is_credit_due:
            session.mux.grant(NOTES, NOTES_WINDOW - self._their_notes_credit)
            self._their_notes_credit = NOTES_WINDOW
        if link.report.unrecorded:
            self._ledger.introduce()
        if link.options.is_live:
            self._tell_problems()
        elif self._ours is Phase.LISTED and not (self._guard and self._guard.is_busy):
            self._settle(self._p2panda)

    def finish(self) -> None:
        self._link.budget.stop_waiting(self._link.wake)
        self._reader = messages.MessageReader()
        self._puller.finish()
        if self._theirs > Phase.OPENING:
            self._ledger.write()

    @property
    def _waits_for_peer(self) -> bool:
        link = self._link
        is_at_rest = self._theirs >= Phase.LISTED and self._puller.is_idle and not self._comparison.is_running
        is_at_rest &= (
            self._p2panda is not None
            and self._p2panda.is_at_rest
            and self._are_strands_idle
            and self._is_courier_idle
        )
        return link.has_turn and not link.jobs.outstanding and not (link.options.is_live and is_at_rest)

    @property
    def _are_strands_idle(self) -> bool:
        return self._taker.is_idle and (self._giver.is_idle or not self._link.has_strands)

    @property
    def _is_courier_idle(self) -> bool:
        return all(each.is_idle for each in (self._courier, self._notice) if each)

    @property
    def _has_room(self) -> bool:
        return self._taker.has_room and (self._courier is None or self._courier.taker.has_room)

    def _clear(self) -> None:
        if self._clearance:
            self._clearance.judge()
            link = self._link
            link.report.is_peer_reader = link.is_reader or Scope(None, link.owner) in link.sight

    def _advance_strands(self, is_writable: bool) -> None:
        self._taker.advance()
        if is_writable and self._ours is Phase.LISTED and self._link.has_strands:
            if self._theirs >= Phase.LISTED:
                self._giver.examine_heads()
            # A branch that was offered before its start is known would arrive in two parts, and count as two.
            if not (self._giver.is_idle or self._puller.is_seeking_fork):
                self._giver.advance()

    def _ask_for_turn(self, p2panda: Replication) -> None:
        link = self._link
        link.session.window = link.budget.window
        if not link.has_turn:
            self._progress_at = link.now  # the wait was ours
        if link.session.receiver.is_starved and not (
            p2panda.has_input or self.uncommitted > self._puller.intake.uncommitted + p2panda.uncommitted
        ):
            link.has_turn = True
            link.budget.stop_waiting(link.wake)
        else:
            link.has_turn = link.budget.take_turn(link.wake)

    def _tell_problems(self) -> None:
        """A live link never settles, and its peer would not learn why its entries stay undelivered."""
        for problem in self._link.report.problems[self._problems_told : MAX_RECORDED]:
            self._problems_told += 1
            if not problem.startswith(HEARSAY):
                self._link.send(Settled(problem))

    def _settle(self, p2panda: Replication) -> None:
        link = self._link
        if not (self._theirs >= Phase.LISTED and self._puller.is_idle and self._announcer.is_idle):
            return
        if (self._puller.intake.take_has_stored() or not self._has_looked_again) and link.ours.offers:
            self._has_looked_again = True  # even if this link brought nothing, since another may have
            self._announcer.wake()  # our new heads are the peer's receipt
            self._announcer.advance()
            return
        if not (self._are_strands_idle and self._is_courier_idle):
            return
        # Until the dialler has settled, a listener cannot know that no request for schemas will come.
        if p2panda.is_active and not (
            p2panda.is_at_rest and (self._is_dialler or self._theirs is Phase.SETTLED)
        ):
            return
        self._ours = Phase.SETTLED
        unread = self._notice.text if self._notice and not link.report.received else None
        link.send(
            Settled(next((each for each in link.report.problems if not each.startswith(HEARSAY)), unread))
        )

    def _state_interests(self, interests: Interests, schemas: Schemas, would_list: bool) -> None:
        link = self._link
        if self._ours is Phase.OPENING:
            self._ours, link.ours, self._schemas = Phase.LISTING, interests, schemas
            self._reconciles &= not would_list
            features = (RECONCILES,) if self._reconciles else ()
            quiet = (QUIET,) if link.options.is_quiet else ()
            claim = self._clearance.claim() if self._clearance else None
            offered = (*features, STRANDS, PACKS, *quiet, *schemas.features)
            link.send(Hello(link.options.is_live, interests, features=offered, claim=claim))
            self._hello_passed()
            while self._early:
                self._act_on(self._early.popleft())
        elif link.options.is_live:
            link.ours = interests
            link.send(interests)
            self._puller.interests_changed()
            self._comparison.count_change(is_ours=True)
            self._compare()
            if self._p2panda:
                self._p2panda.schemas_changed(schemas)
            else:
                self._later_schemas = schemas

    def _hello_passed(self) -> None:
        if Phase.OPENING not in (self._ours, self._theirs):
            self._compare()
            self._greeted()

    def _greeted(self) -> None:
        is_pending = self._clearance and self._clearance.is_pending
        if Phase.OPENING not in (self._ours, self._theirs) and not (is_pending or self._p2panda):
            self._clear()
            if self._clearance:
                self._courier = Courier(self._link) if self._has_claimed else None
                self._notice = Notice(self._link, is_old_peer=not self._has_claimed)
            indexes, features = self._catalog.schemas, self._their_features
            if self._link.options.is_quiet or QUIET in features:
                self._link.session.ping_seconds = QUIET_PING_SECONDS
            self._p2panda = Replication(self._link, indexes, self._schemas, features, self._is_dialler)
            self._p2panda.schemas_changed(self._later_schemas or self._schemas)
            self.apply_rules()

    def _compare(self) -> None:
        self._announcer.restart()
        self._giver.restart()
        if self._courier:
            self._courier.restart()
        if self._reconciles:
            self._comparison.start()

    def _compared(self, shared: Shared, reconciler: Reconciler) -> None:
        def differing() -> Iterator[LogKey]:
            return (LogKey(log.author, log.log_id) for log in reconciler.differences())

        self._announcer.restart(differing(), shared.as_of)
        if reconciler.missing_count < len(shared.logs):
            self._ledger.note_equal(shared, differing)

    def _hear(self, message: messages.Message) -> None:
        if isinstance(message, Failed):
            raise (LinkBroken if message.may_pass else PeerError)(f"the peer gave up: {message.reason}")
        if isinstance(message, Hello) != (self._theirs is Phase.OPENING):
            raise Violation("hello-first", "the peer's first message, and no other, must be its Hello")
        if self._ours is Phase.OPENING and not isinstance(message, Hello):
            self._early.append(message)
        else:
            self._act_on(message)

    def _act_on(self, message: messages.Message) -> None:
        link = self._link
        match message:
            case Hello():
                self._hear_hello(message)
            case Interests():
                link.theirs = message
                self._comparison.count_change(is_ours=False)
                self._compare()
            case Ranges():
                self._comparison.hear(message)
            case Carried() | Committed() | Offer() | Answer() | Delivery():
                self._hear_of_entries(message)
            case Heads(heads):
                self._hear_heads(heads)
            case Secret() if self._guard:
                self._guard.hear(message)
            case Key() | Withheld() | Ids() | Wishes() | Parcel():
                self._hear_of_readers(message)
            case Listed():
                self._theirs = max(self._theirs, Phase.LISTED)
            case Settled(problem):
                self._hear_settled(problem)

    def _hear_of_readers(self, note: Key | Withheld | Ids | Wishes | Parcel) -> None:
        if isinstance(note, Key) and self._clearance:
            self._clearance.hear(note)
            self._greeted()
            self.apply_rules()
        elif self._courier and not isinstance(note, Key):
            self._courier.hear(note)
        elif not isinstance(note, Withheld):
            raise Violation("hello-first", "the peer spoke of envelopes before both sides were cleared")

    def _hear_settled(self, problem: str | None) -> None:
        if self._theirs is Phase.LISTED and not self._link.options.is_live:
            self._theirs = Phase.SETTLED
        if problem:
            self._link.problem(HEARSAY + problem)

    def _hear_hello(self, hello: Hello) -> None:
        link = self._link
        self._theirs, link.theirs = Phase.LISTING, hello.interests
        link.report.peer_follows = hello.interests.wants
        link.packer = Packer(link.owner, link.peer) if PACKS in hello.features else None
        self._reconciles &= RECONCILES in hello.features
        if not self._is_dialler:
            link.options = link.options._replace(is_live=hello.is_live)
        if self._ours is Phase.OPENING and not self._is_dialler:
            self.reread_interests()
        self._their_features, self._has_claimed = hello.features, hello.claim is not None
        if self._clearance:
            self._clearance.hear_claim(hello.claim)
        link.has_strands = STRANDS in hello.features
        self._hello_passed()

    def _hear_of_entries(self, message: Carried | Committed | Offer | Answer | Delivery) -> None:
        if self._p2panda is None:
            raise Violation("hello-first", "the peer spoke of entries before both sides had said Hello")
        match message:
            case Carried():
                self._p2panda.hear(message.message)
            case Committed():
                self._link.report.sent += message.entries
            case Answer():
                self._giver.hear(message)
            case _:
                self._taker.hear(message)

    def _hear_heads(self, heads: list[messages.Head]) -> None:
        link = self._link
        # A one-shot link takes later heads as receipts only, or it would chase a busy peer for ever.
        pulls = link.options.is_live or self._theirs is Phase.LISTING
        for head in heads:
            if pulls:
                self._giver.hear_head(head)
            if pulls and is_offered(link.theirs, head.name):
                self._puller.hear(head)
            else:
                self._puller.hear_receipt(head)
