"""Timeouts of a real server on loopback, whose clock the tests advance."""

import select
import socket
from pathlib import Path

import numpy as np
import pytest

from tests.support.servers import ADMIN_KEY, run_server

pytestmark = pytest.mark.slow

HEALTH_REQUEST = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
POST_HEADERS = (
    "POST /v1/recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    "Content-Length: 2\r\nAuthorization: Bearer {key}\r\n\r\n"
)


class Connection:
    def __init__(self, server, clock):
        self.socket = socket.create_connection(("127.0.0.1", server.base_url.port), timeout=30)
        self._server, self._clock = server, clock

    def advance_clock(self, seconds):
        """Advance the server's clock by `seconds`.

        A reply on another connection shows that the server has handled all earlier input.
        """
        self._server.get("/healthz", headers={"Connection": "close"})
        self._clock[0] += seconds
        self._server.get("/healthz", headers={"Connection": "close"})

    def read_status(self):
        reply = b""
        while not reply.endswith(b"}"):
            chunk = self.socket.recv(10_000)
            assert chunk
            reply += chunk
        return int(reply.split()[1])

    def is_closed(self):
        return bool(select.select([self.socket], [], [], 0.05)[0]) and not self.socket.recv(1)


@pytest.fixture(scope="module")
def server_and_clock(model_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("timeouts")
    clock = np.memmap(directory / "clock", np.float64, "w+", shape=1)
    entry = [Path(__file__).parents[1] / "support" / "manual_clock.py", directory / "clock"]
    with run_server(model_directory, directory / "state", entry=entry) as server:
        yield server, clock


@pytest.fixture
def connection(server_and_clock):
    connection = Connection(*server_and_clock)
    with connection.socket:
        yield connection


def assert_closes_after(connection, seconds):
    connection.advance_clock(seconds - 0.5)
    assert not connection.is_closed()
    connection.advance_clock(1)
    assert connection.is_closed()


def test_an_idle_connection_is_kept_for_75_seconds(connection):
    connection.socket.sendall(HEALTH_REQUEST)
    connection.read_status()
    assert_closes_after(connection, 75)


def test_a_connection_that_sends_nothing_is_closed_after_10_seconds(connection):
    assert_closes_after(connection, 10)


@pytest.mark.parametrize("is_reused", [False, True])
@pytest.mark.parametrize("chunks", [(b"GET / HT", b"TP/1.1\r\n"), (b"\r\n", b"\r\n")])
def test_incomplete_headers_time_out_after_10_seconds(connection, is_reused, chunks):
    if is_reused:
        connection.socket.sendall(HEALTH_REQUEST)
        connection.read_status()
    connection.socket.sendall(chunks[0])
    connection.advance_clock(5)
    connection.socket.sendall(chunks[1])
    assert_closes_after(connection, 5)


@pytest.mark.parametrize(("seconds", "expected"), [(9.5, 200), (10.5, 408)])
def test_a_body_may_take_10_seconds_after_slow_headers(connection, seconds, expected):
    connection.advance_clock(9)
    connection.socket.sendall(POST_HEADERS.format(key=ADMIN_KEY).encode())
    connection.advance_clock(seconds)
    connection.socket.sendall(b"{}")
    assert connection.read_status() == expected


@pytest.mark.parametrize(("body", "seconds"), [(b"{", 10), (b"{}", 75)])
def test_the_body_of_a_rejected_request_leaves_a_timeout_running(connection, body, seconds):
    connection.socket.sendall(POST_HEADERS.format(key="wrong").encode())
    assert connection.read_status() == 401
    connection.socket.sendall(body)
    assert_closes_after(connection, seconds)
