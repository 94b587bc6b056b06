"""Bundles and proofs: files that carry entries where there is no network. docs/spec/bundles.md has their formats.

Start with `records.py`, which says what a bundle holds. `writer.py` writes one; `reader.py` reads one, and
`importer.py` stores what it finds. The files named for SSB and p2panda read those projects' own archives.
"""
