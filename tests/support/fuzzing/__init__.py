"""Fuzz targets: see tests/fuzz/run.py."""

from support.fuzzing import envelopes, links
from support.fuzzing.parsers import TARGETS

__all__ = ["TARGETS", "envelopes", "links"]
