"""The servers of a benchmark: the mock site, nginx, Redis and Sitewarden."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from machine import (
    HERE,
    LOAD_CORE,
    PROXY_CORE,
    BenchError,
    Machine,
    Process,
    fetch,
    free_port,
    is_listening,
    output_of,
    wait_until,
)
from payloads import RESULTS, Json, encode

BINARY = Path(os.environ.get("SITEWARDEN", HERE.parents[1] / "target/release/sitewarden")).resolve()
CALLER_TOKEN = "caller-of-the-benchmark-on-loopback"
OPERATOR_TOKEN = "operator-of-the-benchmark-on-loopback"

ACCOUNTS = f"""
[callers.agent]
tokens = ["{CALLER_TOKEN}"]
sites = ["*"]

[operators.watcher]
tokens = ["{OPERATOR_TOKEN}"]
role = "admin"
sites = ["*"]
"""


def start_site(machine: Machine, more_results: Mapping[str, Json] | None = None) -> str:
    """Returns the mock site's origin."""
    program, folder, port = machine.folder / "mock_site", machine.folder / "results", free_port()
    output_of("rustc", "-O", "--edition=2021", "-o", program, HERE / "mock_site.rs")
    folder.mkdir()
    for name, result in {**RESULTS, **(more_results or {})}.items():
        (folder / name).write_text(encode(result), encoding="utf-8")
    machine.serve(LOAD_CORE, port, program, str(port), folder)
    return f"http://127.0.0.1:{port}"


def start_nginx(machine: Machine, site: str) -> tuple[Process, str]:
    """A blind proxy that keeps its connections, holds bodies in memory and buffers its access log."""
    port, config = free_port(), machine.folder / "nginx.conf"
    template = (HERE / "nginx.conf").read_text()
    config.write_text(template.replace("@PORT@", str(port)).replace("@SITE@", site.removeprefix("http://")))
    process = machine.serve(PROXY_CORE, port, "nginx", "-e", "stderr", "-p", machine.folder, "-c", config)
    return process, f"http://127.0.0.1:{port}"


def start_redis(machine: Machine) -> str:
    """Returns the `[store]` table that uses it."""
    port = free_port()
    machine.serve(LOAD_CORE, port, "redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "")
    return f'[store]\nurl = "redis://127.0.0.1:{port}"\nkey = "{os.urandom(24).hex()}"\n'


def site_id(number: int) -> str:
    return f"shop-{number:04}"


def site_table(number: int, url: str, tag: str = "shops", policy: str = "shop") -> str:
    return f"""
[sites.{site_id(number)}]
tags = ["{tag}"]
policies = ["{policy}"]
max_concurrency = 64

[[sites.{site_id(number)}.upstreams]]
url = "{url}?shop={number}"
auth = {{ user = "agent", password = "{os.urandom(12).hex()}" }}
"""


def site_tables(count: int, site: str) -> str:
    return "".join(site_table(number, f"{site}/mcp") for number in range(count))


class Sitewarden:
    """A running proxy with a folder of its own. `tables` is its configuration, less addresses and accounts."""

    def __init__(self, machine: Machine, tables: str, cores: str = PROXY_CORE) -> None:
        self.machine, self.cores = machine, cores
        self.folder = Path(tempfile.mkdtemp(dir=machine.folder))
        port, self.admin_port = free_port(), free_port()
        self.origin = f"{'https' if '[tls]' in tables else 'http'}://127.0.0.1:{port}"
        self.config = self.folder / "sitewarden.toml"
        self.config.write_text(
            f'listen = "127.0.0.1:{port}"\nadmin_listen = "127.0.0.1:{self.admin_port}"\n'
            f"workers = {len(cores.split(','))}\n{tables}{ACCOUNTS}"
        )
        policies = self.folder / "policies"
        policies.mkdir()
        shutil.copy(HERE / "shop.toml", policies)
        (policies / "masked.toml").write_text('extends = ["shop"]\nmask_replies = true\n')
        self.start()

    def start(self) -> None:
        log = self.folder / "serve.log"
        self.process = self.machine.spawn(self.cores, log, BINARY, "serve", "--config", self.config)

        def is_ready() -> bool:
            if self.process.poll() is not None:
                raise BenchError(log.read_text())
            return is_listening(self.admin_port) and fetch(f"http://127.0.0.1:{self.admin_port}/readyz").status == 200

        wait_until(is_ready, "/readyz")

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait(60)

    def endpoint(self, number: int = 0) -> str:
        return f"{self.origin}/sites/{site_id(number)}/mcp"

    def metric(self, name: str, label: str = "") -> float:
        """The sum of the series that have this label."""
        lines = fetch(f"http://127.0.0.1:{self.admin_port}/metrics").body.decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"sitewarden_{name}") and label in line)

    def policies_that_deny(self, tool: str) -> str:
        """A stand-in for the policy folder that differs in one tool."""
        other = shutil.copytree(self.folder / "policies", self.folder / "other")
        policy = other / "shop.toml"
        policy.write_text(policy.read_text().replace("deny = [", f'deny = ["{tool}", '))
        return other.name

    def command(self, words: str, status: int = 0) -> tuple[float, float]:
        """Runs a command with its output discarded. Returns its seconds and its peak resident MB."""
        # GNU time, because the peak that wait4(2) would give us includes this interpreter's own memory.
        peak = self.folder / "peak"
        command: list[str | Path] = ["time", "-qf%M", "-o", peak, BINARY, "--config", self.config, *words.split()]
        start = time.perf_counter()
        done = subprocess.run(command, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False)
        seconds = time.perf_counter() - start
        if done.returncode != status:
            raise BenchError(f"`{words}` exited with {done.returncode}: {done.stderr.decode()[-500:]}")
        return seconds, int(peak.read_text()) * 1024 / 1e6
