"""Secure Scuttlebutt's classic feeds. See docs/spec/ssb.md.

Start with `messages.py`. `canonical.py` is the JSON that a signature covers, and `graph.py` who follows whom.
"""
