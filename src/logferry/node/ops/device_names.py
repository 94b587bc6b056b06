"""Devices' names in a status."""

import os
from typing import Any

from logferry.formats.ssb.ids import feed_id
from logferry.store import Store

_KEY_FIELDS = {"logs": "author", "forks": "author", "peers": "id", "problems": "peer"}


def with_names(state: dict[str, Any], store: Store, roster: str | os.PathLike[str] | None) -> dict[str, Any]:
    """From that roster, or else from the one that `allow` last copied. Each key has its latest name."""
    if roster is None:
        names = {each.key: each.name for each in store.access.allowed() or () if each.name}
    else:
        from logferry.records.roster import read_roster

        names = read_roster(roster).names()
    shown = {text: name for key, name in names.items() for text in (key.hex(), feed_id(key))}
    for section, field in _KEY_FIELDS.items():
        state[section] = [row | {"name": shown.get(row[field])} for row in state[section]]
    return state
