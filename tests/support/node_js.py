"""Installs the JavaScript peers of tests/peers outside the work tree."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from support.needs import lacking, program

PEERS = Path(__file__).parents[1] / "peers"

_INSTALL_SECONDS = 240


def installed(folder: Path) -> Path:
    """A copy of `folder` with its npm dependencies, made once for each version of its content."""
    program("node")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "logferry", "peers")
    cache.mkdir(parents=True, exist_ok=True)
    copy = cache / f"{folder.name}-{_fingerprint(folder)}"
    done = copy / ".installed"
    with open(f"{copy}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test runs may share the cache
        if not done.exists():
            shutil.rmtree(copy, ignore_errors=True)
            for name in _files(folder):  # contents only: the source may be read-only
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / name, copy / name)
            _npm_install(copy)
            done.touch()
    return copy


def _files(folder):
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(name for name in names if "node_modules" not in name.parts)


def _fingerprint(folder):
    contents = [(name.as_posix(), (folder / name).read_bytes()) for name in _files(folder)]
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:16]


def _npm_install(folder):
    command = [program("npm"), "install", "--ignore-scripts", "--no-audit", "--no-fund"]
    try:
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=_INSTALL_SECONDS)
    except subprocess.TimeoutExpired:
        lacking(f"npm install took over {_INSTALL_SECONDS} s in {folder}")
    if result.returncode:
        lacking(f"npm install failed in {folder}: {result.stderr.strip()[-500:]}")
