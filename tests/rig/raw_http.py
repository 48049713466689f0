"""HTTP/1.1 on bare asyncio streams: fast enough for load, and free to stall or to break the protocol."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from rig.mcp import Json
from rig.ports import LOOPBACK

CONNECTION_ERRORS = (OSError, asyncio.IncompleteReadError)


def encode_head(start_line: str, headers: Mapping[str, object]) -> bytes:
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{start_line}\r\n{fields}\r\n".encode()


def encode_request(path: str, body: bytes, headers: Mapping[str, str], method: str = "POST") -> bytes:
    return encode_head(f"{method} {path} HTTP/1.1", {"Host": LOOPBACK, **headers, "Content-Length": len(body)}) + body


def encode_response(status: int, body: bytes = b"", headers: Mapping[str, str] | None = None) -> bytes:
    fields = {"Content-Type": "application/json", **(headers or {}), "Content-Length": len(body)}
    return encode_head(f"HTTP/1.1 {status} -", fields) + body


@dataclass(slots=True)
class Head:
    """The start line of a request or a response, split, and its headers with their names in lower case."""

    start_line: list[str]
    headers: dict[str, str]

    @classmethod
    async def read(cls, reader: asyncio.StreamReader) -> Self:
        first, *rest = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode().split("\r\n")
        fields = (line.partition(": ") for line in rest)
        return cls(first.split(), {name.lower(): value for name, _, value in fields})

    @property
    def path(self) -> str:
        return self.start_line[1]

    @property
    def status(self) -> int:
        return int(self.start_line[1])

    @property
    def content_length(self) -> int:
        return int(self.headers.get("content-length", 0))


@dataclass(slots=True)
class Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def open(cls, port: int) -> Self:
        return cls(*await asyncio.open_connection(LOOPBACK, port))

    async def send(self, request: bytes) -> Head:
        """Leaves the response's body unread."""
        self.writer.write(request)
        return await Head.read(self.reader)

    async def fetch_json(self, request: bytes) -> Json:
        head = await self.send(request)
        reply: Json = json.loads(await self.reader.readexactly(head.content_length))
        return reply

    def close(self) -> None:
        self.writer.transport.abort()
