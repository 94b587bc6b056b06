"""A persistent MQTT session, whose messages are acknowledged only once they are on disk."""

import os
import threading
import time
from datetime import UTC, datetime
from hashlib import blake2b
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import orjson

from logferry.errors import SetupError, UsageError
from logferry.records.jsonl import made_finite
from logferry.records.options import Options
from logferry.sources.decoder import CHUNK_BYTES
from logferry.sources.sinks import StreamSink, reject

PASSWORD, PASSWORD_FILE, CA_FILE = (
    f"LOGFERRY_MQTT_{name}" for name in ("PASSWORD", "PASSWORD_FILE", "CA_FILE")
)
QUIET_SECONDS = 1.0  # after which `--once` takes the broker to have no more
MAX_PAUSE_SECONDS = 30.0

_MAX_GROUP = 1000  # messages in one commit


def is_mqtt(source: str) -> bool:
    return source.startswith(("mqtt://", "mqtts://"))


class Mqtt:
    def __init__(self, source: str, owner: bytes, options: Options, sink: StreamSink) -> None:
        """`owner` is what sets this session apart from other stations' and topics'."""
        try:
            from paho.mqtt import client, enums
        except ImportError:
            raise SetupError("MQTT needs the `mqtt` extra: pip install 'logferry[mqtt]'") from None
        try:
            parts = urlsplit(source, allow_fragments=False)
            self._place = parts.hostname or "", parts.port or (8883 if parts.scheme == "mqtts" else 1883)
        except ValueError:
            raise UsageError("an MQTT source is mqtt://[USER@]HOST[:PORT]/FILTER") from None
        if parts.password is not None:
            raise UsageError(
                f"every user can read a command's arguments; give the password in {PASSWORD_FILE}"
            )
        self._filter = source.split("/", 3)[3] if source.count("/") > 2 else ""
        if not (self._filter and self._place[0]) or options.format not in (None, "jsonl", "lines"):
            raise UsageError(
                "an MQTT source is mqtt://[USER@]HOST[:PORT]/FILTER, in the format jsonl or lines"
            )
        self._name, self._sink, self._is_text = source, sink, options.format == "lines"
        session = blake2b(owner + source.encode(), digest_size=10).hexdigest()
        self._client = client.Client(
            enums.CallbackAPIVersion.VERSION2, f"lf{session}", clean_session=False, manual_ack=True
        )
        if parts.username:
            self._client.username_pw_set(unquote(parts.username), _password())
        if parts.scheme == "mqtts":
            try:
                self._client.tls_set(os.environ.get(CA_FILE))
            except OSError:
                raise UsageError(f"the file that {CA_FILE} names cannot be read as a certificate") from None
        self._client.on_connect, self._client.on_subscribe = self._connected, self._subscribed
        self._client.on_message = lambda _client, _data, message: self._arrived.append(message)
        self._arrived: list[Any] = []
        self._key = f"mqtt {session} "
        self._last = sink.remembered(self._key)
        self._is_ready, self._refusal = False, ""

    def run(self, stop: threading.Event, once: bool) -> None:
        pause = 0.25
        while not stop.is_set():
            self._is_ready, self._refusal, self._arrived = False, "", []
            try:
                self._client.connect(*self._place)
                if self._listen(stop, once):
                    self._client.disconnect()
                    return
                cause = self._refusal or "the connection broke"
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", None) or str(error)
            self._sink.complain(f"{self._name}: {cause}")
            if once:
                return
            stop.wait(pause := 0.25 if self._is_ready else min(2 * pause, MAX_PAUSE_SECONDS))

    def _listen(self, stop: threading.Event, once: bool) -> bool:
        """False if the connection has broken."""
        heard = time.monotonic()
        while not (stop.is_set() or (once and self._is_ready and time.monotonic() - heard > QUIET_SECONDS)):
            if self._client.loop(0.2) or self._refusal:
                return False
            count = 0
            while count < len(self._arrived) < _MAX_GROUP:  # all that waits shares one commit
                count = len(self._arrived)
                if self._client.loop(0):
                    return False
            if self._arrived or not self._is_ready:
                heard = time.monotonic()
                self._store()
        return True

    def _connected(self, client: Any, _data: None, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._refusal = f"the broker refuses: {reason}"
        else:
            client.subscribe(self._filter, qos=1)

    def _subscribed(self, _client: Any, _data: None, _id: int, reasons: Any, _properties: Any) -> None:
        self._is_ready = not reasons[0].is_failure
        self._refusal = "" if self._is_ready else "the broker refuses that filter"

    def _store(self) -> None:
        arrived, self._arrived = self._arrived, []
        records, rejects, changes = list[bytes](), list[bytes](), dict[str, bytes]()
        for message in arrived:
            # A broker sends each topic's retained message at every subscription. It is new only if we missed it.
            name, digest = self._key + message.topic, blake2b(message.payload, digest_size=12).digest()
            if not (message.retain and changes.get(name, self._last.get(name)) == digest):
                changes[name] = digest
                try:
                    records.append(self._record(message.topic, message.payload))
                except ValueError as error:
                    pieces = range(0, max(1, len(message.payload)), CHUNK_BYTES)
                    source = f"{self._name.removesuffix(self._filter)}{message.topic}"
                    rejects += [
                        reject(source, str(error), message.payload[at : at + CHUNK_BYTES]) for at in pieces
                    ]
        self._sink.spool(records, rejects, changes)
        self._last |= changes
        for message in arrived:
            self._client.ack(message.mid, message.qos)

    def _record(self, topic: str, payload: bytes) -> bytes:
        """An object keeps its fields as they were written. Anything else becomes `value`. Raises `ValueError`."""
        if len(payload) > CHUNK_BYTES:
            raise ValueError(f"it is part of a message of over {CHUNK_BYTES >> 20} MiB")
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        start = orjson.dumps({"mqtt_topic": topic, "mqtt_time": now})[:-1]
        try:
            said = payload.rstrip(b"\0").decode("utf-8-sig")  # firmware in C may send a string's end too
            value = said if self._is_text else orjson.loads(payload := made_finite(said).encode())
        except ValueError:
            raise ValueError(
                "it is not UTF-8" if self._is_text else "it is not JSON; --format lines takes text"
            ) from None
        text = orjson.dumps(value) if self._is_text else payload.translate(None, b"\r\n").strip()
        if isinstance(value, dict) and value and not {"mqtt_topic", "mqtt_time"} & value.keys():
            return start + b"," + text[1:]
        return start + b',"value":' + text + b"}"


def _password() -> str | None:
    if not (path := os.environ.get(PASSWORD_FILE)):
        return os.environ.get(PASSWORD)
    try:
        return Path(path).read_text().rstrip("\r\n")
    except (OSError, ValueError):
        raise UsageError(f"the file that {PASSWORD_FILE} names cannot be read as text") from None
