"""Fuzz targets: see tests/fuzz/run.py."""

from support.fuzzing import links
from support.fuzzing.parsers import TARGETS

__all__ = ["TARGETS", "links"]
