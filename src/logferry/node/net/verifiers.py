"""Processes that check signatures for a busy node.

libsodium needs no GIL, but a thread must get it back after each signature, and that wait leaves cores idle.
"""

import logging
import marshal
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from logferry.formats.keys import Claim, are_signed
from logferry.node.net import verifier

MAX_PROCESSES = 4  # the rest of the work keeps no more than these busy
WARM_UP = 2000  # signatures; a node that checks fewer would not win back a process's start
ANSWER_SECONDS = 30.0
_MIN_BATCH = 16

logger = logging.getLogger("logferry")


class Verifiers:
    """Any thread may call `are_signed`. What no process can take is checked on that thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Process] = []
        self._checked = 0
        cores = os.cpu_count() or 1
        # In a frozen or embedding program, the executable is that program.
        is_python = Path(sys.executable or "").name.startswith("python") and not hasattr(sys, "frozen")
        self._unstarted = min(cores, MAX_PROCESSES) if cores > 1 and is_python else 0

    def are_signed(self, claims: Sequence[Claim]) -> Sequence[bool]:
        process = None
        try:
            if len(claims) >= _MIN_BATCH and (process := self._take(len(claims))):
                answers = process.ask(claims)
                self._idle.append(process)
                return answers
        except OSError as error:
            logger.warning(
                "a process that checks signatures has failed, so a thread does its work: %s", error
            )
            if process:
                process.end()
        return are_signed(claims)

    def close(self) -> None:
        """Once no thread is asking."""
        while self._idle:
            self._idle.pop().end()

    def _take(self, count: int) -> "_Process | None":
        with self._lock:
            self._checked += count
            if self._idle:
                return self._idle.pop()
            if not self._unstarted or self._checked < WARM_UP:
                return None
            self._unstarted -= 1
        return _Process()


class _Process:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", verifier.__name__],  # -P: nothing from the working folder
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the parent, which finishes what it has begun
            )
            self._socket = socket.socket(fileno=ours.detach())
        self._socket.settimeout(ANSWER_SECONDS)
        self._answers = self._socket.makefile("rb")

    def ask(self, claims: Sequence[Claim]) -> list[bool]:
        question = marshal.dumps(list(claims))
        self._socket.sendall(len(question).to_bytes(verifier.LENGTH_BYTES) + question)
        answers = self._answers.read(len(claims))
        if len(answers) != len(claims) or max(answers) > 1:
            raise OSError("it gave no proper answer")
        return [answer == 1 for answer in answers]

    def end(self) -> None:
        self._child.kill()
        self._child.wait()
        self._answers.close()
        self._socket.close()
