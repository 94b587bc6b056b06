"""A Python value as a payload."""

import math
from datetime import date, time
from typing import Any

import orjson

from logferry.errors import InputError
from logferry.records.limits import MAX_DEPTH, MAX_RECORD_BYTES, TOO_DEEP, TOO_LARGE
from logferry.records.report import show

_Trail = tuple[str | int, ...]


def encode_record(value: object) -> bytes:
    """A dict or list as compact JSON, a str as UTF-8, and bytes as they are."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, dict | list | tuple | str):
        raise InputError(f"a record is a dict, a list, a str or bytes, not {type(value).__name__}")
    try:
        payload = value.encode() if isinstance(value, str) else orjson.dumps(_plain(value, ()))
    except (UnicodeEncodeError, orjson.JSONEncodeError) as error:
        raise InputError(f"the record cannot be encoded: {error}") from None
    if len(payload) > MAX_RECORD_BYTES:
        raise InputError(f"the record is {TOO_LARGE}; append it as bytes")
    return payload


def _plain(value: Any, trail: _Trail) -> object:
    """The value in JSON's own types. Left to itself, orjson writes NaN as null."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise _refusal(trail, "does not fit in 64 bits; pass it as a str")
        return value
    if isinstance(value, float | date | time):
        if value != value or value in (math.inf, -math.inf):  # NaN, and pandas' NaT, differ from themselves
            raise _refusal(trail, f"is {value}, which JSON cannot hold; use None for a missing value")
        return float(value) if isinstance(value, float) else value.isoformat()
    if not isinstance(value, dict | list | tuple):
        raise _refusal(trail, f"has the type {type(value).__name__}, which JSON cannot hold")
    if len(trail) >= MAX_DEPTH:
        raise InputError(f"the record is {TOO_DEEP}, or contains itself")
    if not isinstance(value, dict):
        return [_plain(item, (*trail, index)) for index, item in enumerate(value)]
    for key in value:
        if not isinstance(key, str):
            raise _refusal(trail, f"has a key of type {type(key).__name__}; JSON keys are strings")
    return {key: _plain(item, (*trail, key)) for key, item in value.items()}


def _refusal(trail: _Trail, problem: str) -> InputError:
    steps = "".join(f"[{show(step) if isinstance(step, str) else step}]" for step in trail)
    return InputError(f"record{steps} {problem}")
