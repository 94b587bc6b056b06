"""One file for each thing that a user does with a home. `Node` only checks arguments and calls these.

Start at `log.py` to append, `read.py` to read, and `sync.py` to deliver.
"""
