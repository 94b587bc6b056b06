"""p2panda replication. See docs/spec/p2panda.md.

Start at `replicator.py`.
"""

from logferry.protocols.p2panda import events
from logferry.protocols.p2panda.index import Index, Item, View, lift, union
from logferry.protocols.p2panda.messages import Mode
from logferry.protocols.p2panda.reconciler import Difference, Reconciler
from logferry.protocols.p2panda.replicator import Replicator
from logferry.protocols.p2panda.session import Session
from logferry.protocols.p2panda.stream import Stream

__all__ = [
    "Difference",
    "Index",
    "Item",
    "Mode",
    "Reconciler",
    "Replicator",
    "Session",
    "Stream",
    "View",
    "events",
    "lift",
    "union",
]
