"""A real S3 server on loopback: SeaweedFS, which `.ci/services` installs."""

import json
import os
import shutil
import time
from contextlib import suppress

import pytest
from pyarrow import fs

from support.needs import PROJECT, lacking
from support.spark import daemon, free_ports

KEYS = {"accessKey": "logferry", "secretKey": "only-for-tests"}
# Set on import, so that Spark's workers inherit them, and no client looks for an instance's own keys.
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": KEYS["accessKey"],
    "AWS_SECRET_ACCESS_KEY": KEYS["secretKey"],
}


def s3_url(port, path):
    return f"s3://{path}?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"


def find_weed():
    return shutil.which("weed", path=PROJECT / ".cache/services/bin") or shutil.which("weed")


@pytest.fixture(scope="session", autouse=True)
def early_s3(request):
    """A new server holds up writes for 15 seconds, so it starts while earlier tests run."""
    if find_weed() and any("s3_port" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("s3_port")


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    """The server has one bucket, `lakes`."""
    if not (weed := find_weed()):
        lacking("SeaweedFS is not installed; .ci/services installs it")
    folder = tmp_path_factory.mktemp("s3")
    identity = {"name": "tests", "credentials": [KEYS], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{role}.port{kind}" for role in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    flags = dict(zip(names, free_ports(len(names)), strict=True))
    flags |= {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false", "s3.port.iceberg": 0}
    flags |= {"dir": folder, "s3": "true", "s3.config": folder / "s3.json", "master.volumeSizeLimitMB": 64}
    flags |= {"volume.max": 32, "volume.minFreeSpace": 0, "master.raftHashicorp": "true"}
    command = [weed, "server", *(f"-{name}={value}" for name, value in flags.items())]
    with daemon(command, folder / "weed.log", "Start Seaweed S3 API Server"):
        client, _ = fs.FileSystem.from_uri(s3_url(flags["s3.port"], "lakes") + "&allow_bucket_creation=true")
        for _ in range(100):
            with suppress(OSError):
                client.create_dir("lakes")
                client.open_output_stream("lakes/ready").close()
                break
            time.sleep(0.2)
        yield flags["s3.port"]
