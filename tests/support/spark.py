"""One Spark for the whole test run, and real clusters on loopback. Import the fixtures that you need."""

import atexit
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest

from logferry.errors import SetupError
from logferry.lake.folder import Folder

from support.needs import lacking

# Short-lived JVMs spend most of their time compiling and verifying classes, unless told not to.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-PrintWarnings"
QUICK_JVM += " -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"


@cache
def quick_home():
    """Spark without its zipped copy of PySpark, which every Python worker would compile anew."""
    import pyspark

    home = Path(tempfile.mkdtemp(prefix="spark-home-"))
    atexit.register(shutil.rmtree, home)
    for name in "bin", "jars":
        (home / name).symlink_to(Path(pyspark.__file__).with_name(name))
    return str(home)


@cache
def shared_spark():
    try:
        import logferry.spark

        os.environ["SPARK_HOME"] = quick_home()
        return logferry.spark.session("local[2]", {"spark.driver.defaultJavaOptions": QUICK_JVM})
    except SetupError as error:
        return lacking(str(error))
    finally:
        os.environ.pop("SPARK_HOME", None)


@pytest.fixture(scope="session")
def spark():
    return shared_spark()


def in_process(name, *arguments, expect=0):
    """What `logferry audit` or `sql` prints. In this process, it finds the shared Spark and starts no other."""
    from click.testing import CliRunner

    from logferry.cli import spark_commands

    done = CliRunner().invoke(
        getattr(spark_commands, name), list(map(str, arguments)), catch_exceptions=False
    )
    assert done.exit_code == expect, done.output
    return done.stdout


def rows_in(place, view):
    """As Parquet holds them, with each row's folder. A file lacks the fields that came after it, so nulls go."""
    from logferry.spark.tables import parquet, versions

    folder = Folder(place)
    return [
        row
        | {"folder": file.name.rpartition("/")[0], "data": _present(row.get("data")), "logferry_holder": None}
        for file in versions.latest(folder).of(*parquet.VIEWS[view][1])
        for row in parquet.read_table(folder, file.name).to_pylist()
    ]


def _present(value):
    return {k: _present(v) for k, v in value.items() if v is not None} if isinstance(value, dict) else value


def all_tables(place):
    from logferry.spark.tables import parquet

    return {view: sorted(map(str, rows_in(place, view))) for view in parquet.VIEWS}


def drain(query):
    try:
        query.processAllAvailable()
    finally:
        query.stop()


def sunk(stream, folder):
    """Run a stream into Parquet until it has caught up. Returns the rows of this run and all earlier ones."""
    writer = stream.writeStream.option("checkpointLocation", str(folder / "checkpoint"))
    writer.trigger(availableNow=True).start(str(folder / "rows"), "parquet").awaitTermination()
    return stream.sparkSession.read.schema(stream.schema).parquet(str(folder / "rows")).collect()


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in sockets]


@contextmanager
def daemon(command, log, ready, env=None):
    """Runs a server until the block ends. The block starts once its log holds the text `ready`."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, env=env, cwd=log.parent, process_group=0
        )
    try:
        deadline = time.monotonic() + 180
        while ready not in (text := log.read_text(errors="replace")):
            assert process.poll() is None and time.monotonic() < deadline, text[-3000:]
            time.sleep(0.1)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def spark_program(name):
    import pyspark

    from logferry.spark.sessions import check_java

    try:
        check_java()
    except SetupError as error:
        lacking(str(error))
    return Path(pyspark.__file__).parent / "bin" / name


def spark_environment(folder):
    """For Spark's own programs and for their clients, whatever this process has started before."""
    defaults = {"driver.defaultJavaOptions": QUICK_JVM, "executor.defaultJavaOptions": QUICK_JVM}
    defaults |= {"executor.cores": 1, "executor.memory": "512m", "sql.shuffle.partitions": 2}
    defaults |= {"ui.enabled": "false", "master.rest.enabled": "false", "local.dir": folder}
    (folder / "spark-defaults.conf").write_text("".join(f"spark.{k} {v}\n" for k, v in defaults.items()))
    return os.environ | {
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_DRIVER_PYTHON": sys.executable,
        "SPARK_CONF_DIR": str(folder),
        "SPARK_DAEMON_JAVA_OPTS": QUICK_JVM,
        "SPARK_HOME": quick_home(),
        "SPARK_LAUNCHER_OPTS": QUICK_JVM,
        "SPARK_LOCAL_IP": "127.0.0.1",
    }


@pytest.fixture(scope="module")
def standalone(tmp_path_factory):
    """A master, and a worker with room for two executors."""
    folder, (port,) = tmp_path_factory.mktemp("standalone"), free_ports(1)
    url, env = f"spark://127.0.0.1:{port}", spark_environment(folder)

    def role(name, *arguments):
        loopback = ["--host", "127.0.0.1", "--webui-port", 0]
        return [spark_program("spark-class"), f"org.apache.spark.deploy.{name}", *loopback, *arguments]

    with ExitStack() as stack:
        stack.enter_context(
            daemon(role("master.Master", "--port", port), folder / "master.log", "ALIVE", env)
        )
        command = role("worker.Worker", "--cores", 2, "--memory", "1g", "--work-dir", folder / "work", url)
        stack.enter_context(daemon(command, folder / "worker.log", "Successfully registered", env))
        yield SimpleNamespace(url=url, env=env, work=folder / "work")


@pytest.fixture(scope="module")
def connect_server(tmp_path_factory):
    folder, (port,) = tmp_path_factory.mktemp("connect"), free_ports(1)
    command = [spark_program("spark-submit"), "--master", "local[2]"]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    for setting in ("address=127.0.0.1", f"port={port}"):
        command += ["--conf", f"spark.connect.grpc.binding.{setting}"]
    with daemon(command, folder / "server.log", "Spark Connect server started", spark_environment(folder)):
        yield f"sc://127.0.0.1:{port}"
