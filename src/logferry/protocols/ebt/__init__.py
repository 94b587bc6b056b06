"""Epidemic broadcast trees, for any kind of log. See docs/spec/ebt.md.

Start at `tree.py`.
"""

from logferry.protocols.ebt.notes import Note, decode_note, encode_note
from logferry.protocols.ebt.suppliers import Suppliers, Switch
from logferry.protocols.ebt.tree import Due, Progress, Tree

__all__ = ["Due", "Note", "Progress", "Suppliers", "Switch", "Tree", "decode_note", "encode_note"]
