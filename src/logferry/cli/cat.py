"""`logferry cat`."""

import shutil
import sys
from contextlib import closing
from pathlib import Path

import click
import orjson

from logferry.cli.options import author_option, from_option, home_option, to_option
from logferry.cli.output import dispensable, warn, write_line
from logferry.errors import InputError, UsageError
from logferry.formats.contents import content_fields
from logferry.formats.p2panda.ids import looks_like_schema_id
from logferry.formats.p2panda.texts import for_json
from logferry.node.home.folder import Home
from logferry.node.home.results import Record
from logferry.node.ops import documents, unread
from logferry.node.ops.read import read_pages
from logferry.node.ops.selection import selection_of

_MAX_SHOWN_BYTES = 16 << 20  # of one payload, in JSON or on a terminal


@click.command()
@click.argument("topic", required=False, help="A topic, or a p2panda schema id. Without it, every topic.")
@author_option
@from_option
@to_option
@click.option("--last", "newest", type=int, metavar="N", help="Only each log's newest N records.")
@click.option("--follow", "-f", is_flag=True, help="Then wait for new entries.")
@click.option("--raw", is_flag=True, help="Add no line ends: to get a file back.")
@home_option
@click.option("--json", "as_json", is_flag=True, help="Print a record a line, as JSON.")
def cat(
    topic: str | None,
    author: str | None,
    first: int,
    last: int | None,
    newest: int | None,
    follow: bool,
    raw: bool,
    home: Path,
    as_json: bool,
) -> None:
    """Print records, one a line, in log order. For a p2panda schema, print its documents as JSON."""
    if topic and looks_like_schema_id(topic):
        if author or first > 1 or last or newest is not None or follow or raw:
            raise UsageError("a schema's documents have no --author, --from, --to, --last, --follow or --raw")
        with closing(Home(home)) as opened, dispensable(sys.stdout):
            _print_documents(opened, topic)
        return
    selection, output = selection_of(topic, author), sys.stdout.buffer
    with closing(Home(home)) as opened, dispensable(sys.stdout):
        with opened.reading() as store:
            if topic is None and store.p2panda.interests.offers(limit=1):
                warn("p2panda's logs are left out; `cat SCHEMA_ID` prints a schema's documents")
            if not store.logs_within(selection.scope) and (reason := unread.why_unread(opened, store)):
                if not follow:
                    raise InputError(f"this node holds no log of {selection.scope}: {reason}")
                warn(reason)
            if topic and not follow and not store.logs.within(selection.scope):
                warn(f"this node holds no log of {selection.scope}; `logferry status` lists what it has")
        for page in read_pages(opened, topic, author, first, last, newest, follow):
            for record in page:
                if as_json:
                    write_line(_as_json(record))
                elif output.isatty():
                    is_shown = record.size <= _MAX_SHOWN_BYTES
                    write_line(
                        record.payload if is_shown else b"(%d bytes; redirect to a file)" % record.size
                    )
                else:
                    with record.open() as payload:
                        shutil.copyfileobj(payload, output)
                    output.write(b"" if raw else b"\n")
            output.flush()


def _print_documents(home: Home, schema_id: str) -> None:
    for page in documents.pages(home, schema_id, with_deleted=False):
        for document in page:
            fields = {name: for_json(value) for name, value in document.fields.items()}
            write_line(orjson.dumps(vars(document) | {"fields": fields}))


def _as_json(record: Record) -> bytes:
    names = ("author", "topic", "generation", "seq", "item", "hash", "size", "disputed", "branch")
    fields = {name: getattr(record, name) for name in names}
    return orjson.dumps(
        fields | (content_fields(record.payload) if record.size <= _MAX_SHOWN_BYTES else {"data": None})
    )
