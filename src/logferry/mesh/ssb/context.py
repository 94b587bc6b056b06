"""What the parts of one SSB link share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from logferry.mesh.context import MAX_RECORDED, Report
from logferry.mesh.jobs import Jobs
from logferry.protocols.ssb.muxrpc import Rpc

_MAX_PROBLEMS = 100


@dataclass
class SsbReport(Report):
    method: str = ""  # "ebt" or "createHistoryStream", once that is decided
    is_own_feed_delivered: bool = True


@dataclass
class Context:
    now: float
    close: Callable[[str | None], None]
    wake: Callable[[], None]
    peer: bytes = b""
    is_writable: bool = True
    rpc: Rpc = field(default_factory=Rpc)
    jobs: Jobs = field(default_factory=Jobs)
    report: SsbReport = field(default_factory=SsbReport)
    warnings: list[str] = field(default_factory=list)

    def problem(self, text: str) -> None:
        """Something that was wanted has not arrived, though the link can go on."""
        if len(self.report.problems) < _MAX_PROBLEMS:
            self.warnings.append(text)
            self.report.problems.append(text)
        if len(self.report.problems) <= MAX_RECORDED:
            self.report.unrecorded.append(text)
