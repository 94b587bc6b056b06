"""What the page's two pictures show."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from logferry.node.web.devices import TROUBLED, Device
from logferry.node.web.watch import HISTORY_SECONDS, Sample

MAX_PEERS = 24
_MINUTES = HISTORY_SECONDS // 60


class Mesh(NamedTuple):
    ties: dict[str, list[Device]]  # by "link", "gossip" and "none"
    left_out: int


class Rates(NamedTuple):
    """Each second, over about the last minute."""

    entries: float
    bytes_in: float
    bytes_out: float
    minutes: list[tuple[int, int]]  # how many minutes ago, and the entries that came in that one


def mesh(devices: Sequence[Device]) -> Mesh:
    """Those that are reachable now come first, and among them the worst."""
    peers = [device for device in devices if device.is_peer]
    peers.sort(key=lambda peer: (not (peer.is_linked or peer.is_up), peer.state not in TROUBLED))
    shown = sorted(peers[:MAX_PEERS], key=lambda peer: peer.label.casefold())  # so that none jumps about
    ties: dict[str, list[Device]] = {"link": [], "gossip": [], "none": []}
    for peer in shown:
        ties["link" if peer.is_linked else "gossip" if peer.is_up else "none"].append(peer)
    return Mesh(ties, len(peers) - len(shown))


def rates(samples: Sequence[Sample]) -> Rates:
    last = samples[-1]

    def minutes_ago(minutes: int) -> Sample:
        return samples[bisect_left(samples, last.time - 60 * minutes, key=lambda sample: sample.time)]

    first = minutes_ago(1)
    seconds = max(1.0, last.time - first.time)
    counts = [(ago, minutes_ago(ago).entries - minutes_ago(ago + 1).entries) for ago in range(_MINUTES)]
    return Rates(
        max(0, last.entries - first.entries) / seconds,
        (last.bytes_in - first.bytes_in) / seconds,
        (last.bytes_out - first.bytes_out) / seconds,
        [(ago, count) for ago, count in counts if count > 0],
    )
