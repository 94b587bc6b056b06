"""One link's part in access: whether it may go on, and the passing of a new network secret."""

from collections.abc import Callable
from functools import partial

from logferry.errors import PeerError
from logferry.mesh import secrets
from logferry.mesh.access import Rules
from logferry.mesh.context import Context
from logferry.mesh.messages import MAX_BARRED, MAX_GRACE_SECONDS, MAX_SERIAL, Secret

Current = Callable[[], tuple[Rules, int]]
"""The rules as they stand, and the wall clock in microseconds."""


class Guard:
    def __init__(self, link: Context, current: Current, secret: bytes, is_named: bool) -> None:
        """`secret` is the handshake's. `is_named` says that we dialled a ticket, not a peer heard of by gossip."""
        self._link, self._current, self._is_named = link, current, is_named
        self._linked_by = secret
        self._known = {secret}  # to the peer
        self._said: object = None
        self.is_busy = False

    def remember_peer(self) -> None:
        """Keys that linked before a rotation are trusted after it."""
        link, (rules, now_us) = self._link, self._current()

        def note(has_linked: bool) -> None:
            self.is_busy = not has_linked
            if not has_linked:
                link.jobs.commit(
                    lambda store, _: store.access.note_link(link.peer, now_us), lambda _: note(True)
                )

        if rules.newest(self._linked_by) == rules.network and self._may_know(rules, now_us):
            self.is_busy = True
            link.jobs.read(lambda store: store.access.has_linked(link.peer), note)

    def check(self) -> None:
        """Raises if the link must close."""
        link, (rules, now_us) = self._link, self._current()
        if refusal := rules.refusal(link.peer, now_us, self._is_named):
            raise PeerError(refusal)
        if not (self._is_named or self._may_know(rules, now_us)):
            raise PeerError(
                f"{rules.owner.hex()[:12]} has a new network secret, and the key {link.peer.hex()[:12]} "
                "cannot get it with an old one: it needs a new ticket"
            )
        link.hidden = rules.blockers.get(link.peer, frozenset())

    def tell(self) -> None:
        """A live link also hears when the grace is cut short, or other keys are barred."""
        link, (rules, now_us) = self._link, self._current()
        older = rules.older(rules.network)
        is_news = rules.network not in self._known
        if not (older and (is_news or link.options.is_live) and self._may_know(rules, now_us)):
            return
        barred = tuple(sorted(key for key, signers in rules.barred.items() if signers != {link.peer}))
        if (state := (older[0], barred)) == self._said:
            return
        self._said = state
        if len(barred) > MAX_BARRED:
            link.warnings.append(f"the new secret is not passed on: over {MAX_BARRED:,} keys are blocked")
            return
        held = next((each for each in older if each.secret in self._known), older[0])
        age_us, left_us = now_us - held.since_us, older[0].until_us - now_us
        # Rounded up, or two hubs that tell each other would keep cutting it by the time in transit.
        grace = min(-(-max(0, left_us) // 1_000_000), MAX_GRACE_SECONDS)
        link.send(
            Secret(
                rules.network, min(held.serial, MAX_SERIAL), min(max(0, age_us), MAX_SERIAL), grace, barred
            )
        )
        self._known.add(rules.network)

    def hear(self, told: Secret) -> None:
        link, (rules, _) = self._link, self._current()
        if link.peer in rules.hubs:
            self._known.add(told.secret)
            link.jobs.commit(partial(secrets.take, link.peer, self._linked_by, told))

    def _may_know(self, rules: Rules, now_us: int) -> bool:
        if rules.network in self._known:
            return True
        held = next((each for each in rules.older(rules.network) if each.secret in self._known), None)
        return held is not None and rules.is_in_grace(self._link.peer, held, now_us)
