"""Sockets, threads and workers: they carry out what `mesh` decides.

Start at `network.py`, which listens and dials; `connection.py` drives one link, and `workers.py` runs its jobs.
"""
