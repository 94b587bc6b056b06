"""Keeping links to the peers that are wanted: when to dial, when to try again, and when to hang up."""

from collections.abc import Iterable, Set
from random import Random
from typing import NamedTuple

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.25, 30.0
GRACE_SECONDS = 30.0  # a link that is no longer wanted stays this long, while its replacement comes up


class Target(NamedTuple):
    key: bytes
    network: bytes
    addresses: tuple[str, ...]


class Dialler:
    def __init__(self, owner: bytes, random: Random) -> None:
        self._owner = owner
        self._random = random
        self._since: dict[bytes, float] = {}  # our dials and links, with when each began
        self._wanted_at: dict[bytes, float] = {}
        self._retries: dict[bytes, tuple[float, float]] = {}  # the last pause, and when it ends

    def is_resting(self, key: bytes, now: float) -> bool:
        """Its last dial or link failed, and it is too soon to try again."""
        return key in self._retries and now < self._retries[key][1]

    def resting(self, now: float) -> set[bytes]:
        return {key for key in self._retries if self.is_resting(key, now)}

    def steer(
        self, wanted: Iterable[Target], inbound: Set[bytes], now: float
    ) -> tuple[list[Target], list[bytes]]:
        """Returns whom to dial, and whom to hang up on. Report the end of each dial to `ended`."""
        dials = []
        for target in wanted:
            key = target.key
            # Of two nodes that have dialled each other, the one with the lower key keeps its link.
            if key not in inbound or (key in self._since and self._owner < key):
                self._wanted_at[key] = now
                if key not in self._since and not self.is_resting(key, now):
                    self._since[key] = now
                    dials.append(target)
        hangups = [key for key in self._since if now > self._wanted_at[key] + GRACE_SECONDS]
        self._retries = {
            key: pair for key, pair in self._retries.items() if now < pair[1] + 10 * GRACE_SECONDS
        }
        return dials, hangups

    def ended(self, key: bytes, now: float) -> None:
        was_steady = now - self._since.pop(key) > LONGEST_RETRY_SECONDS
        del self._wanted_at[key]
        last_pause = 0.0 if was_steady else self._retries.get(key, (0.0, 0.0))[0]
        pause = min(max(2 * last_pause, FIRST_RETRY_SECONDS), LONGEST_RETRY_SECONDS)
        self._retries[key] = (pause, now + pause * self._random.uniform(0.5, 1))
