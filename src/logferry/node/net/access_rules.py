"""A home's rules of access, kept current for its network."""

import logging
import time
from dataclasses import replace

from logferry.errors import HomeError
from logferry.mesh.access import Rules
from logferry.node.home.folder import Home
from logferry.store import Store

logger = logging.getLogger("logferry")


def read_rules(home: Home, store: Store) -> Rules:
    joined = frozenset(ticket.key for ticket in home.config.peers)
    return Rules.read(store, home.key.public, home.config.network, joined)


class Rulebook:
    def __init__(self, home: Home) -> None:
        self._home = home
        with home.reading() as store:
            self.rules = self._read(store)

    def _read(self, store: Store) -> Rules:
        return replace(read_rules(self._home, store), keyring=self._home.keyring(store))

    def current(self) -> tuple[Rules, int]:
        return self.rules, time.time_ns() // 1000

    def admits(self, key: bytes) -> bool:
        return self.rules.refusal(key, self.current()[1]) is None

    def refresh(self) -> None:
        """One row is read unless something has changed, so each new link can afford it."""
        try:
            with self._home.reading() as store:
                if store.access.revision() != self.rules.revision:
                    self.rules = self._read(store)
        except HomeError as error:
            logger.warning("%s", error)
