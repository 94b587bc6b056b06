"""The list of commands."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from logferry.cli import (
    access_commands,
    append,
    carry_commands,
    cat,
    demo,
    home_commands,
    link_commands,
    simulate,
    spark_commands,
    ssb_commands,
    status,
    upkeep_commands,
)
from logferry.cli.options import HOME_VARIABLE, parse_home

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"logferry {version('logferry')}")
        raise typer.Exit


@app.callback()
def logferry(
    home: Annotated[
        Path | None,
        typer.Option(parser=parse_home, metavar="DIR", help="The node's home. [default: ~/.logferry]"),
    ] = None,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Carry signed, append-only logs from unreliable devices into Spark, and prove what arrived.

    Exit codes: 0 done; 1 findings, refused input or an incomplete sync; 2 wrong usage.
    """
    if home:
        os.environ[HOME_VARIABLE] = str(home)


_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.demo,
    "init": home_commands.init,
    "id": home_commands.print_id,
    "invite": home_commands.invite,
    "append": append.append,
    "end": home_commands.end,
    "cat": cat.cat,
    "follow": home_commands.follow,
    "unfollow": home_commands.unfollow,
    "forget": home_commands.forget,
    "checkpoint": upkeep_commands.checkpoint,
    "retain": upkeep_commands.retain,
    "serve": link_commands.serve,
    "sync": link_commands.sync,
    "fetch": link_commands.fetch,
    "recover": link_commands.recover,
    "status": status.status,
    "peers": status.peers,
    "allow": access_commands.allow,
    "disallow": access_commands.disallow,
    "block": access_commands.block,
    "unblock": access_commands.unblock,
    "rotate": access_commands.rotate,
    "access": access_commands.access,
    "publish": ssb_commands.publish,
    "pub": ssb_commands.pub,
    "bundle": carry_commands.bundle,
    "import": carry_commands.import_file,
    "prove": carry_commands.prove,
    "verify": carry_commands.verify,
    "export": home_commands.export,
    "audit": spark_commands.audit,
    "sql": spark_commands.sql,
    "compact": spark_commands.compact,
    "simulate": simulate.simulate,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(_command)
