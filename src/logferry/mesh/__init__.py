"""A node's decisions, without I/O: bytes, time and finished jobs in; bytes and new jobs out.

Start at `exchange.py`, which has a link's phases; `link.py` opens and closes it.
"""
