"""The processes under test, each with its files in a temporary folder."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from wire import BROKEN, LOOPBACK, Connection, request, token

MIB = 1 << 20
BUILT = Path(__file__).parents[2] / "target/release/sitewarden"


@contextmanager
def workspace(keep: bool) -> Iterator[Path]:
    """A folder with its own copy of the binary, which a rebuild cannot change in mid-run."""
    folder = Path(tempfile.mkdtemp(prefix="sitewarden-soak-"))
    try:
        shutil.copy(os.environ.get("SITEWARDEN", BUILT), folder / "sitewarden")
        yield folder
    finally:
        if keep:
            print(f"Files are kept in {folder}")
        else:
            shutil.rmtree(folder)


def free_port() -> int:
    """Below the ephemeral range, so that no client takes the port while its server restarts."""
    for port in PORTS:
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port))
            return port
    raise RuntimeError("no port is free")


PORTS = iter(range(20_000 + os.getpid() % 400 * 30, 32_768))


class Process:
    def __init__(self, folder: Path, command: Sequence[str], port: int, probe: bytes, ready: bytes) -> None:
        folder.mkdir()
        self.folder = folder
        self.command = command
        self.readiness = (port, probe, ready)
        self.child: subprocess.Popen[bytes] | None = None
        self.is_up = False
        self.kills = 0

    async def start(self) -> None:
        with (self.folder / "log").open("ab") as log:
            self.child = subprocess.Popen(self.command, cwd=self.folder, stdout=log, stderr=log)
        port, probe, ready = self.readiness
        async with asyncio.timeout(60):
            while not self.is_up:
                if self.child.poll() is not None:
                    raise RuntimeError(f"{self.folder.name} exited: {self.log()}")
                await asyncio.sleep(0.05)
                with suppress(*BROKEN):
                    connection = await Connection.open(port)
                    connection.writer.write(probe)
                    self.is_up = (await connection.reader.readline()).startswith(ready)
                    connection.close()

    def log(self) -> str:
        return (self.folder / "log").read_text()[-500:]

    def kill(self) -> None:
        self.is_up = False
        self.kills += 1
        if self.child:
            self.child.kill()
            self.child.wait()


class Store(Process):
    def __init__(self, root: Path) -> None:
        port = free_port()
        options = f"--bind {LOOPBACK} --port {port} --appendonly yes --appendfsync always"
        super().__init__(root / "store", ["redis-server", *options.split()], port, b"PING\r\n", b"+PONG")
        self.config = f'[store]\nurl = "redis://{LOOPBACK}:{port}"\nkey = "{"soak-key" * 5}"\n'


class Node(Process):
    def __init__(self, root: Path, name: str, config: str, policy: str, wrapper: Sequence[str] = ()) -> None:
        self.port, self.admin_port = free_port(), free_port()
        self.binary = str(root / "sitewarden")
        command = [*wrapper, self.binary, "serve"]
        super().__init__(root / name, command, self.admin_port, request("GET", "/readyz", 0, ""), b"HTTP/1.1 200")
        (self.folder / "policies").mkdir()
        self.write("policies/soak.toml", policy)
        self.write(
            "sitewarden.toml",
            f'listen = "{LOOPBACK}:{self.port}"\nadmin_listen = "{LOOPBACK}:{self.admin_port}"\n'
            f'public_url = "http://{LOOPBACK}:8700"\nworkers = 2\n{config}',
        )

    def write(self, name: str, text: str) -> None:
        draft = self.folder.parent / "draft"
        draft.write_text(text)
        draft.replace(self.folder / name)

    def memory(self, field: str = "VmRSS") -> int:
        assert self.child
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024

    async def metric(self, series: str) -> float:
        connection = await Connection.open(self.admin_port)
        head = await connection.send(request("GET", "/metrics", 0, ""))
        lines = (await connection.reader.readexactly(head.length)).decode().splitlines()
        connection.close()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"sitewarden_{series} "))

    async def reload(self, policy: str) -> None:
        series = 'config_reloads_total{result="ok"}'
        before = await self.metric(series)
        self.write("policies/soak.toml", policy)
        async with asyncio.timeout(30):
            while await self.metric(series) == before:
                await asyncio.sleep(0.2)

    async def stop(self) -> int:
        assert self.child
        self.child.terminate()
        return await asyncio.to_thread(self.child.wait, 60)

    async def verify_audit(self) -> int:
        command = await asyncio.create_subprocess_exec(self.binary, "audit", "verify", cwd=self.folder)
        return await command.wait()


def fleet_config(port: int, sites: int, callers: int, timeout: str) -> str:
    site_tables = (
        f'[sites.s{site}]\npolicies = ["soak"]\n[[sites.s{site}.upstreams]]\n'
        f'url = "http://{LOOPBACK}:{port}/s{site}"\ntimeout = "{timeout}"\n'
        for site in range(sites)
    )
    caller_tables = (f'[callers.c{caller}]\ntokens = ["{token(caller)}"]\nsites = ["*"]\n' for caller in range(callers))
    return "".join([*site_tables, *caller_tables])
