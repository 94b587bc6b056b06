"""Finding devices by what an operator types."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from logferry.node.web.devices import Device


class Matches(NamedTuple):
    by_name: list[Device]  # or by the start of a key
    by_topic: list[Device]


def search(devices: Sequence[Device], text: str) -> Matches:
    """Statements are left out, since every device has them."""
    plain = _plain(text)
    named = [device for device in devices if plain in _plain(device.name or "")]
    keyed = [d for d in devices if d.key.hex().startswith(plain) or d.id.casefold().startswith(plain)]
    topical = [
        d for d in devices if any(plain in log.topic.casefold() and not log.is_statements for log in d.logs)
    ]
    return Matches(list({device.key: device for device in named + keyed}.values()), topical)


@lru_cache(maxsize=4096)
def _plain(text: str) -> str:
    """Without case or accents, in whichever Unicode form they came."""
    apart = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return "".join(char for char in apart if not unicodedata.combining(char))
