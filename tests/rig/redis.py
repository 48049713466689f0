"""A shared store for several nodes."""

import os
import socket

from rig.errors import RigError
from rig.mcp import Json
from rig.ports import LOOPBACK, free_port
from rig.process import Command, Server
from rig.workspace import Workspace


class Redis(Server):
    """`config` is the `store` table of a proxy that uses it. `program` may also be `valkey-server`."""

    def __init__(
        self, workspace: Workspace, *options: str, program: str = "redis-server", wrapper: Command = ()
    ) -> None:
        port = free_port()
        super().__init__(
            workspace, "store", [*wrapper, program, "--bind", LOOPBACK, "--port", str(port), *options], port
        )
        self.config: Json = {"url": f"redis://{LOOPBACK}:{port}", "key": os.urandom(24).hex()}

    def is_ready(self) -> bool:
        # The port opens before the stored data has been loaded.
        return self._ask("PING") == "+PONG"

    def empty(self) -> None:
        if (reply := self._ask("FLUSHALL")) != "+OK":
            raise RigError(f"FLUSHALL was answered with {reply}")

    def _ask(self, command: str) -> str:
        with socket.create_connection((LOOPBACK, self.port), 10) as connection:
            connection.sendall(f"{command}\r\n".encode())
            return connection.recv(256).decode().strip()
