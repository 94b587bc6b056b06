"""To whom each log is sealed, and under which label."""

from collections.abc import Iterable

from logferry.bundles import records
from logferry.errors import UsageError
from logferry.formats import reading_keys
from logferry.formats.envelopes import MAX_RECIPIENTS, MEMBERS, READERS, Envelope, Label
from logferry.formats.scopes import covers
from logferry.formats.topics import LogName
from logferry.replica.readers import Keyring


class Seals:
    """For one home's envelopes, and perhaps for one peer that is named."""

    def __init__(self, ring: Keyring, peer: bytes | None = None) -> None:
        """Without a reading key, the peer stands in for the readers."""
        self._ring, self._peer, self._newest = ring, peer, ring.newest
        secrets = ring.network_secrets[: 1 if ring.has_blocks else None]  # a thief has the older ones
        self._members = [reading_keys.public_of(reading_keys.members_secret(each)) for each in secrets]
        self._members_sight = ring.sight(MEMBERS, is_reader=False)
        self._peers_sight = ring.sight(peer, is_reader=False) if peer else frozenset()

    def addressee(self, name: LogName) -> bytes:
        """Whose word frees an envelope of this log."""
        sharees = self._sharees(name)
        return READERS if not sharees else sharees[0] if len(sharees) == 1 else MEMBERS

    def label(
        self, name: LogName, to: bytes, tag: bytes, entries: int = 0, order: int = 0, offset: int = 0
    ) -> Label:
        founder, serial = self._newest[:2] if self._newest else (self._peer or b"", 0)
        return Label(
            self._ring.key.public, founder, to, name.author, name.topic, tag, serial, entries, order, offset
        )

    def seal(self, label: Label, content: Iterable[records.Known], name: LogName | None = None) -> Envelope:
        """`name` is the log's, where the label leaves out its topic."""
        ring, name = self._ring, name or label.name
        nodes = {ring.key.public, name.author, label.to, *self._sharees(name)}
        # A station may hand its own logs to anyone. What a reader holds goes by the rule alone.
        is_own_gift = name.author == ring.key.public and not ring.is_reader
        if self._peer and (self._newest is None or is_own_gift or covers(self._peers_sight, name)):
            nodes.add(self._peer)
        publics = [*filter(None, map(reading_keys.box_public, nodes - {READERS, MEMBERS}))]
        publics += [self._newest.public] if self._newest else []
        publics += self._members if covers(self._members_sight, name) else []
        if len(publics) > MAX_RECIPIENTS:
            raise UsageError(f"{name} is shared with over {MAX_RECIPIENTS:,} keys; write a bundle --for each")
        return Envelope.seal(ring.key, label, publics, b"".join(map(records.encode, content)))

    def _sharees(self, name: LogName) -> list[bytes]:
        owner = self._ring.key.public
        return [
            share.peer or MEMBERS
            for share in self._ring.shares
            if share.topic == name.topic
            and (share.has_all_authors or name.author == owner)
            and (self._peer is None or share.peer in (b"", self._peer))
        ]
