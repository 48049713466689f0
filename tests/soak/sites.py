"""Mock MCP sites with sessions: each path of one server is a site."""

import asyncio
import itertools
import json
from abc import ABC, abstractmethod
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from wire import BROKEN, LOOPBACK, WITH_SESSIONS, Head, Json

SCHEMA = {"type": "object", "properties": {"marker": {"type": "integer"}, "ids": {"type": "array"}}}


def response(status: int, body: bytes = b"", headers: str = "") -> bytes:
    head = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\n{headers}Content-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def result(id_: object, value: Json) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": id_, "result": value}).encode()


@dataclass(slots=True)
class Call:
    site: str
    session: str
    id: object
    tool: str
    arguments: Json
    writer: asyncio.StreamWriter


class Sites(ABC):
    def __init__(self, tools: list[str]) -> None:
        self.tools = [{"name": name, "inputSchema": SCHEMA} for name in tools]
        self.sessions: defaultdict[str, set[str]] = defaultdict(set)
        self.session_ids = map(str, itertools.count())

    @abstractmethod
    async def call(self, call: Call) -> None:
        """Answers a `tools/call` that came in a live session."""

    async def listen(self) -> int:
        self.server = await asyncio.start_server(self.serve, LOOPBACK, 0, backlog=1024)
        return int(self.server.sockets[0].getsockname()[1])

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(*BROKEN, asyncio.CancelledError):
            while not writer.is_closing():
                head = await Head.read(reader)
                await self.answer(head, await reader.readexactly(head.length), writer)
        writer.close()

    async def answer(self, head: Head, body: bytes, writer: asyncio.StreamWriter) -> None:
        site, session = head.line[1][1:], head.headers.get("mcp-session-id", "")
        match json.loads(body) if body else None:
            case None:
                writer.write(response(405))
            case {"method": "initialize", "id": id_}:
                session = next(self.session_ids)
                self.sessions[site].add(session)
                welcome = {
                    "protocolVersion": WITH_SESSIONS,
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": site, "version": "1"},
                }
                writer.write(response(200, result(id_, welcome), f"Mcp-Session-Id: {session}\r\n"))
            case _ if session not in self.sessions[site]:
                writer.write(response(404 if session else 400))
            case {"method": "tools/call", "id": id_, "params": params}:
                await self.call(Call(site, session, id_, params["name"], params["arguments"], writer))
            case {"method": method, "id": id_}:
                writer.write(response(200, result(id_, {"tools": self.tools} if method == "tools/list" else {})))
            case _:
                writer.write(response(202))
