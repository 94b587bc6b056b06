"""Commands that say who may link, and whose entries stand."""

from pathlib import Path
from typing import Any

import click

from logferry.cli.options import home_option, json_option
from logferry.cli.output import plural, print_json, print_table, report
from logferry.cli.reader_commands import describe_readers
from logferry.errors import UsageError
from logferry.node.node import Node

key_argument = click.argument("key", help="A key in hex, or an SSB feed id.")


@click.command()
@click.argument("keys", nargs=-1, metavar="[KEY]...", help="Keys in hex, or SSB feed ids.")
@click.option(
    "--roster", type=Path, metavar="FILE", help="Copy this roster's keys, in place of the last one's."
)
@click.option("--everyone", is_flag=True, help="Drop the list: any holder of a ticket may link again.")
@home_option
@json_option
def allow(keys: tuple[str, ...], roster: Path | None, everyone: bool, home: Path, as_json: bool) -> None:
    """Let only listed keys link to this node."""
    with Node(home, create=False) as node:
        node.allow(*keys, roster=roster, everyone=everyone)
        state = node.access()
    again = "; after editing the roster, run this again" if roster else ""
    report(as_json, state, _who_may_link(state) + again)


@click.command()
@key_argument
@home_option
@json_option
def disallow(key: str, home: Path, as_json: bool) -> None:
    """Take a key off the list. Its entries may still come through others."""
    with Node(home, create=False) as node:
        changed, state = node.disallow(key), node.access()
    text = _who_may_link(state) if changed else "that key was not on the list"
    report(as_json, {"changed": changed, **state}, text)


@click.command()
@key_argument
@home_option
@json_option
def block(key: str, home: Path, as_json: bool) -> None:
    """Cut a key off as a peer and as an author. What is held of its logs stays."""
    with Node(home, create=False) as node:
        changed, state = node.block(key), node.access()
    done = "blocked, and its logs pinned; if it was stolen, `logferry rotate` next"
    report(as_json, {"changed": changed, **state}, done if changed else "that key is blocked already")


@click.command()
@key_argument
@home_option
@json_option
def unblock(key: str, home: Path, as_json: bool) -> None:
    """Undo `block`. All that the key has signed meanwhile counts again."""
    with Node(home, create=False) as node:
        changed, state = node.unblock(key), node.access()
    report(
        as_json,
        {"changed": changed, **state},
        "unblocked" if changed else "this node had not blocked that key",
    )


@click.command()
@click.option(
    "--grace-days", type=float, metavar="DAYS", help="How long devices have to come for it. [default: 30]"
)
@click.option("--end-grace", is_flag=True, help="Make no new secret, but refuse the old ones from now on.")
@home_option
@json_option
def rotate(grace_days: float | None, end_grace: bool, home: Path, as_json: bool) -> None:
    """Change the network's secret. Trusted devices get the new one when they next link."""
    if end_grace and grace_days is not None:
        raise UsageError("--end-grace takes no --grace-days")
    with Node(home, create=False) as node:
        if end_grace:
            node.end_grace()
        elif grace_days is None:
            node.rotate()
        else:
            node.rotate(grace_days=grace_days)
        state = node.access()
    report(as_json, state, _secret(state))


@click.command()
@home_option
@json_option
def access(home: Path, as_json: bool) -> None:
    """Show who reads, who is allowed and blocked, and the state of a rotation."""
    with Node(home, create=False) as node:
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
