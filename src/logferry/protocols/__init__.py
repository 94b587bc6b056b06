"""Wire protocols as state machines: bytes and time in, events and bytes out.

Each stands alone. Start at `handshake.py`, with which every link begins.
"""
