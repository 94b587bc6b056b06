"""Sockets, timers and threads, and the public `Node` that they serve."""
