"""Opening the files that users name, with errors that name them too."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

from logferry.errors import InputError
from logferry.store.failures import cause_of
from logferry.store.files import sync_to_disk


@contextmanager
def reading(path: Path) -> Iterator[BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


@contextmanager
def replacing(path: Path, what: str, magic: bytes) -> Iterator[BinaryIO]:
    """The file appears whole and on disk, or not at all. It replaces only a file of its own kind."""
    target = Path(os.path.realpath(path))
    unfinished = target.parent / f".logferry-{os.urandom(6).hex()}.unfinished"
    try:
        if target.exists() and not _is_replaceable(target, magic):
            raise InputError(f"{path} exists and is not a {what}, so it stays as it is; choose another name")
        with unfinished.open("x+b") as file:
            yield file
        sync_to_disk(unfinished)
        unfinished.replace(target)
        sync_to_disk(target.parent)
    except OSError as error:
        raise InputError(f"cannot write {path}: {cause_of(error)}") from error
    finally:
        with suppress(OSError):
            unfinished.unlink()


def _is_replaceable(path: Path, magic: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return magic.startswith(file.read(len(magic)))
