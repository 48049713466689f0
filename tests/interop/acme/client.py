"""A client that reaches the proxy on loopback, but verifies its certificate for the public name."""

import json
import socket
import ssl
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection

from rig.mcp import Json, tool_call
from rig.ports import LOOPBACK
from rig.proxy import token_of

HOST = "mcp.agency.example"
CALLER = "assistant"


@dataclass
class Client:
    port: int
    context: ssl.SSLContext

    def connect(self) -> HTTPConnection:
        connection = HTTPConnection(HOST, self.port)
        plain = socket.create_connection((LOOPBACK, self.port), 10)
        connection.sock = self.context.wrap_socket(plain, server_hostname=HOST)
        return connection

    def certificate(self) -> Json:
        with closing(self.connect()) as connection:
            return connection.sock.getpeercert()


def list_sites(connection: HTTPConnection) -> list[Json]:
    """An MCP call that needs no site behind the proxy."""
    connection.request("POST", "/mcp", *tool_call(token_of(CALLER), "sitewarden_sites", {}))
    return json.load(connection.getresponse())["result"]["structuredContent"]["sites"]
