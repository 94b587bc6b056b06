"""All the SQL, and the files of large payloads.

Start with `store.py`, which opens a home's database and hands out one object for each group of tables, and
`schema.py`, which defines them. Nothing here judges an entry: `replica` does.
"""

from logferry.store.store import Store

__all__ = ["Store"]
