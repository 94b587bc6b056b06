"""The `logferry` command.

Start at `catalog.py`, which lists the commands.
"""

import atexit
import gc
import io
import logging
import os
import sys

from logferry.cli.output import TextLog
from logferry.errors import LogferryError, UsageError


def main() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # whoever started us has closed it
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # names and payloads need not fit the locale's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(20_000)  # the default spends a tenth of a short command on what it has just imported
    atexit.register(gc.freeze)  # and as much again on its way out
    from logferry.cli.app import app

    logger = logging.getLogger("logferry")
    logger.addHandler(TextLog())
    try:
        app(prog_name="logferry")
    except LogferryError as error:
        logger.error("%s", error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        logger.error("%s", f"{error.filename}: {error.strerror}" if error.filename else error)
        sys.exit(1)
