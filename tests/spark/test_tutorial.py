"""docs/guide/tutorial.md, word for word but for its port."""

import os
import re
import signal
import subprocess
import sys
from contextlib import chdir, suppress
from pathlib import Path

from support.needs import PROJECT
from support.spark import free_ports, spark_environment


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (PROJECT / "docs/guide/tutorial.md").read_text(), re.S)


def test_the_tutorial(spark, tmp_path):
    script = "".join(blocks("sh")).replace("7654", str(free_ports(1)[0]))
    env = spark_environment(tmp_path)
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    with (tmp_path / "printed").open("w+") as printed:
        options = {"cwd": tmp_path, "env": env, "stdout": printed, "stderr": printed, "process_group": 0}
        shell = subprocess.Popen(["bash", "-e", "-o", "pipefail", "-c", script], **options)
        try:
            code = shell.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    output = (tmp_path / "printed").read_text()
    assert code == 0 and blocks("text")[0] in output, output
    with chdir(tmp_path):
        exec(blocks("python")[0], {})
