"""Commands that only Scuttlebutt has."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import click

from logferry.cli.options import home_command, home_option, json_option, ssb_cap_option
from logferry.cli.output import plural, report
from logferry.errors import InputError, UsageError
from logferry.formats.ssb import ids
from logferry.formats.ssb.messages import MAX_TEXT_BYTES
from logferry.node.home.folder import Home
from logferry.node.node import Node
from logferry.node.ssb import feeds

MAX_AT_ONCE = 10_000


@home_command
@click.argument(
    "content",
    required=False,
    metavar="[JSON]",
    help='As in {"type":"post","text":"Hi"}. Without it, one a line from a pipe.',
)
def publish(home: Home, content: str | None, as_json: bool) -> None:
    """Sign messages onto this node's SSB feed: all of them, or none."""
    contents = list(_piped()) if content in (None, "-") else [_content(content or "", "the content")]
    signed = feeds.publish(home, contents)
    last = signed[-1] if signed else None
    result = {"published": len(signed), "id": last and last.id, "seq": last and last.seq}
    text = f"published {plural(len(signed), 'message')}"
    report(as_json, result, f"{text}; number {last.seq} is {last.id}" if last else text)


@click.command()
@click.argument("address", required=False, help="net:HOST:PORT~shs:KEY, or an invite code.")
@click.option("--remove", is_flag=True, help="Forget this pub.")
@ssb_cap_option
@home_option
@json_option
def pub(address: str | None, remove: bool, ssb_cap: str | None, home: Path, as_json: bool) -> None:
    """Remember an SSB pub for `serve` to link to, or redeem its invite code. Lists the pubs."""
    with Node(home, create=False, ssb_cap=ssb_cap) as node:
        if remove and address is None:
            raise UsageError("name the pub to remove, by its address or feed id")
        if remove and address and not node.remove_pub(address):
            raise InputError("this node remembers no such pub")
        if address and not remove:
            node.add_pub(address)
    with closing(Home(home)) as opened, opened.reading() as store:
        pubs = [{"id": ids.feed_id(each.key), "address": each.address} for each in store.ssb_peers.pubs()]
    if as_json:
        report(True, {"pubs": pubs}, "")
    else:
        print("\n".join(each["address"] for each in pubs) or "no pubs")


def _piped() -> Iterator[Any]:
    if sys.stdin.isatty():
        raise UsageError("give the content as JSON, or pipe it in, one message a line")
    for number, line in enumerate(iter(lambda: sys.stdin.buffer.readline(MAX_TEXT_BYTES + 1), b""), 1):
        if len(line) > MAX_TEXT_BYTES or number > MAX_AT_ONCE:
            raise InputError(
                f"nothing was published: the limits are {MAX_AT_ONCE:,} lines at once, of {MAX_TEXT_BYTES:,} bytes"
            )
        if line.strip():
            yield _content(line, f"line {number}")


def _object(name: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"nothing was published: {name} has the key {key[:80]!r} twice")
    return fields


def _content(text: str | bytes, name: str) -> Any:
    try:
        decoded = text.decode("utf-8-sig") if isinstance(text, bytes) else text
        return json.loads(decoded, object_pairs_hook=partial(_object, name))
    except (ValueError, RecursionError) as error:
        raise InputError(f"nothing was published: {name} is not JSON in UTF-8: {error}") from error
