"""Whom a node keeps links to. Gossip only suggests peers; each link still proves who is at its other end.

Start at `membership.py`.
"""

from logferry.mesh.topology.dialler import Dialler, Target
from logferry.mesh.topology.membership import Membership
from logferry.mesh.topology.roles import Role, read_role

__all__ = ["Dialler", "Membership", "Role", "Target", "read_role"]
