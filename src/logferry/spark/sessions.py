"""Getting a Spark session: embedded, on a cluster, or through Spark Connect."""

import atexit
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pyspark
from py4j.protocol import Py4JError  # type: ignore[import-untyped]
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from logferry.errors import SetupError, UsageError
from logferry.formats.ssb.ids import bare_key
from logferry.spark.failures import gist

SIGNING_KEY = "spark.logferry.ssb.signingKey"
MIN_JAVA = 17
BATCH_BYTES = 2 << 20  # each larger batch would get fresh pages from the kernel, which is slow
CONNECT_PORT, STANDALONE_PORT = 15002, 7077

_CONNECT_SECONDS = 10
# With smaller regions, each batch of an audit is too large for one, and starts a collection.
_JAVA_OPTIONS = "-Duser.timezone=UTC -XX:G1HeapRegionSize=32m"
_INSTALL = (
    "Install it with `apt install openjdk-17-jre-headless`, `dnf install java-17-openjdk-headless` "
    "or `brew install openjdk@17`, and set JAVA_HOME if there are several"
)


def session(
    master: str | None = None, config: Mapping[str, str] | None = None, *, remote: str | None = None
) -> SparkSession:
    """The session that is already running, or else a new one, by default on this machine's cores.

    `master` is a cluster's address, and `remote` a Spark Connect server's. Under `spark-submit`, its choice
    is the default. `config` adds to the settings of a new session, and overrides them.
    """
    if master and remote:
        raise UsageError("name either a master or a Spark Connect server, not both")
    with suppress(PySparkException):
        return SparkSession.active()
    remote = remote or (None if master else os.environ.get("SPARK_REMOTE"))
    settings = {
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.variable.substitute": "false",  # or '${price}' in a query would be ''
        "spark.sql.execution.arrow.maxBytesPerBatch": str(BATCH_BYTES),
    }
    if not is_at_least(4, 0):  # which can limit a batch only by its rows, and some of ours have 1 MiB
        settings["spark.sql.execution.arrow.maxRecordsPerBatch"] = "256"
    hushed: AbstractContextManager[None] = nullcontext()
    if remote:
        if not remote.startswith("sc://"):
            raise UsageError("a Spark Connect server's address has the form sc://HOST:PORT")
        _check_reachable(remote, CONNECT_PORT)
        settings["spark.remote"] = remote
    elif "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has started the JVM, with the user's settings
        settings |= {"spark.master": master} if master else {}
    else:
        check_java()
        settings |= _driver_settings() | _master_settings(master or "local[*]")
        hushed = _without_jvm_banner()
    try:
        with hushed:
            return SparkSession.builder.config(map={**settings, **(config or {})}).getOrCreate()
    except (PySparkException, Py4JError) as error:
        raise SetupError(f"Spark did not start: {gist(error)}") from error


def is_at_least(*version: int) -> bool:
    return tuple(map(int, pyspark.__version__.split(".")[:2])) >= version


def require_streams() -> None:
    if not is_at_least(4, 2):
        raise SetupError(f"streaming needs PySpark 4.2 or later, and this is {pyspark.__version__}")


def network_key(spark: SparkSession) -> bytes | None:
    """For a network whose authors sign an HMAC of each message."""
    if not (text := spark.conf.get(SIGNING_KEY, None)):
        return None
    if (key := bare_key(text.strip())) is None:
        raise UsageError(f"{SIGNING_KEY} must be 44 characters of base64")
    return key


@contextmanager
def _without_jvm_banner() -> Iterator[None]:
    """Java has no option that turns it off, so a JVM started meanwhile writes its errors through us."""
    (reading, writing), terminal = os.pipe(), os.dup(2)

    def relay() -> None:
        with suppress(OSError), open(reading, "rb") as lines:
            for line in lines:
                if not line.startswith(b"WARNING: Using incubator modules"):
                    os.write(terminal, line)

    threading.Thread(target=relay, name="logferry-jvm-errors", daemon=True).start()
    os.dup2(writing, 2)
    os.close(writing)
    try:
        yield
    finally:
        os.dup2(terminal, 2)


def _driver_settings() -> dict[str, str]:
    scratch = Path(tempfile.mkdtemp(prefix="logferry-spark-"))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    logging = Path(__file__).with_name("log4j2.properties").as_uri()
    return {
        "spark.app.name": "logferry",
        "spark.driver.extraJavaOptions": f"-Dlog4j2.configurationFile={logging} {_JAVA_OPTIONS}",
        "spark.driver.memory": "2g",
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }


def _master_settings(master: str) -> dict[str, str]:
    settings = {"spark.master": master}
    if master.startswith("spark://") and "," not in master:
        _check_reachable(master, STANDALONE_PORT)
    local = re.fullmatch(r"local(?:\[(\d*).*\])?", master)
    if local:
        os.environ["PYSPARK_PYTHON"] = sys.executable
        settings |= {
            "spark.sql.shuffle.partitions": str(2 * int(local[1] or os.cpu_count() or 1)),
            "spark.buffer.pageSize": "8m",
            "spark.shuffle.compress": "false",  # hashes and signatures do not shrink, and cross no network
            # Listing files in a job pays on a cluster only.
            "spark.sql.sources.parallelPartitionDiscovery.threshold": str(2**31 - 1),
        }
    if local or master.startswith(("spark://127.", "spark://localhost:")):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        settings |= {"spark.driver.bindAddress": "127.0.0.1", "spark.driver.host": "127.0.0.1"}
    return settings


def _check_reachable(url: str, default_port: int) -> None:
    """Spark would try again, in silence, for minutes."""
    shown = url.partition(";")[0]  # a token may follow
    try:
        address = urlsplit(shown)
        socket.create_connection((address.hostname, address.port or default_port), _CONNECT_SECONDS).close()
    except ValueError as error:
        raise UsageError(f"{shown} is not an address: {error}") from error
    except OSError as error:
        raise SetupError(f"cannot reach Spark at {shown}: {error.strerror or error}") from error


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
