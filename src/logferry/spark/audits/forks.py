"""The forks that an operator has seen. They are noted beside the tables, and outlast every rebuilding of those."""

from collections.abc import Iterator

from logferry.lake.findings import Finding
from logferry.lake.folder import Folder
from logferry.spark.tables.parquet import FORKS, read_table, rows_of
from logferry.spark.tables.versions import Version

NAME = "accepted-forks.txt"


def accept(folder: Folder, version: Version) -> None:
    folder.write(NAME, "".join(sorted(f"{mark}\n" for _, mark in _marked(folder, version))).encode())


def found(folder: Folder, version: Version) -> Iterator[tuple[Finding, bool]]:
    """Each fork, and whether all of its branches have been accepted."""
    accepted = set((folder.read(NAME) or b"").splitlines()) if version.of(FORKS) else set()
    return ((finding, mark.encode() in accepted) for finding, mark in _marked(folder, version))


def _marked(folder: Folder, version: Version) -> Iterator[tuple[Finding, str]]:
    for file in version.of(FORKS):
        yield from ((Finding(*row), mark) for *row, mark in rows_of(read_table(folder, file.name)))
