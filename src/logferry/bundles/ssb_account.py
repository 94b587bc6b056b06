"""An SSB import's counts and complaints, in bounded space, so that each commit can save them."""

from dataclasses import dataclass, field

from logferry.bundles.tally import MAX_LINES, Tally


@dataclass
class Account:
    """All that an import has to remember, but for the messages that wait."""

    follows: bool
    records: int = 0
    digest: str = ""
    stored: int = 0
    duplicate: int = 0
    invalid: int = 0
    skipped: int = 0
    flaws: list[str] = field(default_factory=list)
    losses: dict[str, int] = field(default_factory=dict)  # messages, by feed and cause
    unnamed: int = 0  # invalid records for which neither list had room
    forks: dict[str, None] = field(default_factory=dict)

    def refuse(self, text: str) -> None:
        self.invalid += 1
        if len(self.flaws) < MAX_LINES // 2:
            self.flaws.append(text.encode(errors="backslashreplace").decode())
        else:
            self.unnamed += 1

    def lose(self, cause: str) -> None:
        self.invalid += 1
        if cause in self.losses or len(self.losses) < MAX_LINES // 2 - 1:
            self.losses[cause] = self.losses.get(cause, 0) + 1
        else:
            self.unnamed += 1

    def report(self, tally: Tally) -> None:
        tally.add_counts(self.stored, self.duplicate, self.invalid, self.skipped)
        for text in self.flaws:
            tally.flaw(text)
        for cause, count in self.losses.items():
            tally.flaw(f"{count:,} {'message' if count == 1 else 'messages'} of {cause}")
        if self.unnamed:
            tally.flaw(f"and {self.unnamed:,} more invalid records")
        for feed in self.forks:
            tally.note_fork(f"{feed} has forked, and is withheld from there on")
