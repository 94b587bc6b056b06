"""The rules by which a home's copy of each log may change.

Start with `ingest.py`, the one way in, and `conveyor.py`, which brings entries there from peers and files.
`retention.py`, `erasure.py` and `blocks.py` own the rules that take data away; `log_check.py` finds damage.
"""

from logferry.replica.arrivals import Arrival, Arrivals, Checked, Outcome, Piece, Verdict, check
from logferry.replica.ingest import ingest

__all__ = ["Arrival", "Arrivals", "Checked", "Outcome", "Piece", "Verdict", "check", "ingest"]
