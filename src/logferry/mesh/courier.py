"""What one link does about who reads: a `Notice` says what is withheld, and a `Courier` moves envelopes."""

from functools import partial

from logferry.formats.scopes import Scope, in_order, overlap
from logferry.formats.topics import LogName
from logferry.mesh.changes import ENVELOPES
from logferry.mesh.context import MAX_RECORDED, Context
from logferry.mesh.envelopes.giver import Giver
from logferry.mesh.envelopes.notes import Ids, Parcel, Wishes, Withheld
from logferry.mesh.envelopes.taker import Taker
from logferry.store import Store

_MAX_SCOPE_CHARACTERS = 200


class Courier:
    """Made once the peer is cleared, unless it runs logferry 0.1."""

    def __init__(self, link: Context) -> None:
        crossed: set[bytes] = set()
        self._link = link
        self._giver = Giver(link, crossed)
        self.taker = Taker(link, self._giver, crossed, self._giver.wake)
        self._is_from_hub = bool(link.keyring and link.peer in {*link.keyring.joined, *link.keyring.hubs})
        if self._is_from_hub and link.keyring and not link.keyring.is_reader and link.ours.wants:
            link.jobs.commit(lambda store, _: store.readers.clear_withheld(link.peer))

    @property
    def is_idle(self) -> bool:
        return self._giver.is_idle and self.taker.is_idle

    def restart(self) -> None:
        self._giver.restart()

    def log_changed(self, name: LogName) -> None:
        link = self._link
        is_shared = link.keyring and any(share.topic == name.topic for share in link.keyring.shares)
        may_seal = not link.is_reader and link.theirs.wants and (name.author == link.owner or is_shared)
        if link.options.is_live and (name is ENVELOPES or may_seal):
            self._giver.wake()

    def hear(self, note: Withheld | Ids | Wishes | Parcel) -> None:
        if isinstance(note, Withheld):
            self._hear_withheld(note.what[:_MAX_SCOPE_CHARACTERS])
        elif isinstance(note, Wishes):
            self.taker.expects_more |= note.has_more
            self._giver.hear(note)
        else:
            self.taker.hear(note)

    def advance(self, is_writable: bool) -> None:
        self.taker.advance()
        if is_writable:
            self._giver.advance()

    def _hear_withheld(self, scope: str) -> None:
        link = self._link
        if len(link.report.withheld) < MAX_RECORDED:
            link.report.withheld.append(scope)
            if self._is_from_hub and not link.options.fetch:
                link.jobs.commit(lambda store, _: store.readers.note_withheld(link.peer, scope))


class Notice:
    def __init__(self, link: Context, is_old_peer: bool) -> None:
        """Logferry 0.1 knows no `Withheld`, so it gets `text` as a problem. It may be a second hub, with a lake."""
        self._link, self._is_old_peer = link, is_old_peer
        self.text: str | None = None
        self.is_idle = link.is_reader or not link.theirs.wants
        if not self.is_idle:
            link.jobs.read(partial(_withheld, link.peer, link.theirs.wants, link.sight), self._tell)

    def _tell(self, scopes: list[Scope]) -> None:
        link, self.is_idle = self._link, True
        if not self._is_old_peer:
            link.report.withholds |= bool(scopes)
            for scope in scopes[:MAX_RECORDED]:
                link.send(Withheld(str(scope)))
        elif scopes:
            self.text = (
                f"{link.peer.hex()[:12]} may not read others' logs of {scopes[0]}: run `logferry share` on the hub, "
                "or upgrade that node and `join` it with a ticket from `logferry invite --reader`"
            )
            if link.options.is_live:
                link.problem(self.text)


def _withheld(peer: bytes, wants: frozenset[Scope], sight: frozenset[Scope], store: Store) -> list[Scope]:
    return [
        scope
        for scope in in_order(wants)
        if store.logs.has_any(scope, peer)
        and not any(store.logs.has_any(seen, peer) for seen in in_order(overlap((frozenset([scope]), sight))))
    ]
