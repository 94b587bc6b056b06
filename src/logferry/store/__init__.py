"""All the SQL, and the files of large payloads."""

from logferry.store.store import Store

__all__ = ["Store"]
