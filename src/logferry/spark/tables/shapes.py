"""The shape of JSON records: each path that was seen, with each kind of value that it had.

Shapes merge by union, so the result does not depend on the order in which records were met.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import orjson

MAX_DEPTH = 16  # deeper values stay JSON text
MAX_PATHS_IN_FIELD = 500  # beyond this, a top-level field is read as a map, or as JSON text
MAX_PATHS = 5000  # beyond this, the whole record is read as a map
# Spark's parser gives nulls for a whole record not far past any of these, so such a record counts as text.
MAX_NESTING = 500
MAX_KEY_CHARACTERS = 10_000
MAX_NUMBER_CHARACTERS = 1000

Path = tuple[str | None, ...]  # None stands for the elements of an array
Shape = frozenset[tuple[Path, str]]

NULL, BOOLEAN, DOUBLE, STRING, OBJECT, ARRAY = "null", "boolean", "double", "string", "object", "array"
INTEGER = "integer"  # a double holds it exactly
LONG, DECIMAL = "long", "decimal"
WIDE = "wide"  # too many paths below it to list
TEXT, BINARY = "text", "binary"  # whole payloads that are not JSON objects

_KINDS = {type(None): NULL, bool: BOOLEAN, float: DOUBLE, str: STRING, dict: OBJECT, list: ARRAY}
_MAX_LAYOUTS = 4096
_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_LONG_RUN = b"0" * (MAX_NUMBER_CHARACTERS // 4)  # a number has at most three runs of digits
_LONG_INTEGER = re.compile(rb"[:,\[]-?0{16}")


class Survey:
    """Gathers the shape of many payloads."""

    def __init__(self) -> None:
        self._paths: set[tuple[Path, str]] = set()
        self._flat_layouts: set[tuple[Any, ...]] = set()
        self._tidy_at = 4 * MAX_PATHS

    def add(self, payload: bytes) -> str:
        """Returns OBJECT, TEXT or BINARY."""
        try:
            record = orjson.loads(payload)
            zeroed = payload.translate(_ZEROS, b" \t\r\n")
            is_exact = b"0" * 16 not in zeroed or not (_LONG_INTEGER.search(zeroed) or _LONG_RUN in zeroed)
            if not is_exact:  # orjson rounds integers beyond 64 bits
                record = json.loads(payload, parse_float=_short_float)
            if isinstance(record, dict) and _may_repeat_a_key(record, zeroed):
                json.loads(payload, object_pairs_hook=_without_clashes, parse_float=_short_float)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            return self._add_other(payload)
        types = tuple(map(type, record.values()))
        layout = (tuple(record), types)
        if is_exact and layout in self._flat_layouts:
            return OBJECT
        if len(payload) > 2 * MAX_NESTING and _is_past_limits(record, payload):
            return self._add_other(payload)
        if is_exact and dict not in types and list not in types and len(self._flat_layouts) < _MAX_LAYOUTS:
            self._flat_layouts.add(layout)
        self._paths.update(_paths(record, ()))
        if len(self._paths) > self._tidy_at:
            self._paths = set(self.shape())
        return OBJECT

    def shape(self) -> Shape:
        return merged([self._paths])

    def _add_other(self, payload: bytes) -> str:
        try:
            payload.decode()
        except UnicodeDecodeError:
            return BINARY
        self._paths.add(((), TEXT))
        return TEXT


def merged(shapes: Iterable[Iterable[tuple[Path, str]]]) -> Shape:
    paths = {item for shape in shapes for item in shape}
    # A wide field keeps the weight that made it so, or the outcome would depend on the order of merging.
    weights = Counter(path[:1] for path, _ in paths if len(path) > 1)
    wide = {top for top, weight in weights.items() if weight > MAX_PATHS_IN_FIELD}
    wide |= {path for path, kind in paths if kind == WIDE}
    kept = {(path, kind) for path, kind in paths if len(path) < 2 or path[:1] not in wide}
    kept |= {(path, WIDE) for path in wide}
    if () in wide or len(kept) + len(wide) * MAX_PATHS_IN_FIELD > MAX_PATHS:
        return frozenset({item for item in kept if not item[0]} | {((), WIDE)})
    return frozenset(kept)


def encode(shape: Shape) -> str:
    return json.dumps(sorted(shape, key=repr))


def decode(text: str) -> Shape:
    return frozenset((tuple(path), kind) for path, kind in json.loads(text))


def _paths(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    kind = _KINDS.get(type(value)) or _integer_kind(value)
    if kind in (OBJECT, ARRAY) and len(path) >= MAX_DEPTH:
        kind = STRING
    yield path, kind
    if kind == OBJECT:
        for key, member in value.items():
            yield from _paths(member, (*path, key))
    elif kind == ARRAY:
        for member in value:
            yield from _paths(member, (*path, None))


def _may_repeat_a_key(record: dict[str, Any], unspaced: bytes) -> bool:
    written = unspaced.count(b'":')
    if written == len(record):
        return False
    try:
        return written != orjson.dumps(record).count(b'":') or b"\\" in unspaced
    except TypeError:  # too deep or too large for orjson
        return True


def _without_clashes(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Python sees only the last value of a repeated key. Spark reads each, and fails on one of another shape."""
    record = dict(pairs)
    if len(record) < len(pairs):
        seen = defaultdict(set)
        for key, value in pairs:
            seen[key].add(frozenset(_paths(value, ())))
        if any(len(each) > 1 for each in seen.values()):
            raise ValueError("a repeated key has values of different shapes")
    return record


def _short_float(text: str) -> float:
    if len(text) > MAX_NUMBER_CHARACTERS:
        raise ValueError("the number is too long")
    return float(text)


def _is_past_limits(record: dict[str, Any], payload: bytes) -> bool:
    if len(payload) <= MAX_KEY_CHARACTERS and payload.count(b"[") + payload.count(b"{") <= MAX_NESTING:
        return False
    level: list[Any] = [record]
    for _ in range(MAX_NESTING):
        if any(len(key) > MAX_KEY_CHARACTERS for value in level if type(value) is dict for key in value):
            return True
        members = (each for value in level for each in (value.values() if type(value) is dict else value))
        if not (level := [member for member in members if type(member) in (dict, list)]):
            return False
    return True


def _integer_kind(value: int) -> str:
    if abs(value) <= 2**53:
        return INTEGER
    return LONG if -(2**63) <= value < 2**63 else DECIMAL if abs(value) < 10**38 else STRING
