"""What an SSB link does. It carries SSB feeds only, and they travel on no other link.

Start with `link.py`, one connection, and `replication.py`, what it is used for. `swarm.py` is what all links share.
"""
