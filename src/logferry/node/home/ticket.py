"""A ticket: all that it takes to reach a node. It holds the network's secret, so errors never quote it."""

import base64
import zlib
from typing import NamedTuple, Self

from logferry.errors import InputError
from logferry.formats.reading_keys import Grant, ReadingKey
from logferry.formats.varu64 import Malformed
from logferry.node.home.address import Address
from logferry.node.home.arguments import as_text

_PREFIX = "logferry"
_VERSION = "1"
_MAX_LENGTH = 4096


class Ticket(NamedTuple):
    key: bytes
    network: bytes
    addresses: tuple[Address, ...]
    grant: Grant | None = None  # a ticket of logferry 0.1 has none

    def encode(self) -> str:
        body = self.key + self.network + ",".join(map(str, self.addresses)).encode()
        if self.grant is None:
            return f"{_PREFIX}{_VERSION}:{_encoded(body).rstrip('=')}"
        # logferry 0.1 reads no further than base64's padding, so there must be some. It strips an address.
        body += b" " * (len(body) % 3 == 2)
        key, secret, is_issuer_reader = self.grant
        grant = bytes([is_issuer_reader]) + key.encode() + (secret or b"")
        return f"{_PREFIX}{_VERSION}:{_encoded(body)}{_encoded(grant).rstrip('=')}"

    @classmethod
    def parse(cls, text: str) -> Self:
        text = as_text(text, "a ticket")
        kind, _, encoded = "".join(text.split()).partition(":")  # mail and chat wrap long lines
        if (
            not kind.startswith(_PREFIX)
            or not kind.removeprefix(_PREFIX).isdigit()
            or len(text) > _MAX_LENGTH
        ):
            raise InputError(
                "that is not a ticket: `logferry invite` prints one, which starts with 'logferry1:'"
            )
        if kind != _PREFIX + _VERSION:
            raise InputError("the ticket is from a newer logferry; upgrade to use it")
        try:
            body, *rest = map(_decoded, filter(None, encoded.split("=")))
            addresses = tuple(map(Address.parse, body[64:].decode().split(",")))
            return cls(body[:32], body[32:64], addresses, _grant(rest[0]) if rest else None)
        except (ValueError, Malformed):
            raise InputError("the ticket is damaged or cut short; copy it again") from None

    def __repr__(self) -> str:
        return f"Ticket({self.key.hex()[:12]} at {self.addresses[0]})"


def _encoded(body: bytes) -> str:
    return base64.urlsafe_b64encode(body + zlib.crc32(body).to_bytes(4)).decode()


def _decoded(text: str) -> bytes:
    data = base64.urlsafe_b64decode(text + "==")
    if data[-4:] != zlib.crc32(data[:-4]).to_bytes(4):
        raise ValueError
    return data[:-4]


def _grant(data: bytes) -> Grant:
    key, at = ReadingKey.read(data, 1)
    if data[at:] and not key.is_opened_by(data[at:]):
        raise ValueError
    return Grant(key, data[at:] or None, bool(data[0]))
