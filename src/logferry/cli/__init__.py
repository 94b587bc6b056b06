"""The `logferry` command."""

import atexit
import gc
import logging
import os
import sys

from logferry.cli.output import warn
from logferry.errors import LogferryError, UsageError


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for line in self.format(record).split("\n") if record.exc_info else [record.getMessage()]:
            warn(line)


def main() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # whoever started us has closed it
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    gc.set_threshold(20_000)  # the default spends a tenth of a short command on what it has just imported
    atexit.register(gc.freeze)  # and as much again on its way out
    from logferry.cli.app import app

    logging.getLogger("logferry").addHandler(_Warnings())
    try:
        app(prog_name="logferry")
    except LogferryError as error:
        warn(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        warn(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(1)
