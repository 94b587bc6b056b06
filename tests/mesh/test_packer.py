"""Packed notes, and what a short sync costs with them."""

import zlib

import pytest

from logferry import Node
from logferry.errors import Violation
from logferry.mesh import packer
from logferry.mesh.packer import Packer, Unpacker

ONE, OTHER = bytes(range(32)), bytes(range(32, 64))


def test_the_first_small_notes_are_packed_and_come_back():
    sender, receiver, note = Packer(ONE, OTHER), Unpacker(OTHER, ONE), ONE + bytes(40) + OTHER
    assert sender.pack(bytes(1025)) == bytes(1025)
    for _ in range(32):
        packed = sender.pack(note)
        assert len(packed) < 20 and receiver.unpack(packed) == note
    assert sender.pack(note) == note
    with pytest.raises(Violation, match="too many"):
        receiver.unpack(packed)


def test_a_packed_note_that_is_too_large_or_unsound_is_refused():
    stream = zlib.compressobj(wbits=-10)
    large = stream.compress(bytes(1 << 20)) + stream.flush(zlib.Z_SYNC_FLUSH)
    for data, cause in ((large[:-4], "too large"), (b"\x07", "does not decompress")):
        with pytest.raises(Violation, match=cause):
            Unpacker(OTHER, ONE).unpack(packer.MARK + data)


def test_a_short_sync_is_cheap(tmp_path):
    with (
        Node(tmp_path / "hub", listen="127.0.0.1:0") as hub,
        Node(tmp_path / "station", join=hub.ticket) as station,
    ):
        hub.follow("readings")
        costs = []
        for records in (["first"], [], ["x" * 150]):
            station.log("readings").extend(records)
            costs.append((result := station.sync()).bytes_in + result.bytes_out)
    assert costs[1] < 750 and costs[2] < 1300
