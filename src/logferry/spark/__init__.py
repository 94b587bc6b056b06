"""Verify a lake with Apache Spark, and query its verified rows.

Start at `audits/driver.py` for an audit, and at `query/views.py` for a query.
"""

from importlib.util import find_spec

from logferry.lake import missing_extra

for _package in ("pyspark", "pyarrow", "pandas", "deltalake"):
    if find_spec(_package) is None:
        raise missing_extra(_package, "spark")

from logferry.lake.findings import Finding  # noqa: E402
from logferry.spark.audits.compaction import Compaction, compact  # noqa: E402
from logferry.spark.audits.continuous import follow  # noqa: E402
from logferry.spark.audits.driver import audit  # noqa: E402
from logferry.spark.audits.reports import Report  # noqa: E402
from logferry.spark.query.evidence import EvidenceResult, evidence  # noqa: E402
from logferry.spark.query.views import read, read_stream, sql  # noqa: E402
from logferry.spark.sessions import session  # noqa: E402

__all__ = [
    "Compaction",
    "EvidenceResult",
    "Finding",
    "Report",
    "audit",
    "compact",
    "evidence",
    "follow",
    "read",
    "read_stream",
    "session",
    "sql",
]
