"""Spark's exceptions, cut down to the sentence that names the cause."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError  # type: ignore[import-untyped]
from pyspark.errors import PySparkException, PythonException

from logferry.errors import LogferryError

_MAX_CHARACTERS = 600
_WRONG_PYTHON = ("No module named", "PYTHON_VERSION_MISMATCH", "Cannot run program")
_PYTHON_CAUSE = re.compile(r"^(?:\w+\.)*(\w*(?:Error|Exception): .*)", re.MULTILINE)
_SPARK_CAUSE = re.compile(r"\[[A-Z][A-Z_.]{5,}\] .*")
_JAVA_CAUSE = re.compile(r"(?:Exception|Error): (.*)")
_PLAN_OR_CODE = re.compile(r" SQLSTATE: \w{5}|;$")


def gist(error: Exception) -> str:
    text = str(error).strip()
    if "java.lang.StackOverflowError" in text:  # it has no message
        return "it is nested too deeply for Spark"
    if isinstance(error, PythonException) or "Traceback (most recent call last)" in text:
        causes = _PYTHON_CAUSE.findall(text)[::-1]
    else:
        causes = _SPARK_CAUSE.findall(text) or _JAVA_CAUSE.findall(text)
    line = causes[0] if causes else text.partition("\n")[0]
    return _PLAN_OR_CODE.sub("", line).removeprefix("LakeError: ")[:_MAX_CHARACTERS]


@contextmanager
def explained(kind: type[LogferryError], what: str) -> Iterator[None]:
    try:
        yield
    except (PySparkException, Py4JError) as error:
        cause = gist(error)
        if any(sign in cause for sign in _WRONG_PYTHON):
            cause += ". Set PYSPARK_PYTHON, before Spark starts, to a Python that has logferry[spark]"
        elif "S3AFileSystem not found" in cause:
            cause += ". Give Spark the hadoop-aws jars, or write s3:// in place of s3a://"
        raise kind(f"{what}: {cause}") from error
