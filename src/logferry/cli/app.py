"""The list of commands."""

import os
from importlib import import_module
from pathlib import Path

import click

from logferry.cli.options import HOME_VARIABLE, parse_home
from logferry.errors import without_secrets

_COMMANDS = {
    "demo": "demo.demo",
    "init": "home_commands.init",
    "id": "home_commands.print_id",
    "invite": "home_commands.invite",
    "join": "home_commands.join",
    "prepare-image": "home_commands.prepare_image",
    "append": "append.append",
    "collect": "collect.collect",
    "end": "home_commands.end",
    "cat": "cat.cat",
    "follow": "home_commands.follow",
    "unfollow": "home_commands.unfollow",
    "forget": "home_commands.forget",
    "checkpoint": "upkeep_commands.checkpoint",
    "retain": "upkeep_commands.retain",
    "backup": "repair_commands.backup",
    "check": "repair_commands.check",
    "serve": "serve.serve",
    "sync": "link_commands.sync",
    "fetch": "link_commands.fetch",
    "recover": "link_commands.recover",
    "status": "status.status",
    "peers": "status.peers",
    "allow": "access_commands.allow",
    "disallow": "access_commands.disallow",
    "block": "access_commands.block",
    "unblock": "access_commands.unblock",
    "rotate": "access_commands.rotate",
    "share": "reader_commands.share",
    "unshare": "reader_commands.unshare",
    "appoint": "reader_commands.appoint",
    "found": "reader_commands.found",
    "access": "access_commands.access",
    "publish": "ssb_commands.publish",
    "pub": "ssb_commands.pub",
    "bundle": "carry_commands.bundle",
    "import": "carry_commands.import_file",
    "prove": "carry_commands.prove",
    "verify": "carry_commands.verify",
    "export": "home_commands.export",
    "audit": "spark_commands.audit",
    "sql": "spark_commands.sql",
    "evidence": "spark_commands.evidence",
    "compact": "spark_commands.compact",
    "simulate": "simulate.simulate",
}

# Each heading stands above the command named, and runs to the next.
_HEADINGS = {
    "demo": "Getting started",
    "append": "Logs",
    "checkpoint": "Upkeep",
    "serve": "Links",
    "allow": "Access",
    "publish": "Scuttlebutt",
    "bundle": "Files and proofs",
    "export": "The lake",
    "simulate": "Planning",
}


def _complete_paths(command: click.Command) -> None:
    """click offers file names only for its own path type, which ours are not."""
    for param in command.params:
        if getattr(param.type, "func", None) in (Path, parse_home):
            param.type.shell_complete = click.Path().shell_complete  # type: ignore[method-assign]


class _Commands(click.Group):
    """Imports only the command that is run, since a device may start one every few seconds."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, name = _COMMANDS[cmd_name].split(".")
        command: click.Command = getattr(import_module(f"logferry.cli.{module}"), name)
        command.name = cmd_name
        _complete_paths(command)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:  # click would suggest only commands that were added to it
            raise click.NoSuchCommand(error.command_name, possibilities=_COMMANDS, ctx=ctx) from None

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            raise click.UsageError(without_secrets(error.format_message()), error.ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: list[tuple[str, list[tuple[str, str]]]] = []
        for name in _COMMANDS:
            if name in _HEADINGS:
                sections.append((_HEADINGS[name], []))
            if command := self.get_command(ctx, name):
                sections[-1][1].append((name, command.get_short_help_str(limit=200)))
        for heading, rows in sections:
            with formatter.section(heading):
                formatter.write_dl(rows)


@click.group(
    cls=_Commands, context_settings={"max_content_width": 110, "help_option_names": ["-h", "--help"]}
)
@click.option("--home", type=parse_home, metavar="DIR", help="The node's home. [default: ~/.logferry]")
@click.version_option(package_name="logferry", message="logferry %(version)s")
def app(home: Path | None) -> None:
    """Carry signed, append-only logs from unreliable devices into Spark, and prove what arrived.

    Exit codes: 0 done; 1 findings, refused input or an incomplete sync; 2 wrong usage.
    """
    if home:
        os.environ[HOME_VARIABLE] = str(home)
