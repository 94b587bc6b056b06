import hashlib
import hmac

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nacl.bindings import crypto_scalarmult
from nacl.public import PrivateKey
from nacl.secret import SecretBox
from nacl.signing import SigningKey

from logferry.errors import UsageError, Violation
from logferry.formats.keys import KeyPair
from logferry.protocols.handshake import ClientHandshake, ServerHandshake, SessionKeys


def sha(data):
    return hashlib.sha256(data).digest()


def mac(data):
    return hmac.new(NETWORK, data, hashlib.sha512).digest()[:32]


def box(key, message):
    return SecretBox(key).encrypt(message, bytes(24)).ciphertext


def shared(private, other):
    return crypto_scalarmult(bytes(private), bytes(other.public_key))


# The transcript, from the protocol's formulas and with none of our code.
NETWORK = b"K" * 32
A, B = SigningKey(b"A" * 32), SigningKey(b"B" * 32)
a, b = PrivateKey(b"a" * 32), PrivateKey(b"b" * 32)
A_pub, B_pub, a_pub, b_pub = map(bytes, (A.verify_key, B.verify_key, a.public_key, b.public_key))
ab, aB, Ab = shared(a, b), shared(a, B.to_curve25519_private_key()), shared(b, A.to_curve25519_private_key())
KEY_3, KEY_4 = sha(NETWORK + ab + aB), sha(NETWORK + ab + aB + Ab)
SIG_A = A.sign(NETWORK + B_pub + sha(ab)).signature
STEP_1 = mac(a_pub) + a_pub
STEP_2 = mac(b_pub) + b_pub
STEP_3 = box(KEY_3, SIG_A + A_pub)
STEP_4 = box(KEY_4, B.sign(NETWORK + SIG_A + A_pub + sha(ab)).signature)
TO_SERVER = sha(sha(KEY_4) + B_pub), mac(b_pub)[:24]
TO_CLIENT = sha(sha(KEY_4) + A_pub), mac(a_pub)[:24]

# X25519 points of order 2, 4 and 8, and zero's other spelling, the field's prime.
LOW_ORDER = [
    bytes(32),
    (1).to_bytes(32, "little"),
    bytes.fromhex("e0eb7a7c3b41b8ae1656e3faf19fc46ada098deb9c32b1fd866205165f49b800"),
    (2**255 - 19).to_bytes(32, "little"),
]
NEUTRAL = (1).to_bytes(32, "little")  # Ed25519's neutral point


def client(server_key=B_pub):
    return ClientHandshake(NETWORK, KeyPair(bytes(A)), server_key, bytes(a))


def server():
    return ServerHandshake(NETWORK, KeyPair(bytes(B)), bytes(b))


ROLES = [
    pytest.param(
        client, STEP_2 + STEP_4, STEP_1 + STEP_3, SessionKeys(B_pub, *TO_SERVER, *TO_CLIENT), id="client"
    ),
    pytest.param(
        server, STEP_1 + STEP_3, STEP_2 + STEP_4, SessionKeys(A_pub, *TO_CLIENT, *TO_SERVER), id="server"
    ),
]


def broken_rule(side, data):
    with pytest.raises(Violation) as caught:
        side.receive(data)
    assert side.keys is None
    return caught.value.rule


def test_each_message_waits_for_the_one_before():
    dialler, listener = client(), server()
    assert (dialler.data_to_send(), listener.data_to_send()) == (STEP_1, b"")
    listener.receive(STEP_1)
    assert (dialler.data_to_send(), listener.data_to_send()) == (b"", STEP_2)
    dialler.receive(STEP_2)
    assert (dialler.data_to_send(), dialler.keys, listener.keys) == (STEP_3, None, None)
    listener.receive(STEP_3)
    assert listener.keys.peer == A_pub  # known before step 4 leaves, so that the client can be refused
    assert listener.data_to_send() == STEP_4


@pytest.mark.parametrize(("make", "heard", "said", "keys"), ROLES)
@pytest.mark.parametrize("step", [1, 7, 1000])
@pytest.mark.parametrize("extra", [b"", b"the box stream begins"])
def test_transcript(make, heard, said, keys, step, extra):
    side, wire = make(), heard + extra
    assert b"".join(side.receive(wire[at : at + step]) for at in range(0, len(wire), step)) == extra
    assert side.data_to_send() == said
    assert side.keys == keys


