"""Whose word counts in a lake. Its first audit pins that, and the tables remember it.

By default it is the founder's and that of the hubs it appoints, since anyone who can write may publish as a hub.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from logferry.formats import statements
from logferry.replica.blocks import Order

FOUNDER = "founder"  # in a choice of hubs: the founder, and those that it appoints


class Choice(NamedTuple):
    """What the caller of an audit adds to what is remembered."""

    hubs: list[str] | None = None  # the only ones that count from now on
    erasers: Iterable[str] = ()  # the only ones whose tombstones reach every hub's copies from now on


class Trust(NamedTuple):
    chosen: list[str] | None = None  # with --trust
    erasers: list[str] | None = None  # with `compact --trust`
    founder: str | None = None
    early: list[str] | None = None  # in a lake begun without a founder: the hubs that its first audit found

    def updated(self, choice: Choice, marked: str | None, founders: Mapping[str, str | None]) -> "Trust":
        """`marked` is the founder that the lake's marker names, and `founders` the one that each hub does."""
        chosen, erasers, founder, early = self
        if choice.hubs is not None:
            chosen, erasers = choice.hubs, None
        if early is None and founders:
            founder, early = marked, [] if marked else sorted(founders)
        named = {founders.get(hub) for hub in early or ()} - {None}
        if founder is None and len(named) == 1:
            [founder] = named
        return Trust(chosen, sorted(choice.erasers) or erasers, founder, early)

    @property
    def overruling(self) -> str | None:
        """The founder, unless the choice leaves it out."""
        return self.founder if self.chosen is None or FOUNDER in self.chosen else None

    def to_block(self, orders: Iterable[Order]) -> set[str]:
        """A hub that may erase everything may also block."""
        chosen = [FOUNDER] if self.chosen is None else self.chosen
        early = self.early if FOUNDER in chosen else None
        return self._hubs([*chosen, *(self.erasers or ()), *(early or ())], orders)

    def to_erase(self, orders: Iterable[Order]) -> set[str]:
        """Other hubs' copies too."""
        return self._hubs(self.erasers or ([FOUNDER] if self.chosen is None else self.chosen), orders)

    def _hubs(self, named: list[str], orders: Iterable[Order]) -> set[str]:
        """A blocked one is among them: the rules for blocks and erasures say what is left of its word."""
        founder = self.founder if FOUNDER in named else None
        said = (statements.decode(order.text.encode()) for order in orders if order.hub == founder)
        appointed = {statement.key.hex() for statement in said if isinstance(statement, statements.Hub)}
        return {*filter(None, [founder]), *appointed, *named} - {FOUNDER}
