"""Commands that say who reads."""

from pathlib import Path
from typing import Any

import click

from logferry.cli.options import home_option, json_option
from logferry.cli.output import printable, report
from logferry.node.node import Node

topic_argument = click.argument("topic", help="A name such as 'config', or a p2panda schema id.")
with_option = click.option("--with", "peer", metavar="KEY", help="Just this node. [default: every member]")


@click.command()
@topic_argument
@with_option
@click.option("--all-authors", is_flag=True, help="Every author's log of it, and not only this node's.")
@home_option
@json_option
def share(topic: str, peer: str | None, all_authors: bool, home: Path, as_json: bool) -> None:
    """Let members read this node's log of a topic. They get it once they follow it."""
    with Node(home, create=False) as node:
        node.share(topic, peer=peer, all_authors=all_authors)
        state = node.access()
    report(as_json, state, "; ".join(_share(each) for each in state["shares"] if each["topic"] == topic))


@click.command()
@topic_argument
@with_option
@home_option
@json_option
def unshare(topic: str, peer: str | None, home: Path, as_json: bool) -> None:
    """Undo the same `share`. What was sent stays where it is."""
    with Node(home, create=False) as node:
        changed, state = node.unshare(topic, peer=peer), node.access()
    left = [_share(each) for each in state["shares"] if each["topic"] == topic]
    done = "no longer shared so" if changed else "there was no such share"
    report(as_json, {"changed": changed, **state}, "; ".join([done, *left]))


@click.command()
@click.argument("key", help="A reader's key, in hex.")
@home_option
@json_option
def appoint(key: str, home: Path, as_json: bool) -> None:
    """On the founder: make a node a hub, whose blocks, erasures and receipts count."""
    with Node(home, create=False) as node:
        changed, state = node.appoint(key), node.access()
    done = "appointed; `logferry block` ends that" if changed else "that key is a hub already"
    report(as_json, {"changed": changed, **state}, done)


@click.command()
@home_option
@json_option
def found(home: Path, as_json: bool) -> None:
    """Make this node the founder of a network that has lost its own, or has none."""
    with Node(home, create=False) as node:
        node.found()
        state = node.access()
    done = "this node is the founder; a node that knows another needs `logferry join --replace` with a new ticket"
    report(as_json, state, done)


def describe_readers(state: dict[str, Any]) -> list[str]:
    """Of what `status` and `access` both have."""
    if state["founder"] is None:
        return ["this node has not heard who founded its network", *map(_share, state["shares"])]
    role = "is a reader" if state["is_reader"] else "reads only its own logs and what is shared with it"
    readers = [key[:12] + " (a hub)" * (key in state["hubs"]) for key in state["readers"]]
    return [
        f"this node {role}; the founder is {state['founder'][:12]}",
        *([f"known readers: {', '.join(readers)}"] if readers[1:] else []),
        *map(_share, state["shares"]),
        *(
            printable(f"it follows {scope}, and may not read others' logs of that")
            for scope in state["withheld"]
        ),
    ]


def _share(share: dict[str, Any]) -> str:
    what = f"every author's {share['topic']}" if share["all_authors"] else share["topic"]
    return f"{what} is shared with {share['with'][:12] if share['with'] else 'every member'}"
