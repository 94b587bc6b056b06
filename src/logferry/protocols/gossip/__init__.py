"""Scuttlebutt gossip: membership, small key-value state and failure detection, over datagrams.

Start at `gossiper.py`. See docs/spec/gossip.md.
"""

from logferry.protocols.gossip import events
from logferry.protocols.gossip.gossiper import Gossiper, Settings, next_generation
from logferry.protocols.gossip.identity import Identity
from logferry.protocols.gossip.members import Member, Status

__all__ = ["Gossiper", "Identity", "Member", "Settings", "Status", "events", "next_generation"]
