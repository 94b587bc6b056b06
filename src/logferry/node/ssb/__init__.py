"""A node as a Scuttlebutt peer: its sockets, addresses and calls.

Start at `side.py`.
"""
