"""Processes, ports and a scratch folder, all of which end with the benchmark that asked for them."""

import http.client
import os
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

HERE = Path(__file__).resolve().parent
PROXY_CORE, LOAD_CORE, BOTH_CORES = "0", "1", "0,1"

Process = subprocess.Popen[bytes]


class BenchError(Exception):
    """Something did not work, so that a figure would mean nothing."""


class Machine(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="sitewarden-bench-")))

    def spawn(self, cores: str, log: Path, *command: str | Path) -> Process:
        with log.open("ab") as output:
            process = subprocess.Popen(["taskset", "-c", cores, *command], cwd=log.parent, stdout=output, stderr=output)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def serve(self, cores: str, port: int, *command: str | Path) -> Process:
        log = self.folder / f"{port}.log"
        process = self.spawn(cores, log, *command)
        wait_until(lambda: is_listening(port) or process.poll() is not None, f"{command[0]} to listen")
        if process.poll() is not None:
            raise BenchError(log.read_text())
        return process


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


def fetch(url: str, body: str | None = None, headers: Mapping[str, str] | None = None, ca: Path | None = None) -> Reply:
    """One GET, or a POST if there is a body. Follows no redirect and uses no proxy."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    if ca:
        connection = http.client.HTTPSConnection(
            parts.netloc, timeout=60, context=ssl.create_default_context(cafile=ca)
        )
    with closing(connection):
        target = f"{parts.path}?{parts.query}".rstrip("?")
        connection.request("POST" if body else "GET", target, body.encode() if body else None, headers or {})
        reply = connection.getresponse()
        return Reply(reply.status, reply.headers, reply.read())


def output_of(*command: str | Path, stdin: bytes = b"") -> bytes:
    done = subprocess.run(command, input=stdin, capture_output=True, check=False, timeout=300)
    if done.returncode:
        raise BenchError(f"{command[0]} failed: {done.stderr.decode()}")
    return done.stdout


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition: Callable[[], bool], what: str, pause: float = 0.002) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting for {what}")
        time.sleep(pause)


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def cpu_seconds(process: Process) -> float:
    """User and kernel time of all threads, from the clock that clock_getcpuclockid(3) would name."""
    return time.clock_gettime(~process.pid << 3 | 2)


def resident_mb(process: Process) -> float:
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6
