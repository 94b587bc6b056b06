"""Dealing work to executors, and getting rows and progress back.

Start at `tasks.py`.
"""
