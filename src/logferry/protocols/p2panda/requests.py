"""Our sync requests that the peer has not answered yet."""

from dataclasses import dataclass, field

from logferry.protocols.p2panda import messages as m

ANSWER_SECONDS = 10.0


@dataclass(eq=False)
class Request:
    """After a fallback it has two session ids, since the first may still get a late answer."""

    schema_ids: tuple[str, ...]
    wants_live: bool
    first_mode: m.Mode
    modes: dict[int, m.Mode] = field(default_factory=dict)  # by session id
    unsent: m.SyncRequest | None = None
    deadline: float | None = None

    def ask(self, session: int, mode: m.Mode) -> None:
        self.modes[session] = mode
        self.unsent, self.deadline = m.SyncRequest(session, mode, self.schema_ids), None

    def crosses(self, other: m.SyncRequest) -> bool:
        return other.session in self.modes or other.schema_ids == self.schema_ids
