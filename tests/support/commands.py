"""The `logferry` command, in processes of its own."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

COMMAND = [sys.executable, "-m", "logferry"]


def run(*arguments, expect=0, **options):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


class Cli:
    """Commands on one home."""

    def __init__(self, home):
        self.home = home

    def __call__(self, *arguments, **options):
        return run(*arguments, "--home", self.home, **options)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    @contextmanager
    def start(self, *arguments, **options):
        command = [*COMMAND, *map(str, arguments), "--home", self.home]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def serving(self, *flags, listen="127.0.0.1:0", **options):
        """Yields the process, with its `ticket` and `address`."""
        with self.start("serve", "--listen", listen, "--json", *flags, **options) as process:
            vars(process).update(json.loads(process.stdout.readline()))
            yield process
