"""Programs that serve on loopback, and talking to them."""

import socket
import ssl
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def free_ports(count: int) -> list[int]:
    """All are held at once, so that they differ."""
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def eventually(attempt: Callable[[], T | None], what: str) -> T:
    """Repeats an attempt until it gives something. The bound only ends a test that would otherwise hang."""
    failure = None
    for _ in range(300):
        try:
            if found := attempt():
                return found
        except OSError as error:
            failure = error
        time.sleep(0.1)
    raise AssertionError(f"gave up waiting for {what}") from failure


@contextmanager
def running(command: list[str], log: Path, env: Mapping[str, str] | None = None) -> Iterator[None]:
    with log.open("a") as out, subprocess.Popen(command, cwd=log.parent, env=env, stdout=out, stderr=out) as process:
        try:
            yield
        finally:
            process.terminate()


def connect(port: int, name: str, trust: ssl.SSLContext) -> HTTPConnection:
    """Connects to loopback whatever the name is, and verifies the certificate for that name."""
    connection = HTTPConnection(name, port)
    connection.sock = trust.wrap_socket(socket.create_connection(("127.0.0.1", port), 10), server_hostname=name)
    return connection
