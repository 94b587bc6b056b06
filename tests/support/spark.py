"""One Spark for the whole test run. Import the fixture `spark`, or call `shared_spark()`."""

from functools import cache

import pytest

from logferry.errors import SetupError

from support.needs import lacking


@cache
def shared_spark():
    try:
        import logferry.spark

        return logferry.spark.session("local[2]")
    except SetupError as error:
        return lacking(str(error))


@pytest.fixture(scope="session")
def spark():
    return shared_spark()
