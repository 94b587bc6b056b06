"""The shape of JSON records: each path that was seen, with each kind of value that it had.

Shapes merge by union and tallies by sum, so neither depends on the order in which records were met.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any

import orjson

MAX_DEPTH = 16  # deeper values stay JSON text
MAX_PATHS_IN_FIELD = 500  # beyond this, a top-level field is read as a map, or as JSON text
MAX_PATHS = 5000  # beyond this, only the commonest fields are read
# With a user's schema, Spark's parser gives nulls not far past any of these, so such a record counts as text.
MAX_NESTING = 500
MAX_KEY_CHARACTERS = 10_000
MAX_NUMBER_CHARACTERS = 1000

Path = tuple[str | None, ...]  # None stands for the elements of an array
Shape = frozenset[tuple[Path, str]]
Tally = dict[str, Counter[tuple[Path, str]]]  # by author: how many values of each kind each path had

NULL, BOOLEAN, DOUBLE, STRING, OBJECT, ARRAY = "null", "boolean", "double", "string", "object", "array"
INTEGER = "integer"  # a double holds it exactly
LONG, DECIMAL = "long", "decimal"
HUGE = "huge"  # a whole number that no type holds, or a value that lies too deep
DATE, LOCAL_TIME, ZONED_TIME = "date", "local time", "zoned time"  # strings, in ISO 8601
ZONED_MINUTE = "zoned minute"  # without seconds, which Spark's parser cannot read
QUOTED = "quoted "  # before the kind of the number that a string spells
TWIN = "twin"  # a key that stood beside another which differs from it only in case
WIDE = "wide"  # too many paths below it to list
TEXT, BINARY = "text", "binary"  # whole payloads that are not JSON objects

_KINDS = {type(None): NULL, bool: BOOLEAN, float: DOUBLE, dict: OBJECT, list: ARRAY}
_SPELLINGS = re.compile(
    r"(?P<day>[12]\d{3}-\d\d-\d\d)(?P<time>[T ](?:[01]\d|2[0-3]):[0-5]\d(?P<seconds>:[0-5]\d(?:\.\d{1,9})?)?"
    r"(?P<zone>Z|[+-](?:0\d|1[0-4])(?::?[0-5]\d)?)?)?"
    r"|[+-]?\d{1,38}(?P<fraction>(?:\.\d{1,38})?(?:[eE][+-]?\d\d?)?)",
    re.ASCII,
)
_DAY = (
    r"(?:(?:1[6-9]|2\d)\d\d-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)"
    r"|(?:0[13578]|1[02])-31)|20(?:[02468][048]|[13579][26])-02-29)"
)
_MINUTE, _SECOND = rf"{_DAY}[T ](?:[01]\d|2[0-3]):[0-5]\d", r":[0-5]\d(?:\.\d{1,6})?"
# The usual ways to write each kind in JSON, for quick paths. What these miss is looked at value by value.
USUAL = {
    INTEGER: r"-?(?:0|[1-9]\d{0,14})",
    DOUBLE: r"-?(?:0|[1-9]\d{0,14})\.\d{1,30}(?:[eE][+-]?\d\d?)?",
    BOOLEAN: "true|false",
    DATE: f'"{_DAY}"',
    LOCAL_TIME: f'"{_MINUTE}(?:{_SECOND})?"',
    ZONED_TIME: rf'"{_MINUTE}{_SECOND}(?:Z|[+-](?:0\d|1[0-4]):[0-5]\d)"',
}
_MAX_LAYOUTS = 4096
_PATH_BYTES = 256
_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_LONG_RUN = b"0" * (MAX_NUMBER_CHARACTERS // 4)  # a number has at most three runs of digits
_LONG_INTEGER = re.compile(rb"[:,\[]-?0{16}")


class Survey:
    """Gathers the shape of many payloads, and their tally."""

    def __init__(self) -> None:
        self._tally: Tally = defaultdict(Counter)
        self._layouts: dict[tuple[Any, ...], list[tuple[Path, str]]] = {}  # of flat records, with their paths
        self._uses: Counter[tuple[str, tuple[Any, ...]]] = Counter()  # of each layout, by author
        self.size = 0  # about how many bytes it holds

    def add(self, payload: bytes, author: str = "") -> str:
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
            return self._add_other(payload, author)
        types = tuple(map(type, record.values()))
        layout = (
            tuple(record),
            types,
            *[string_kind(value) for value in record.values() if type(value) is str],
        )
        if not (is_exact and layout in self._layouts):
            if len(payload) > 2 * MAX_NESTING and _is_past_limits(record, payload):
                return self._add_other(payload, author)
            if not is_exact or dict in types or list in types or len(self._layouts) >= _MAX_LAYOUTS:
                self.add_counts(Counter(_paths(record, ())), author)
                return OBJECT
            self._layouts[layout] = list(_paths(record, ()))
            self.size += _PATH_BYTES * len(record)
        self._uses[author, layout] += 1
        return OBJECT

    def add_counts(self, counts: Counter[tuple[Path, str]], author: str) -> None:
        own = self._tally[author]
        self.size -= _PATH_BYTES * len(own)
        own.update(counts)
        self.size += _PATH_BYTES * len(own)

    def tally(self) -> Tally:
        """Nothing is listed below a field that is wide."""
        for (author, layout), count in self._uses.items():
            self._tally[author].update(dict.fromkeys(self._layouts[layout], count))
        self._uses.clear()
        kept = narrowed({item for counts in self._tally.values() for item in counts})
        wide = [item for item in kept if item[1] == WIDE]
        tally = {
            a: Counter({item: n for item, n in counts.items() if item in kept})
            for a, counts in self._tally.items()
        }
        return tally | {"": tally.get("", Counter()) | Counter(dict.fromkeys(wide, 1))}

    def shape(self) -> Shape:
        return merged(self.tally().values())

    def _add_other(self, payload: bytes, author: str) -> str:
        try:
            payload.decode()
        except UnicodeDecodeError:
            return BINARY
        self._tally[author][(), TEXT] += 1
        return TEXT


def narrowed(paths: set[tuple[Path, str]]) -> set[tuple[Path, str]]:
    """With one mark in place of all that lies below a top-level field which has too much."""
    weights = Counter(path[:1] for path, _ in paths if len(path) > 1)
    wide = {top for top, weight in weights.items() if weight > MAX_PATHS_IN_FIELD}
    wide |= {path for path, kind in paths if kind == WIDE}
    return {(path, kind) for path, kind in paths if len(path) < 2 or path[:1] not in wide} | {
        (p, WIDE) for p in wide
    }


def merged(shapes: Iterable[Iterable[tuple[Path, str]]]) -> Shape:
    """If there are too many paths, it says only that. The tallies still have them all."""
    kept = narrowed({item for shape in shapes for item in shape})
    # A wide field keeps the weight that made it so, or the outcome would depend on the order of merging.
    wide = [path for path, kind in kept if kind == WIDE]
    if () in wide or len(kept) + len(wide) * MAX_PATHS_IN_FIELD > MAX_PATHS:
        return frozenset({item for item in kept if not item[0]} | {((), WIDE)})
    return frozenset(kept)


def kind_of(value: Any) -> str:
    return string_kind(value) if type(value) is str else _KINDS.get(type(value)) or _integer_kind(value)


def string_kind(text: str) -> str:
    if not (found := _SPELLINGS.fullmatch(text)):
        return STRING
    day, time, seconds, zone, fraction = found.groups()
    if day is None:
        return QUOTED + (DOUBLE if fraction else _integer_kind(int(text)))
    if not _is_day(day):
        return STRING
    return (ZONED_TIME if seconds else ZONED_MINUTE) if zone else LOCAL_TIME if time else DATE


@lru_cache(maxsize=4096)
def _is_day(text: str) -> bool:
    try:
        return datetime.fromisoformat(text).year > 1582  # before that, calendars differ
    except ValueError:
        return False


def folded(name: str) -> str:
    """As Java compares names, for which the micro sign is a Greek mu."""
    if name.isascii():
        return name.lower()
    return "".join((upper if len(upper := letter.upper()) == 1 else letter).lower()[0] for letter in name)


def encode_tally(tally: Tally) -> bytes:
    return orjson.dumps(
        {author: [(*item, count) for item, count in each.items()] for author, each in tally.items()}
    )


def decode_tally(data: bytes) -> Tally:
    return {
        a: Counter({(tuple(p), kind): n for p, kind, n in each}) for a, each in orjson.loads(data).items()
    }


def encode(shape: Shape) -> str:
    return json.dumps(sorted(shape, key=repr))


def decode(text: str) -> Shape:
    return frozenset((tuple(path), kind) for path, kind in json.loads(text))


def _paths(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    kind = kind_of(value)
    if kind in (OBJECT, ARRAY) and len(path) >= MAX_DEPTH:
        kind = HUGE
    yield path, kind
    if kind == OBJECT:
        if len(spellings := Counter(map(folded, value))) < len(value):
            yield from (((*path, key), TWIN) for key in value if spellings[folded(key)] > 1)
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
    return LONG if -(2**63) <= value < 2**63 else DECIMAL if abs(value) < 10**38 else HUGE
