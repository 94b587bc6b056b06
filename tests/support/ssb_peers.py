"""Peers for SSB tests, all on loopback: the real JavaScript stacks, and one whose every frame a test writes."""

import json
import os
import socket
import struct
import subprocess
from base64 import b64decode, b64encode
from contextlib import contextmanager

from logferry.node.ssb.addresses import SsbAddress
from logferry.protocols.boxstream import BoxStream
from logferry.protocols.handshake import ClientHandshake

from support.logs import key_of
from support.node_js import PEERS, installed

CAP = b64encode(b"a network for logferry's tests..").decode()
STACKS = {"db2": ["--batch-ms", "20"], "flume": ["--flume"], "legacy": ["--legacy"]}
EBT_REQUEST = {"name": ["ebt", "replicate"], "args": [{"version": 3, "format": "classic"}], "type": "duplex"}


class JsPeer:
    def __init__(self, process):
        self._process = process
        self.events = []
        ready = json.loads(process.stdout.readline())
        self.id, self.address = ready["id"], ready["address"]

    def __call__(self, cmd, **arguments):
        print(json.dumps({"cmd": cmd, **arguments}), file=self._process.stdin, flush=True)
        while "re" not in (line := json.loads(self._process.stdout.readline())):
            self.events.append(line)
        assert line["ok"], line
        return line

    def load(self, messages, folder):
        (folder / "load.jsonl").write_bytes(b"".join(message.encoded + b"\n" for message in messages))
        return self("load", file=str(folder / "load.jsonl"))["feeds"]


@contextmanager
def js_peer(folder, stack, *flags):
    script = installed(PEERS / "ssb") / "peer.js"
    command = ["node", script, "--dir", folder, "--cap", CAP, *STACKS[stack], *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield JsPeer(process)
        finally:
            process.kill()


def frame(number, value, flags=10):
    body = value if isinstance(value, bytes) else json.dumps(value).encode()
    return struct.pack(">BIi", flags, len(body), number) + body


def history_request(feed_id, **options):
    return {"name": ["createHistoryStream"], "args": [{"id": feed_id, **options}], "type": "source"}


def split_frames(buffer):
    """Takes the whole frames off a bytearray, as (number, flags, value). A goodbye is (0, 0, None)."""
    frames = []
    while len(buffer) >= 9:
        flags, size, number = struct.unpack_from(">BIi", buffer)
        if len(buffer) < 9 + size:
            break
        frames.append((number, flags, json.loads(buffer[9 : 9 + size]) if size else None))
        del buffer[: 9 + size]
    return frames


class RawPeer:
    """Dials a node, and then does only what it is told."""

    def __init__(self, address, name="raw"):
        place, key = SsbAddress.parse(address)
        self.socket = socket.create_connection(place, timeout=30)
        self._plain, self._frames = bytearray(), []
        handshake = ClientHandshake(b64decode(CAP), key_of(name), key, os.urandom(32))
        while handshake.keys is None:
            self.socket.sendall(handshake.data_to_send())
            if not (data := self.socket.recv(1)):
                self.socket.close()
                raise ConnectionRefusedError
            handshake.receive(data)
        self._box = BoxStream(handshake.keys)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, *frames):
        self.socket.sendall(self._box.seal(b"".join(frames)))

    def next(self):
        while not self._frames:
            data = self.socket.recv(1 << 16)
            assert data, "the node hung up without a goodbye"
            self._plain += self._box.open(data)
            self._frames = split_frames(self._plain)[::-1]
        return self._frames.pop()

    def until_end(self, number):
        """The values of the stream that we opened as `number`, with its end frame's last."""
        values = []
        while True:
            if (got := self.next())[0] == -number:
                values.append(got[2])
                if got[1] & 4 or not got[1] & 8:
                    return values

    def until_goodbye(self):
        return list(iter(self.next, (0, 0, None)))
