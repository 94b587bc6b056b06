"""The secret handshake: four messages that prove both identities and agree on keys (docs/spec/transport.md).

As in the protocol's paper, `a` and `b` are the client's and the server's ephemeral keys, `A` and `B` their
identities, and `aB` is the X25519 secret that `a` and `B` share.
"""

import hashlib
import hmac
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nacl import bindings
from nacl.exceptions import CryptoError

from logferry.errors import UsageError, Violation
from logferry.formats.keys import KEY_BYTES, SIGNATURE_BYTES, KeyPair, is_signed_by

NONCE_BYTES = 24

_HELLO_BYTES = 64
_CLIENT_PROOF_BYTES = 112
_SERVER_PROOF_BYTES = 80
_ZERO_NONCE = bytes(NONCE_BYTES)  # sound, because each of the two box keys seals one message


@dataclass(frozen=True)
class SessionKeys:
    peer: bytes
    send_key: bytes = field(repr=False)
    send_nonce: bytes = field(repr=False)
    receive_key: bytes = field(repr=False)
    receive_nonce: bytes = field(repr=False)


def _hash(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()


def _checked(name: str, key: bytes) -> bytes:
    if len(key) != KEY_BYTES:
        raise UsageError(f"the {name} must be {KEY_BYTES} bytes long, not {len(key)}")
    return key


def _unbox(key: bytes, box: bytes, rule: str, detail: str) -> bytes:
    try:
        return bindings.crypto_secretbox_open_easy(box, _ZERO_NONCE, key)
    except CryptoError:
        raise Violation(rule, detail) from None


@dataclass(frozen=True)
class Terms:
    """What a user calls these things, for errors."""

    address: str = "ticket"
    network: str = "network secret"
    peer: str = "a logferry node"


class _Handshake:
    terms = Terms()

    def __init__(self, network_key: bytes, identity: KeyPair, ephemeral_seed: bytes) -> None:
        self.keys: SessionKeys | None = None
        self._network_key = _checked("network key", network_key)
        self._identity = identity
        self._identity_scalar = bindings.crypto_sign_ed25519_sk_to_curve25519(identity.secret)
        self._ephemeral_scalar = _checked("ephemeral seed", ephemeral_seed)
        self._ephemeral = bindings.crypto_scalarmult_base(ephemeral_seed)
        self._peer_ephemeral = b""
        self._ab = b""
        self._incoming = b""
        self._outgoing = b""
        self._awaited: list[tuple[int, Callable[[bytes], None]]] = []

    @property
    def network_key(self) -> bytes:
        return self._network_key

    def receive(self, data: bytes) -> bytes:
        """Take the peer's bytes. Return those that lie beyond the handshake's end."""
        self._incoming += data
        while self._awaited:
            size, handle = self._awaited[0]
            if len(self._incoming) < size:
                return b""
            try:
                handle(self._incoming[:size])
            except CryptoError:
                raise Violation("handshake-bad-key", "the peer's key is not a usable curve point") from None
            self._incoming = self._incoming[size:]
            del self._awaited[0]
        beyond, self._incoming = self._incoming, b""
        return beyond

    def data_to_send(self) -> bytes:
        data, self._outgoing = self._outgoing, b""
        return data

    def _mac(self, message: bytes) -> bytes:
        return hmac.digest(self._network_key, message, "sha512")[:32]

    def _send_hello(self) -> None:
        self._outgoing += self._mac(self._ephemeral) + self._ephemeral

    def _read_hello(self, hello: bytes) -> None:
        mac, ephemeral = hello[:32], hello[32:]
        if not hmac.compare_digest(mac, self._mac(ephemeral)):
            raise Violation(
                "handshake-wrong-network",
                f"the peer has another {self.terms.network}, or is not {self.terms.peer}",
            )
        self._ab = bindings.crypto_scalarmult(self._ephemeral_scalar, ephemeral)
        self._peer_ephemeral = ephemeral

    def _with_identity_of(self, peer: bytes) -> bytes:
        point = bindings.crypto_sign_ed25519_pk_to_curve25519(peer)
        return bindings.crypto_scalarmult(self._ephemeral_scalar, point)

    def _with_own_identity(self) -> bytes:
        return bindings.crypto_scalarmult(self._identity_scalar, self._peer_ephemeral)

    def _to_sign(self, subject: bytes) -> bytes:
        return self._network_key + subject + _hash(self._ab)

    def _check_signature(self, peer: bytes, subject: bytes, signature: bytes) -> None:
        if not is_signed_by(peer, self._to_sign(subject), signature):
            raise Violation("handshake-bad-signature", "the peer could not prove that its key is its own")

    def _finish(self, peer: bytes, final_key: bytes) -> None:
        secret = _hash(final_key)
        self.keys = SessionKeys(
            peer=peer,
            send_key=_hash(secret, peer),
            send_nonce=self._mac(self._peer_ephemeral)[:NONCE_BYTES],
            receive_key=_hash(secret, self._identity.public),
            receive_nonce=self._mac(self._ephemeral)[:NONCE_BYTES],
        )


class ClientHandshake(_Handshake):
    """The side that dials. `ephemeral_seed` is 32 fresh random bytes, never used twice."""

    def __init__(
        self, network_key: bytes, identity: KeyPair, server_key: bytes, ephemeral_seed: bytes
    ) -> None:
        super().__init__(network_key, identity, ephemeral_seed)
        self._server_key = _checked("server's key", server_key)
        self._proof = b""
        self._final_key = b""
        self._awaited = [(_HELLO_BYTES, self._on_hello), (_SERVER_PROOF_BYTES, self._on_proof)]
        self._send_hello()

    def explain_close(self) -> str:
        """What it means if the peer hangs up now. A server never says why it refuses."""
        if self.keys:
            return "the node closed the connection"
        if self._proof:
            return (
                "the node hung up during the handshake: "
                f"it has another key than the {self.terms.address} names, or it refused our key, or it is too busy"
            )
        return (
            "the other end hung up at the start of the handshake: "
            f"the {self.terms.address} has the wrong {self.terms.network}, or that is not {self.terms.peer}"
            ", or it is too busy"
        )

    def _on_hello(self, hello: bytes) -> None:
        self._read_hello(hello)
        secrets = self._network_key + self._ab + self._with_identity_of(self._server_key)
        self._final_key = _hash(secrets, self._with_own_identity())
        self._proof = self._identity.sign(self._to_sign(self._server_key)) + self._identity.public
        self._outgoing += bindings.crypto_secretbox_easy(self._proof, _ZERO_NONCE, _hash(secrets))

    def _on_proof(self, box: bytes) -> None:
        detail = f"the node could not prove that it has the key that the {self.terms.address} names"
        signature = _unbox(self._final_key, box, "handshake-bad-server-proof", detail)
        self._check_signature(self._server_key, self._proof, signature)
        self._finish(self._server_key, self._final_key)


class ServerHandshake(_Handshake):
    """The side that listens. `ephemeral_seed` is 32 fresh random bytes, never used twice.

    To refuse a client, look at `keys.peer` and hang up before the next `data_to_send`: that last message
    is what proves our identity to it. A client may also use one of `other_networks`; `network_key` then says so.
    """

    def __init__(
        self,
        network_key: bytes,
        identity: KeyPair,
        ephemeral_seed: bytes,
        other_networks: Sequence[bytes] = (),
    ) -> None:
        super().__init__(network_key, identity, ephemeral_seed)
        self._networks = [network_key, *(_checked("network key", other) for other in other_networks)]
        self._awaited = [(_HELLO_BYTES, self._on_hello), (_CLIENT_PROOF_BYTES, self._on_proof)]

    @property
    def knows_network(self) -> bool:
        """The client's first message has shown that it has the network's key."""
        return bool(self._peer_ephemeral)

    def explain_close(self) -> str:
        """What it means if the peer hangs up now."""
        if self.keys:
            return "the peer closed the connection"
        if self._peer_ephemeral:
            return f"the peer knows the {self.terms.network}, but hung up before it said who it is"
        return "the other end hung up without a handshake: it may be a port scan or a health check"

    def _on_hello(self, hello: bytes) -> None:
        for network_key in self._networks:
            self._network_key = network_key
            if hmac.compare_digest(hello[:32], self._mac(hello[32:])):
                break
        self._read_hello(hello)
        self._send_hello()

    def _on_proof(self, box: bytes) -> None:
        secrets = self._network_key + self._ab + self._with_own_identity()
        detail = f"the peer dialled another key than this node's: its {self.terms.address} may be out of date"
        proof = _unbox(_hash(secrets), box, "handshake-wrong-server", detail)
        signature, client = proof[:SIGNATURE_BYTES], proof[SIGNATURE_BYTES:]
        self._check_signature(client, self._identity.public, signature)
        final_key = _hash(secrets, self._with_identity_of(client))
        answer = self._identity.sign(self._to_sign(proof))
        self._outgoing += bindings.crypto_secretbox_easy(answer, _ZERO_NONCE, final_key)
        self._finish(client, final_key)
