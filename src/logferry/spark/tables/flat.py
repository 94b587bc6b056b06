"""Batches of flat JSON objects that all have the same keys. These are read by column, and no record is parsed."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import orjson

from logferry.formats.batches import Columns
from logferry.spark.tables import shapes
from logferry.spark.tables.shapes import DOUBLE, INTEGER, NULL, USUAL, Path

_KEY = re.compile(rb'(\{?) ?"([^"\\\x00-\x1f]{0,1000})": ?')
_NUMBERS = re.compile(rb"(?>,(?:-?+(?:0|[1-9]\d{0,14}+)(?>\.\d{1,30}+(?>[eE][+-]?\d\d?)?+)?+|null))*+")
_TIMES = {
    kind: re.compile(f"(?>,(?:{USUAL[kind]}|null))*+".encode())
    for kind in (shapes.ZONED_TIME, shapes.LOCAL_TIME, shapes.DATE)
}
_MAX_VALUE_BYTES = 100  # of one whose kind is worth remembering


class Flat(NamedTuple):
    keys: tuple[str, ...]
    heads: tuple[bytes, ...]  # what each column's cells have before their values
    values: list[bytes]  # of each column, each after a comma


def split(batch: Columns) -> Flat | None:
    """Its records are such objects if each of these values is JSON, which `counts` finds out."""
    keys: list[str] = []
    heads, values = [], []
    for start, rest in batch.columns:
        if not (head := _KEY.match(start)) or bool(head[1]) != (not keys):
            return None
        keys.append(head[2].decode(errors="surrogateescape"))
        heads.append(head[0])
        values.append(rest.replace(b",", b"," + start[head.end() :]) if head.end() < len(start) else rest)
    if (values[-1] + b",").count(b"},") != batch.records or not _are_plain(tuple(keys)):
        return None
    values[-1] = values[-1].replace(b"},", b",")[:-1]
    return Flat(tuple(keys), tuple(heads), values)


def counts(batch: Columns) -> Counter[tuple[Path, str]] | None:
    """What a `Survey` would count in its records. None if they need one."""
    if not (flat := split(batch)):
        return None
    found: Counter[tuple[Path, str]] = Counter({((), shapes.OBJECT): batch.records})
    for key, values in zip(flat.keys, flat.values, strict=True):
        if (kinds := _kinds(values, batch.records)) is None:
            return None
        for kind, count in kinds.items():
            if count:
                found[(key,), kind] = count
    return found


@lru_cache(maxsize=64)
def _are_plain(keys: tuple[str, ...]) -> bool:
    return len(set(map(shapes.folded, keys))) == len(keys) and not re.search("[\ud800-\udfff]", "".join(keys))


def _kinds(values: bytes, count: int) -> dict[str, int] | None:
    first = values[: values.find(b",", 1)]
    if first * count == values:  # such as a station's name
        kind = _kind(first[1:])
        return {kind: count} if kind else None
    nulls = values.count(b",null")
    if _NUMBERS.fullmatch(values):
        doubles = values.count(b".")
        return {NULL: nulls, DOUBLE: doubles, INTEGER: count - nulls - doubles}
    for time, pattern in _TIMES.items():
        if pattern.fullmatch(values):
            return {NULL: nulls, time: count - nulls}
    kinds: Counter[str] = Counter()
    for value, uses in Counter(values.split(b",")[1:]).items():
        if not (kind := _known_kind(value) if len(value) <= _MAX_VALUE_BYTES else _kind(value)):
            return None
        kinds[kind] += uses
    return kinds


def _kind(text: bytes) -> str | None:
    """None unless it is one scalar, with no space around it, that orjson reads exactly."""
    try:
        value = orjson.loads(text)
    except ValueError:
        return None
    if type(value) is float and (len(text) > _MAX_VALUE_BYTES or text.lstrip(b"-").isdigit()):
        return None
    return None if type(value) in (dict, list) or text.strip() != text else shapes.kind_of(value)


_known_kind = lru_cache(maxsize=4096)(_kind)
