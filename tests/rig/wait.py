"""Polling, with a bound that only ends a run which would otherwise hang."""

import time
from collections.abc import Callable
from typing import TypeVar

from rig.errors import RigError

T = TypeVar("T")


def wait_until(poll: Callable[[], T | None], what: str, *, timeout: float = 60, interval: float = 0.1) -> T:
    """Returns the first true value of `poll`. A network error is retried, since a server may still be starting."""
    deadline = time.monotonic() + timeout
    last_error = None
    while time.monotonic() < deadline:
        try:
            if value := poll():
                return value
        except OSError as error:
            last_error = error
        time.sleep(interval)
    raise RigError(f"waited {timeout} s for {what}" + (f": {last_error!r}" if last_error else ""))
