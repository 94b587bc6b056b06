"""Our handshake and box stream against the JavaScript `secret-handshake`, in both roles, over TCP."""

import json
import random
import socket
import subprocess
from contextlib import ExitStack

import pytest

from logferry.errors import Violation
from logferry.formats.keys import KeyPair
from logferry.protocols.boxstream import BoxStream
from logferry.protocols.handshake import ClientHandshake, ServerHandshake

from support.node_js import PEERS, installed

NETWORK, OTHER_NETWORK, EPHEMERAL = b"n" * 32, b"m" * 32, b"e" * 32
OURS, THEIRS, STRANGER = (KeyPair(letter * 32) for letter in (b"o", b"t", b"s"))
SECONDS = 30


class Link:
    """One JS process and our end of its connection."""

    def __init__(self, cleanup):
        self.cleanup = cleanup

    def start(self, role, other_key, *more):
        script = installed(PEERS / "shs") / "echo.js"
        command = ["node", script, role, NETWORK.hex(), THEIRS.seed.hex(), other_key.hex(), *more]
        self.process = self.cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        self.cleanup.callback(self.process.kill)

    def dial(self, allowed=OURS.public):
        self.start("server", allowed)
        address = ("127.0.0.1", self.report()["port"])
        self.socket = self.cleanup.enter_context(socket.create_connection(address, SECONDS))

    def accept(self, dialled=OURS.public):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.settimeout(SECONDS)
            self.start("client", dialled, str(listener.getsockname()[1]))
            self.socket = self.cleanup.enter_context(listener.accept()[0])
        self.socket.settimeout(SECONDS)

    def report(self):
        return json.loads(self.process.stdout.readline())

    def shake(self, handshake):
        """The session's keys, or None if JS hung up."""
        self.socket.sendall(handshake.data_to_send())
        while not handshake.keys and (data := self.socket.recv(65536)):
            assert handshake.receive(data) == b""
            self.socket.sendall(handshake.data_to_send())
        return handshake.keys

    def exchange(self, box, sealed, size):
        self.socket.sendall(sealed)
        plain = b""
        while not box.ended and (not size or len(plain) < size):
            data = self.socket.recv(65536)
            assert data, "JS hung up without a goodbye"
            plain += box.open(data)
        return plain


@pytest.fixture
def js():
    with ExitStack() as cleanup:
        yield Link(cleanup)


@pytest.mark.parametrize("role", ["client", "server"])
def test_handshake_echo_and_goodbye(js, role):
    if role == "client":
        js.dial()
        keys = js.shake(ClientHandshake(NETWORK, OURS, THEIRS.public, EPHEMERAL))
    else:
        js.accept()
        keys = js.shake(ServerHandshake(NETWORK, OURS, EPHEMERAL))
    assert keys.peer == THEIRS.public
    assert js.report() == {"peer": OURS.public.hex()}

    box, generator = BoxStream(keys), random.Random(1)
    for size in [1, 4095, 4096, 4097, *[50_000] * 12]:  # over 128 chunks, so that the nonce carries
        message = generator.randbytes(size)
        assert js.exchange(box, box.seal(message), size) == message
    assert js.exchange(box, box.goodbye(), 0) == b""
    assert box.ended
    assert js.report() == {"ended": "goodbye"}


@pytest.mark.parametrize(
    ("network", "server", "allowed", "explanation"),
    [
        (OTHER_NETWORK, THEIRS, OURS, "wrong network secret"),
        (NETWORK, STRANGER, OURS, "another key than the ticket names"),
        (NETWORK, THEIRS, STRANGER, "refused our key"),
    ],
    ids=["network", "server key", "refused"],
)
def test_a_js_server_hangs_up_where_our_explanation_says(js, network, server, allowed, explanation):
    js.dial(allowed.public)
    handshake = ClientHandshake(network, OURS, server.public, EPHEMERAL)
    assert js.shake(handshake) is None
    assert explanation in handshake.explain_close()
    assert "error" in js.report()


@pytest.mark.parametrize(
    ("network", "dialled", "rule"),
    [(OTHER_NETWORK, OURS, "handshake-wrong-network"), (NETWORK, STRANGER, "handshake-wrong-server")],
    ids=["network", "server key"],
)
def test_a_misdirected_js_client_is_refused(js, network, dialled, rule):
    js.accept(dialled.public)
    with pytest.raises(Violation) as caught:
        js.shake(ServerHandshake(network, OURS, EPHEMERAL))
    assert caught.value.rule == rule
