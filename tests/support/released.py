"""Release 0.1.0 itself, out of this repository's history."""

import os
import subprocess

from support.commands import Cli
from support.needs import PROJECT, lacking, program

COMMIT = "c2584229efe64d082300412fdeb0e9e21cf9efe9"


def unpack(folder):
    done = subprocess.run([program("git"), "-C", PROJECT, "archive", COMMIT, "src"], capture_output=True)
    if done.returncode:
        lacking("this clone's history does not reach release 0.1.0")
    subprocess.run(["tar", "-x", "-C", folder], input=done.stdout, check=True)
    return os.environ | {"PYTHONPATH": str(folder / "src")}


class OldCli(Cli):
    def __init__(self, home, environment):
        super().__init__(home)
        self._environment = environment

    def __call__(self, *arguments, **options):
        return super().__call__(*arguments, env=self._environment, **options)

    def start(self, *arguments, **options):
        return super().start(*arguments, env=self._environment, **options)
