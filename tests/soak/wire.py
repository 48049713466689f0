"""Just enough HTTP/1.1 and MCP for a fast client and a mock site."""

import asyncio
import json
from dataclasses import dataclass
from typing import Any, Self

Json = dict[str, Any]

LOOPBACK = "127.0.0.1"
WITH_SESSIONS = "2025-11-25"
STATELESS = "2026-07-28"
BROKEN = (OSError, asyncio.IncompleteReadError)


@dataclass(slots=True)
class Head:
    """A request's or a response's first line, split, and its headers."""

    line: list[str]
    headers: dict[str, str]

    @classmethod
    async def read(cls, reader: asyncio.StreamReader) -> Self:
        first, *rest = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode().split("\r\n")
        fields = (line.partition(": ") for line in rest)
        return cls(first.split(), {name.lower(): value for name, _, value in fields})

    @property
    def status(self) -> int:
        return int(self.line[1])

    @property
    def length(self) -> int:
        return int(self.headers.get("content-length", 0))


def token(caller: int) -> str:
    return f"soak-token-of-caller-{caller}-0123456789abcdef"


def request(verb: str, path: str, caller: int, headers: str, body: str = "") -> bytes:
    return (
        f"{verb} {path} HTTP/1.1\r\nHost: {LOOPBACK}\r\n"
        f"Authorization: Bearer {token(caller)}\r\nContent-Type: application/json\r\n"
        f"Accept: application/json, text/event-stream\r\n"
        f"{headers}Content-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


def rpc(path: str, caller: int, revision: str, method: str, params: Json) -> bytes:
    """Every request has the id 1, so that a proxy that routes replies by id mixes them up."""
    headers = f"MCP-Protocol-Version: {revision}\r\n"
    if revision == STATELESS:
        headers += f"Mcp-Method: {method}\r\n"
        if "name" in params:
            headers += f"Mcp-Name: {params['name']}\r\n"
        meta = {
            "io.modelcontextprotocol/protocolVersion": revision,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        params = {**params, "_meta": meta}
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return request("POST", path, caller, headers, json.dumps(message))


def refusal(reply: Json) -> str | None:
    code: str | None = reply.get("result", {}).get("_meta", {}).get("sitewarden/refusal", {}).get("code")
    return code


@dataclass(slots=True)
class Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def open(cls, port: int) -> Self:
        return cls(*await asyncio.open_connection(LOOPBACK, port))

    async def send(self, data: bytes) -> Head:
        self.writer.write(data)
        return await Head.read(self.reader)

    async def ask(self, data: bytes) -> Json:
        head = await self.send(data)
        reply: Json = json.loads(await self.reader.readexactly(head.length))
        return reply

    def close(self) -> None:
        self.writer.transport.abort()
