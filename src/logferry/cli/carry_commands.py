"""Commands that carry entries in files."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import logferry
from logferry.cli.options import (
    json_option,
    native_author_option,
    node_command,
    topic_argument,
    unused_home_option,
)
from logferry.cli.output import plural, print_json, printable, progress, report, warn
from logferry.errors import UsageError
from logferry.formats.contents import content_fields
from logferry.node.node import Node

if TYPE_CHECKING:
    from logferry.bundles.examination import Evidence, Stretch
    from logferry.bundles.proofs import Proof


@node_command
@click.argument("file", type=Path, help="The bundle to write.")
@click.option(
    "--topic", "topics", multiple=True, metavar="TOPIC", help="Only this topic or schema id; repeatable."
)
@click.option("--for", "peer", metavar="KEY", help="Only what this peer is not known to hold.")
@click.option("--receipt-only", is_flag=True, help="No entries: only acknowledge what this node holds.")
@click.option("--plain", is_flag=True, help="Do not seal it: whoever gets the file can read it.")
def bundle(
    node: Node, file: Path, topics: tuple[str, ...], receipt_only: bool, as_json: bool, **given: Any
) -> None:
    """Write entries to one file, to carry where there is no network."""
    _refuse_dash(file)
    with progress("bundling") as update:
        result = node.bundle(file, topics=topics or None, receipt_only=receipt_only, progress=update, **given)
    if result.without_payload:
        count = plural(result.without_payload, "entry goes", "entries go")
        warn(f"{count} without a payload, as it is forgotten, dropped or not here whole")
    entries, logs = plural(result.entries, "entry", "entries"), plural(result.logs, "log")
    forks = f" and {plural(result.forks, 'fork proof')}" if result.forks else ""
    carried = f", and {plural(result.envelopes, 'envelope')} for others," if result.envelopes else ""
    written = "a receipt" if receipt_only else f"{entries} of {logs}{forks}{', sealed,' * result.sealed}"
    written = written.rstrip(",") + carried if carried else written
    report(as_json, result, f"wrote {written} to {file} ({plural(result.size, 'byte')})")


@node_command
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
def import_file(node: Node, path: Path, file_format: str, follow: bool, as_json: bool) -> None:
    """Check and store a file's entries, followed or not."""
    with progress("importing, in bytes") as update:
        result = node.import_file(path, format=file_format.lower(), follow=follow, progress=update)
    stored = plural(result.stored, "entry", "entries")
    rest = f"{result.duplicate:,} held already, {result.invalid:,} invalid"
    skipped = f", {result.skipped:,} skipped" if result.skipped else ""
    receipts = "".join(f"; took the receipt of {key[:12]}" for key in result.receipts)
    report(as_json, result, f"stored {stored}; {rest}{skipped}{receipts}")
    if result.envelopes:
        warn(
            f"{plural(result.envelopes, 'envelope')} that this node cannot open will go on with its next `sync` or "
            "`bundle`. A carrier needs no more; to read them takes `logferry invite --reader` or a `share`"
        )
    if result.problems:
        raise SystemExit(1)


@node_command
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
@click.option("--allow-bare", is_flag=True, help="If the payload is not here, prove the entry alone.")
def prove(node: Node, topic: str, seq: int, out: Path, as_json: bool, **given: Any) -> None:
    """Write one entry's proof, which anyone can check with `verify`."""
    _refuse_dash(out)
    proof = node.prove(topic, seq, out, **given)
    report(as_json, _fields(proof), f"wrote {out}: {_described(proof)}")


@click.command()
@click.argument("file", type=Path, help="The proof, or the evidence, to check.")
@click.option("--author", metavar="KEY", help="Fail unless this key signed it.")
@click.option("--roster", type=Path, metavar="FILE", help="Fail unless keys in this CSV file signed it.")
@click.option(
    "--out", type=Path, metavar="FILE", help="Write the records of evidence here, as lines of JSON."
)
@unused_home_option
@json_option
def verify(file: Path, author: str | None, roster: Path | None, out: Path | None, as_json: bool) -> None:
    """Check a proof, or evidence. Needs no home.

    Of evidence it prints each author's runs of entries, what is disputed or erased, and what the file does not
    prove. Exits with 1 if the file is not valid.
    """
    if out == Path("-"):
        raise UsageError("name a file: records are written only once all of them have been checked")
    shown = logferry.verify(file, author=author, roster=roster, out=out)
    if not shown:
        report(as_json, {"valid": False, "problem": shown.problem}, f"not valid: {shown.problem}")
        raise SystemExit(1)
    if isinstance(shown, logferry.Proof):
        fields = _fields(shown) | ({} if shown.payload is None else content_fields(shown.payload))
        report(as_json, fields, f"valid: {_described(shown)}")
    elif as_json:
        print_json({key: value for key, value in asdict(shown).items() if key != "problem"})
    else:
        print("\n".join(map(printable, _account_of(shown))))


def _account_of(shown: "Evidence") -> Iterator[str]:
    authors = plural(len({each.author for each in shown.logs}), "author")
    yield f"valid: {plural(shown.records, 'record')} of {shown.topic}, signed by {authors}"
    for (author, name), stretches in groupby(shown.logs, attrgetter("author", "name")):
        yield f"{name} ({author})" if name else author
        yield from (f"  {_line_of(stretch)}" for stretch in stretches)
    yield f"Its writer says, unsigned, that it chose them at the audit {shown.digest}, where {shown.where}"
    yield "It does not prove:"
    yield from (f"  {line}" for line in shown.unproven)


def _line_of(each: "Stretch") -> str:
    place = f" of generation {each.generation}" * bool(each.generation) + f" on branch {each.branch}" * bool(
        each.branch
    )
    remarks = {
        plural(each.records, "record"): True,
        f"{each.disputed:,} disputed": each.disputed,
        f"{plural(each.erased, 'entry', 'entries')} erased or withheld": each.erased,
        f"{plural(each.undecodable, 'batch', 'batches')} unreadable": each.undecodable,
        plural(each.rejected, "rejected line"): each.rejected,
        f"{each.doubles:,} more signed twice": each.doubles,
        f"the log forks at entry {each.forked_at}": each.forked_at,
    }
    vouched = f"its checkpoint of {each.checkpoint} names entry {each.checkpoint_seq}"
    counts = ", ".join(text for text, is_so in remarks.items() if is_so)
    return f"entries {each.first} to {each.last}{place}: {counts}; {vouched if each.checkpoint else 'no checkpoint'}"


def _refuse_dash(path: Path) -> None:
    if path == Path("-"):
        raise UsageError("name a file: a bundle or a proof cannot go to standard output")


def _fields(proof: "Proof") -> dict[str, object]:
    return {key: value for key, value in asdict(proof).items() if key not in ("problem", "payload")}


def _described(proof: "Proof") -> str:
    generation = f" (generation {proof.generation})" if proof.generation else ""
    payload = f"{'with' if proof.has_payload else 'without'} its payload of {plural(proof.size or 0, 'byte')}"
    payload += f" ({proof.records:,} records)" if (proof.records or 0) > 1 else ""
    return f"entry {proof.seq} of {proof.topic}{generation} by {proof.author}, {payload}"
