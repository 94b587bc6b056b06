"""Commands that a device or a hub runs to account for its data, and to make room."""

from logferry.cli.options import DEFAULT_HOME, HomeOption, JsonOption
from logferry.cli.output import plural, report
from logferry.node.node import Node


def checkpoint(home: HomeOption = DEFAULT_HOME, as_json: JsonOption = False) -> None:
    """Sign the time and the heads of this node's logs, so that an audit can tell that nothing is missing."""
    with Node(home, create=False) as node:
        signed = node.checkpoint()
    text = f"checkpoint {signed.seq} names {plural(signed.logs, 'log')} at {signed.time:%Y-%m-%dT%H:%M:%SZ}"
    report(as_json, signed, text)
