"""A script that gives DuckDB the current tables as views."""

import pyarrow as pa

from logferry.lake.folder import Folder
from logferry.lake.segments import MOMENT, U64
from logferry.spark.tables import parquet
from logferry.spark.tables.versions import Version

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
_LITERAL = str.maketrans({"*": "[*]", "?": "[?]", "[": "[[]", "'": "''"})  # DuckDB takes a path for a pattern


def mend_script(folder: Folder, version: Version) -> None:
    script = "".join(_view(folder, version, view) for view in parquet.VIEWS).encode()
    if folder.read(NAME) != script:
        folder.write(NAME, script)


def _view(folder: Folder, version: Version, view: str) -> str:
    schema, parts = parquet.VIEWS[view]
    if files := [f"{folder}/{file.name}" for file in version.of(*parts)]:
        paths = ",\n".join(f"  '{file.translate(_LITERAL)}'" for file in files)
        columns = ", ".join(f'"{name}"' for name in schema.names)
        query = f"SELECT {columns} FROM read_parquet([\n{paths}\n], hive_partitioning = false)"
    else:
        query = f"""SELECT {", ".join(f'NULL::{_TYPES[f.type]} AS "{f.name}"' for f in schema)} LIMIT 0"""
    return f"CREATE OR REPLACE VIEW {view} AS {query};\n"
