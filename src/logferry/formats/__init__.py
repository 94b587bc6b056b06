"""Encode, hash, sign and verify. Nodes and Spark call the same code.

Start with `interface.py`, which says what every log format gives, and `registry.py`, which lists the formats.
`bamboo.py` is the native format's encoding; `ssb/` and `p2panda/` are the other two.
"""
