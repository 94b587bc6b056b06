"""Answering the peer's offers of envelopes, and taking those that it then sends."""

from collections.abc import Callable
from functools import partial

from logferry.bundles import inbox
from logferry.bundles.inbox import Taken
from logferry.errors import Violation
from logferry.formats.envelopes import Envelope, Opened
from logferry.formats.varu64 import Malformed
from logferry.mesh.context import Context
from logferry.mesh.envelopes.giver import Giver
from logferry.mesh.envelopes.notes import Ids, Parcel, Wish, Wishes
from logferry.mesh.intake import Inlet
from logferry.replica.conveyor import ENTRY_COST, Chunk
from logferry.store import Store
from logferry.store.envelopes import MAX_OPENED


class Taker(Inlet["_Chunk"]):
    def __init__(
        self, link: Context, giver: Giver, crossed: set[bytes], on_stored: Callable[[], None]
    ) -> None:
        """After `on_stored`, a hub has a receipt to send back."""
        super().__init__(link)
        self._giver, self._crossed, self._on_stored = giver, crossed, on_stored
        self._offer: list[bytes] | None = None
        self._wanted: set[bytes] = set()
        self._is_answering = False
        self._stored = 0
        self._problem: str | None = None
        self.expects_more = False

    @property
    def is_idle(self) -> bool:
        return not (self._offer or self.uncommitted or self.expects_more)

    def hear(self, note: Ids | Parcel) -> None:
        if self._offer and (isinstance(note, Parcel) or note.ids):
            raise Violation("out-of-turn", "the peer spoke of envelopes before we had answered its offer")
        if isinstance(note, Parcel):
            envelope = self._wished(note)
            self._conveyor.chunk(self._committed, partial(_Chunk, self._link)).envelopes.append(envelope)
            self._conveyor.charge(ENTRY_COST + len(note.envelope))
        elif note.words:
            self._link.jobs.commit(partial(_free, note.words))
            self._giver.offer_again({word.id for word in note.words})
        else:
            self._offer, self.expects_more = note.ids, bool(note.ids)

    def advance(self) -> None:
        self._conveyor.flush()
        if self._offer and not (self._is_answering or self.uncommitted):
            self._is_answering = True
            self._link.jobs.read(partial(_wishes, self._offer), self._answer)

    def _wished(self, parcel: Parcel) -> Envelope:
        try:
            envelope = Envelope.decode(parcel.envelope)
        except Malformed as error:
            raise Violation("invalid-data", str(error)) from None
        if envelope.label.id not in self._wanted:
            raise Violation("out-of-turn", "the peer sent an envelope that we had not asked for")
        self._wanted.remove(envelope.label.id)
        return envelope

    def _answer(self, wishes: list[Wish | Opened]) -> None:
        pairs = list(zip(self._offer or (), wishes, strict=True))
        self._wanted = {each for each, wish in pairs if wish is Wish.WANTED}
        if len(self._crossed) < MAX_OPENED:
            self._crossed.update(each for each, wish in pairs if wish is Wish.HELD)
        self._link.send(Wishes(wishes, self._stored, self._problem, self._giver.promise()))
        self._offer, self._is_answering, self._stored, self._problem = None, False, 0, None

    def _committed(self, results: list[Taken]) -> None:
        link = self._link
        self._on_stored()
        for entries, remark, refusal in results:
            self._stored += entries
            link.report.received += entries
            if remark:
                link.remark(remark)
            if refusal and not self._problem:
                self._problem = f"an envelope was not stored: {refusal.reason}"
                link.report.is_over_quota = True
                link.problem(self._problem)


class _Chunk(Chunk):
    """Opening needs the store, so all the work is done in the commit."""

    def __init__(self, link: Context, then: Callable[[list[Taken]], None]) -> None:
        self._link, self._then = link, then
        self.envelopes: list[Envelope] = []

    def check(self) -> None:
        pass

    def commit(self, checked: None, store: Store, now: float) -> list[Taken]:
        link = self._link
        assert link.keyring
        return [inbox.take(store, link.keyring, each, now, link.budget.quotas) for each in self.envelopes]

    def committed(self, result: list[Taken]) -> None:
        self._then(result)


def _wishes(ids: list[bytes], store: Store) -> list[Wish | Opened]:
    def wish(envelope_id: bytes) -> Wish | Opened:
        word, revision = store.envelopes.opened(envelope_id)
        if word:
            return Opened.decode(word)
        if store.envelopes.label(envelope_id):
            return Wish.HELD
        return Wish.DECLINED if revision == store.interests.revision() else Wish.WANTED

    return list(map(wish, ids))


def _free(words: list[Opened], store: Store, now: float) -> None:
    for word in words:
        inbox.free(store, word)
