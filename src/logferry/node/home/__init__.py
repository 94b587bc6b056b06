"""A home on disk: its folder, settings, key and tickets, and the values that users pass in and get back.

Start at `folder.py`.
"""
