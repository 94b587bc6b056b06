"""The rules by which a home's copy of each log may change. `ingest` is the one way in."""

from logferry.replica.batch import Arrival, Batch, Checked, Outcome, Piece, Verdict, check
from logferry.replica.ingest import ingest

__all__ = ["Arrival", "Batch", "Checked", "Outcome", "Piece", "Verdict", "check", "ingest"]
