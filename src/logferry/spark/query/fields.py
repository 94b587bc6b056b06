"""Choosing the type of each field of a topic, and fitting a record to those types. Nothing here needs Spark.

Each author has one vote on a field's kind, for the kind that most of its values have. So one odd or chatty
device does not change what the others' data means. A value that does not fit is rescued.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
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
_TIMES = (DATE, LOCAL_TIME, ZONED_MINUTE, ZONED_TIME)
_STRINGS = (STRING, *_TIMES, *(QUOTED + kind for kind in _NUMBERS))
# What a vote is cast for, in the order in which a tie is settled.
_FAMILIES = (
    _NUMBERS,
    _TIMES,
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

    def fits(self, kind: str) -> bool:
        return self.type == STRING or kind.removeprefix(QUOTED) in (
            self.type,
            NULL,
            *_ALSO.get(self.type, ()),
        )

    def needs_no_fitting(self, shape: Shape) -> bool:
        """Whether Spark's own parser gives every record of this shape as `fitted` would."""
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
    return members


def _field(key: str, nodes: list[_Node]) -> Field:
    counts: _Counts = sum((node.counts for node in nodes), Counter())
    family, kinds = _winner(counts, _FAMILIES) or (STRING,), {kind for _, kind in counts}
    chosen = Field(family[0], key)
    if family == _NUMBERS:
        plain: _Counts = Counter()
        for (author, kind), count in counts.items():
            plain[author, kind.removeprefix(QUOTED)] += count
        # A double would round a long whole number, so those two have a vote between them.
        chosen.type = DECIMAL if any(kind == DECIMAL for _, kind in plain) else LONG
        chosen.type = DOUBLE if _winner(plain, [(DOUBLE,), (LONG, DECIMAL)]) == (DOUBLE,) else chosen.type
    elif family == _TIMES:
        chosen.type = (
            ZONED_TIME if ZONED_MINUTE in kinds else max(kinds.intersection(_TIMES), key=_TIMES.index)
        )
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


def fitted(root: Field, text: str | None) -> tuple[str | None, str | None]:
    """A JSON object that has only what fits, as Spark's parser needs it, and one with the rest by its path."""
    if text is None:
        return None, None
    rescued: dict[str, Any] = {}
    record = _fit(root, json.loads(text, parse_int=_Verbatim, parse_float=_Verbatim), "", rescued)
    return orjson.dumps(record).decode(), orjson.dumps(rescued).decode() if rescued else None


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
            is_taken = member is not None and member.key in record  # in a stream, whose types came first
            fit = _fit(None if is_taken else member, each, f"{path}.{key}" if path else key, rescued)
            if member and not is_taken:
                record[member.key] = fit
        return record
    if at.type == ARRAY:
        return [_fit(at.members[None], each, f"{path}[{index}]", rescued) for index, each in enumerate(value)]
    if at.type == WIDE:
        return {key: _text(each) for key, each in value.items()}
    return _scalar(at.type, kind, value)


def _scalar(type: str, kind: str, value: Any) -> Any:
    if type in _NUMBERS:
        return float(value) if type == DOUBLE else orjson.Fragment(str(int(value)))
    if type in (LOCAL_TIME, ZONED_TIME) and kind != type:
        return datetime.fromisoformat(value).isoformat() + "Z" * (type == ZONED_TIME and kind != ZONED_MINUTE)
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
