"""One connection to an SSB peer: the handshake, the box stream and muxrpc. A `Role` says what it is for."""

from collections.abc import Callable
from math import inf
from typing import Any, Protocol

from logferry.errors import LogferryError
from logferry.mesh.channel import Channel
from logferry.mesh.jobs import Job
from logferry.mesh.ssb.context import Context, SsbReport
from logferry.protocols.boxstream import BoxStream
from logferry.protocols.handshake import ClientHandshake, ServerHandshake, SessionKeys, Terms
from logferry.protocols.ssb.muxrpc import Event

PING_SECONDS = 60.0
SILENCE_SECONDS = 120.0  # for a peer that says nothing, or reads nothing

_TERMS = Terms("address", "network (see --ssb-cap)", "an SSB peer")


class Role(Protocol):
    @property
    def deadline(self) -> float: ...

    @property
    def wants_input(self) -> bool: ...

    def handle(self, event: Event) -> None: ...

    def advance(self) -> None: ...

    def finish(self) -> None: ...


class SsbLink(Channel):
    """While `wants_input` is false, its driver should not read the socket."""

    report: SsbReport

    def __init__(
        self,
        handshake: ClientHandshake | ServerHandshake,
        make_role: Callable[[Context], Role],
        refuses: Callable[[bytes], bool],
        now: float,
    ) -> None:
        super().__init__(handshake, now)
        self._link = link = Context(now, self.close, lambda: self.on_wake())
        self.jobs, self.report, self.warnings = link.jobs, link.report, link.warnings
        handshake.terms = _TERMS
        self._make_role = make_role
        self._refuses = refuses
        self._secured: tuple[BoxStream, Role] | None = None
        self._heard_at = now
        self._has_pinged = False
        self._full_since = inf

    @property
    def buffered(self) -> int:
        return self._link.rpc.buffered

    @property
    def wants_input(self) -> bool:
        return self.is_closed or self._secured is None or self._secured[1].wants_input

    @property
    def deadline(self) -> float:
        if self.is_closed:
            return inf
        if self._secured is None:
            return self._handshake_deadline
        quiet = self._heard_at + (SILENCE_SECONDS if self._has_pinged else PING_SECONDS)
        return min(quiet, self._full_since + SILENCE_SECONDS, self._secured[1].deadline)

    def _receive_boxes(self, data: bytes, now: float) -> None:
        self._step(now, lambda box, role: self._read(box.open(data), role))

    def tick(self, now: float) -> None:
        super().tick(now)
        self._step(now, lambda *_: self._watch(now))

    def job_done(self, job: Job, result: Any, now: float) -> None:
        """Also after the close: what had arrived is still checked, committed and counted."""
        self.jobs.finish(job)
        self._link.now = now
        try:
            job.then(result)
        except LogferryError as error:
            self.close(str(error))
        self._step(now, lambda *_: None)

    def set_writable(self, is_writable: bool, now: float) -> None:
        self._link.is_writable, self._full_since = is_writable, inf if is_writable else now
        self._step(now, lambda *_: None)

    def close(self, failure: str | None = None, may_pass: bool = False) -> None:
        if self.is_closed:
            return
        self.is_closed, self.failure = True, failure
        self.report.may_resume = may_pass
        if self._secured:
            box, role = self._secured
            role.finish()
            if failure and not (self.report.is_complete or (may_pass and box.ended)):
                self.report.unrecorded.append(failure)
            self._link.rpc.discard_input()
            self._link.rpc.goodbye()
            self._last_words = box.seal(self._link.rpc.data_to_send()) + box.goodbye()

    def data_to_send(self) -> bytes:
        data, self._last_words = self._handshake.data_to_send() + self._last_words, b""
        if self._secured and not self.is_closed:
            data += self._secured[0].seal(self._link.rpc.data_to_send())
        self.report.bytes_out += len(data)
        return data

    def _secure(self, keys: SessionKeys, now: float) -> None:
        self._link.now = now
        if self._refuses(keys.peer):
            self._handshake.data_to_send()  # dropped, so that it gets no proof of who we are
            self.close("this node blocks that peer")
        else:
            self.peer = self._link.peer = keys.peer
            self._secured = (BoxStream(keys), self._make_role(self._link))

    def _read(self, plain: bytes, role: Role) -> None:
        self._heard_at, self._has_pinged = self._link.now, False
        for event in self._link.rpc.receive(plain):
            role.handle(event)
            if self.is_closed:
                return

    def _watch(self, now: float) -> None:
        if not self.wants_input:
            self._heard_at = now  # the silence is ours
        if now >= self._full_since + SILENCE_SECONDS:
            self.close(
                f"the peer has not read what it asked for in {SILENCE_SECONDS:.0f} seconds", may_pass=True
            )
        elif now >= self._heard_at + SILENCE_SECONDS:
            self.close(f"the peer has said nothing for {SILENCE_SECONDS:.0f} seconds", may_pass=True)
        elif now >= self._heard_at + PING_SECONDS and not self._has_pinged:
            self._has_pinged = True
            self._link.rpc.call("whoami", "async")  # even a refusal shows that the peer is there

    def _step(self, now: float, action: Callable[[BoxStream, Role], object]) -> None:
        if self.is_closed or self._secured is None:
            return
        box, role = self._secured
        self._link.now = now
        try:
            action(box, role)
            if not self.is_closed:
                role.advance()
        except LogferryError as error:
            self.close(str(error))
        if self._link.rpc.heard_goodbye:
            self.close()
        elif box.ended:
            self.connection_lost()
