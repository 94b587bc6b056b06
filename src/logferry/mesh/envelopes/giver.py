"""Offering the envelopes that we carry and those that we seal, and sending what the peer wants of them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from logferry.bundles import inbox, outbox
from logferry.bundles.outbox import Outgoing
from logferry.formats.envelopes import MEMBERS, READERS, Label, Opened
from logferry.formats.scopes import EVERYTHING, Scope, covers, overlap
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.formats.topics import LogName
from logferry.mesh.context import HEARSAY, Context
from logferry.mesh.envelopes.notes import MAX_OFFERED, Ids, Parcel, Wish, Wishes
from logferry.mesh.rounds import Rounds
from logferry.replica.readers import Keyring
from logferry.store import Store
from logferry.store.envelopes import MAX_OPENED

_LABELS_AT_ONCE = 4096


class _Offered(NamedTuple):
    id: bytes
    outgoing: Outgoing | None = None  # None for one that we carry


class _Found(NamedTuple):
    offered: list[_Offered]
    words: list[Opened]
    through: int
    has_more: bool


class Giver(Rounds[_Offered, _Offered]):
    def __init__(self, link: Context, crossed: set[bytes]) -> None:
        """`crossed` are the envelopes that both ends hold, by this link."""
        super().__init__(link, MAX_OFFERED)
        self._crossed = crossed
        self._through = 0  # the serial up to which envelopes, and words on them, have been looked at
        self._cuts_offered: set[bytes] = set()
        self._owes_end = False

    @property
    def is_idle(self) -> bool:
        return super().is_idle and not self._owes_end

    def restart(self) -> None:
        self._through, self._cuts_offered = 0, set()
        self.wake()

    def offer_again(self, ids: set[bytes]) -> None:
        """Only the answer to an offer marks a cut as opened, and only then can a receipt show that it was lost."""
        if not self._cuts_offered.isdisjoint(ids):
            self._cuts_offered -= ids
            self.wake()

    def promise(self) -> bool:
        """Whether there may be more to offer. If so, the peer will hear when that is over."""
        self._owes_end |= not super().is_idle
        return self._owes_end

    def advance(self) -> None:
        super().advance()
        if self._owes_end and super().is_idle:
            self._owes_end = False
            self._link.send(Ids([], []))

    def hear(self, answer: Wishes) -> None:
        link = self._link
        offered = self._answered(len(answer.wishes))
        link.report.sent += answer.stored
        if answer.problem:
            link.problem(HEARSAY + answer.problem)
        pairs = list(zip(offered, answer.wishes, strict=True))
        if len(self._crossed) < MAX_OPENED:
            self._crossed.update(each.id for each, wish in pairs if wish is Wish.HELD and not each.outgoing)
        link.jobs.commit(partial(_record, self._ring, pairs), self._recorded)

    @property
    def _ring(self) -> Keyring:
        assert self._link.keyring
        return self._link.keyring

    def _find(self) -> None:
        link = self._link
        carried = partial(_read_carried, partial(_is_for, link), self._through, bool(self._crossed))
        if link.is_reader or not (link.theirs.wants and link.ours.offers):
            link.jobs.read(carried, partial(self._found_envelopes, self._through))
            return

        def find(store: Store, now: float) -> _Found:
            due = outbox.due(store, self._ring, partial(_may_carry, link, store), now)
            found = carried(store)
            return found._replace(offered=[*(_Offered(each.label.id, each) for each in due), *found.offered])

        link.jobs.commit(find, partial(self._found_envelopes, self._through))

    def _found_envelopes(self, after: int, found: _Found) -> None:
        if after == self._through:  # else it was restarted meanwhile
            self._through = found.through
        news = [each for each in found.offered if each.id not in self._cuts_offered]
        self._cuts_offered = {each.id for each in found.offered if each.outgoing}
        words = [word for word in found.words if word.id in self._crossed]
        self._crossed.difference_update(word.id for word in words)
        for start in range(0, len(words), MAX_OFFERED):
            self._link.send(Ids([], words[start : start + MAX_OFFERED]))
        self._found(news, found.has_more)

    def _offer(self, offered: list[_Offered]) -> None:
        self._owes_end = True
        self._link.send(Ids([each.id for each in offered], []))

    def _read(self, owed: _Offered, then: Callable[[_Offered | None], None]) -> None:
        def send(data: bytes | None) -> None:
            if data:
                self._link.send(Parcel(data))
            then(None)

        self._link.jobs.read(partial(_read_envelope, self._ring, owed), send)


def _may_carry(link: Context, store: Store, name: LogName, to: bytes) -> bool:
    """Whether a peer that is no reader gets envelopes of one of our logs."""
    wants = link.theirs.wants
    if name.author in link.hidden or to == link.peer:
        return False
    if to != READERS:
        return not wants.isdisjoint([EVERYTHING, Scope(name.topic)])
    if name.topic == STATEMENTS:
        return any(covers(wants, log.name) for log in store.logs.by_author(name.author))
    return covers(wants, name) and not covers(link.sight, name)


def _is_for(link: Context, label: Label) -> bool:
    """Whether the peer has a use for an envelope that we carry."""
    peer, wants = link.peer, link.theirs.wants
    opens_all = link.is_reader or label.founder == peer
    if label.sealer in link.hidden or not link.ours.offers:
        return False
    if label.sealer == peer:  # it is recovering, and would fork its log without these
        return not link.theirs.offers and covers(wants, label.name)
    if label.to in (peer, MEMBERS):
        return label.is_receipt or covers(wants, label.name)
    if label.to != READERS:
        return not opens_all and not wants.isdisjoint([EVERYTHING, Scope(label.topic)])
    if label.topic == STATEMENTS:
        return opens_all or bool(overlap((link.ours.wants, wants)))
    return covers(wants, label.name) or (opens_all and not label.topic)


def _read_carried(
    is_for_peer: Callable[[Label], bool], after: int, wants_words: bool, store: Store
) -> _Found:
    rows = store.envelopes.labels_after(after, _LABELS_AT_ONCE)
    labels = (Label.read(encoded)[0] for _, encoded in rows)
    words = store.envelopes.words_after(after, MAX_OPENED) if wants_words else []
    has_more = len(rows) == _LABELS_AT_ONCE
    through = rows[-1][0] if has_more else store.envelopes.serial.get()
    offered = [_Offered(label.id) for label in labels if is_for_peer(label)]
    return _Found(offered, list(map(Opened.decode, words)), through, has_more)


def _read_envelope(ring: Keyring, owed: _Offered, store: Store) -> bytes | None:
    return outbox.seal(store, ring, owed.outgoing).encoded if owed.outgoing else store.envelopes.data(owed.id)


def _record(
    ring: Keyring, pairs: list[tuple[_Offered, Wish | Opened]], store: Store, now: float
) -> list[_Offered]:
    for each, wish in pairs:
        word = wish if isinstance(wish, Opened) and wish.id == each.id else None
        if each.outgoing and (word or wish is Wish.HELD):
            outbox.note_carried(store, ring, each.outgoing, word)
        elif word:
            inbox.free(store, word)
    return [each for each, wish in pairs if wish is Wish.WANTED]
