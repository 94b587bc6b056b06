"""Broadcasts, inside a network namespace that has no way out. Run as a script, this file is its inside."""

import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from logferry import Node

from support.commands import eventually
from support.needs import lacking, program
from support.ssb import id_of, ids_in
from support.ssb_peers import CAP

NETWORK = """ip link add lan0 type veth peer name lan1
    ip link set lo up; ip link set lan0 up; ip link set lan1 up
    ip address add 10.77.0.1/24 dev lan0; ip address add 10.77.0.2/24 dev lan0; ip route add default dev lan0"""


def test_announced_nodes_find_each_other(tmp_path):
    isolated = [program("unshare"), "--map-root-user", "--net", "sh", "-ec"]
    program("ip")
    if (trial := subprocess.run([*isolated, NETWORK], capture_output=True, text=True)).returncode:
        lacking(f"no network namespace can be made: {trial.stderr.strip()}")
    inside = f'{NETWORK}\nPYTHONPATH="$0" exec "$@"'
    arguments = [Path(__file__).parents[1], sys.executable, __file__, tmp_path]
    done = subprocess.run([*isolated, inside, *arguments], capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stdout) == (0, "found\n"), done.stderr


def inside(folder):
    assert {"lan0", "lan1"} <= {name for _, name in socket.if_nameindex()}, "not in the test's namespace"
    with socket.socket(type=socket.SOCK_DGRAM) as ear, socket.create_server(("10.77.0.2", 0)) as bystander:
        ear.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        ear.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        ear.bind(("", 8008))
        with (
            Node(folder / "quiet", ssb="10.77.0.1:0", ssb_cap=CAP) as quiet,
            Node(folder / "a", ssb="0.0.0.0:0", ssb_cap=CAP, ssb_lan=True) as a,
            Node(folder / "b", ssb="10.77.0.2:0", ssb_cap=CAP, ssb_lan=True) as b,
        ):
            misleading = f"net:10.77.0.2:{bystander.getsockname()[1]}~shs:{id_of('x')[1:-8]}".encode()
            for data in (b"\xff", b"net:10.77.0.1:junk", misleading):  # these come from 10.77.0.1
                ear.sendto(data, ("255.255.255.255", 8008))
            quiet.follow(author=a.ssb_id)
            b.follow(author=a.ssb_id)
            published = a.publish({"type": "post"})
            eventually(lambda: ids_in(b, a.ssb_id) == [published], 30)

            heard = set()
            with suppress(BlockingIOError):
                while True:
                    heard.add(ear.recv(2048, socket.MSG_DONTWAIT))
            from_a = "net:10.77.0.1:" + a.ssb_address.split(":", 2)[2]
            assert {from_a.encode(), b.ssb_address.encode()} <= heard, heard
            assert quiet.ssb_address.encode() not in heard and not ids_in(quiet, a.ssb_id)
            bystander.setblocking(False)
            with suppress(BlockingIOError):
                bystander.accept()
                raise AssertionError("an announcement pointed a node at another host")
    print("found")


if __name__ == "__main__":
    inside(Path(sys.argv[1]))
