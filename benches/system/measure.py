"""Measures CPU per call, time and memory."""

import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from client import Call
from rig.errors import RigError
from rig.process import Server

MIN_REPLIES = 8  # for each connection


@dataclass(frozen=True)
class Options:
    rounds: int
    seconds: int
    only: str | None
    perf: Path | None
    catalogs: Path | None
    texts: Path | None

    def wants(self, name: str) -> bool:
        return self.only in (None, name)


class Load(NamedTuple):
    proxy: Server
    call: Call


def microseconds_per_call(loads: Mapping[str, Load], options: Options) -> dict[str, float]:
    """The proxy's CPU time per good reply and site. Loads take turns, so that drift touches all alike."""
    sizes = {name: load.call.once() for name, load in loads.items()}
    samples: dict[str, list[float]] = {name: [] for name in loads}
    for _ in range(options.rounds):
        for name, load in loads.items():
            with profiled(load.proxy, options.perf if name == options.only else None):
                samples[name].append(sample(name, load, sizes[name], options.seconds))
    return {name: statistics.median(values) for name, values in samples.items()}


def sample(name: str, load: Load, size: int, seconds: int) -> float:
    """Calls in flight at the end cost CPU but are not counted, so a round with few replies is made again, longer."""
    for length in (seconds, 3 * seconds, 15 * seconds):
        before = cpu_seconds(load.proxy)
        good = load.call.repeat(size, length).good
        if good >= MIN_REPLIES * load.call.connections:
            return (cpu_seconds(load.proxy) - before) * 1e6 / good / load.call.sites
    raise RigError(f"{name}: only {good} replies in {length} s")


@contextmanager
def profiled(server: Server, output: Path | None) -> Iterator[None]:
    if not output:
        yield
        return
    with subprocess.Popen(["perf", "record", "-q", "-g", "-o", output, "-p", str(server.child.pid)]) as perf:
        try:
            yield
        finally:
            perf.send_signal(signal.SIGINT)


def cpu_seconds(server: Server) -> float:
    """User and kernel time of all threads, from the clock that clock_getcpuclockid(3) would name."""
    return time.clock_gettime(~server.child.pid << 3 | 2)


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def resident_mb(server: Server) -> float:
    return server.memory() / 1e6


def reset_peak(server: Server) -> None:
    """See `clear_refs` in proc(5)."""
    Path(f"/proc/{server.child.pid}/clear_refs").write_text("5")


def peak_mb(server: Server) -> float:
    return server.memory("VmHWM") / 1e6
