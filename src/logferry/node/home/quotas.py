"""The quotas in `config.toml`, which take effect without a restart."""

import logging
from typing import Any

from logferry.errors import HomeError
from logferry.node.home.config import Config
from logferry.node.home.folder import CONFIG_FILE, Home
from logferry.replica.quotas import Quotas
from logferry.store import Store

logger = logging.getLogger("logferry")


class QuotaWatch:
    def __init__(self, home: Home) -> None:
        self._path = home.path / CONFIG_FILE
        self._quotas = _quotas_of(home.config)
        self._stamp: object = None

    def current(self) -> Quotas:
        """While the file is faulty, the last that were read."""
        try:
            status = self._path.stat()
        except OSError:
            return self._quotas  # an editor is replacing it
        if (stamp := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._stamp:
            self._stamp = stamp
            try:
                self._quotas = _quotas_of(Config.load(self._path))
            except HomeError as error:
                logger.warning("%s; the quotas stay as they were", error)
        return self._quotas


def describe(home: Home, store: Store, watch: QuotaWatch | None = None) -> dict[str, Any] | None:
    author, whole, _ = (watch or QuotaWatch(home)).current()
    if not (author or whole):
        return None
    largest = store.usage.largest(but_for=home.key.public)
    return {"author": author, "home": whole, "largest_author": largest, "size": store.retention.size()}


def _quotas_of(config: Config) -> Quotas:
    return Quotas(config.author_quota, config.home_quota, frozenset(peer.key for peer in config.peers))
