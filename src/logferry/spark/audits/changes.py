"""A source for Structured Streaming that has news whenever a lake's files have changed."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any

from pyspark.sql.datasource import DataSource, DataSourceStreamReader, InputPartition
from pyspark.sql.types import StructType

from logferry.lake import erasures, manifests, packs, volumes
from logferry.lake.folder import Folder

_WATCHED = (
    manifests.FOLDER,
    volumes.FOLDER,
    "segments",
    packs.FOLDER,
    "payloads",
    erasures.FOLDER,
    manifests.OLD_ROOT.rstrip("/"),
)


class LakeChanges(DataSource):
    @classmethod
    def name(cls) -> str:
        return "logferry_lake"

    def schema(self) -> str:
        return "state string"

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        return _States(Folder(self.options["lake"]))


class _States(DataSourceStreamReader):
    """An offset is a hash of the lake's listing, so a file that is changed or lost also starts an audit."""

    def __init__(self, lake: Folder) -> None:
        self._lake = lake

    def initialOffset(self) -> dict[str, str]:
        return {"state": ""}

    def latestOffset(self, start: dict[str, str], limit: Any) -> dict[str, str]:
        state = blake2b(digest_size=16)
        for under in _WATCHED:
            for name, file in sorted(self._lake.files(under).items()):
                state.update(f"{name} {file.stamp}\n".encode())
        return {"state": state.hexdigest()}

    def partitions(self, start: dict[str, str], end: dict[str, str]) -> Sequence[InputPartition]:
        return [InputPartition(end["state"])]

    def read(self, partition: InputPartition) -> Iterator[tuple[str]]:
        yield (partition.value,)
