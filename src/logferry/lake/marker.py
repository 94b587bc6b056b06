"""The file that says a folder is a lake, of which version, and who founded the network of its first hub."""

import os
from contextlib import suppress

import orjson

from logferry.errors import LakeError
from logferry.formats.keys import KEY_BYTES
from logferry.lake.folder import Folder, Location

NAME = "logferry-lake.json"
VERSION = 1


def create_lake(location: Location, founder: bytes | None = None) -> Folder:
    """Open a lake for writing, making it if need be."""
    lake = Folder(location)
    if not _is_marked(lake):
        lake.write(NAME, orjson.dumps({"version": VERSION, "founder": founder and founder.hex()}) + b"\n")
    return lake


def open_lake(location: Location) -> Folder:
    lake = Folder(location)
    if not _is_marked(lake):
        raise LakeError(f"{lake} is not a lake: it has no {NAME}. `logferry export` makes one")
    return lake


def founder_of(lake: Folder) -> str | None:
    """Nobody signs the marker, so only a lake's first audit asks."""
    with suppress(ValueError, LookupError, TypeError):
        if len(key := bytes.fromhex(orjson.loads(lake.read(NAME, 4096) or b"")["founder"])) == KEY_BYTES:
            return key.hex()
    return None


def _is_marked(lake: Folder) -> bool:
    if os.path.isfile(lake.address):
        raise LakeError(f"{lake} is a file, and a lake is a folder or an s3:// address")
    if (text := lake.read(NAME, 4096)) is None:
        return False
    # A damaged marker costs nothing, since each manifest carries a version too.
    with suppress(ValueError, LookupError, TypeError):
        if (version := orjson.loads(text)["version"]) > VERSION:
            raise LakeError(f"{lake} has format {version}, from a newer logferry; upgrade to use it")
    return True
