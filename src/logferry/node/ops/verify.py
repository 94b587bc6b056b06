"""Checking a proof or a file of evidence, with no home."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO

import orjson

from logferry.bundles import evidence, files, proofs
from logferry.bundles.examination import Evidence, Signed, examine
from logferry.bundles.proofs import Proof
from logferry.errors import UsageError
from logferry.formats.contents import content_fields
from logferry.formats.keys import parse_public_key
from logferry.node.home.arguments import check_names
from logferry.node.home.paths import typed_path
from logferry.records.roster import read_roster

__all__ = ["Evidence", "verify"]

_LINE_START = b'{"author":'

_Keys = Mapping[bytes, str | None]


class _Invalid(Exception):
    """Keeps the records of evidence that has failed from being written."""


def verify(
    path: str | os.PathLike[str],
    *,
    author: str | None = None,
    roster: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Proof | Evidence:
    """Check a proof or a file of evidence, with no home. The result is false if that fails.

    It also fails for a key other than `author`, or for one that is not in the `roster` file. `out` gets the records
    of valid evidence, as lines of JSON.
    """
    check_names(None, author)
    keys: _Keys | None = None if roster is None else read_roster(typed_path(roster)).names()
    key = None if author is None else parse_public_key(author)
    with files.reading(path := typed_path(path)) as file:
        if file.peek().startswith(evidence.MAGIC):
            if key:
                keys = {key: None} if keys is None else {each: keys[each] for each in keys.keys() & {key}}
            return examine(file, keys, None) if out is None else _examine_into(typed_path(out), file, keys)
        proof = proofs.verify_proof(file, key)
    if proof and out is not None:
        raise UsageError(f"--out is for evidence, and {path} is a proof; --json shows its record")
    if proof and keys is not None and bytes.fromhex(proof.author or "") not in keys:
        return Proof(valid=False, problem=f"it is signed by {proof.author}, which is not on the roster")
    return proof


def _examine_into(out: Path, file: BinaryIO, keys: _Keys | None) -> Evidence:
    try:
        with files.replacing(out, "file of records", _LINE_START) as lines:
            if not (result := examine(file, keys, partial(_write, lines, keys or {}))):
                raise _Invalid
    except _Invalid:
        pass
    return result


def _write(lines: BinaryIO, keys: _Keys, record: Signed) -> None:
    """With the keys of `cat --json`."""
    (name, _, _, branch), entry, item, is_disputed, payload = record
    fields = {
        "author": name.author.hex(),
        **({"author_name": keys[name.author]} if keys.get(name.author) else {}),
        "topic": name.topic,
        "generation": name.generation,
        "seq": entry.seq,
        "item": item,
        "hash": entry.hash.hex(),
        "size": entry.size if payload is None else len(payload),
        "disputed": is_disputed,
        "branch": branch,
    }
    lines.write(
        orjson.dumps(fields | ({"data": None} if payload is None else content_fields(payload))) + b"\n"
    )
