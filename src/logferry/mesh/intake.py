"""From the wire to the disk: gather a native request's arrivals for the conveyor, and acknowledge what it commits."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from logferry.errors import Violation
from logferry.formats import statements
from logferry.formats.bamboo import Entry
from logferry.formats.forks import ForkProof
from logferry.formats.topics import LogName
from logferry.mesh.context import Context
from logferry.protocols.bamboo import Reason, Request, events
from logferry.replica import Arrival, Arrivals, Checked, Outcome, Piece, Verdict, check, ingest
from logferry.replica.arrivals import check_chain
from logferry.replica.conveyor import CHUNK_BYTES, ENTRY_COST, Chunk, Conveyor
from logferry.store import Store
from logferry.store.entries import MAX_INLINE_BYTES

MAX_UNCOMMITTED_BYTES = 8 << 20  # past this the link decodes no more, and the sender runs out of credit
_FORKED = Outcome(Verdict.FORK, "its log has forked")


@dataclass(eq=False)
class Download:
    """What is coming in on one of our requests."""

    name: LogName
    request: Request
    uncommitted_chunks: int = 0
    trouble: Outcome | None = None  # why we gave the request up
    _over_quota: Outcome | None = None  # for the committing thread alone
    _entry: Entry | None = None  # whose payload is being gathered
    _offset: int = 0
    _data: bytearray = field(default_factory=bytearray)

    @property
    def unfinished(self) -> int:
        """Bytes of a payload that wait in memory for its rest."""
        return len(self._data)


C = TypeVar("C", bound=Chunk)


class _Acknowledgement(NamedTuple):
    entry: Entry
    has_payload: bool


class _Ingested(NamedTuple):
    outcomes: list[Outcome]
    proof: ForkProof | None  # the log's lowest
    is_new_proof: bool


class _Chunk(Chunk):
    def __init__(
        self, link: Context, then: Callable[["_Chunk", _Ingested], None], download: Download
    ) -> None:
        self._link, self._then, self.download = link, then, download
        self.arrivals: list[Arrival] = []
        self.acknowledgements: list[_Acknowledgement | int] = []  # or the length of a run
        download.uncommitted_chunks += 1

    def check(self) -> Checked:
        link, name = self._link, self.download.name
        # Statements are acted on at once, so they are never provisional.
        by_chain = link.options.verify == "chain" and name.topic != statements.TOPIC
        return (check_chain if by_chain else check)(_batch(link, name, self.arrivals), link.budget.verify)

    def commit(self, checked: Checked, store: Store, now: float) -> _Ingested:
        """Smaller entries that are already on their way might fit a quota, but would leave a hole."""
        download = self.download
        if download._over_quota:
            return _Ingested([download._over_quota] * len(self.arrivals), None, False)
        result = _ingest(self._link, checked, store, now)
        download._over_quota = next((outcome for outcome in result.outcomes if outcome.is_over_quota), None)
        return result

    def committed(self, result: _Ingested) -> None:
        self._then(self, result)


class Inlet(Generic[C]):
    """A link's way to `ingest`. It is full while much of what came by it is not on disk yet."""

    def __init__(self, link: Context) -> None:
        self._link = link
        self._conveyor: Conveyor[C] = Conveyor(link.jobs)

    @property
    def uncommitted(self) -> int:
        return self._conveyor.uncommitted

    @property
    def has_room(self) -> bool:
        return self._link.has_turn and self.uncommitted < MAX_UNCOMMITTED_BYTES


