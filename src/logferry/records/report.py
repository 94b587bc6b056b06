"""What a reader tells the user: refusals, and notes that do not stop it."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from logferry.errors import InputError


def show(text: str) -> str:
    """Users' text for a message: short, and with no live terminal escapes."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def printable(name: object) -> str:
    text = str(name)
    return text if text.isprintable() else repr(text)


class Report:
    def __init__(self, name: object, on_note: Callable[[str], None]) -> None:
        self.name = printable(name)
        self._on_note = on_note
        self._said: set[Hashable] = set()

    def _about(self, line: int | None, message: str) -> str:
        return f"{self.name}: {message}" if line is None else f"{self.name}, line {line}: {message}"

    def note(self, line: int | None, message: str, once: Hashable = None) -> None:
        """Say a thing once. Notes that share `once` are one kind, and only the first is said."""
        text = self._about(line, message)
        if (once or text) not in self._said:
            self._said.add(once or text)
            self._on_note(text)

    def refusal(self, line: int | None, message: str) -> InputError:
        return InputError(self._about(line, message))

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self.refusal(None, f"cannot be read: {error.strerror or error}") from error
