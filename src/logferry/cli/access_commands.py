"""Commands that say who may link, who reads, and whose entries stand."""

from pathlib import Path
from typing import Any

import click

from logferry.cli.options import node_command
from logferry.cli.output import plural, print_json, print_table, printable, report
from logferry.errors import UsageError
from logferry.node.node import Node

key_argument = click.argument("key", help="A key in hex, or an SSB feed id.")
shared_argument = click.argument("topic", help="A name such as 'config', or a p2panda schema id.")
with_option = click.option("--with", "peer", metavar="KEY", help="Just this node. [default: every member]")


@node_command
@click.argument("keys", nargs=-1, metavar="[KEY]...", help="Keys in hex, or SSB feed ids.")
@click.option(
    "--roster", type=Path, metavar="FILE", help="Copy this roster's keys, in place of the last one's."
)
@click.option("--everyone", is_flag=True, help="Drop the list: any holder of a ticket may link again.")
def allow(node: Node, keys: tuple[str, ...], roster: Path | None, everyone: bool, as_json: bool) -> None:
    """Let only listed keys link to this node."""
    node.allow(*keys, roster=roster, everyone=everyone)
    state = node.access()
    again = "; after editing the roster, run this again" if roster else ""
    report(as_json, state, _who_may_link(state) + again)


@node_command
@key_argument
def disallow(node: Node, key: str, as_json: bool) -> None:
    """Take a key off the list. Its entries may still come through others."""
    changed, state = node.disallow(key), node.access()
    text = _who_may_link(state) if changed else "that key was not on the list"
    report(as_json, {"changed": changed, **state}, text)


@node_command
@key_argument
def block(node: Node, key: str, as_json: bool) -> None:
    """Cut a key off as a peer and as an author. What is held of its logs stays."""
    changed, state = node.block(key), node.access()
    done = "blocked, and its logs pinned; if it was stolen, `logferry rotate` next"
    report(as_json, {"changed": changed, **state}, done if changed else "that key is blocked already")


@node_command
@key_argument
def unblock(node: Node, key: str, as_json: bool) -> None:
    """Undo `block`. All that the key has signed meanwhile counts again."""
    changed, state = node.unblock(key), node.access()
    done = "unblocked" if changed else "this node had not blocked that key"
    report(as_json, {"changed": changed, **state}, done)


@node_command
@click.option(
    "--grace-days", type=float, metavar="DAYS", help="How long devices have to come for it. [default: 30]"
)
@click.option("--end-grace", is_flag=True, help="Make no new secret, but refuse the old ones from now on.")
def rotate(node: Node, grace_days: float | None, end_grace: bool, as_json: bool) -> None:
    """Change the network's secret. Trusted devices get the new one when they next link."""
    if end_grace and grace_days is not None:
        raise UsageError("--end-grace takes no --grace-days")
    if end_grace:
        node.end_grace()
    elif grace_days is None:
        node.rotate()
    else:
        node.rotate(grace_days=grace_days)
    state = node.access()
    report(as_json, state, _secret(state))


@node_command
@shared_argument
@with_option
@click.option("--all-authors", is_flag=True, help="Every author's log of it, and not only this node's.")
def share(node: Node, topic: str, peer: str | None, all_authors: bool, as_json: bool) -> None:
    """Let members read this node's log of a topic. They get it once they follow it."""
    node.share(topic, peer=peer, all_authors=all_authors)
    state = node.access()
    report(as_json, state, "; ".join(_share(each) for each in state["shares"] if each["topic"] == topic))


@node_command
@shared_argument
@with_option
def unshare(node: Node, topic: str, peer: str | None, as_json: bool) -> None:
    """Undo the same `share`. What was sent stays where it is."""
    changed, state = node.unshare(topic, peer=peer), node.access()
    left = [_share(each) for each in state["shares"] if each["topic"] == topic]
    done = "no longer shared so" if changed else "there was no such share"
    report(as_json, {"changed": changed, **state}, "; ".join([done, *left]))


@node_command
@click.argument("key", help="A reader's key, in hex.")
def appoint(node: Node, key: str, as_json: bool) -> None:
    """On the founder: make a node a hub, whose blocks, erasures and receipts count."""
    changed, state = node.appoint(key), node.access()
    done = "appointed; `logferry block` ends that" if changed else "that key is a hub already"
    report(as_json, {"changed": changed, **state}, done)


@node_command
def found(node: Node, as_json: bool) -> None:
    """Make this node the founder of a network that has lost its own, or has none."""
    node.found()
    done = "this node is the founder; a node that knows another needs `logferry join --replace` with a new ticket"
    report(as_json, node.access(), done)


@node_command
def access(node: Node, as_json: bool) -> None:
    """Show who reads, who is allowed and blocked, and the state of a rotation."""
    state = node.access()
    if as_json:
        print_json(state)
        return
    print(*describe_readers(state), _who_may_link(state), _secret(state), sep="\n")
    if allowed := state["allowed"]:
        print()
        print_table(
            ["allowed", "name", "from", "until"], ([cell or "" for cell in row.values()] for row in allowed)
        )
    if blocked := state["blocked"]:
        print()
        print_table(["blocked", "by"], (list(row.values()) for row in blocked))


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


def _who_may_link(state: dict[str, Any]) -> str:
    if state["allowed"] is None:
        return "any holder of a ticket may link, unless it is blocked"
    return (
        f"only joined hubs and {plural(len({row['key'] for row in state['allowed']}), 'listed key')} may link"
    )


def _secret(state: dict[str, Any]) -> str:
    if not state["rotated"]:
        return "the secret has never been changed"
    changed = f"the secret was changed at {state['rotated']}"
    if not state["grace_until"]:
        return f"{changed}; old tickets no longer work"
    keys = plural(len(state["in_grace"]), "key")
    return f"{changed}; {keys} may trade the old one for it until {state['grace_until']}"
