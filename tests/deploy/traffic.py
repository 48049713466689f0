"""A real node before a mock site, with enough going wrong that every metric has a series."""

import json
import socket
import ssl
import subprocess
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

TOKEN = "a-token-for-the-deployment-check-only"
TOOLS = ["read", "read_garbled", "write_garbled", "huge", "hold", "send", "denied", "delete", "unknown"]

CONFIG = """
listen = "127.0.0.1:{port}"
admin_listen = "127.0.0.1:{admin_port}"
tls = {{ cert_file = "cert.pem", key_file = "key.pem" }}
limits = {{ buffer_bytes = 200000 }}
callers.assistant = {{ tokens = ["{token}"], sites = ["*"] }}
webhooks = [
    {{ url = "{mock}/hook", secret = "{token}", events = ["refusal"] }},
    {{ url = "{mock}/down", secret = "{token}", events = ["refusal"] }},
]

[sites]
acme = {{ policies = ["site"], upstreams = [{{ url = "{mock}/mcp", refresh = "1s" }}] }}
busy = {{ policies = ["site"], upstreams = [{{ url = "{mock}/mcp" }}], max_concurrency = 1 }}
down = {{ policies = ["site"], upstreams = [{{ url = "{mock}/down" }}] }}
"""

POLICY = """
max_level = "destructive_send"
deny = ["denied"]
approve = ["send"]

[tools]
"read*".level = "readonly"
huge.level = "readonly"
hold.level = "readonly"
write_garbled.level = "creates_or_mutates_draft"
send.level = "destructive_send"
delete.level = "destructive_irrecoverable"
"""


class Mock(BaseHTTPRequestHandler):
    """An MCP server at /mcp and a webhook receiver at /hook. Any other path is down."""

    description = "As first seen."
    release = threading.Event()

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, body = 202 if self.path in ("/mcp", "/hook") else 503, b""
        if self.path == "/mcp" and "id" in request:
            status, body = 200, self.answer(request)
        # The node hangs up on a reply that it has no room for.
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def answer(self, request: dict[str, Any]) -> bytes:
        def reply(**members: object) -> bytes:
            return json.dumps({"jsonrpc": "2.0", "id": request["id"], **members}).encode()

        match request["method"], request.get("params", {}).get("name"):
            case "initialize", _:
                server = {"name": "mock", "version": "1"}
                return reply(
                    result={"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": server}
                )
            case "tools/list", _:
                definition = {"description": self.description, "inputSchema": {"type": "object"}}
                return reply(result={"tools": [{"name": name, **definition} for name in TOOLS]})
            case "tools/call", "read_garbled" | "write_garbled":
                return b"not JSON"
            case "tools/call", tool:
                if tool == "hold":
                    self.release.wait(50)
                return reply(result={"content": [{"type": "text", "text": "x" * (400_000 if tool == "huge" else 1)}]})
        return reply(error={"code": -32601, "message": "No such method"})

    def log_message(self, format: str, *args: object) -> None:
        pass


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def fetch(request: str | urllib.request.Request, tls: ssl.SSLContext | None = None) -> str:
    """Returns the body whatever the status, and never goes through a proxy."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
    try:
        response = opener.open(request, timeout=50)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return str(response.read().decode())


def wait_for(what: str, is_done: Callable[[], object], seconds: float = 15) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if is_done():
                return
        time.sleep(0.1)
    raise TimeoutError(f"waited {seconds} s for {what}")


@contextmanager
def running(log: Path, *command: str | Path) -> Iterator[None]:
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield
        except Exception as error:
            error.add_note(f"The end of {log.name}:\n{log.read_text()[-2000:]}")
            raise
        finally:
            process.kill()


class Node:
    def __init__(self, folder: Path, mock: str) -> None:
        port, admin_port = free_port(), free_port()
        self.url, self.admin = f"https://127.0.0.1:{port}", f"127.0.0.1:{admin_port}"
        self.config, self.policy = folder / "sitewarden.toml", folder / "policies/site.toml"
        self.config.write_text(CONFIG.format(port=port, admin_port=admin_port, mock=mock, token=TOKEN))
        self.policy.parent.mkdir()
        self.policy.write_text(POLICY)
        certify = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 5 -subj /CN=check"
            " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
        )
        subprocess.run(certify.split(), cwd=folder, check=True, capture_output=True)
        self.tls = ssl.create_default_context(cafile=folder / "cert.pem")

    def metrics(self) -> str:
        return fetch(f"http://{self.admin}/metrics")

    def call(self, site: str, tool: str, token: str = TOKEN) -> None:
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": {}}}
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        fetch(urllib.request.Request(f"{self.url}/sites/{site}/mcp", json.dumps(message).encode(), headers), self.tls)

    def call_each_kind(self) -> None:
        for tool in TOOLS:
            if tool != "hold":
                self.call("acme", tool)
                # Failures in a row would mark the site as down, and hide the other outcomes.
                self.call("acme", "read")
        self.call("down", "read")
        self.call("missing", "read")
        self.call("acme", "read", token="wrong")


@contextmanager
def troubled_node(binary: Path, folder: Path) -> Iterator[Node]:
    """A node with a queue, changed definitions, a refused reload and a certificate near its end."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Mock) as mock, ThreadPoolExecutor() as threads:
        threads.submit(mock.serve_forever)
        try:
            node = Node(folder, f"http://127.0.0.1:{mock.server_port}")
            with running(folder / "node.log", binary, "serve", "--config", node.config):
                wait_for("the node", lambda: fetch(f"http://{node.admin}/readyz") == "ok\n")
                node.call_each_kind()
                for _ in range(2):
                    threads.submit(node.call, "busy", "hold")
                wait_for("a queue", lambda: "sitewarden_calls_queued" in node.metrics())

                def has_seen_change() -> bool:
                    node.call("acme", "read")
                    return "sitewarden_definitions_changed" in node.metrics()

                Mock.description = "Changed."
                wait_for("a changed definition", has_seen_change)
                node.policy.write_text(POLICY + "not TOML")
                wait_for("a refused reload", lambda: "sitewarden_config_ok 0" in node.metrics())
                yield node
        finally:
            Mock.release.set()
            mock.shutdown()
