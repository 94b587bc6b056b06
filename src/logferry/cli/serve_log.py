"""The log of `serve`, on standard error."""

import json
import logging
import sys
from datetime import UTC, datetime

from logferry.cli.output import TextLog, dispensable
from logferry.node.net.connection import Driver


class _JsonLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "level": record.levelname.lower(),
            "source": record.module if record.name == "logferry" else record.name,
            "message": record.getMessage(),
        }
        for subject in record.args or ():
            if isinstance(subject, Driver):
                fields["address"] = subject.address
                fields |= {"peer": subject.link.peer.hex()} if subject.link.peer else {}
        if record.exc_info:
            fields["traceback"] = logging.Formatter().formatException(record.exc_info)
        with dispensable(sys.stderr, OSError):
            print(json.dumps(fields), file=sys.stderr, flush=True)  # in ASCII, with every control escaped


def start_log(log_format: str, level: str) -> None:
    """What libraries have to say goes the same way."""
    handler = _JsonLog() if log_format == "json" else TextLog()
    handler.setLevel(level.upper())
    logging.getLogger("logferry").handlers.clear()
    logging.getLogger("logferry").setLevel(level.upper())
    logging.getLogger().addHandler(handler)
    logging.captureWarnings(True)
