"""Programs that a test talks to line by line."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, Popen

from rig.process import Command


@contextmanager
def piped(command: Command, stderr: int | None = None, cwd: Path | None = None) -> Iterator[Popen[str]]:
    with Popen(command, text=True, stdin=PIPE, stdout=PIPE, stderr=stderr, cwd=cwd) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def watchdog(process: Popen[str], seconds: float) -> Iterator[None]:
    """Kills the process if the block takes too long, which ends a read from its pipe."""
    timer = threading.Timer(seconds, process.kill)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
