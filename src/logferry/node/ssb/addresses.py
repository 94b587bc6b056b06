"""Multiserver addresses, invite codes and network keys, as users paste them."""

import re
from typing import NamedTuple, Self

from logferry.errors import UsageError
from logferry.formats.ssb import ids
from logferry.node.home.address import Address
from logferry.node.home.arguments import as_text

MAIN_NETWORK = "1KHLiKZvAvjbY1ziZEHMXawbCEIM6qwjCDm3VYRan/s="  # public: the key of Scuttlebutt's main network

_PLACE = r"\[?(?P<host>[A-Za-z0-9._:-]{1,253})\]?:(?P<port>[0-9]{1,5})"
_MULTISERVER = re.compile(rf"net:{_PLACE}~shs:(?P<key>[^:]+)(?::(?P<seed>.+))?")
_OLD_INVITE = re.compile(rf"{_PLACE}:@(?P<key>[^.]+)\.ed25519(?:~(?P<seed>.+))?")


class SsbAddress(NamedTuple):
    place: Address
    key: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        address, seed = parse_invite(text)
        if seed:
            raise UsageError("this is a pub's invite code; `logferry pub` redeems it")
        return cls(*address)

    def __str__(self) -> str:
        return f"net:{self.place.host}:{self.place.port}~shs:{ids.base64(self.key)}"


def looks_like_ssb_address(text: str | None) -> bool:
    return isinstance(text, str) and (
        "~shs" in text or ".ed25519" in text or text.lstrip().startswith("net:")
    )


def parse_invite(text: str) -> tuple[SsbAddress, bytes | None]:
    """An address, with its secret seed if it is an invite code. Errors never quote it."""
    text = as_text(text, "an SSB address")
    for choice in "".join(text[:4096].split()).strip("\"'").split(";"):
        if match := _MULTISERVER.fullmatch(choice) or _OLD_INVITE.fullmatch(choice):
            key, seed, port = ids.bare_key(match["key"]), ids.bare_key(match["seed"]), int(match["port"])
            if key and 0 < port < 65536 and (seed or not match["seed"]):
                return SsbAddress(Address(match["host"], port), key), seed
    raise UsageError(
        "this is no SSB address (net:HOST:PORT~shs:KEY) or invite code (HOST:PORT:@KEY.ed25519~SEED), "
        "where KEY and SEED are 44 characters of base64"
    )


def parse_cap(text: str | None) -> bytes:
    if (cap := ids.bare_key(MAIN_NETWORK if text is None else text.strip())) is None:
        raise UsageError("an SSB network's key is 44 characters of base64, ending in =")
    return cap
