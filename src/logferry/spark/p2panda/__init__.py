"""Auditing p2panda's part of a lake, and reducing its documents."""
