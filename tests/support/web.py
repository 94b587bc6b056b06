"""A hub's home with a history, and clients of its status page."""

import csv
import html
import http.client
import os
import re
import time
from contextlib import closing, contextmanager

import pytest
from prometheus_client.parser import text_string_to_metric_families

from logferry.formats.statements import Checkpoint, Head
from logferry.node.web import site, watch
from logferry.replica.author import Author
from logferry.replica.statements import heads_of, sign

from support.logs import key_of
from support.needs import program

HOUR, DAY = 3600, 86400


@pytest.fixture
def always_fresh(monkeypatch):
    monkeypatch.setattr(watch, "FRESH_SECONDS", 0)
    monkeypatch.setattr(watch, "_REST", 0)
    monkeypatch.setattr(site, "_REST", 0)


def hex_of(name):
    return key_of(name).public.hex()


def heard(store, name, entries, *, ago=0, topics=("readings",), lost=0, named=(), clock=0):
    """A device synced, and signed a checkpoint. The last `lost` entries of each topic never came,
    nor did the one entry of each topic that is only `named`. Its `clock` is so many seconds ahead.
    """
    key, then = key_of(name), time.time() - ago
    for topic in topics:
        Author(store, key, topic, then).extend([b"{}"] * (entries - lost))
    heads = tuple(head._replace(seq=head.seq + lost) for head in heads_of(store, key.public))
    heads += tuple(Head("bamboo", number, topic, 1, bytes(64)) for number, topic in enumerate(named))
    sign(store, key, Checkpoint(round((then + clock) * 1e6), heads), then)
    store.peers.record(key.public, [], round(then * 1e6))


def write_roster(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("key", "name", "from", "until"), *((*row, "", "")[:4] for row in rows)])
    return path


def get(address, path="/", method="GET", **headers):
    """The response, with its `text`."""
    with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        response.text = response.read().decode()
    return response


def metrics(address):
    """As Prometheus's parser reads them: by name without `logferry_`, and then by the values of any labels."""
    response = get(address, "/metrics")
    assert response.status == 200, response.text
    found = {}
    for family in text_string_to_metric_families(response.text):
        for name, labels, value, *_ in family.samples:
            key = name.removeprefix("logferry_")
            found[(key, *labels.values()) if labels else key] = value
    return found


def shown(address, css_class, path="/"):
    """The text of each element of this class."""
    found = re.findall(
        rf'<(\w+) class="[^"]*\b{css_class}\b[^"]*"[^>]*>(.*?)</\1>', get(address, path).text, re.S
    )
    return [_text_of(markup) for _, markup in found]


def headline(address):
    """Its tone, which is "ok" for green, and its text with the lines below it."""
    tone, markup = re.search(r'class="card verdict (\w+)">(.*?)</section>', get(address).text, re.S).groups()
    return tone, _text_of(markup)


def _text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def states(address):
    return {key[1]: count for key, count in metrics(address).items() if key[0] == "devices" and count}


@contextmanager
def chromium(profile):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
        --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server""".split()  # noqa: SIM905
    flags += [f"--user-data-dir={profile}", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    for flag in flags + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as browser:
        yield browser


def emulate(browser, width, scheme="light"):
    screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
