"""p2panda replication. See docs/p2panda.md."""

from logferry.protocols.p2panda.index import Index, Item, View, lift, union
from logferry.protocols.p2panda.reconciler import Difference, Reconciler

__all__ = ["Difference", "Index", "Item", "Reconciler", "View", "lift", "union"]
