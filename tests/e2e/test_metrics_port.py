"""The metrics port needs no token, so no peer may take the server's memory or keep others out."""

import contextlib
import http.client
import re
import socket

import pytest
from caps import capped, capped_server


@pytest.fixture(scope="module")
def watched():
    with capped_server("--metrics-listen=127.0.0.1:0") as server:
        while not (
            found := re.search(r"metrics on .*:(\d+)", line := server.process.stderr.readline())
        ):
            assert line
        server.metrics = "127.0.0.1", int(found[1])
        yield server


def ask(server, method, path):
    with contextlib.closing(http.client.HTTPConnection(*server.metrics, timeout=60)) as connection:
        connection.request(method, path)
        reply = connection.getresponse()
        return reply.status, b"sparsed_serving 1" in reply.read()


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        ("GET", "/metrics", (200, True)),
        ("GET", "/metrics?format=text", (200, True)),
        ("HEAD", "/metrics", (200, False)),
        ("GET", "/metricsx", (404, False)),
        ("POST", "/metrics", (501, False)),
    ],
)
def test_there_is_one_page(watched, method, path, expected):
    assert ask(watched, method, path) == expected


def test_a_request_may_arrive_a_byte_at_a_time(watched):
    with socket.create_connection(watched.metrics, timeout=60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in b"GET /metrics HTTP/1.0\r\n\r\n":
            connection.sendall(bytes([byte]))
        assert b"sparsed_serving 1" in connection.makefile("rb").read()


@pytest.mark.parametrize("piece", [b"a", b"Name: value\r\n"], ids=["one header", "many headers"])
def test_an_endless_request_is_cut_off(watched, piece):
    with capped(watched), socket.create_connection(watched.metrics, timeout=60) as connection:
        connection.sendall(b"GET /metrics HTTP/1.1\r\n")
        with pytest.raises(ConnectionError):
            connection.sendall(piece * ((64 << 20) // len(piece)))
    assert ask(watched, "GET", "/metrics") == (200, True)


def test_silent_peers_do_not_keep_a_scraper_out(watched):
    with contextlib.ExitStack() as stack:
        silent = [
            stack.enter_context(socket.create_connection(watched.metrics, 60)) for _ in range(100)
        ]
        assert ask(watched, "GET", "/metrics") == (200, True)
        assert silent[0].recv(1) == b""
