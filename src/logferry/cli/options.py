"""Options that many commands share."""

from pathlib import Path
from typing import Annotated

import typer

HOME_VARIABLE = "LOGFERRY_HOME"
DEFAULT_HOME = Path("~/.logferry")


def parse_home(text: str) -> Path:
    if text == "":  # as an unset shell variable leaves it; `Path` would make it the current folder
        raise typer.BadParameter("it is empty")
    return Path(text)


HomeOption = Annotated[
    Path,
    typer.Option("--home", envvar=HOME_VARIABLE, parser=parse_home, metavar="DIR", help="The node's home."),
]
UnusedHomeOption = Annotated[Path | None, typer.Option("--home", hidden=True)]  # every command takes --home
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
TopicArgument = Annotated[str, typer.Argument(metavar="TOPIC", help="A name such as 'readings'.")]
AuthorOption = Annotated[
    str | None, typer.Option("--author", metavar="KEY", help="An author's key in hex, or an SSB feed id.")
]
SsbCapOption = Annotated[
    str | None,
    typer.Option("--ssb-cap", metavar="BASE64", help="The SSB network's key. [default: the main network]"),
]
RosterOption = Annotated[
    Path | None,
    typer.Option("--roster", metavar="FILE", help="A CSV file of devices: key, name, from, until."),
]
FromOption = Annotated[int, typer.Option("--from", min=1, metavar="N", help="The first sequence number.")]
ToOption = Annotated[int | None, typer.Option("--to", min=1, metavar="N", help="The last sequence number.")]
