"""Lakes that are not on a disk. tests/spark/test_s3.py has one in a real server."""

import pickle

import pytest

from logferry.errors import LakeError, UsageError
from logferry.lake.folder import Folder

from support.s3 import s3_url

NOWHERE = s3_url(1, "bucket/lake")  # no request is made


def test_timeouts_and_virtual_addressing_reach_arrow_the_executors_and_deltalake():
    options = "&connect_timeout=2&request_timeout=0.5&force_virtual_addressing=true"
    folder = pickle.loads(pickle.dumps(Folder(NOWHERE + options).child("tables")))
    for each in folder, Folder(folder.url):
        arrows = each._fs.__reduce__()[1][0]
        names = (
            "connect_timeout",
            "request_timeout",
            "force_virtual_addressing",
            "endpoint_override",
            "scheme",
        )
        assert [arrows[name] for name in names] == [2, 0.5, True, "127.0.0.1:1", "http"]
    assert folder.for_delta() == (
        "s3://bucket/lake/tables",
        {"aws_region": "us-east-1", "connect_timeout": "2000ms", "read_timeout": "500ms"}
        | {"aws_virtual_hosted_style_request": "true", "aws_allow_http": "true"}
        | {"aws_endpoint_url": "http://bucket.127.0.0.1:1"},
    )


@pytest.mark.parametrize(
    ("option", "kind"),
    [
        ("request_timeout=soon", UsageError),
        ("connect_timeout=0", UsageError),
        ("force_virtual_addressing=perhaps", UsageError),
        ("regoin=eu-west-1", LakeError),
    ],
)
def test_a_wrong_option_is_named(option, kind):
    with pytest.raises(kind, match=option.partition("=")[0]):
        Folder(f"{NOWHERE}&{option}")


def test_s3_refuses_an_object_that_arrow_could_not_finish(tmp_path):
    Folder(tmp_path).require_room(1 << 40, "it")
    Folder(NOWHERE).require_room(97 << 30, "it")
    with pytest.raises(LakeError, match="export to a disk"):
        Folder(NOWHERE).require_room(98 << 30, "it")


def test_deltalake_is_not_sent_to_another_store():
    with pytest.raises(LakeError, match="only for S3"):
        Folder("gs://anonymous@bucket/lake?endpoint_override=127.0.0.1:1&scheme=http").for_delta()


def test_a_file_system_on_which_files_grow_shows_only_whole_ones():
    folder = Folder("mock:///lake")

    def pieces():
        yield b"half"
        assert folder.read("a/file") == b"old"
        yield b" and half"

    folder.write("a/file", b"old")
    folder.write("a/file", pieces())
    assert (folder.read("a/file"), list(folder.files("a"))) == (b"half and half", ["a/file"])
