"""What the HTTP server refuses, and when it says that its node is unhealthy."""

import socket
from contextlib import ExitStack, suppress

import pytest

from logferry import LakeError, SetupError, UsageError
from logferry.node.home.address import Address
from logferry.node.web import server

from support.web import get, metrics


@pytest.fixture
def address(hub):
    return hub.serve_http("127.0.0.1:0")


def connect(address):
    return socket.create_connection(Address.parse(address), timeout=60)


def test_on_loopback_only_names_that_cannot_be_rebound_are_answered(address):
    for host in ("localhost", "LOCALHOST:9", "127.0.0.1:80", "[::1]:8080", address):
        assert get(address, Host=host).status == 200
    for host in (
        "site.example",
        "localhost.site.example:80",
        "127.0.0.1.site.example",
        "",
        "[",
        "localhost.",
    ):
        assert {get(address, path, Host=host).status for path in ("/", "/metrics", "/healthz")} == {403}


def test_it_only_reads_and_every_answer_has_the_policy(address):
    for method, path, status in [
        ("HEAD", "/", 200),
        ("GET", "/?page=" + "9" * 5000, 200),
        ("GET", "/?page=%C2%B2&q=%ff%00", 200),
        ("GET", "/?device=zz", 404),
        ("GET", "/../key", 404),
        ("GET", "/?" + "a=1&" * 100, 400),
        ("GET", "/?" + "a" * server.MAX_HEAD_BYTES, 431),
        ("POST", "/", 501),
    ]:
        response = get(address, path, method)
        assert response.status == status, path[:30]
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none';")


def test_idle_clients_make_way(address, monkeypatch):
    monkeypatch.setattr(server, "CLIENT_SECONDS", 3600)
    with ExitStack() as stack:
        idlers = [stack.enter_context(connect(address)) for _ in range(server.MAX_CLIENTS + 8)]
        assert get(address, "/healthz").status == 200
        assert [idler.recv(1) for idler in idlers[:9]] == [b""] * 9


def test_a_request_that_drips_in_is_cut_off(address, monkeypatch):
    monkeypatch.setattr(server, "CLIENT_SECONDS", 0.2)
    with connect(address) as client, pytest.raises(ConnectionError):
        client.settimeout(0.02)
        for _ in range(3000):
            client.sendall(b"x")
            with suppress(TimeoutError):
                client.recv(1)


def test_closing_waits_for_no_client(hub, address, monkeypatch):
    monkeypatch.setattr(server, "CLIENT_SECONDS", 3600)
    with connect(address) as idler:
        get(address, "/healthz")
        hub.close()
        assert idler.recv(1) == b""


def test_an_address_that_cannot_be_used(hub, address):
    with pytest.raises(SetupError, match=f"cannot serve HTTP on {address}: address already in use"):
        hub.serve_http(address)
    with pytest.raises(UsageError, match="HOST:PORT"):
        hub.serve_http("8080")


def test_exports_that_keep_failing_are_unhealthy_until_one_works(hub, address, tmp_path, always_fresh):
    lake = tmp_path / "lake"
    lake.write_text("a file is in the way")
    hub.log("readings").append({})
    for status in (200, 200, 503):
        with pytest.raises(LakeError):
            hub.export(lake)
        assert get(address, "/healthz").status == status
    assert str(lake) in get(address, "/healthz").text and "the last 3 exports failed" in get(address).text
    assert (metrics(address)["healthy"], metrics(address)["export_failures_total"]) == (0, 3)
    lake.unlink()
    hub.export(lake)
    assert get(address, "/healthz").status == 200 and metrics(address)["exported_entries_total"] == 1
