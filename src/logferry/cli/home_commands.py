"""Commands that make a home, or change what it keeps."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from logferry.cli.options import (
    author_option,
    from_option,
    home_command,
    home_option,
    json_option,
    native_author_option,
    node_command,
    size_of,
    to_option,
    topic_argument,
)
from logferry.cli.output import plural, progress, report, warn
from logferry.errors import InputError, UsageError
from logferry.formats.p2panda.ids import looks_like_schema_id
from logferry.formats.scopes import Scope
from logferry.formats.ssb.ids import looks_like_feed_id
from logferry.node import ops
from logferry.node.home import keyfiles
from logferry.node.home.folder import Home
from logferry.node.home.ticket import Ticket
from logferry.node.node import Node
from logferry.node.ops.selection import scope_of, span_of
from logferry.replica.erasure import count_forgettable

any_topic_argument = click.argument(
    "topic", required=False, help="A name such as 'readings', or a p2panda schema id."
)
all_option = click.option("--all", "everything", is_flag=True, help="Every topic of every author.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


@click.command()
@click.option(
    "--join", multiple=True, metavar="TICKET", help="Enter this node's network; repeat it for spare hubs."
)
@click.option("--leaf", is_flag=True, help="For a paid link: no gossip, and one hub at a time.")
@click.option(
    "--key", type=Path, metavar="FILE", help="Go on with an earlier home's `key`, or an SSB `secret`."
)
@home_option
@json_option
def init(join: tuple[str, ...], leaf: bool, key: Path | None, home: Path, as_json: bool) -> None:
    """Make a home, with a new key or a restored one."""
    if leaf and not join:
        raise UsageError("a leaf links only to the hubs that it is given, so --leaf needs --join TICKET")
    restored = None if key is None else keyfiles.read_any(key)
    with closing(Home.create(home, tuple(map(Ticket.parse, join or ())), leaf, restored)) as made:
        node_id = made.key.public.hex()
        report(as_json, {"id": node_id}, f"made {made.path} with the id {node_id}")
    if restored:
        warn("this home writes nothing until `logferry recover` has fetched what its key wrote before")


@home_command
def prepare_image(home: Home, as_json: bool) -> None:
    """Take the key out of a new home, so that each card flashed with it makes its own."""
    home.prepare_image()
    text = f"{home.path} makes a key at its next boot; shut down, and copy the card"
    report(as_json, {"home": str(home.path)}, text)


@node_command
def print_id(node: Node, as_json: bool) -> None:
    """Print this node's public key."""
    report(as_json, {"id": node.id, "ssb_id": node.ssb_id}, node.id)


@click.command()
@click.option(
    "--advertise", metavar="HOST:PORT", help="Where others reach this node. [default: where it served]"
)
@click.option(
    "--reader", is_flag=True, help="Its holder may read every log: for a second hub, or an analyst."
)
@home_option
@json_option
def invite(advertise: str | None, reader: bool, home: Path, as_json: bool) -> None:
    """Print a ticket to this node. Treat it as a password."""
    with Node(home, create=False, advertise=advertise) as node:
        ticket = node.invite(reader=reader)
        report(as_json, {"id": node.id, "ticket": ticket}, ticket)
    address = Ticket.parse(ticket).addresses[0]
    if advertise is None and address.host in ("127.0.0.1", "::1", "localhost"):
        warn(f"this ticket leads to {address}, which only this machine can reach; see --advertise")


@home_command
@click.argument("ticket", help="As `invite` prints it.")
@click.option("--replace", is_flag=True, help="Leave all other hubs, and enter this one's network.")
def join(home: Home, ticket: str, replace: bool, as_json: bool) -> None:
    """Take the ticket of a hub that has moved, or of a new one."""
    peer = Ticket.parse(ticket)
    if peer.key == home.key.public:
        raise UsageError("that is this node's own ticket; run `invite` on the hub")
    ops.access.join_hub(home, peer, replace, corrects=True)
    hubs = [known.key.hex() for known in home.config.peers]
    others = f", beside {plural(len(hubs) - 1, 'other hub')}" if hubs[1:] else ""
    report(as_json, {"joined": hubs}, f"joined {hubs[0]}{others}; a running `serve` needs a restart")


