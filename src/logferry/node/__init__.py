"""Sockets, timers and threads, and the public `Node` that they serve.

Start at `node.py`. Its rooms import downward: `web`, `ops`, `ssb`, `net`, `home`.
"""
