"""Arrow completes an upload that is cut short, so nothing may cut one short over a sound object."""

import signal
import threading

import pytest

from logferry.errors import LakeError
from logferry.lake.folder import Folder, Outage
from logferry.store.files import pieces_of

from support.s3 import s3_url


class Troubled:
    """A file system that calls `trouble` to open a file for writing."""

    def __init__(self, real, trouble):
        self._real, self._trouble = real, trouble

    def __getattr__(self, name):
        return getattr(self._real, name)

    def open_output_stream(self, path, **options):
        return self._trouble(lambda: self._real.open_output_stream(path, **options))


@pytest.fixture
def folder(s3_port, tmp_path):
    folder = Folder(s3_url(s3_port, f"lakes/{tmp_path.name}"))
    folder.write("file", b"whole")
    return folder


@pytest.mark.parametrize("data", [b"rewritten", [b"re", b"written"]])
def test_ctrl_c_leaves_no_empty_object(folder, data):
    def interrupt(opened):
        stream = opened()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return stream

    folder._fs = Troubled(folder._fs, interrupt)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            folder.write("file", data)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert folder.read("file") == b"rewritten"


def test_a_source_that_is_gone_leaves_what_another_export_wrote(folder, tmp_path):
    with pytest.raises(LakeError):
        folder.write("file", pieces_of(tmp_path / "dropped"))
    assert folder.read("file") == b"whole"


def test_a_refused_upload_leaves_what_another_export_wrote(folder):
    def refuse(_):
        raise OSError("SLOW_DOWN")

    folder._fs = Troubled(folder._fs, refuse)
    with pytest.raises(Outage):
        folder.write("file", [b"whole"])
    assert folder.read("file") == b"whole"
