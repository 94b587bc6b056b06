"""The `logferry` command itself, which finds the others in `catalog.py`."""

import os
from importlib import import_module
from pathlib import Path

import click

from logferry.cli.catalog import COMMANDS, GROUPS
from logferry.cli.options import HOME_VARIABLE, parse_home
from logferry.errors import without_secrets


def _complete_paths(command: click.Command) -> None:
    """click offers file names only for its own path type, which ours are not."""
    for param in command.params:
        if getattr(param.type, "func", None) in (Path, parse_home):
            param.type.shell_complete = click.Path().shell_complete  # type: ignore[method-assign]


class _Commands(click.Group):
    """Imports only the command that is run, since a device may start one every few seconds."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, name = COMMANDS[cmd_name].code.split(".")
        command: click.Command = getattr(import_module(f"logferry.cli.{module}"), name)
        command.name = cmd_name
        command.epilog = f"\b\nExample:\n  logferry {cmd_name} {COMMANDS[cmd_name].example}"
        _complete_paths(command)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:  # click would suggest only commands that were added to it
            raise click.NoSuchCommand(error.command_name, possibilities=COMMANDS, ctx=ctx) from None

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            raise click.UsageError(without_secrets(error.format_message()), error.ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in GROUPS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            with formatter.section(heading):
                formatter.write_dl(
                    [(str(each.name), each.get_short_help_str(limit=200)) for each in commands]
                )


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
