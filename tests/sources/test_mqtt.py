"""`collect` against a real Mosquitto."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from logferry import UsageError

from support.broker import Broker, certified
from support.commands import eventually
from support.needs import program
from support.stations import data_of, rejects_of


def test_a_session_keeps_what_comes_between_runs_and_a_retained_message_counts_once(node, tmp_path):
    with Broker(tmp_path) as broker:
        broker.publish("site/level", "7.5", retain=True)
        source = broker.source("site/#")
        assert node.collect("readings", source, once=True).appended == 1
        broker.publish("site/pump", "online", *(f'{{"n": {n}}}' for n in range(98)))
        broker.publish("site/pump", '{"n": 98, "t": NaN}', '\ufeff{"n": 99}\0')
        result = node.collect("readings", source, once=True)
    first, *others = data_of(node)
    assert (result.appended, result.rejected, first["mqtt_topic"], first["value"]) == (
        100,
        1,
        "site/level",
        7.5,
    )
    assert [(each["mqtt_topic"], each["n"]) for each in others] == [("site/pump", n) for n in range(100)]
    assert others[98]["t"] is None
    assert first["mqtt_time"] < others[0]["mqtt_time"] and node.status()["entries"] == 3
    assert [(each["source"], each["line"]) for each in rejects_of(node)] == [
        (broker.source("site/pump"), "online")
    ]


def test_it_acknowledges_before_a_batch_closes_and_reconnects_by_itself(node, tmp_path):
    def spooled():
        with node._home.reading() as store:
            return store.connection.execute("SELECT count(*) FROM spool").fetchone()[0]

    broker, stop = Broker(tmp_path), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            with broker:
                broker.publish("a", 0, retain=True)
                running = pool.submit(node.collect, "readings", broker.source("a"), every=3600, stop=stop)
                eventually(spooled)
                broker.publish("a", *range(1, 60))  # a broker lets only 20 go unacknowledged
                eventually(lambda: spooled() == 60)
            with broker:
                broker.publish("a", "60")
                eventually(lambda: spooled() > 60)
                broker.publish("a", "61")
                eventually(lambda: spooled() > 61)
        finally:
            stop.set()
    assert running.result().rejected == 0 and node.status()["entries"] == 1
    values = [each["value"] for each in data_of(node)]
    assert values[:60] == list(range(60)) and 60 in values


def test_a_password_comes_from_a_file_over_tls_and_is_never_shown(node, tmp_path, monkeypatch, caplog):
    (key, certificate), users = certified(tmp_path), tmp_path / "users"
    subprocess.run([program("mosquitto_passwd"), "-b", "-c", users, "pi", "hunter2"], check=True)
    with Broker(tmp_path, f"keyfile {key}", f"certfile {certificate}", f"password_file {users}") as broker:
        login = {"auth": {"username": "pi", "password": "hunter2"}, "tls": {"ca_certs": str(certificate)}}
        broker.publish("a", "1", retain=True, **login)
        source = broker.source("a", "mqtts", "pi@")
        assert "certificate" in node.collect("readings", source, once=True).problems[0]
        monkeypatch.setenv("LOGFERRY_MQTT_CA_FILE", str(certificate))
        monkeypatch.setenv("LOGFERRY_MQTT_PASSWORD", "hunter1")
        assert "the broker refuses" in node.collect("readings", source, once=True).problems[0]
        (tmp_path / "password").write_text("hunter2\n")
        monkeypatch.setenv("LOGFERRY_MQTT_PASSWORD_FILE", str(tmp_path / "password"))
        assert node.collect("readings", source, once=True).appended == 1
        with pytest.raises(UsageError) as refusal:
            node.collect("readings", broker.source("a", "mqtts", "pi:hunter2@"), once=True)
    assert "hunter" not in caplog.text + str(refusal.value)
