"""A home's `config.toml`."""

import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from types import UnionType
from typing import Any, Self, cast

from logferry.errors import HomeError, LogferryError, UsageError
from logferry.mesh.choices import Compression, Verify
from logferry.node.home.address import Address
from logferry.node.home.arguments import as_text
from logferry.node.home.ticket import Ticket

VERSION = 1


@dataclass(frozen=True)
class Config:
    network: bytes  # the secret that gates the handshake
    peers: tuple[Ticket, ...] = ()
    listen: Address = Address()  # noqa: RUF009 (immutable)
    advertise: Address | None = None
    compression: Compression = "auto"
    verify: Verify = "all"  # which signatures a link checks before it stores
    leaf: bool = False  # on a paid link: no gossip, one of `peers` at a time, and rare pings
    gossip: bool = True
    checkpoint_every: int = 6 * 3600  # seconds, while the node stays up; 0 for never
    networks: tuple[IPv4Network | IPv6Network, ...] = ()  # where gossip may lead us
    author_quota: int = 0  # bytes; 0 for none
    home_quota: int = 0
    collect: tuple[
        dict[str, Any], ...
    ] = ()  # for `serve`: each has a topic, sources, and options of `collect`

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            table = tomllib.loads(path.read_text("utf-8-sig"))
        except UnicodeDecodeError as error:
            raise HomeError(f"{path} is not in UTF-8; save it as that") from error
        except tomllib.TOMLDecodeError as error:  # the line is not quoted, as it may hold a secret
            advice = 'text and sizes need straight quotes, as in "20GB"; true and false are in lower case'
            raise HomeError(f"cannot read {path}: {error}; {advice}") from error
        except RecursionError:
            raise HomeError(f"cannot read {path}: a value is nested too deeply") from None
        except (OSError, ValueError) as error:
            raise HomeError(f"cannot read {path}: {error}") from error
        if not isinstance(version := table.get("version", VERSION), int):
            raise HomeError(f"{path}: `version` must be {_KINDS[int]}")
        if version != VERSION:
            raise HomeError(f"{path}: `version` is {version!r}; this logferry reads version {VERSION}")
        settings = {key: _setting(path, key, value) for key, value in table.items() if key != "version"}
        for key in ("version", "network"):
            if key not in table:
                raise HomeError(f"{path}: `{key}` is missing")
        return cls(**settings)

    def encode(self) -> bytes:
        import tomlkit

        table = {
            "version": VERSION,
            "network": self.network.hex(),
            "peers": [peer.encode() for peer in self.peers],
            "listen": str(self.listen),
            "compression": self.compression,
            "verify": self.verify,
            "leaf": self.leaf,
            "gossip": self.gossip,
            "checkpoint_every": self.checkpoint_every,
            "networks": list(map(str, self.networks)),
        }
        return tomlkit.dumps(table | ({"advertise": str(self.advertise)} if self.advertise else {})).encode()


def with_peer(path: Path, peer: Ticket, replace: bool) -> bytes:
    """The file with this ticket first among its peers. All else stays as the user wrote it."""
    import tomlkit

    known = Config.load(path).peers
    document = tomlkit.parse(path.read_text("utf-8-sig"))
    tickets = document.setdefault("peers", [])
    for index in reversed(range(len(known))):
        if replace or known[index].key == peer.key:
            del tickets[index]
    tickets.insert(0, peer.encode())
    if replace:
        document["network"] = peer.network.hex()
    return tomlkit.dumps(document).encode()


def check_compression(text: str) -> Compression:
    if as_text(text, '`compression`, such as "on",').lower() not in ("auto", "on", "off"):
        raise UsageError(f"{text!r} is not one of auto, on and off")
    return cast(Compression, text.lower())


def check_interval(seconds: float) -> float:
    if isinstance(seconds, bool) or not (seconds == 0 or 0.1 <= seconds <= 366 * 86400):
        raise UsageError("checkpoints come every 0.1 seconds to every year; 0 means never")
    return seconds


def parse_size(size: int | str) -> int:
    from decimal import Decimal

    pattern = r"([0-9]{1,19}(?:\.[0-9]+)?) *(?:([kmgt])(i?))?b?"
    match = re.fullmatch(pattern, str(size).strip().lower())
    if not match or ("." in match[1] and not match[2]):  # 0.5 lacks its unit, and would be 0: no limit
        raise UsageError("write a number of bytes, or a size such as 500kB, 20MB or 1.5GiB")
    number, prefix, is_binary = match.groups()
    return int(Decimal(number) * (1024 if is_binary else 1000) ** " kmgt".index(prefix or " "))


def _quota(size: int | str) -> int:
    if (quota := parse_size(size)) >= 2**63:
        raise ValueError("it must be below 2**63 bytes; 0 means no limit")
    return quota


def _verify(text: str) -> str:
    if text.lower() not in ("all", "chain"):
        raise ValueError(f"{text!r} is neither all nor chain")
    return text.lower()


def _collection(table: object) -> dict[str, Any]:
    if not (
        isinstance(table, dict)
        and isinstance(table.get("topic"), str)
        and isinstance(table.get("sources"), list)
    ):
        raise ValueError('each [[collect]] needs topic = "NAME" and sources = ["PATH", ...]')
    if reserved := table.keys() & {"once", "stop"}:
        raise ValueError(f"`{min(reserved)}` is no setting")
    return table


def _secret(text: str) -> bytes:
    if len(secret := bytes.fromhex(text)) != 32:
        raise ValueError("it must be 64 hex digits")
    return secret


_SETTINGS: dict[str, tuple[type | UnionType, Callable[[Any], object]]] = {
    "network": (str, _secret),
    "peers": (list, lambda tickets: tuple(Ticket.parse(str(ticket)) for ticket in tickets)),
    "listen": (str, Address.parse),
    "advertise": (str, Address.parse),
    "compression": (str, check_compression),
    "verify": (str, _verify),
    "leaf": (bool, bool),
    "gossip": (bool, bool),
    "checkpoint_every": (int, check_interval),
    "networks": (
        list,
        lambda networks: tuple(ip_network(str(network), strict=False) for network in networks),
    ),
    "author_quota": (int | str, _quota),
    "collect": (list, lambda tables: tuple(map(_collection, tables))),
    "home_quota": (int | str, _quota),
}
_KINDS: dict[object, str] = {
    int | str: 'a number of bytes, or a size such as "20GB"',
    str: "text in quotes",
    list: "a list",
    bool: "true or false",
    int: "a whole number",
}


def _setting(path: Path, key: str, value: object) -> Any:
    if key not in _SETTINGS:
        from difflib import get_close_matches

        known = f"there are {', '.join(_SETTINGS)}"
        nearest = get_close_matches(key.lower(), ["version", *_SETTINGS], n=1)
        hint = f". Did you mean `{nearest[0]}`?" if nearest else ""
        raise HomeError(f"{path}: there is no setting `{key}`; {known}{hint}")
    kind, parse = _SETTINGS[key]
    if not isinstance(value, kind):
        raise HomeError(f"{path}: `{key}` must be {_KINDS[kind]}")
    try:
        return parse(value)
    except (LogferryError, ValueError) as error:
        raise HomeError(f"{path}: `{key}`: {error}") from error
