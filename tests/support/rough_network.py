"""A hub and a device in a network namespace each, joined by a line that loses, delays and goes silent.

The line is two TUN devices and a relay, since not every kernel has netem. Run as a script, this file is
the inside of the namespaces, which have no way out.
"""

import ctypes
import fcntl
import json
import os
import random
import select
import socket
import struct
import subprocess
import sys
import time
from collections import deque
from pathlib import Path

from logferry import Node

from support import commands
from support.commands import Cli, eventually

HUB, DEVICE = "10.78.0.1", "10.78.0.2"
ISOLATED = ["unshare", "--map-root-user", "--net"]
_TUNSETIFF, _TUN_WITHOUT_HEADER, _CLONE_NEWNET = 0x400454CA, 0x1001, 0x40000000

_IMPATIENT = """from logferry.node.net import connection
from logferry.protocols.bamboo import session
session.PING_SECONDS = connection._CLOSING_SECONDS = {}
__import__("runpy").run_module("logferry", run_name="__main__")"""


def run(folder, timeout, **plan):
    """Returns what `sync --json` printed, both nodes' `status --json`, and what the line did."""
    command = [*ISOLATED, sys.executable, "-m", __name__, folder, json.dumps(plan | {"timeout": timeout})]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True).stdout)


class Line:
    """`silences` are pairs: after so many bytes, all is lost for so many seconds. With None for those, only
    the connection of that moment is, but for good, as when a NAT forgets it."""

    def __init__(self, ends, loss, delay, silences):
        self.counts = {"packets": 0, "lost": 0, "silences": 0}
        self._other = dict(zip(ends, reversed(ends), strict=True))
        self._loss, self._delay, self._silences = loss, delay, deque(silences)
        self._random, self._on_the_way = random.Random(0), deque()
        self._carried, self._silent_until, self._forgotten = 0, 0.0, set()

    def carry(self):
        wait = self._on_the_way[0][0] - time.monotonic() if self._on_the_way else 0.05
        for end in select.select(list(self._other), [], [], max(0, wait))[0]:
            if self._passes(packet := os.read(end, 2048)):
                self._on_the_way.append((time.monotonic() + self._delay, self._other[end], packet))
        while self._on_the_way and self._on_the_way[0][0] <= time.monotonic():
            os.write(*self._on_the_way.popleft()[1:])

    def _passes(self, packet):
        ports = frozenset((packet[20:22], packet[22:24]))
        if time.monotonic() < self._silent_until or ports in self._forgotten:
            return False
        self._carried += len(packet)
        if self._silences and self._carried >= self._silences[0][0] and packet[9] == socket.IPPROTO_TCP:
            self.counts["silences"] += 1
            if seconds := self._silences.popleft()[1]:
                self._silent_until = time.monotonic() + seconds
            else:
                self._forgotten.add(ports)
        is_lost = self._random.random() < self._loss
        self.counts["packets"] += 1
        self.counts["lost"] += is_lost
        return not is_lost


def _tunnel(address):
    assert not subprocess.check_output(["ip", "route"]), "not in a namespace of its own"
    end = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(end, _TUNSETIFF, struct.pack("16sH22x", b"line", _TUN_WITHOUT_HEADER))
    script = f"link set lo up\naddress add {address}/24 dev line\nlink set line up txqueuelen 4000\n"
    subprocess.run(["ip", "-batch", "-"], input=script, text=True, check=True)
    return end


def _inside(folder, megabytes, loss, delay, silences, timeout, ping_seconds=None):
    if ping_seconds:
        commands.COMMAND[1:] = ["-c", _IMPATIENT.format(ping_seconds)]
    hub, device = Cli(folder / "hub"), Cli(folder / "device")
    with Node(hub.home) as receiver, Node(device.home) as sender:
        receiver.follow("readings")
        # Half in small entries, and half in one payload.
        sender.log("readings").extend(os.urandom(10_000) for _ in range(megabytes * 50))
        (file := folder / "large").write_bytes(os.urandom(megabytes * 500_000))
        sender.log("readings").append_file(file, format="raw")

        ends = [_tunnel(HUB)]
        with hub.serving(listen=f"{HUB}:0") as server:
            assert ctypes.CDLL(None).unshare(_CLONE_NEWNET) == 0
            line, started = Line([*ends, _tunnel(DEVICE)], loss, delay, silences), time.monotonic()
            with device.start("sync", server.ticket, "--json") as sync:
                while sync.poll() is None:
                    assert time.monotonic() < started + timeout, "the sync never ended"
                    line.carry()
                result = {"sync": json.load(sync.stdout), "exit": sync.returncode, "line": line.counts}
            result["seconds"] = time.monotonic() - started
            eventually(lambda: len(receiver.status()["problems"]) >= len(silences), 90)
        sent, received = (
            [(each.hash, each.size) for each in node.read("readings")] for node in (sender, receiver)
        )
        return result | {"hub": receiver.status(), "device": sender.status(), "is_all_in": sent == received}


if __name__ == "__main__":
    print(json.dumps(_inside(Path(sys.argv[1]), **json.loads(sys.argv[2]))))
