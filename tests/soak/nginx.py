"""nginx over TLS before a mock site, with one port for each way of keeping connections."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rig.ports import LOOPBACK, free_port
from rig.process import Server
from rig.tls import self_signed
from rig.workspace import Workspace

# One process, so that killing it leaves no worker behind.
CONFIG = """
daemon off; master_process off; pid nginx.pid;
events { worker_connections 4096; }
http {
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; scgi_temp_path tmp; uwsgi_temp_path tmp;
    ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.2 TLSv1.3;
    log_format calls escape=none '$server_protocol $connection_requests $request_body';
    access_log requests calls;
    %s
}
"""


class Host(NamedTuple):
    protocol: str
    timeout: int
    # By a `Keep-Alive` header, which HTTP/2 does not have.
    is_announced: bool

    def __str__(self) -> str:
        return f"{self.protocol}, {self.timeout} s, {'announced' if self.is_announced else 'unannounced'}"

    def block(self, port: int, backend: str) -> str:
        listen = f"{LOOPBACK}:{port} ssl {'' if self.protocol == 'HTTP/1.1' else 'http2'}"
        timeouts = f"{self.timeout} {self.timeout if self.is_announced else ''}"
        return f"server {{ listen {listen}; keepalive_timeout {timeouts}; location / {{ proxy_pass {backend}; }} }}"


class Passage(NamedTuple):
    """How a call reached nginx."""

    marker: int
    protocol: str
    is_on_new_connection: bool


class Nginx(Server):
    def __init__(self, workspace: Workspace, hosts: Iterable[Host], backend: str) -> None:
        self.ports = {host: free_port() for host in hosts}
        super().__init__(workspace, "nginx", ["nginx", "-p", ".", "-c", "nginx.conf"], max(self.ports.values()))
        self.certificate = self_signed(self.folder)
        blocks = (host.block(port, backend) for host, port in self.ports.items())
        (self.folder / "nginx.conf").write_text(CONFIG % "\n".join(blocks))

    def passages(self) -> Iterator[Passage]:
        for line in (self.folder / "requests").read_text().splitlines():
            protocol, number, body = line.split(" ", 2)
            if '"tools/call"' in body:
                yield Passage(json.loads(body)["params"]["arguments"]["marker"], protocol, number == "1")
