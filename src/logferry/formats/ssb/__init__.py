"""Secure Scuttlebutt's classic feeds. See docs/ssb.md."""
