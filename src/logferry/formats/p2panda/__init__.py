"""p2panda's data: entries, operations, schemas and documents. See docs/spec/p2panda.md.

Start with `records.py`, an entry with its operation, and `validation.py`, which says whether one may be stored.
"""
