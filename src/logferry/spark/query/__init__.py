"""The verified tables as DataFrames, views and streams.

Start at `views.py`.
"""
