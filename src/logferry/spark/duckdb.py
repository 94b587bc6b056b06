"""A script that gives DuckDB the current tables as views."""

import pyarrow as pa

from logferry.lake.folder import Folder
from logferry.lake.segments import MOMENT, U64
from logferry.spark import tables
from logferry.spark.versions import Version

NAME = "duckdb.sql"

_TYPES = {
    pa.string(): "VARCHAR",
    pa.binary(): "BLOB",
    pa.bool_(): "BOOLEAN",
    pa.int32(): "INTEGER",
    pa.int64(): "BIGINT",
    pa.date32(): "DATE",
    U64: "DECIMAL(20, 0)",
    MOMENT: "TIMESTAMPTZ",
}
_PARTITIONED = "hive_partitioning = true, hive_types = {'topic': VARCHAR, 'received_on': DATE}"


def write_script(folder: Folder, version: Version) -> None:
    views = (_view(folder, version, view) for view in tables.VIEWS)
    folder.write(NAME, "".join(views).encode())


def _view(folder: Folder, version: Version, view: str) -> str:
    schema, parts = tables.VIEWS[view]
    if files := version.of(*parts):
        root = "".join(f"[{letter}]" if letter in "*?[" else letter for letter in folder.address)
        paths = ",\n".join("  '{}'".format(f"{root}/{file.name}".replace("'", "''")) for file in files)
        options = _PARTITIONED if tables.ENTRIES in parts else "hive_partitioning = false"
        columns = ", ".join(f'"{name}"' for name in schema.names)
        query = f"SELECT {columns} FROM read_parquet([\n{paths}\n], {options})"
    else:
        query = f"""SELECT {", ".join(f'NULL::{_TYPES[f.type]} AS "{f.name}"' for f in schema)} LIMIT 0"""
    return f"CREATE OR REPLACE VIEW {view} AS {query};\n"
