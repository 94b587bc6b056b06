"""One family of errors. The type says whose fault it is."""

import re


def without_secrets(text: str) -> str:
    """An error may quote a ticket or a key that was pasted in the wrong place, and errors get mailed and logged."""
    return re.sub(r"(logferry\d+:|logferry-secret-key-\d+ )[\w=-]{16,}", r"\1...", text)


class LogferryError(Exception):
    """The base of every error that logferry raises on purpose."""

    def __str__(self) -> str:
        return without_secrets(super().__str__())


class UsageError(LogferryError, ValueError):
    """The caller passed an argument that can never be right."""


class InputError(LogferryError):
    """A file, record or ticket was refused. Nothing of it was stored unless the message says so."""


class HomeError(LogferryError):
    """A home is missing, damaged, full or from a newer release."""


class LakeError(LogferryError):
    """A lake cannot be read or written."""


class SetupError(LogferryError):
    """Something must be installed, or freed, on this machine first."""


class PeerError(LogferryError):
    """A peer broke the protocol, or went away. Only its connection closes."""


class LinkBroken(PeerError):
    """A link stalled or was cut, for a cause that may pass."""


class Violation(PeerError):
    """A peer broke a named rule of a protocol."""

    def __init__(self, rule: str, detail: str) -> None:
        super().__init__(rule, detail)
        self.rule = rule
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.detail} ({self.rule})"
