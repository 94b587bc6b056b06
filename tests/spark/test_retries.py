"""Audits in which Spark runs tasks and whole stages again, each time with other file names. spark-submit starts it."""

import subprocess

from logferry.lake.folder import Folder
from logferry.spark import audit
from logferry.spark.tables import versions

from support.lakes import Hub, badly_signed, flip
from support.logs import signed_log
from support.spark import all_tables, spark_environment, spark_program

# On one core, so that the first task of the last stage has ended when the second misses its input.
_UNLUCKY = """
import pathlib, sys
import logferry.cli
from logferry.spark.audits import driver, pipeline

root = pathlib.Path(sys.argv.pop(1))

def is_first(event):
    if (root / event).exists():
        return False
    (root / event).touch()
    return True

class Verifier(pipeline.Verifier):
    def __call__(self, batches):
        yield from super().__call__(batches)
        if is_first("failed"):
            raise OSError("it has written its files, and fails")

class Resolver(driver.Resolver):
    def __call__(self, batches):
        yield from super().__call__(batches)
        if is_first("lost"):
            for file in list(root.glob("scratch/**/shuffle_*")):
                file.unlink()

pipeline.Verifier, driver.Resolver, pipeline.TASK_OUTLINES = Verifier, Resolver, 8
pipeline.MIN_TASK_ROWS = 16
logferry.cli.main()
"""


def test_a_failed_task_and_a_lost_shuffle_leave_the_tables_as_a_clean_audit_does(spark, tmp_path):
    hub, payloads = Hub(tmp_path / "lake", "hub"), [b"first", b"second"]
    for topic in "abcdefgh":
        log = signed_log(payloads, topic=topic)
        segment = hub.publish(log, payloads, topic=topic)
    flip(segment, b"second")
    hub.publish([badly_signed(log[0])], payloads[:1], topic=topic)
    report = audit(spark, tmp_path / "lake", tables=tmp_path / "clean")
    assert sorted(finding.kind for finding in report.findings) == ["damaged", "forged"]

    (job := tmp_path / "job.py").write_text(_UNLUCKY)
    (scratch := tmp_path / "scratch").mkdir()
    # No other master would try a task again, so this one must be heeded.
    command = [spark_program("spark-submit"), "--master", "local[1,3]", job, tmp_path]
    command += ["audit", tmp_path / "lake", "--tables", tmp_path / "unlucky"]
    done = subprocess.run(command, capture_output=True, text=True, env=spark_environment(scratch))
    assert done.returncode == 1 and f"digest {report.digest}" in done.stdout, (done.stdout + done.stderr)[
        -2000:
    ]
    assert all_tables(tmp_path / "unlucky") == all_tables(tmp_path / "clean")
    folder = Folder(tmp_path / "unlucky")
    assert len(folder.files("entries")) == 3 * len(
        versions.latest(folder).of("entries")
    )  # one for each attempt
