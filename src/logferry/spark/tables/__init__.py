"""The tables that an audit derives: their schemas, their files and their versions.

Start at `versions.py`.
"""
