"""The product as users get it: installed outside the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import venv

from support.needs import PROJECT, lacking, program


def pip(*arguments):
    done = subprocess.run([sys.executable, "-m", "pip", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        lacking(f"pip failed, perhaps for want of a network: {done.stderr[-500:]}")


def environment(folder, *requirement):
    venv.create(folder)
    pip("--python", folder / "bin" / "python", "install", "--quiet", "--no-compile", *requirement)
    return folder / "bin"


def test_a_device_installed_from_git_needs_neither_java_nor_pyarrow(home, tmp_path):
    program("git")
    if not (PROJECT / ".git").exists():
        lacking("this is not a git checkout")
    programs = environment(tmp_path / "venv", f"git+{PROJECT.as_uri()}")

    def device(*arguments, **options):
        command = [programs / "logferry", *arguments, "--home", tmp_path / "device"]
        return subprocess.run(command, env={"PATH": str(programs)}, capture_output=True, text=True, **options)

    assert not list((tmp_path / "venv").glob("lib/*/site-packages/py[as][rp]*"))
    with home("hub", follow="readings").serving() as server:
        device("init", "--join", server.ticket, check=True)
        device("append", "readings", input='{"celsius": 21.5}\n', check=True)
        assert json.loads(device("sync", "--json", check=True).stdout)["sent"] == 1
    for extra, *command in [
        ("lake", "export", tmp_path / "lake"),
        ("spark", "audit", tmp_path / "lake"),
        ("http", "serve", "--listen", ":0", "--http", ":0"),
    ]:
        refused = device(*command)
        assert (
            refused.returncode == 1 and f"[{extra}]" in refused.stderr and "Traceback" not in refused.stderr
        )


def test_the_demo_runs_from_a_wheel(tmp_path):
    program("java")
    pip("wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, PROJECT)
    programs = environment(tmp_path / "venv", "--no-deps", *tmp_path.glob("*.whl"))
    # Spark is 400 MB, so borrow ours. A path file does not follow the path files in the folder that it names.
    [packages] = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PYSPARK"))}
    options = {"cwd": tmp_path, "env": clean, "text": True}
    where = subprocess.check_output(
        [programs / "python", "-c", "import logferry as l; print(l.__file__)"], **options
    )
    assert where.startswith(str(packages))
    shown = subprocess.check_output([programs / "logferry", "demo"], **options)
    assert "holds 12 sealed envelopes, and can read 0 readings" in shown
    assert "verified 2,160 entries, with 0 findings" in shown
    assert "harbour  720       11.0" in shown
    assert "caught: damaged, entry 100" in shown
    assert "serves 2,159 rows" in shown
