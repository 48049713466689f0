"""Remote control of an SDK's client, so that each test is written once for all SDKs.

A driver is a program that reads one `[command, params]` a line, and answers `["result", value]` or
`["error", text]`. Before that it may send events, `[kind, value]`: `progress`, or
`elicit` and `authorize`, to which it reads an answer.
"""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pipes import piped, watchdog
from subprocess import Popen
from typing import Any

from launch import HERE
from rig.process import Command

COMMANDS: dict[str, Command] = {
    "typescript-1": ["node", HERE / "drivers/typescript.cjs", "1"],
    "typescript-2": ["node", HERE / "drivers/typescript.cjs", "2"],
    "python": [sys.executable, HERE / "drivers/python.py"],
}
TIMEOUT_SECONDS = 30


class ClientError(Exception):
    """The SDK threw."""


class Driver:
    def __init__(self, process: Popen[str]) -> None:
        self.process = process

    def do(self, command: str, params: Any = None, **handlers: Callable[[Any], Any]) -> Any:
        """Runs a command. An event goes to the handler of its name, which must exist."""
        with watchdog(self.process, TIMEOUT_SECONDS):
            self._send([command, params or {}])
            for line in self.process.stdout:
                kind, value = json.loads(line)
                if kind == "result":
                    return value
                if kind == "error":
                    raise ClientError(value)
                if (answer := handlers[kind](value)) is not None:
                    self._send(answer)
            raise RuntimeError(f"the client died or hung in {command}")

    def call(self, tool: str, arguments: dict[str, Any], **handlers: Callable[[Any], Any]) -> Any:
        return self.do("tools/call", {"name": tool, "arguments": arguments}, **handlers)

    def _send(self, message: Any) -> None:
        print(json.dumps(message), file=self.process.stdin, flush=True)


@contextmanager
def start_driver(sdk: str) -> Iterator[Driver]:
    with piped(COMMANDS[sdk]) as process:
        yield Driver(process)
