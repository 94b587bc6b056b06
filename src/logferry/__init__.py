"""Signed, append-only logs, from unreliable devices into Apache Spark.

Start at `node/node.py`. docs/architecture.md has the map.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from logferry.errors import HomeError, InputError, LakeError, LogferryError, PeerError, SetupError, UsageError

if TYPE_CHECKING:
    from logferry.node.async_node import AsyncLog, AsyncNode
    from logferry.node.home.results import Fork, Record, SyncError, SyncResult
    from logferry.node.node import Node
    from logferry.node.ops.backup import BackupResult
    from logferry.node.ops.carry import BundleResult, ImportResult, Proof
    from logferry.node.ops.checkpoints import CheckpointResult
    from logferry.node.ops.collect import CollectResult
    from logferry.node.ops.documents import Document
    from logferry.node.ops.log import Log
    from logferry.node.ops.repair import CheckResult, Damage
    from logferry.node.ops.verify import Evidence, verify

__all__ = [
    "AsyncLog",
    "AsyncNode",
    "BackupResult",
    "BundleResult",
    "CheckResult",
    "CheckpointResult",
    "CollectResult",
    "Damage",
    "Document",
    "Evidence",
    "Fork",
    "HomeError",
    "ImportResult",
    "InputError",
    "LakeError",
    "Log",
    "LogferryError",
    "Node",
    "PeerError",
    "Proof",
    "Record",
    "SetupError",
    "SyncError",
    "SyncResult",
    "UsageError",
    "verify",
]

# Loaded on first use: Spark's workers import this package for its formats alone.
_MODULES = {"AsyncLog": "async_node", "AsyncNode": "async_node", "Log": "ops.log", "Node": "node"}
_MODULES |= {"BackupResult": "ops.backup", "CheckResult": "ops.repair", "Damage": "ops.repair"}
_MODULES |= {
    "CheckpointResult": "ops.checkpoints",
    "CollectResult": "ops.collect",
    "Document": "ops.documents",
}
_MODULES |= dict.fromkeys(["BundleResult", "ImportResult", "Proof"], "ops.carry")
_MODULES |= dict.fromkeys(["Evidence", "verify"], "ops.verify")


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'logferry' has no attribute {name!r}")
    return getattr(import_module(f"logferry.node.{_MODULES.get(name, 'home.results')}"), name)
