"""Choosing the type of each field of a topic, and fitting a record to those types. Nothing here needs Spark.

Each author has one vote on a field's kind, for the kind that most of its values have. So one odd or chatty
device does not change what the others' data means. A value that does not fit is rescued.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import count as counting
from operator import attrgetter
from typing import Any

import orjson

from logferry.spark.tables import shapes
from logferry.spark.tables.shapes import (
    ARRAY,
    BOOLEAN,
    DATE,
    DECIMAL,
    DOUBLE,
    HUGE,
    INTEGER,
    LOCAL_TIME,
    LONG,
    NULL,
    OBJECT,
    QUOTED,
    STRING,
    TEXT,
    TWIN,
    WIDE,
    ZONED_MINUTE,
    ZONED_TIME,
    Shape,
    Tally,
)

_NUMBERS = (INTEGER, LONG, DECIMAL, DOUBLE)
TIMES = (DATE, LOCAL_TIME, ZONED_MINUTE, ZONED_TIME)
_STRINGS = (STRING, *TIMES, *(QUOTED + kind for kind in _NUMBERS))
# What a vote is cast for, in the order in which a tie is settled.
_FAMILIES = (
    _NUMBERS,
    TIMES,
    (STRING, HUGE, *(QUOTED + kind for kind in _NUMBERS)),
    (BOOLEAN,),
    (OBJECT,),
    (ARRAY,),
)
# A type goes by the widest kind that it holds, and WIDE is a map of text. These it holds too.
_ALSO: dict[str, tuple[str, ...]] = {
    LONG: (INTEGER,),
    DECIMAL: (INTEGER, LONG),
    DOUBLE: (INTEGER,),
    LOCAL_TIME: (DATE,),
    ZONED_TIME: (DATE, LOCAL_TIME, ZONED_MINUTE),
    WIDE: (OBJECT,),
}
_MARKS = (NULL, TEXT, TWIN, WIDE)

_Counts = Counter[tuple[str, str]]  # of values, by author and kind


@dataclass
class Field:
    type: str
    key: str = ""  # as most of its values spell it
    members: dict[str | None, "Field"] = field(default_factory=dict)  # by each spelling; None in an array
    misfits: int = 0
    name: str = ""  # in `data`
    voters: int = 0  # authors that have a value for it

    @property
    def children(self) -> list["Field"]:
        """Each once, in the order of their keys."""
        return sorted(
            {member.key: member for member in self.members.values()}.values(), key=attrgetter("key")
        )

    def to_json(self) -> list[Any]:
        spellings = defaultdict(list)
        for step, member in self.members.items():
            spellings[member.key].append(step)
        members = [(sorted(spellings[each.key], key=str), each.to_json()) for each in self.children]
        return [self.type, self.key, members, self.misfits, self.name]

    @classmethod
    def from_json(cls, body: list[Any]) -> "Field":
        type, key, members, *rest = body
        made = [(steps, cls.from_json(member)) for steps, member in members]
        return cls(type, key, {step: member for steps, member in made for step in steps}, *rest)

    def is_within(self, other: "Field", may_grow: bool = True) -> bool:
        """Whether values of this type are right for the other, which at most has more members."""
        if self.type != other.type or not (may_grow or len(self.children) == len(other.children)):
            return False
        return all(
            (its := other.members.get(step)) is not None
            and its.name == member.name
            and member.is_within(its, may_grow and self.type != ARRAY)  # not every reader fills in an array
            for step, member in self.members.items()
        )

    def fits(self, kind: str) -> bool:
        return self.type == STRING or kind.removeprefix(QUOTED) in (
            self.type,
            NULL,
            *_ALSO.get(self.type, ()),
        )

    def needs_no_fitting(self, shape: Shape) -> bool:
        """Whether Arrow's parser gives every record of this shape as `fitted` would."""
        for path, kind in shape:
            at: Field | None = self
            for step in path:
                at = at and at.members.get(step)
                if at is None or at.key != (step or ""):
                    return False
            assert at is not None
            is_plain = {STRING: kind in _STRINGS, LOCAL_TIME: False, ZONED_TIME: False}.get(at.type)
            is_plain = at.fits(kind) and not kind.startswith(QUOTED) if is_plain is None else is_plain
            if kind == WIDE or not (is_plain or kind in (at.type, *_MARKS)):
                return False
        return True

    def all_misfits(self, path: str = "") -> Iterator[tuple[str, int]]:
        if self.misfits:
            yield path, self.misfits
        for step, member in self.members.items():
            if member.key == (step or ""):
                yield from member.all_misfits(f"{path}[]" if step is None else f"{path}.{step}")


