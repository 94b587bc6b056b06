"""Background work that cannot fail unnoticed."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

logger = logging.getLogger("logferry")


def start(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """asyncio itself reports a failure only once nothing refers to the task."""
    task = asyncio.create_task(work)
    task.add_done_callback(_report)
    return task


def _report(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and (error := task.exception()):
        logger.error("some of this node's background work has failed; restart it", exc_info=error)
