"""The real binary, set up to get its certificate from a given authority."""

import json
import os
from contextlib import AbstractContextManager, closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from authority import Authority
from loopback import connect, free_ports, running

HOST = "mcp.agency.example"
TOKEN = "token-for-the-certificate-tests-only"


class Proxy:
    def __init__(self, folder: Path, port: int, authority: Authority) -> None:
        self.port, self.trust, self.log = port, authority.trust, folder / "sitewarden.log"
        [self.admin_port] = free_ports(1)
        self.config = folder / "sitewarden.toml"
        self.config.write_text(f"""
            listen = "127.0.0.1:{port}"
            admin_listen = "127.0.0.1:{self.admin_port}"
            public_url = "https://{HOST}:{port}"

            [tls.acme]
            email = "ops@agency.example"
            directory = "{authority.directory}"
            ca_file = "{authority.ca_file}"

            [callers.assistant]
            tokens = ["{TOKEN}"]
            sites = ["*"]
        """)

    def serving(self) -> AbstractContextManager[None]:
        return running([os.environ["SITEWARDEN"], "serve", "--config", str(self.config)], self.log)

    def connect(self) -> HTTPConnection:
        return connect(self.port, HOST, self.trust)

    def certificate(self) -> dict[str, Any]:
        with closing(self.connect()) as connection:
            return connection.sock.getpeercert()

    def expiry_metric(self) -> float | None:
        with closing(HTTPConnection("127.0.0.1", self.admin_port, timeout=10)) as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
        name = "sitewarden_certificate_expiry_timestamp_seconds "
        return next((float(line.removeprefix(name)) for line in lines if line.startswith(name)), None)


def list_sites(connection: HTTPConnection) -> list[Any]:
    """An MCP call that needs no site behind the proxy."""
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "sitewarden_sites", "arguments": {}}}
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json", "Accept": "application/json"}
    connection.request("POST", "/mcp", json.dumps(call), headers)
    return json.load(connection.getresponse())["result"]["structuredContent"]["sites"]
