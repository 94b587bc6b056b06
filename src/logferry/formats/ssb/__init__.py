"""Secure Scuttlebutt's classic feeds. See docs/guide/ssb.md."""