@dataclass
class _Node:
    counts: _Counts = field(default_factory=Counter)
    members: dict[str | None, "_Node"] = field(default_factory=lambda: defaultdict(_Node))

    def has(self, kind: str) -> bool:
        return any(its == kind for _, its in self.counts)


def elect(tally: Tally) -> Field:
    """The type of a whole record."""
    root = _Node()
    for author, counts in tally.items():
        for (path, kind), count in counts.items():
            node = root
            for step in path:
                node = node.members[step]
            node.counts[author, kind] += count
    return Field(OBJECT, members=_members([root], is_array=False))


def is_contested(shape: Shape) -> bool:
    """Whether it takes the tallies to type it. If not, any counts give the same types, and all values fit."""
    root = elect({"": Counter(shape)})
    spellings = {tuple(step and shapes.folded(step) for step in path) for path, _ in shape}
    return any(root.all_misfits()) or len(spellings) < len({path for path, _ in shape}) or _is_mixed(shape)


def _is_mixed(shape: Shape) -> bool:
    families: dict[shapes.Path, set[int]] = defaultdict(set)
    for path, kind in shape:
        families[path].update(index for index, family in enumerate(_FAMILIES) if kind in family)
    return any(len(each) > 1 for each in families.values())


def _members(nodes: list[_Node], is_array: bool) -> dict[str | None, Field]:
    """SQL ignores letter case, so keys that differ only in that are one field, unless a record has had both."""
    alike: dict[str | None, dict[str | None, list[_Node]]] = defaultdict(lambda: defaultdict(list))
    for step, member in (item for node in nodes for item in node.members.items()):
        if (step is None) == is_array:
            alike[step and shapes.folded(step)][step].append(member)
    members: dict[str | None, Field] = {}
    for spellings in alike.values():
        are_twins = any(node.has(TWIN) for each in spellings.values() for node in each)
        for keys in [[key] for key in spellings] if are_twins else [list(spellings)]:
            commonest = max(
                keys, key=lambda key: (sum(node.counts.total() for node in spellings[key]), key or "")
            )
            members |= dict.fromkeys(
                keys, _field(commonest or "", [node for key in keys for node in spellings[key]])
            )
    give_names(list({member.key: member for member in members.values()}.values()))
    return members


def give_names(members: list[Field]) -> None:
    """SQL ignores letter case, so of `temp` and `Temp` the second becomes `Temp_2`."""
    taken, claimed = {shapes.folded(member.key) for member in members}, set()
    for member in sorted(members, key=attrgetter("key"), reverse=True):  # lower case first
        key = member.key
        name = key.replace("\0", "_") or "_"  # Arrow would cut it at a NUL, and lose the values
        member.name = unused(name, taken) if name != key or shapes.folded(key) in claimed else key
        claimed.add(shapes.folded(key))
        taken.add(shapes.folded(member.name))


def unused(name: str, taken: Collection[str]) -> str:
    candidates = (f"{name}_{number}" if number > 1 else name for number in counting(1))
    return next(candidate for candidate in candidates if shapes.folded(candidate) not in taken)


