"""A ticket: all that it takes to reach a node. It holds the network's secret, so errors never quote it."""

import base64
import zlib
from typing import NamedTuple, Self

from logferry.errors import InputError
from logferry.node.home.address import Address
from logferry.node.home.arguments import as_text

_PREFIX = "logferry"
_VERSION = "1"
_MAX_LENGTH = 4096


class Ticket(NamedTuple):
    key: bytes
    network: bytes
    addresses: tuple[Address, ...]

    def encode(self) -> str:
        body = self.key + self.network + ",".join(map(str, self.addresses)).encode()
        return f"{_PREFIX}{_VERSION}:" + base64.urlsafe_b64encode(body + _checksum(body)).decode().rstrip("=")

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
            data = base64.urlsafe_b64decode(encoded + "==")
            body = data[:-4]
            ticket = cls(body[:32], body[32:64], tuple(map(Address.parse, body[64:].decode().split(","))))
            if data[-4:] == _checksum(body):
                return ticket
        except ValueError:
            pass
        raise InputError("the ticket is damaged or cut short; copy it again")

    def __repr__(self) -> str:
        return f"Ticket({self.key.hex()[:12]} at {self.addresses[0]})"


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4)
