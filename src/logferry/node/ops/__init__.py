"""One file for each thing that a user does with a home. `Node` and the commands call these.

Start at `log.py` to append, `read.py` to read, and `sync.py` to deliver.
`ops.NAME` loads that file on first use, since a device that only appends should not pay for the rest.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import access, backup, carry, collect, growth, readers, recover, repair, status, sync, unread  # noqa: F401
else:

    def __getattr__(name: str) -> object:
        if find_spec(f"{__name__}.{name}") is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.{name}")
