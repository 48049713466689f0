"""Ports on loopback."""

import os
import socket
from contextlib import suppress

from rig.errors import RigError

LOOPBACK = "127.0.0.1"

# Below the ephemeral range, so that no client takes a port while its server restarts. The start
# depends on the process id, so that parallel runs seldom try the same ports.
_candidates = iter(range(20_000 + os.getpid() % 400 * 30, 32_768))


def free_port() -> int:
    """Never returns the same port twice."""
    for port in _candidates:
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port))
            return port
    raise RigError("no port is free")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
