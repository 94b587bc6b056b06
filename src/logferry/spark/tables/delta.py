"""Each topic's Delta log, which is made to list the files that the newest version has for that topic.

It follows the version and decides nothing, so whatever a killed or a rival audit left, the next one mends.
"""

import json
import logging
import re
import time
from hashlib import blake2b
from typing import Any

import pyarrow as pa

from logferry.lake.folder import Folder
from logferry.spark.tables import typed, versions
from logferry.spark.tables.data import Typing
from logferry.spark.tables.parquet import RECORDS, TYPED, Written
from logferry.spark.tables.versions import GRACE_SECONDS, Version

_NOTES = f"{TYPED}/committed.json"  # spares an audit the opening of tables without news
_LOG = "_delta_log"
_ATTEMPTS = 8
_SETTINGS = {
    "delta.checkpointInterval": "20",
    "delta.dataSkippingStatsColumns": ",".join(
        typed.WITH_BOUNDS
    ),  # or readers heed only the first 32 columns
    "delta.logRetentionDuration": f"interval {GRACE_SECONDS} seconds",
    "delta.deletedFileRetentionDuration": f"interval {GRACE_SECONDS} seconds",
}
logger = logging.getLogger("logferry")


def mend(folder: Folder, version: Version) -> dict[str, str]:
    """Returns each topic's address. One whose log cannot be written is left out, with a warning."""
    try:
        before = dict(json.loads(folder.read(_NOTES) or b"{}"))
    except (ValueError, TypeError):
        before = {}
    if re.search("%[0-9a-fA-F]{2}", folder.address):
        logger.warning("there are no Delta tables in %s, since deltalake cannot open a path with %%", folder)
        return {}
    notes = {}
    for topic in version.types:
        note = str(before.get(topic))
        if note.endswith(_mark(version, topic)) and folder.file(_commit_file(topic, note.partition(" ")[0])):
            notes[topic] = note
        else:
            try:
                notes[topic] = _caught_up(folder, version, topic)
            except Exception as error:  # deltalake has many kinds, and our own views need no log
                logger.warning(
                    "the Delta table of %s is not up to date: %s", topic, str(error).partition("\n")[0]
                )
    if notes and notes != before:
        folder.write(_NOTES, json.dumps(notes).encode())
    return {topic: folder.child(typed.place(topic)).address for topic in sorted(notes)}


def forget_history(folder: Folder, topic: str) -> None:
    """Earlier versions hold the names of erased records' fields, and their times."""
    if table := _opened(folder, topic):
        table.create_checkpoint()
        for name in sorted(folder.files(f"{typed.place(topic)}/{_LOG}")):
            if (number := name.rpartition("/")[2][:20]).isdigit() and int(number) < table.version():
                folder.remove(name)


def _caught_up(folder: Folder, version: Version, topic: str) -> str:
    """A commit fails if another came since the table was opened, so none is made from an outdated version."""
    from deltalake.exceptions import DeltaError

    for attempts_left in reversed(range(_ATTEMPTS)):
        table = _opened(folder, topic)
        if versions.newest_name(folder) != version.name:
            version = versions.latest(folder)
        try:
            if table is None:
                _create(folder, version, topic, "error")
            elif not _advance(table, folder, version, topic):
                return f"{table.version():020d} {_mark(version, topic)}"
        except DeltaError:
            if not attempts_left:
                raise
    raise TimeoutError("other audits keep changing it")


def _advance(table: Any, folder: Folder, version: Version, topic: str) -> bool:
    """False if it is as the version has it."""
    from deltalake import CommitProperties, write_deltalake
    from deltalake.transaction import RemoveAction

    files, schema = _files(version, topic), _schema(version, topic)
    listed = {uri.rpartition("/")[2] for uri in table.file_uris()}
    once = CommitProperties(max_commit_retries=0)
    if _unordered(table.schema().to_json()) != _unordered(schema.to_json()):
        if listed.isdisjoint(files):
            _create(folder, version, topic, "overwrite")
        else:  # files stay only when fields were added
            empty = pa.schema(schema.to_arrow()).empty_table()
            write_deltalake(table, empty, mode="append", schema_mode="merge", commit_properties=once)
    elif listed != files.keys():
        now = time.time_ns() // 10**6
        gone = [RemoveAction(name, True, now, partition_values={}) for name in listed - files.keys()]
        added = _additions(version, {name: files[name] for name in files.keys() - listed})
        table.create_write_transaction([*gone, *added], "append", table.schema(), commit_properties=once)
    else:
        return False
    return True


def _create(folder: Folder, version: Version, topic: str, mode: Any) -> None:
    from deltalake.transaction import CommitProperties, create_table_with_add_actions

    address, options = folder.child(typed.place(topic)).for_delta()
    create_table_with_add_actions(
        address,
        _schema(version, topic),
        _additions(version, _files(version, topic)),
        mode,
        name=topic,
        configuration=_SETTINGS,
        storage_options=options,
        commit_properties=CommitProperties(max_commit_retries=0),
    )


def _opened(folder: Folder, topic: str) -> Any:
    """None if there is no log. One that is damaged is removed, since it can be made again."""
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    log = f"{typed.place(topic)}/{_LOG}"
    if not any(name.endswith((".json", ".parquet")) for name in folder.files(log)):
        return None
    address, options = folder.child(typed.place(topic)).for_delta()
    try:
        table = DeltaTable(address, storage_options=options)
        table.file_uris()
    except DeltaError:  # a store that fails gives an OSError
        folder.remove_all(log)
        return None
    return table


def _files(version: Version, topic: str) -> dict[str, Written]:
    return {file.name.rpartition("/")[2]: file for file in version.of(TYPED) if file.topic == topic}


def _additions(version: Version, files: dict[str, Written]) -> list[Any]:
    from deltalake.transaction import AddAction

    sizes, now = version.sizes(), time.time_ns() // 10**6
    return [
        AddAction(name, sizes[file.name], {}, now, True, json.dumps(typed.Label.of(file).statistics))
        for name, file in files.items()
    ]


def _schema(version: Version, topic: str) -> Any:
    from deltalake import Schema

    return Schema.from_arrow(pa.schema([*RECORDS, *Typing.decode(version.types[topic]).schema]))


def _unordered(schema: str) -> Any:
    def by_name(body: dict[str, Any]) -> Any:
        return {field["name"]: field["type"] for field in body["fields"]} if "fields" in body else body

    return json.loads(schema, object_hook=by_name)


def _mark(version: Version, topic: str) -> str:
    return blake2b(
        repr((sorted(_files(version, topic)), version.types[topic])).encode(), digest_size=16
    ).hexdigest()


def _commit_file(topic: str, number: str) -> str:
    return f"{typed.place(topic)}/{_LOG}/{number}.json"
