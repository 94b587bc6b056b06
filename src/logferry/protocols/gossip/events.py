"""What a gossiper tells its application."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Event:
    address: str


class Joined(Event):
    """It is up, for the first time or again."""


class Left(Event):
    """It was up, and has been silent for too long."""


class Removed(Event):
    """It is no longer a member: it has been down for long, or its key has moved to another address."""


@dataclass(frozen=True, slots=True)
class Changed(Event):
    key: bytes
    value: bytes  # empty if it was deleted


@dataclass(frozen=True, slots=True)
class NewGeneration(Event):
    """Our own. Store it, and give it to `next_generation` at the next start."""

    generation: int
