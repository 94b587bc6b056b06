"""One link's part in who reads: what each side proves, what the peer may therefore see, and passing on keys."""

from collections.abc import Callable
from functools import partial

from logferry.bundles import inbox
from logferry.errors import PeerError
from logferry.formats import reading_keys
from logferry.formats.reading_keys import Grant, ReadingKey
from logferry.formats.scopes import Scope
from logferry.mesh.access import Rules
from logferry.mesh.context import Context
from logferry.mesh.envelopes.notes import FOUNDER_BYTES, MAX_BARRED, Claim, Key
from logferry.replica.readers import Keyring
from logferry.store import Store

Keys = list[tuple[ReadingKey, bytes | None]]


class Clearance:
    def __init__(
        self, link: Context, current: Callable[[], tuple[Rules, int]], grant: Grant | None, is_named: bool
    ) -> None:
        """`grant` is from the ticket that we dialled, if `is_named`."""
        self._link, self._current, self._grant, self._is_named = link, current, grant, is_named
        self._learned: Keys = [grant[:2]] if grant else []
        self._founder: ReadingKey | None = None  # as a joined hub has just told us
        self._told = Claim()
        self._theirs: Claim | None = None
        self._has_heard = self._is_noted = self._has_handed = False
        self._judged: object = None

    @property
    def is_pending(self) -> bool:
        """The peer knows a newer reading key, which is on its way, and what it has proved depends on that."""
        ours, theirs = self._told, self._theirs
        is_ahead = theirs and theirs.founder and (theirs.founder == ours.founder or not ours.founder)
        return not self._has_heard and bool(theirs and is_ahead and theirs[:2] > ours[:2])

    def claim(self) -> Claim:
        self._told = self._claim_of(self._ring())
        return self._told

    def hear_claim(self, claim: Claim | None) -> None:
        self._theirs = claim

    def hear(self, told: Key) -> None:
        link, ring, (rules, _) = self._link, self._ring(), self._current()
        self._has_heard, self._theirs = (
            True,
            Claim(told.key.founder[:FOUNDER_BYTES], told.key.serial, told.proof),
        )
        if ring.founder is None and link.peer in rules.hubs:
            self._founder = told.key
        if (ring := self._ring()).founder == told.key.founder:
            keys: Keys = [
                (told.key, None),
                *(each for each in told.secrets if each[0].founder == ring.founder),
            ]
            if (after := ring.learning(keys)) != ring or self._founder:
                self._learned += keys
                if rules.keyring and (rules.keyring.founder or self._founder):
                    link.jobs.commit(partial(_remember, after, keys, told))

    def judge(self) -> None:
        """Once both have said Hello, and again whenever the rules may have changed. Raises if the link must close."""
        link, (rules, now_us) = self._link, self._current()
        if (grounds := (rules, self._theirs, len(self._learned), link.ours)) == self._judged:
            return
        ring = self._ring()
        self._refuse_old(ring)
        proved = self._proved(ring)
        is_current = proved is not None and proved == ring.newest
        if (
            is_current
            and not self._is_noted
            and link.peer not in ring.proven
            and rules.keyring
            and rules.keyring.or_own().founder == ring.founder
        ):
            self._is_noted = True
            link.jobs.commit(lambda store, _: store.readers.note_proven(link.peer, now_us))
        stays = proved is not None and not is_current and self._stays_reader(ring, rules)
        self._tell(ring, stays)
        link.keyring, link.is_reader = ring, is_current or stays or self._needs_no_proof(ring)
        link.sight = ring.sight(link.peer, link.is_reader)
        if self._is_named and not (ring.joined or ring.shares) and self._is_founder_of_its_own():
            link.sight |= {
                Scope(None, link.owner)
            }  # whoever has joined nobody delivers to the hub that it dials
        self._judged = grounds

    def _ring(self) -> Keyring:
        ring = self._current()[0].keyring
        assert ring
        if self._founder and ring.founder is None:
            ring = ring.under(self._founder)
        elif ring.founder is None and not ring.joined:
            ring = ring.under(self._grant.key) if self._grant else ring if self._is_named else ring.or_own()
        return ring.learning(self._learned) if self._learned else ring

    def _claim_of(self, ring: Keyring) -> Claim:
        """A ticket of another network proves nothing in ours, so its secret goes first."""
        link, newest, grant = self._link, ring.newest, self._grant
        secrets = [grant.secret] if grant and grant.key.founder != ring.founder else []
        secrets += [] if ring.is_founder else [ring.known[key] for key in ring.reading_keys]
        secret = next(filter(None, secrets), None)
        proof = reading_keys.prove(secret, link.owner, link.peer) if secret else b""
        return Claim(newest.founder[:FOUNDER_BYTES], newest.serial, proof) if newest else Claim()

    def _proved(self, ring: Keyring) -> ReadingKey | None:
        proof = self._theirs.proof if self._theirs else b""
        keys = ring.reading_keys if proof else ()
        return next(
            (key for key in keys if reading_keys.is_proof(proof, key, self._link.peer, ring.key)), None
        )

    def _stays_reader(self, ring: Keyring, rules: Rules) -> bool:
        """A thief has the old secret too, and any new key. So only those stay who had shown it before the change."""
        peer, newest = self._link.peer, ring.newest
        was_reader = newest is not None and (
            peer in ring.hubs or ring.proven.get(peer, newest.serial) < newest.serial
        )
        is_barred = peer in rules.barred or peer in ring.barred
        return ring.is_reader and was_reader and not is_barred and len(ring.barred) <= MAX_BARRED

    def _needs_no_proof(self, ring: Keyring) -> bool:
        """The founder does not. Nor, until a node has heard of one, does the 0.1 hub that it has always trusted."""
        peer = self._link.peer
        if ring.founder is None:
            return (self._is_named or peer in ring.joined) and self._is_founder_of_its_own()
        return peer == ring.founder

    def _is_founder_of_its_own(self) -> bool:
        if self._grant:
            return self._grant.key.founder == self._link.peer
        return self._theirs is None or self._theirs.founder == self._link.peer[:FOUNDER_BYTES]

    def _refuse_old(self, ring: Keyring) -> None:
        link = self._link
        is_carrier = ring.founder not in (None, link.peer) and not ring.is_reader
        if self._theirs is None and is_carrier and link.ours.wants and not link.options.fetch:
            raise PeerError(
                f"{link.owner.hex()[:12]} is a carrier, which takes only sealed records, and {link.peer.hex()[:12]} "
                "runs logferry 0.1, which cannot seal: upgrade that node, or let it deliver to a reader"
            )

    def _tell(self, ring: Keyring, hands_secrets: bool) -> None:
        theirs, ours, newest = self._theirs, self._claim_of(ring) if self._judged else self._told, ring.newest
        if theirs is None or newest is None or theirs.founder not in (b"", newest.founder[:FOUNDER_BYTES]):
            return
        is_behind = not self._judged and theirs[:2] < self._told[:2]
        if is_behind or ours != self._told or (hands_secrets and not self._has_handed):
            held = [
                (key, secret) for key in ring.reading_keys if hands_secrets and (secret := ring.known[key])
            ]
            self._told = self._claim_of(ring)
            self._link.send(Key(newest, self._told.proof, held, sorted(ring.barred) if held else []))
        self._has_handed = hands_secrets


def _remember(ring: Keyring, keys: Keys, told: Key, store: Store, now: float) -> None:
    if store.readers.founder()[0] is None:
        store.readers.pin_founder(ring.founder)
    for key, secret in keys:
        store.readers.add_key(key, secret)
    if told.key in dict(told.secrets):
        store.access.set_barred(told.key.public, told.barred)
    if any(secret for _, secret in keys):
        inbox.open_held(store, ring, now)
