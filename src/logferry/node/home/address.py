"""HOST:PORT, as users type it."""

import re
from typing import NamedTuple, Self

from logferry.errors import UsageError
from logferry.node.home.arguments import as_text

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 7654

_PATTERN = re.compile(
    r"(?:\[(?P<v6>[0-9A-Fa-f:.]{2,45})\]|(?P<name>[A-Za-z0-9._-]{0,253})):(?P<port>[0-9]{1,5})"
)


class Address(NamedTuple):
    host: str = DEFAULT_HOST
    port: int = DEFAULT_PORT

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _PATTERN.fullmatch(as_text(text, 'an address, such as "127.0.0.1:7654",').strip())
        if not match or int(match["port"]) > 65535:
            raise UsageError(
                f"{text[:80]!r} is not an address: write HOST:PORT, as in 10.0.0.5:7654 or [::1]:7654"
            )
        return cls(match["v6"] or match["name"] or DEFAULT_HOST, int(match["port"]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
