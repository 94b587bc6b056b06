"""Secure Scuttlebutt's wire: muxrpc, and the calls that replicate feeds. See docs/spec/ssb.md.

Start at `muxrpc.py`.
"""
