"""The formats that this release knows. Each loads on first use, since an append needs only the native one."""

from functools import cache
from importlib import import_module
from typing import Any

from logferry.formats.interface import LogFormat

MODULES = {  # each has a `FORMAT`
    "bamboo": "logferry.formats.native",
    "p2panda": "logferry.formats.p2panda.format",
    "ssb": "logferry.formats.ssb.format",
}


def format_named(name: str) -> LogFormat[Any]:
    """Raises `KeyError`."""
    return _load(MODULES[name])


def all_formats() -> list[LogFormat[Any]]:
    return list(map(format_named, MODULES))


def foreign_formats() -> list[LogFormat[Any]]:
    """Those whose logs are held whole, from their first entry."""
    return [format for format in all_formats() if not format.is_sparse]


@cache
def _load(module: str) -> LogFormat[Any]:
    format: LogFormat[Any] = import_module(module).FORMAT
    return format
