"""Assertions for the checks."""

from pathlib import Path

from rig.errors import RigError
from rig.process import run


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise RigError(otherwise)


def expect_no_warning(*command: str | Path, stdin: str = "") -> str:
    """Returns the command's output. Several of these tools exit with 0 after a warning."""
    done = run(*command, stdin=stdin.encode())
    expect(not done.stderr.strip(), (done.stdout + done.stderr).decode())
    return done.stdout.decode()
