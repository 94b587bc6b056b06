"""Peers for SSB tests, all on loopback: the real JavaScript stacks, and one whose every frame a test writes."""

import json
import os
import socket
import struct
import subprocess
from base64 import b64decode, b64encode
from contextlib import contextmanager
from functools import partial

from logferry.mesh.jobs import Commit, Read
from logferry.mesh.ssb.link import SsbLink
from logferry.mesh.ssb.replication import Replication
from logferry.mesh.ssb.swarm import Swarm
from logferry.node.ssb.addresses import SsbAddress
from logferry.protocols.boxstream import BoxStream
from logferry.protocols.handshake import ClientHandshake, ServerHandshake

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


class Scripted:
    """A real link and store, on a clock that the test moves. The test plays the peer, frame by frame."""

    def __init__(self, store, *, is_client=False, is_live=True, swarm=None, name="raw"):
        self.store, self.now, self.wall = store, 0.0, 1_700_000_000.0
        self.swarm = swarm or Swarm(key_of("owner").public)
        self.is_disk_stuck = False
        self._jobs, self._plain = [], bytearray()
        cap, (dialler, listener) = b64decode(CAP), map(key_of, ["owner", name][:: 1 if is_client else -1])
        pair = (
            ClientHandshake(cap, dialler, listener.public, bytes(range(32))),
            ServerHandshake(cap, listener, cap),
        )
        ours, theirs = pair if is_client else pair[::-1]
        self.link = SsbLink(
            ours, partial(Replication, self.swarm, is_client, is_live), self.swarm.refuses, 0.0
        )
        for _ in range(3):
            self.link.receive(theirs.data_to_send(), 0.0)
            theirs.receive(self.link.data_to_send())
        self._box = BoxStream(theirs.keys)

    def send(self, *frames):
        """Returns what the link then sends."""
        self.link.receive(self._box.seal(b"".join(frames)), self.now)
        return self.wait(0)

    def wait(self, seconds):
        """Wakes the link only at its deadlines, as a driver would."""
        end = self.now + seconds
        self.link.tick(self.now)
        self._work()
        while self.link.deadline <= end:
            self.now = max(self.now, self.link.deadline)
            self.link.tick(self.now)
            self._work()
        self.now = end
        return split_frames(self._plain)

    def refresh(self):
        self.swarm.apply(self.swarm.reader()(self.store), self.now)
        return self.wait(0)

    def _work(self):
        self._jobs += self.link.jobs.take()
        while job := next(
            (j for j in self._jobs if not (self.is_disk_stuck and isinstance(j, Commit))), None
        ):
            self._jobs.remove(job)
            with self.store.transaction():
                result = job.work(*{Commit: (self.store, self.wall), Read: (self.store,)}.get(type(job), ()))
            self.link.job_done(job, result, self.now)
            self._jobs += self.link.jobs.take()
        self._plain += self._box.open(self.link.data_to_send())
