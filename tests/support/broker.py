"""A Mosquitto on loopback, which keeps its sessions across restarts."""

import os
import shutil
import socket
import subprocess
from contextlib import redirect_stderr, redirect_stdout

from paho.mqtt import publish

from support.commands import eventually
from support.needs import lacking, program


def certified(folder):
    """A key, and its certificate for 127.0.0.1."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, capture_output=True, check=True)
    return key, certificate


class Broker:
    def __init__(self, folder, *settings):
        self._program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin") or lacking(
            "no mosquitto"
        )
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        lines = [
            "user root",
            f"listener {self.port} 127.0.0.1",
            "persistence true",
            f"persistence_location {folder}/",
        ]
        self._settings = folder / "mosquitto.conf"
        self._settings.write_text("\n".join([*lines, *(settings or ["allow_anonymous true"])]) + "\n")

    def __enter__(self):
        self.process = subprocess.Popen([self._program, "-c", self._settings], stderr=subprocess.DEVNULL)
        eventually(self._is_up, 20)
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def source(self, filter, scheme="mqtt", user=""):
        return f"{scheme}://{user}127.0.0.1:{self.port}/{filter}"

    def publish(self, topic, *payloads, retain=False, **options):
        messages = [(topic, payload, 1, retain) for payload in payloads]
        with redirect_stdout(None), redirect_stderr(None):  # paho remarks on each disconnection
            publish.multiple(messages, "127.0.0.1", self.port, **options)

    def _is_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
