"""The walk through docs/guide/security.md, with a process for each command."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from support.needs import PROJECT


def test_a_stick_a_laptop_and_two_configurations(tmp_path):
    page = (PROJECT / "docs/guide/security.md").read_text()
    lines = [line for block in re.findall(r"```sh\n(.*?)```", page, re.S) for line in block.splitlines()]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    options, printed = {"cwd": tmp_path, "env": env, "text": True}, []
    with ExitStack() as stack:
        for line in filter(None, lines):
            if line.endswith("&"):
                command = ["sh", "-c", f"exec {line.replace(':7654', ':0').rstrip('&')}"]
                hub = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, **options))
                stack.callback(hub.kill)
                assert hub.stdout.readline()
                continue
            done = subprocess.run(["sh", "-c", line], capture_output=True, **options)
            assert done.returncode == ("exits with 1" in line), line + done.stdout + done.stderr
            printed += [done.stdout.replace(" ", "")] if line.startswith("logferry cat") else []
    assert printed == ["", '{"celsius":4.5}\n', '{"every":60}\n', '{"password":"s3cret"}\n']
