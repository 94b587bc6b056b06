"""Commands that carry entries in files."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

import logferry
from logferry.cli.cat import content_fields
from logferry.cli.options import (
    home_option,
    json_option,
    native_author_option,
    topic_argument,
    unused_home_option,
)
from logferry.cli.output import plural, progress, report, warn
from logferry.errors import UsageError
from logferry.node.node import Node

if TYPE_CHECKING:
    from logferry.node.ops.carry import Proof


@click.command()
@click.argument("file", type=Path, help="The bundle to write.")
@click.option(
    "--topic", "topics", multiple=True, metavar="TOPIC", help="Only this topic or schema id; repeatable."
)
@click.option("--for", "peer", metavar="KEY", help="Only what this peer is not known to hold.")
@click.option("--receipt-only", is_flag=True, help="No entries: only acknowledge what this node holds.")
@click.option("--plain", is_flag=True, help="Do not seal it: whoever gets the file can read it.")
@home_option
@json_option
def bundle(
    file: Path,
    topics: tuple[str, ...],
    peer: str | None,
    receipt_only: bool,
    plain: bool,
    home: Path,
    as_json: bool,
) -> None:
    """Write entries to one file, to carry where there is no network."""
    _refuse_dash(file)
    with Node(home, create=False) as node, progress("bundling") as update:
        result = node.bundle(
            file, topics=topics or None, peer=peer, receipt_only=receipt_only, plain=plain, progress=update
        )
    if result.without_payload:
        count = plural(result.without_payload, "entry goes", "entries go")
        warn(f"{count} without a payload, as it is forgotten, dropped or not here whole")
    entries, logs = plural(result.entries, "entry", "entries"), plural(result.logs, "log")
    forks = f" and {plural(result.forks, 'fork proof')}" if result.forks else ""
    carried = f", and {plural(result.envelopes, 'envelope')} for others," if result.envelopes else ""
    written = "a receipt" if receipt_only else f"{entries} of {logs}{forks}{', sealed,' * result.sealed}"
    written = written.rstrip(",") + carried if carried else written
    report(as_json, result, f"wrote {written} to {file} ({plural(result.size, 'byte')})")


@click.command()
@click.argument("path", type=Path, help="The file to read.")
@click.option(
    "--format",
    "file_format",
    default="bundle",
    show_default=True,
    metavar="FORMAT",
    help="What the file is: bundle, p2panda or ssb.",
)
@click.option("--follow", is_flag=True, help="Follow the feeds of an SSB archive.")
@home_option
@json_option
def import_file(path: Path, file_format: str, follow: bool, home: Path, as_json: bool) -> None:
    """Check and store a file's entries, followed or not."""
    with Node(home, create=False) as node, progress("importing, in bytes") as update:
        result = node.import_file(path, format=file_format.lower(), follow=follow, progress=update)
    stored = plural(result.stored, "entry", "entries")
    rest = f"{result.duplicate:,} held already, {result.invalid:,} invalid"
    skipped = f", {result.skipped:,} skipped" if result.skipped else ""
    receipts = "".join(f"; took the receipt of {key[:12]}" for key in result.receipts)
    report(as_json, result, f"stored {stored}; {rest}{skipped}{receipts}")
    if result.envelopes:
        warn(
            f"{plural(result.envelopes, 'envelope')} that this node cannot open will go on with its next `sync` or "
            "`bundle`. To read them, it needs a ticket from `logferry invite --reader`, or a `share`"
        )
    if result.problems:
        raise SystemExit(1)


@click.command()
@topic_argument
@click.argument("seq", type=click.IntRange(min=1), help="The entry's sequence number.")
@click.option("--out", type=Path, required=True, metavar="FILE", help="The proof to write.")
@native_author_option
@click.option(
    "--generation", type=click.IntRange(min=0), metavar="N", help="[default: the newest that has this entry]"
)
@click.option(
    "--branch", type=click.IntRange(min=0), metavar="N", help="After a fork: as `cat --json` shows it."
)
@home_option
@json_option
def prove(
    topic: str,
    seq: int,
    out: Path,
    author: str | None,
    generation: int | None,
    branch: int | None,
    home: Path,
    as_json: bool,
) -> None:
    """Write one entry's proof, which anyone can check with `verify`."""
    _refuse_dash(out)
    with Node(home, create=False) as node:
        proof = node.prove(topic, seq, out, author=author, generation=generation, branch=branch)
    report(as_json, _fields(proof), f"wrote {out}: {_described(proof)}")


@click.command()
@click.argument("file", type=Path, help="The proof to check.")
@click.option("--author", metavar="KEY", help="Fail unless this key signed it.")
@unused_home_option
@json_option
def verify(file: Path, author: str | None, as_json: bool) -> None:
    """Check a proof. Needs no home."""
    proof = logferry.verify(file, author=author)
    fields = _fields(proof) | ({} if proof.payload is None else content_fields(proof.payload))
    report(as_json, fields, f"valid: {_described(proof)}" if proof else f"not valid: {proof.problem}")
    if not proof:
        raise SystemExit(1)


def _refuse_dash(path: Path) -> None:
    if path == Path("-"):
        raise UsageError("name a file: a bundle or a proof cannot go to standard output")


def _fields(proof: "Proof") -> dict[str, object]:
    if not proof:
        return {"valid": False, "problem": proof.problem}
    return {key: value for key, value in asdict(proof).items() if key not in ("problem", "payload")}


def _described(proof: "Proof") -> str:
    generation = f" (generation {proof.generation})" if proof.generation else ""
    payload = f"{'with' if proof.has_payload else 'without'} its payload of {plural(proof.size or 0, 'byte')}"
    payload += f" ({proof.records:,} records)" if (proof.records or 0) > 1 else ""
    return f"entry {proof.seq} of {proof.topic}{generation} by {proof.author}, {payload}"