@pytest.mark.parametrize(
    ("make", "heard", "proof_rule"),
    [
        (client, STEP_2 + STEP_4, "handshake-bad-server-proof"),
        (server, STEP_1 + STEP_3, "handshake-wrong-server"),
    ],
    ids=["client", "server"],
)
def test_every_altered_byte_is_refused(make, heard, proof_rule):
    for at in range(len(heard)):
        altered = heard[:at] + bytes([heard[at] ^ 1]) + heard[at + 1 :]
        assert broken_rule(make(), altered) == ("handshake-wrong-network" if at < 64 else proof_rule)


@pytest.mark.parametrize("make", [client, server])
@pytest.mark.parametrize("point", LOW_ORDER, ids=bytes.hex)
def test_a_low_order_ephemeral_key_is_refused_unanswered(make, point):
    side = make()
    side.data_to_send()
    assert broken_rule(side, mac(point) + point) == "handshake-bad-key"
    assert side.data_to_send() == b""


def test_a_server_key_that_is_no_usable_point_is_refused():
    assert broken_rule(client(server_key=NEUTRAL), STEP_2) == "handshake-bad-key"


@pytest.mark.parametrize(
    "proof",
    [SIG_A + B_pub, A.sign(b"something else").signature + A_pub, NEUTRAL + bytes(32) + NEUTRAL],
    ids=["another's key", "another message", "the key that signs everything"],
)
def test_a_client_must_prove_its_key(proof):
    assert broken_rule(server(), STEP_1 + box(KEY_3, proof)) == "handshake-bad-signature"


def test_a_server_must_prove_its_key():
    answer = box(KEY_4, B.sign(b"something else").signature)
    assert broken_rule(client(), STEP_2 + answer) == "handshake-bad-signature"


def test_a_recorded_client_cannot_be_replayed():
    later = ServerHandshake(NETWORK, KeyPair(bytes(B)), b"c" * 32)
    assert broken_rule(later, STEP_1 + STEP_3) == "handshake-wrong-server"


@pytest.mark.parametrize(
    ("make", "heard", "words"),
    [
        (client, b"", "wrong network secret"),
        (client, STEP_2[:-1], "not a logferry node"),
        (client, STEP_2, "another key than the ticket names, or it refused our key"),
        (client, STEP_2 + STEP_4, "closed the connection"),
        (server, b"", "without a handshake"),
        (server, STEP_1, "before it said who it is"),
        (server, STEP_1 + STEP_3, "closed the connection"),
    ],
    ids=range(7),
)
def test_a_hang_up_is_explained_by_its_stage(make, heard, words):
    side = make()
    side.receive(heard)
    assert words in side.explain_close()


@pytest.mark.parametrize("name", ["network_key", "server_key", "ephemeral_seed"])
def test_a_key_of_the_wrong_length_is_the_callers_mistake(name):
    arguments = {"network_key": NETWORK, "server_key": B_pub, "ephemeral_seed": bytes(a), name: bytes(31)}
    with pytest.raises(UsageError, match="32 bytes long, not 31"):
        ClientHandshake(identity=KeyPair(bytes(A)), **arguments)


def test_printing_the_keys_shows_no_secret():
    assert repr(SessionKeys(b"peer", *TO_SERVER, *TO_CLIENT)) == "SessionKeys(peer=b'peer')"


@given(st.lists(st.binary(min_size=32, max_size=32), min_size=5, max_size=5))
def test_any_two_sides_agree(seeds):
    ours, theirs = KeyPair(seeds[1]), KeyPair(seeds[2])
    dialler = ClientHandshake(seeds[0], ours, theirs.public, seeds[3])
    listener = ServerHandshake(seeds[0], theirs, seeds[4])
    for _ in range(2):
        listener.receive(dialler.data_to_send())
        dialler.receive(listener.data_to_send())
    keys = dialler.keys
    assert keys.peer == theirs.public
    assert listener.keys == SessionKeys(
        ours.public, keys.receive_key, keys.receive_nonce, keys.send_key, keys.send_nonce
    )