class Intake(Inlet[_Chunk]):
    def __init__(self, link: Context, on_committed: Callable[[Download], None]) -> None:
        super().__init__(link)
        self._on_committed = on_committed
        self._begin = partial(_Chunk, link, self._committed)
        self._gathering: Download | None = None  # holds bytes of a large payload that are in no chunk yet
        self._proofs = 0
        self._has_stored = False

    @property
    def is_idle(self) -> bool:
        return not (self.uncommitted or self._proofs)

    def take_has_stored(self) -> bool:
        """Whether anything has been committed since the last call."""
        has_stored, self._has_stored = self._has_stored, False
        return has_stored

    def take(self, download: Download, event: events.Event) -> None:
        if self._gathering not in (None, download):
            self._add_piece()
        match event:
            case events.Run(_, records):
                chunk = self._conveyor.chunk(download, self._begin)
                chunk.arrivals += map(Arrival._make, records)
                chunk.acknowledgements.append(len(records))
                self._conveyor.charge(sum(ENTRY_COST + len(payload) for _, payload in records))
            case events.Metadata(request, entry):
                following = request.next_to_receive
                if not (following and following.is_payload):
                    self._add(download, Arrival(entry), _Acknowledgement(entry, False))
            case events.PayloadData():
                self._take_bytes(download, event)
            case events.PayloadSkipped(request, seq):
                self._add_piece()
                download._entry, download._data = None, bytearray()
                entry = request.known_entry(seq)
                self._add(download, Arrival(entry), _Acknowledgement(entry, False))
            case events.Idle(request) if (entry_ahead := _entry_without_payload(request)) is not None:
                self._add_piece()
                self._add(download, Arrival(entry_ahead), None)
            case events.Apologized(request, item):
                self._withdraw(download, request.known_entry(item.seq))

    def flush(self) -> None:
        self._add_piece()
        self._conveyor.flush()

    def keep_proof(self, name: LogName, proof: ForkProof, then: Callable[[], None] = lambda: None) -> None:
        """The endpoint has checked it already."""

        def kept(result: _Ingested) -> None:
            self._proofs -= 1
            self._tell_of_fork(name, result)
            then()

        self._proofs += 1
        checked = Checked(_batch(self._link, name, [], proof), {})
        self._link.jobs.commit(partial(_ingest, self._link, checked), kept)

    def _take_bytes(self, download: Download, event: events.PayloadData) -> None:
        entry, is_last = event.entry, event.is_last
        if event.offset == 0 and is_last and entry.size <= MAX_INLINE_BYTES:
            self._add(download, Arrival(entry, event.data), _Acknowledgement(entry, True))
            return
        if event.offset == entry.size:  # the empty rest of the payload that the request starts in
            self._add(download, Arrival(entry), _Acknowledgement(entry, True))
            return
        if download._entry is None:
            download._entry, download._offset = entry, event.offset
        download._data += event.data
        if entry.size > MAX_INLINE_BYTES:
            self._gathering = download
            if is_last or len(download._data) >= CHUNK_BYTES:
                self._add_piece()
        elif is_last:
            payload, download._entry, download._data = bytes(download._data), None, bytearray()
            self._add(download, Arrival(entry, payload), _Acknowledgement(entry, True))

    def _add_piece(self) -> None:
        download, self._gathering = self._gathering, None
        if download and (entry := download._entry):
            piece = Piece(download._offset, bytes(download._data))
            download._entry, download._data = None, bytearray()
            is_last = piece.offset + len(piece.data) == entry.size
            self._add(download, Arrival(entry, piece), _Acknowledgement(entry, True) if is_last else None)

    def _add(self, download: Download, arrival: Arrival, acknowledgement: _Acknowledgement | None) -> None:
        chunk, payload = self._conveyor.chunk(download, self._begin), arrival.payload
        chunk.arrivals.append(arrival)
        if acknowledgement:
            chunk.acknowledgements.append(acknowledgement)
        self._conveyor.charge(
            ENTRY_COST + len(payload.data if isinstance(payload, Piece) else payload or b"")
        )

    def _committed(self, chunk: _Chunk, result: _Ingested) -> None:
        download = chunk.download
        self._has_stored = True
        download.uncommitted_chunks -= 1
        self._link.report.received += sum(outcome.verdict is Verdict.STORED for outcome in result.outcomes)
        self._tell_of_fork(download.name, result)
        for arrival, outcome in zip(chunk.arrivals, result.outcomes, strict=True):
            if outcome.reason and download.trouble is None:
                self._give_up(download, arrival, outcome, result.proof)
        if (
            result.proof
            and download.trouble is None
            and chunk.arrivals[-1].entry.seq >= result.proof.position
        ):
            self._give_up(download, chunk.arrivals[-1], _FORKED, result.proof)  # the rest comes as a strand
        for acknowledgement in chunk.acknowledgements:
            if download.request.is_open:
                self._acknowledge(download.request, acknowledgement)
        self._on_committed(download)

    def _acknowledge(self, request: Request, what: _Acknowledgement | int) -> None:
        session = self._link.session
        if isinstance(what, int):
            session.sender.acknowledge(request, what)
        elif not session.sender.offer(request, what.entry, b"" if what.has_payload else None):
            session.cancel(request, Reason.PAYLOAD_MISSING)

    def _give_up(
        self, download: Download, arrival: Arrival, outcome: Outcome, proof: ForkProof | None
    ) -> None:
        span, seq = download.request.span, arrival.entry.seq
        # Bytes from before this request may be the wrong ones, so this peer is not to blame.
        was_resumed = isinstance(arrival.payload, Piece) and seq == span.start and bool(span.offset)
        self._link.report.is_over_quota |= outcome.is_over_quota
        download.trouble = outcome._replace(reason=f"entry {seq} was not stored: {outcome.reason}")
        self._link.session.cancel(download.request, proof or Reason.REFUSED)
        if outcome.verdict is Verdict.INVALID and not was_resumed:
            raise Violation("invalid-data", f"entry {seq} of {download.name} was refused: {outcome.reason}")

    def _tell_of_fork(self, name: LogName, result: _Ingested) -> None:
        if result.proof and result.is_new_proof:
            self._has_stored = True
            self._link.found_fork(name, result.proof.position)

    def _withdraw(self, download: Download, entry: Entry) -> None:
        download._entry, download._data = None, bytearray()
        download.trouble = Outcome(Verdict.GAP, f"the peer withdrew payload {entry.seq}")
        self._link.session.cancel(download.request)
        if entry.size > MAX_INLINE_BYTES:
            self._add(download, Arrival(entry, Piece(0, b"")), None)  # starts its part anew


def _entry_without_payload(request: Request) -> Entry | None:
    item, entry = request.next_to_receive, request.last_received
    return entry if item and entry and item == (entry.seq, True) and not request.theirs.offset else None


def _batch(link: Context, name: LogName, arrivals: list[Arrival], proof: ForkProof | None = None) -> Arrivals:
    return Arrivals(name, arrivals, proof, link.peer, asked_for=link.options.fetch is not None)


def _ingest(link: Context, checked: Checked, store: Store, now: float) -> _Ingested:
    key = checked.batch.name.key
    before = store.logs.get(key)
    outcomes = ingest(store, link.owner, checked, now, link.budget.quotas)
    after = store.logs.get(key)
    if after is None or after.fork is None:
        return _Ingested(outcomes, None, False)
    return _Ingested(outcomes, store.logs.proof(after), before is None or before.fork != after.fork)
