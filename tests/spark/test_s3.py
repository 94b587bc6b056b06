"""A lake in a real S3 server."""

import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from logferry import Node
from logferry.errors import LakeError, UsageError
from logferry.lake import manifests
from logferry.lake.folder import Folder, Outage
from logferry.lake.inspection import SegmentFile
from logferry.lake.segments import MAX_INLINE_BYTES
from logferry.spark import audit, compact, follow, read, read_stream, sql

from support.s3 import s3_url
from support.spark import drain, sunk


def test_export_audit_query_stream_and_compact(spark, s3_port, tmp_path):
    lake = s3_url(s3_port, "lakes/site/one")
    folder = Folder(lake)
    with Node(tmp_path / "hub") as hub:
        log = hub.log("readings")
        for records in ([{"n": 1}, {"n": 2, "SECRET": 1}], [b"SECRET" * 2 * MAX_INLINE_BYTES, {"n": 4}]):
            for record in records:
                log.append(record)
            assert [hub.export(lake), hub.export(lake)] == [2, 0]
            report = audit(spark, lake)
            assert (report.checked, report.findings, report.rebuilt_because) == (2, [], None)
        assert tuple(sql(spark, lake, "select sum(data.n), count(*) from readings").first()) == (7, 4)
        assert [log.complete for log in sql(spark, lake, "select * from logs").collect()] == [True]
        assert sorted(sunk(read_stream(spark, lake), tmp_path / "job")) == sorted(read(spark, lake).collect())

        hub.forget("readings", first=2, last=3)
        log.append({"n": 5})
        hub.export(lake)
    with pytest.raises(UsageError, match="--checkpoint"):
        follow(spark, lake)
    drain(follow(spark, lake, checkpoint=tmp_path / "checkpoint", every=0.1))
    assert audit(spark, lake).checked == 0

    with pytest.raises(LakeError, match="hadoop-aws"):
        read(spark, lake.replace("s3://", "s3a://"))

    done = compact(spark, lake)
    assert (done.merged, done.erased, done.audit.entries, done.audit.findings) == (3, 2, 5, [])
    (pack,) = folder.files("segments") | folder.files("payloads") | folder.files("packs")
    assert b"SECRET" not in folder.read(pack)
    folder.remove(pack)
    assert {finding.kind for finding in audit(spark, lake).findings} == {"missing", "shrunk"}


def test_an_upload_that_fails_midway_leaves_no_object(s3_port):
    def pieces():
        yield b"the first half"
        raise OSError(5, "the disk failed")

    folder = Folder(s3_url(s3_port, "lakes/halves"))
    with pytest.raises(LakeError):
        folder.write("file", pieces())
    assert folder.file("file") is None


def test_a_store_that_is_down_is_an_error_and_not_a_finding():
    """This one answers every request with 501, since Arrow would try a closed port for six seconds."""
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        folder = Folder(s3_url(server.server_port, "lakes/down"))
        with pytest.raises(Outage):
            SegmentFile(folder, "segments/readings/one.parquet")
        with pytest.raises(Outage):
            manifests.load(folder, "manifests/one.jsonl")
        server.shutdown()


@pytest.mark.parametrize(
    ("path", "env", "cause"),
    [
        ("lakes/two", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "ACCESS_DENIED"),
        ("me:hun/ter2@lakes/two", {}, "leave the keys out"),
    ],
)
def test_a_wrong_or_misplaced_key_gets_one_line(s3_port, tmp_path, path, env, cause):
    Node(tmp_path).close()
    command = [sys.executable, "-m", "logferry", "export", "--home", tmp_path, s3_url(s3_port, path)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | env)
    (line,) = result.stderr.splitlines()
    assert result.returncode and cause in line and "ter2" not in line
