"""A front for Pebble that adds what it lacks: profiles, and being busy."""

import json
import ssl
import threading
import time
from base64 import urlsafe_b64decode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from pebble import Pebble
from rig.http import fetch
from rig.mcp import Json, encode
from rig.ports import LOOPBACK

PROBLEMS = {429: "rateLimited", 503: "serverInternal"}


class Front(ThreadingHTTPServer):
    """Lists `profiles`. With a `refusal`, a status and its `Retry-After`, it answers the first order so.

    It refuses every order for an address, to which Pebble would connect.
    """

    def __init__(self, pebble: Pebble, profiles: tuple[str, ...] = (), refusal: tuple[int, int] | None = None) -> None:
        super().__init__((LOOPBACK, 0), Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*pebble.api_certificate)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.pebble, self.profiles, self.refusal = pebble, profiles, refusal
        self.directory_url = f"https://{LOOPBACK}:{self.server_port}/dir"
        # When each order came, and what it asked for.
        self.orders: list[tuple[float, Json]] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    server: Front

    def relay(self) -> None:
        front, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/order-plz":
            order = json.loads(urlsafe_b64decode(json.loads(body)["payload"] + "=="))
            front.orders.append((time.monotonic(), order))
            if order["identifiers"][0]["type"] == "ip" or (front.refusal and len(front.orders) == 1):
                status, seconds = front.refusal or (503, 60)
                problem = encode({"type": f"urn:ietf:params:acme:error:{PROBLEMS[status]}", "status": status})
                self.answer(status, {"Content-Type": "application/problem+json", "Retry-After": str(seconds)}, problem)
                return
        # Pebble builds its URLs from `Host`, so they lead back here.
        url, ca_file = f"https://{LOOPBACK}:{front.pebble.port}{self.path}", front.pebble.api_certificate.cert_file
        reply = fetch(url, body or None, dict(self.headers), ca_file)
        content = reply.body
        if self.path == "/dir" and front.profiles:
            content = encode(reply.json() | {"meta": {"profiles": dict.fromkeys(front.profiles, "A profile")}})
        headers = {name: reply.headers[name] for name in ("Content-Type", "Location", "Replay-Nonce")}
        # Pebble has answered a GET, with 204.
        self.answer(200 if self.command == "HEAD" else reply.status, headers, content)

    do_GET = do_HEAD = do_POST = relay

    def answer(self, status: int, headers: dict[str, str | None], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            if value:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
