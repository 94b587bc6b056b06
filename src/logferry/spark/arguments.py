"""What the public calls require of their arguments, for callers that no type checker has seen."""

from typing import Any

from pyspark.sql import SparkSession

from logferry.errors import UsageError


def require(value: object, kind: Any, expected: str) -> None:
    if not isinstance(value, kind):
        raise UsageError(f"{expected}, not {type(value).__name__}")


def require_session(spark: object) -> None:
    # Spark Connect's session has a class of its own.
    if not any(kind.__name__ == SparkSession.__name__ for kind in type(spark).__mro__):
        raise UsageError(f"the first argument is a SparkSession, not {type(spark).__name__}")
