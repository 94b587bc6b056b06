"""The lake: Parquet segments, published through signed manifests. Importing this package needs no extra.

Start at `export.py` for writing one, and at `inspection.py` for reading what anyone may have changed.
"""

from logferry.errors import SetupError


def missing_extra(package: str, extra: str) -> SetupError:
    return SetupError(
        f"this needs {package}, which comes with logferry's `{extra}` extra: "
        f"run `pip install '.[{extra}]'` in a checkout of logferry, "
        f"or `pip install 'logferry[{extra}] @ git+URL'` with the address that you installed it from"
    )
