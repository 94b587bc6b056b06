"""Which logs a home wants, and which it offers, in one format."""

from logferry.formats.scopes import Follow, Scope, scopes_of
from logferry.formats.topics import LogName
from logferry.store.database import Database

_SELECT = "SELECT topic, author, tail, max_payload FROM scopes WHERE format = ? AND wanted"


class Interests:
    def __init__(self, db: Database, format: str) -> None:
        self._db = db
        self._format = format

    def follow(self, follow: Follow) -> None:
        self._db.execute(
            "INSERT OR REPLACE INTO scopes VALUES (?, ?, ?, 1, ?, ?)",
            (*self._columns(follow.scope), follow.tail, follow.max_payload),
        )
        self.count_change()

    def unfollow(self, scope: Scope) -> bool:
        query = "UPDATE scopes SET wanted = 0 WHERE format = ? AND topic = ? AND author = ? AND wanted"
        self.count_change()
        return self._db.change(query, self._columns(scope)) > 0

    def offer(self, scope: Scope) -> None:
        query = "INSERT OR IGNORE INTO scopes (format, topic, author, wanted) VALUES (?, ?, ?, 0)"
        if self._db.change(query, self._columns(scope)):
            self.count_change()

    def follows(self, limit: int = -1) -> list[Follow]:
        return [_follow(*row) for row in self._db.execute(f"{_SELECT} LIMIT ?", (self._format, limit))]

    def offers(self, limit: int = -1) -> list[Scope]:
        rows = self._db.execute(
            "SELECT topic, author FROM scopes WHERE format = ? LIMIT ?", (self._format, limit)
        )
        return [Scope(topic or None, author or None) for topic, author in rows]

    def wants(self, scope: Scope) -> bool:
        """Whether this very scope is followed."""
        return bool(
            self._db.execute(f"{_SELECT} AND topic = ? AND author = ?", self._columns(scope)).fetchall()
        )

    def follow_of(self, name: LogName) -> Follow | None:
        """The most specific follow that covers this log."""
        rows = self._db.execute(
            f"{_SELECT} AND topic IN (?, '') AND author IN (?, x'')", (self._format, name.topic, name.author)
        )
        found = {follow.scope: follow for follow in (_follow(*row) for row in rows)}
        return next((found[scope] for scope in scopes_of(name) if scope in found), None)

    def revision(self) -> int:
        """Rises whenever the interests change, in any format."""
        row = self._db.execute("SELECT value FROM counters WHERE name = 'interests'").fetchone()
        return int(row[0]) if row else 0

    def count_change(self) -> None:
        self._db.execute("INSERT OR REPLACE INTO counters VALUES ('interests', ?)", (self.revision() + 1,))

    def _columns(self, scope: Scope) -> tuple[str, str, bytes]:
        return self._format, scope.topic or "", scope.author or b""


def _follow(topic: str, author: bytes, tail: int | None, max_payload: int | None) -> Follow:
    return Follow(Scope(topic or None, author or None), tail, max_payload)