def _field(key: str, nodes: list[_Node]) -> Field:
    counts: _Counts = sum((node.counts for node in nodes), Counter())
    family, kinds = _winner(counts, _FAMILIES) or (STRING,), {kind for _, kind in counts}
    chosen = Field(family[0], key, voters=len({author for author, kind in counts if kind in family}))
    if family == _NUMBERS:
        plain: _Counts = Counter()
        for (author, kind), count in counts.items():
            plain[author, kind.removeprefix(QUOTED)] += count
        # A double would round a long whole number, so those two have a vote between them.
        chosen.type = DECIMAL if any(kind == DECIMAL for _, kind in plain) else LONG
        chosen.type = DOUBLE if _winner(plain, [(DOUBLE,), (LONG, DECIMAL)]) == (DOUBLE,) else chosen.type
    elif family == TIMES:
        chosen.type = ZONED_TIME if ZONED_MINUTE in kinds else max(kinds.intersection(TIMES), key=TIMES.index)
    elif chosen.type in (OBJECT, ARRAY):
        is_wide = WIDE in kinds
        chosen.members = {} if is_wide else _members(nodes, is_array=chosen.type == ARRAY)
        if not chosen.members and chosen.type == OBJECT:
            chosen.type = WIDE
        elif not chosen.members:
            chosen.members = {None: Field(STRING)}
    chosen.misfits = sum(
        count for (_, kind), count in counts.items() if kind not in _MARKS and not chosen.fits(kind)
    )
    return chosen


def _winner(counts: _Counts, families: Sequence[tuple[str, ...]]) -> tuple[str, ...] | None:
    by_author: dict[str, dict[tuple[str, ...], int]] = defaultdict(lambda: dict.fromkeys(families, 0))
    for (author, kind), count in counts.items():
        for family in (family for family in families if kind in family):
            by_author[author][family] += count
    votes = Counter(max(own, key=own.__getitem__) for own in by_author.values())
    return max(families, key=votes.__getitem__) if votes else None


class _Verbatim(str):
    """JSON that stays as it was written, such as a number with its own digits."""

    __slots__ = ()


def fitted(root: Field, text: str) -> tuple[dict[str, Any], str | None]:
    """The values of a JSON object that fit, by their fields' names, and a JSON object with the rest by its path."""
    rescued: dict[str, Any] = {}
    record = _fit(root, json.loads(text, parse_int=_Verbatim, parse_float=_Verbatim), "", rescued)
    return record, orjson.dumps(rescued).decode() if rescued else None


def _fit(at: Field | None, value: Any, path: str, rescued: dict[str, Any]) -> Any:
    if value is None:
        return None
    kind = shapes.kind_of(json.loads(value) if type(value) is _Verbatim else value)
    if at is None or not at.fits(kind):
        while path in rescued:  # a key with a dot can look like a path
            path += "_"
        rescued[path] = orjson.Fragment(_json(value))
        return None
    if at.type == OBJECT:
        members = ((at.members.get(key), key, each) for key, each in value.items())
        record: dict[str, Any] = {}
        for member, key, each in members:
            is_taken = member is not None and member.name in record  # in a stream, whose types came first
            fit = _fit(None if is_taken else member, each, f"{path}.{key}" if path else key, rescued)
            if member and not is_taken:
                record[member.name] = fit
        return record
    if at.type == ARRAY:
        return [_fit(at.members[None], each, f"{path}[{index}]", rescued) for index, each in enumerate(value)]
    if at.type == WIDE:
        return [(key, _text(each)) for key, each in value.items()]
    return _scalar(at.type, value)


def _scalar(type: str, value: Any) -> Any:
    if type in _NUMBERS:
        return float(value) if type == DOUBLE else int(value) if type == LONG else Decimal(int(value))
    if type == DATE:
        return date.fromisoformat(value)
    if type in TIMES:
        moment = datetime.fromisoformat(value)
        return moment.astimezone(UTC) if moment.tzinfo else moment  # Arrow takes one without a zone for UTC
    return _text(value) if type == STRING else value


def _text(value: Any) -> str | None:
    return None if value is None else str(value) if isinstance(value, str) else _json(value)


def _json(value: Any) -> str:
    """Without recursion, since a record may nest deeper than orjson writes."""
    parts, pending = [], [value]
    while pending:
        value = pending.pop()
        if type(value) is dict:
            members = [
                part for key, each in value.items() for part in (_Verbatim(","), key, _Verbatim(":"), each)
            ]
            pending += reversed([_Verbatim("{"), *members[1:], _Verbatim("}")])
        elif type(value) is list:
            pending += reversed(
                [_Verbatim("["), *[p for each in value for p in (_Verbatim(","), each)][1:], _Verbatim("]")]
            )
        else:
            parts.append(value if type(value) is _Verbatim else orjson.dumps(value).decode())
    return "".join(parts)
