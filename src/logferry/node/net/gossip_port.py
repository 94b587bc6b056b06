"""Gossip on the UDP port that has the listener's number, and the addresses that it may lead us to."""

import asyncio
import socket
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from hashlib import blake2b
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from logferry.node.home.address import Address
from logferry.protocols.gossip import Gossiper, Settings

_BATCH = 64  # datagrams in a row, before the links get their turn


def settings_for(secret: bytes, own: Address, networks: Sequence[IPv4Network | IPv6Network]) -> Settings:
    own_ip = _ip(own.host)

    def is_allowed(address: str) -> bool:
        """No member may make us look up a name, or reach a machine's own or its link's addresses from afar."""
        try:
            ip = _ip(Address.parse(address).host)
        except ValueError:
            return False
        if networks:
            return any(ip in network for network in networks)
        is_special = (
            ip.is_multicast
            or ip.is_link_local
            or ip.is_unspecified
            or (ip.is_reserved and not ip.is_loopback)
        )
        return ip.is_loopback == own_ip.is_loopback and not is_special

    return Settings(
        secret=blake2b(secret, digest_size=32, person=b"logferry gossip").digest(), may_send_to=is_allowed
    )


class OwnHost:
    """Which of the machine's addresses to gossip, for a node that listens on all of them."""

    def __init__(self, family: socket.AddressFamily) -> None:
        self._family = family
        self._host: str | None = None
        self._is_guess = True

    def reconsider(self, linked_from: Iterable[str], remembered: Iterable[str]) -> str | None:
        """Give our ends of the live links, and peers' addresses from the last run. Returns a new host, if any."""
        host, before = self._best(linked_from), self._host
        is_open = before is None or _ip(before).is_loopback
        if host and not _ip(host).is_loopback:
            if is_open or self._is_guess or not (before == host or self._is_local(before or "")):
                self._host, self._is_guess = host, False
        elif is_open:  # with its inviter gone, a node has no link until it has gossiped
            self._host = self._best([before or host or "", *map(self._route_to, remembered)])
        return None if self._host == before else self._host

    def _best(self, hosts: Iterable[str]) -> str | None:
        usable = (host for host in hosts if host and (":" in host) == (self._family == socket.AF_INET6))
        return min(usable, key=lambda host: (_ip(host).is_loopback, host != self._host), default=None)

    def _is_local(self, host: str) -> bool:
        with suppress(OSError), socket.socket(self._family, socket.SOCK_DGRAM) as probe:
            probe.bind((host, 0))
            return True
        return False

    def _route_to(self, address: str) -> str:
        """Empty if there is none. Nothing is sent, and no name is looked up."""
        with suppress(OSError, ValueError), socket.socket(self._family, socket.SOCK_DGRAM) as probe:
            host, port = Address.parse(address)
            probe.connect((str(ip_address(host)), port))
            return str(probe.getsockname()[0])
        return ""


class GossipPort:
    def __init__(self, bound: Address, on_activity: Callable[[], None]) -> None:
        self.family = socket.AF_INET6 if ":" in bound.host else socket.AF_INET
        self._socket = socket.socket(self.family, socket.SOCK_DGRAM)
        try:
            self._socket.bind(bound)
        except OSError:
            self._socket.close()
            raise
        self._socket.setblocking(False)
        self._on_activity = on_activity
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    def carry(self, gossiper: Gossiper) -> None:
        if self._timer:
            self._timer.cancel()
        self._loop.add_reader(self._socket, self._receive, gossiper)
        self._tick(gossiper)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._loop.remove_reader(self._socket)
        self._socket.close()

    def _tick(self, gossiper: Gossiper) -> None:
        gossiper.tick(self._loop.time())
        self._timer = self._loop.call_at(gossiper.deadline, self._tick, gossiper)
        self._flush(gossiper)

    def _receive(self, gossiper: Gossiper) -> None:
        with suppress(OSError):  # nothing more for now
            for _ in range(_BATCH):
                data, source = self._socket.recvfrom(1 << 16)
                gossiper.receive(data, str(Address(*source[:2])), self._loop.time())
        self._flush(gossiper)

    def _flush(self, gossiper: Gossiper) -> None:
        for destination, data in gossiper.take_datagrams():
            with suppress(
                OSError, ValueError
            ):  # to gossip, a datagram that cannot leave is one that was lost
                self._socket.sendto(data, Address.parse(destination))
        self._on_activity()


def _ip(host: str) -> IPv4Address | IPv6Address:
    ip = ip_address(host)
    return ip.ipv4_mapped or ip if isinstance(ip, IPv6Address) else ip
