"""`logferry status` and `logferry peers`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from logferry.cli.access_commands import describe_readers
from logferry.cli.options import node_command, roster_option
from logferry.cli.output import plural, print_json, print_table, printable
from logferry.node.node import Node

_MAX_ROWS = 200
_MAX_PROBLEMS = 10


@node_command
@roster_option
def status(node: Node, roster: Path | None, as_json: bool) -> None:
    """Show logs, forks, and how far each peer is behind."""
    state = node.status(roster=roster)
    if as_json:
        print_json(state)
        return
    print(f"node {state['id']}")
    if state["records"] != state["entries"]:
        print(f"{plural(state['records'], 'record')} in ", end="")
    print(f"{plural(state['entries'], 'entry', 'entries')} in {plural(len(state['logs']), 'log')}")
    print(*describe_readers(state), sep="\n")
    if state["undelivered"]:
        sealed = f"; carriers have taken {state['carried']:,} of them, sealed" if state["carried"] else ""
        print(f"no peer is known to hold {state['undelivered']:,} of this node's own records{sealed}")
    if (envelopes := state["envelopes"])["count"]:
        print(f"it carries {plural(envelopes['count'], 'sealed envelope')}, of {envelopes['size']:,} bytes")
    if state["retention"]:
        print(printable(_retention(state["retention"])))
    if (quotas := state["quotas"]) and quotas["home"]:
        print(f"the home has {quotas['size']:,} bytes, of a quota of {quotas['home']:,}")
    if quotas and quotas["author"]:
        print(
            f"the largest author has {quotas['largest_author']:,} bytes, of a quota of {quotas['author']:,}"
        )
    for fork in state["forks"]:
        name = f" ({printable(fork['name'])})" if fork["name"] else ""
        print(f"FORK by {fork['author']}{name}: {printable(fork['description'])}")
    _section(
        ("FOLLOWS", "AUTHOR", "TAIL", "MAX PAYLOAD"),
        [(_followed(f), f["author"] or "*", f["tail"], f["max_payload"]) for f in state["follows"]],
    )
    _section(
        ("TOPIC", "AUTHOR", "ENTRIES", "NOTE"),
        [(_topic(log), log["author"], log["entries"], _note(log, state)) for log in state["logs"]],
        [log["name"] for log in state["logs"]],
    )
    _section(
        ("PEER", "LAST CONTACT", "BEHIND", "AHEAD", "STALLS"),
        [(p["id"], p["last_contact"], p["behind"], p["ahead"], p["stalls"]) for p in state["peers"]],
        [peer["name"] for peer in state["peers"]],
    )
    _section(
        ("TIME", "PEER", "PROBLEM"),
        [(each["time"], each["peer"][:12], each["cause"]) for each in state["problems"]],
        [each["name"] for each in state["problems"]],
        _MAX_PROBLEMS,
    )


@node_command
def peers(node: Node, as_json: bool) -> None:
    """Show the peers that `serve` knows, and whether each is up."""
    known = node.peers()
    if as_json:
        print_json({"peers": known})
    elif known:
        rows = [
            (peer["id"], peer["state"], peer["address"], peer["last_contact"] or "never") for peer in known
        ]
        print_table(("PEER", "STATE", "ADDRESS", "LAST CONTACT"), rows)
    else:
        print("`serve` has found no peers; `status` shows those that this node has synced with")


def _section(
    header: Sequence[str],
    rows: Sequence[Sequence[object]],
    names: Sequence[str | None] = (),
    most: int = _MAX_ROWS,
) -> None:
    if any(names):
        header, rows = ("NAME", *header), [(name, *row) for name, row in zip(names, rows, strict=True)]
    if rows:
        print()
        print_table(header, rows[:most])
    if len(rows) > most:
        print(f"and {len(rows) - most:,} more; --json lists them all")


def _retention(rule: dict[str, Any]) -> str:
    places = " and ".join(f"{name} {rule[name]}" for name in ("hub", "lake") if rule[name])
    text = f"payloads are dropped once they have reached {places}; the home has {rule['size']:,} bytes"
    side = "OVER" if rule["size"] > rule["max_size"] else "within"
    return f"{text}, {side} its limit of {rule['max_size']:,}" if rule["max_size"] else text


def _followed(follow: dict[str, Any]) -> str:
    return f"(SSB, {plural(follow['hops'], 'hop')})" if "hops" in follow else follow["topic"] or "*"


def _topic(log: dict[str, Any]) -> str:
    if log.get("format") == "ssb":
        return "(SSB feed)"
    if "log_id" in log:  # FOLLOWS has a schema's whole id
        topic = f"{log['topic'][:32]}..." if len(log["topic"]) > 35 else log["topic"]
        return f"{topic} ({log['format']} log {log['log_id']})"
    return f"{log['topic']} (generation {log['generation']})" if log["generation"] else str(log["topic"])


def _note(log: dict[str, Any], state: dict[str, Any]) -> str:
    notes = {
        "own": log["author"] in (state["id"], state["ssb_id"]),
        plural(log["records"], "record"): log["records"] != log["entries"],
        plural(log["rejects"], "rejected line"): log["rejects"],
        f"part of {log['latest']:,}": log["entries"] < log["latest"],
        f"{plural(log['absent_payloads'], 'payload')} absent": log["absent_payloads"],
        f"payloads dropped through {log['dropped_through']:,}": log["dropped_through"],
        "ended": log["ended"],
    }
    return ", ".join(note for note, applies in notes.items() if applies)