@node_command
@any_topic_argument
@author_option
@all_option
@click.option("--tail", type=click.IntRange(min=1), metavar="N", help="Only each log's newest N entries.")
@click.option("--max-payload", type=size_of, metavar="BYTES", help="Leave out larger payloads.")
@click.option(
    "--hops", type=int, metavar="N", help="Also the SSB feeds within N follows of --author, or of this node."
)
def follow(
    node: Node, topic: str | None, author: str | None, hops: int | None, as_json: bool, **given: Any
) -> None:
    """Store and pass on a topic, a schema's documents, an author, or everything."""
    node.follow(topic, author=author, hops=hops, **given)
    author = author if hops is None else author or node.ssb_id
    further = f", and the feeds within {plural(hops, 'hop')}" if hops else ""
    report(as_json, {"topic": topic, "author": author}, f"following {_scope(topic, author)}{further}")


@home_command
@any_topic_argument
@author_option
@all_option
def unfollow(home: Home, topic: str | None, author: str | None, everything: bool, as_json: bool) -> None:
    """Undo a follow. What is held stays."""
    scope = _scope(topic, author)
    was_followed = ops.follow.unfollow(home, topic, author, everything)
    with home.reading() as store:
        for wider, *_ in store.interests.follows():
            if (
                isinstance(scope, Scope)
                and wider.topic in (None, scope.topic)
                and wider.author in (None, scope.author)
            ):
                warn(f"this node still follows {wider}, which includes {scope}")
    text = f"no longer following {scope}" if was_followed else f"there was no follow of {scope}"
    report(as_json, {"unfollowed": was_followed}, text)


@home_command
@topic_argument
@native_author_option
@from_option
@to_option
@yes_option
def forget(
    home: Home, topic: str, author: str | None, first: int, last: int | None, yes: bool, as_json: bool
) -> None:
    """Erase payloads for good. Their logs still verify, and no sync brings them back."""
    warn(
        "this reaches every lake that this node exports to: the next `compact` erases the payloads there too"
    )
    if not yes:
        scope = scope_of(topic, author)
        with home.reading() as store:
            count = count_forgettable(store, scope, *span_of(first, last))
        _confirm(f"Erase {plural(count, 'record')} of {scope} for good, even those that no peer holds?")
    count = ops.forget.forget(home, topic, author, first, last)
    report(as_json, {"forgotten": count}, f"forgot {plural(count, 'record')}")


@node_command
@topic_argument
@yes_option
def end(node: Node, topic: str, yes: bool, as_json: bool) -> None:
    """Close this node's log of a topic for good."""
    log = node.log(topic)
    if not yes:
        _confirm(f"Close this node's log of {topic} for good?")
    seq = log.end()
    report(as_json, {"seq": seq}, f"{topic} ends at entry {seq}")


@node_command
@click.argument("lake", help="A folder or s3:// address.")
def export(node: Node, lake: str, as_json: bool) -> None:
    """Publish what the lake lacks."""
    with progress("exporting") as update:
        count = node.export(lake, progress=update)
    report(as_json, {"exported": count}, f"exported {plural(count, 'entry', 'entries')}")


def _scope(topic: str | None, author: str | None) -> Scope | str:
    if author and looks_like_feed_id(author):
        return author
    return Scope(topic) if topic and looks_like_schema_id(topic) else scope_of(topic, author)


def _confirm(question: str) -> None:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not answer:
        print(file=sys.stderr)
        raise UsageError("there is nobody to ask; pass --yes to go ahead")
    if answer.strip().lower() not in ("y", "yes"):
        raise InputError("nothing was changed")
