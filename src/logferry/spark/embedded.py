"""Starting Spark from this process."""

import atexit
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from py4j.protocol import Py4JError  # type: ignore[import-untyped]
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from logferry.errors import SetupError
from logferry.spark.failures import gist

MIN_JAVA = 17

_INSTALL = (
    "Install it with `apt install openjdk-17-jre-headless`, `dnf install java-17-openjdk-headless` "
    "or `brew install openjdk@17`, and set JAVA_HOME if there are several"
)


def session(master: str | None = None, config: Mapping[str, str] | None = None) -> SparkSession:
    """The session that is already running, or else a new one, by default on this machine's cores.

    `config` adds to the settings of a new session, and overrides them.
    """
    with suppress(PySparkException):
        return SparkSession.active()
    check_java()
    master = master or "local[*]"
    scratch = Path(tempfile.mkdtemp(prefix="logferry-spark-"))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    logging = Path(__file__).with_name("log4j2.properties").as_uri()
    settings = {
        "spark.driver.extraJavaOptions": f"-Dlog4j2.configurationFile={logging} -Duser.timezone=UTC",
        "spark.driver.memory": "2g",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    if local := re.fullmatch(r"local(?:\[(\d*).*\])?", master):
        os.environ["PYSPARK_PYTHON"] = sys.executable
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        settings |= {
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.host": "127.0.0.1",
            "spark.sql.shuffle.partitions": str(2 * int(local[1] or os.cpu_count() or 1)),
            # Listing files in a job pays on a cluster only.
            "spark.sql.sources.parallelPartitionDiscovery.threshold": str(2**31 - 1),
        }
    builder = SparkSession.builder.appName("logferry").master(master)
    try:
        return builder.config(map={**settings, **(config or {})}).getOrCreate()
    except (PySparkException, Py4JError) as error:
        raise SetupError(f"Spark did not start on {master}: {gist(error)}") from error


def check_java() -> None:
    """Look at the `java` that Spark's launcher will pick."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(os.path.join(home, "bin", "java") if home else "java")
    needs = f"Spark needs Java {MIN_JAVA} or later"
    if java is None:
        where = f"JAVA_HOME is {home}, which has no bin/java" if home else "there is no `java` on the PATH"
        raise SetupError(f"{needs}, and {where}. {_INSTALL}")
    try:
        answer = subprocess.run([java, "-version"], capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        raise SetupError(f"{needs}, and {java} does not run. {_INSTALL}") from error
    version = re.search(r'version "(?:1\.)?(\d+)', answer.stderr + answer.stdout)
    if version and int(version[1]) < MIN_JAVA:
        raise SetupError(f"{needs}, and {java} is Java {version[1]}. {_INSTALL}")
