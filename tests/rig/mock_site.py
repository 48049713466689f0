"""Mock MCP sites with sessions. One server plays any number of them: each path is a site."""

import asyncio
import itertools
import json
import socket
import struct
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from rig.mcp import SESSION_REVISION, Json, encode
from rig.ports import LOOPBACK
from rig.raw_http import CONNECTION_ERRORS, Head, encode_response


def encode_result(id_: object, result: Json) -> bytes:
    return encode({"jsonrpc": "2.0", "id": id_, "result": result})


def text_result(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}]}


@dataclass(slots=True)
class ToolCall:
    """A `tools/call` in a live session. The handler must `reply`, `reset`, or send bytes of its own to `writer`."""

    site: str
    session: str
    id: object
    tool: str
    arguments: Json
    writer: asyncio.StreamWriter

    def reply(self, result: Json, headers: Mapping[str, str] | None = None) -> None:
        self.writer.write(encode_response(200, encode_result(self.id, result), headers))

    def reset(self) -> None:
        """Ends the connection with a TCP reset."""
        no_linger = struct.pack("ii", 1, 0)
        self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
        self.writer.transport.abort()


class MockSite:
    """Lists `tools`, each with the same schema `properties`, and hands every call to `handler`.

    `async with` serves on the running loop, and `with` on a thread of its own. An error in the handler is raised
    when the block ends.
    """

    def __init__(
        self, tools: Iterable[str], handler: Callable[[ToolCall], Awaitable[None]], properties: Json | None = None
    ) -> None:
        schema = {"type": "object", "properties": properties or {}}
        names = list(tools)
        # Each site's tool definitions by name, which a test may edit.
        self.tools: defaultdict[str, dict[str, Json]] = defaultdict(
            lambda: {name: {"name": name, "description": f"Runs {name}.", "inputSchema": schema} for name in names}
        )
        # Each site's live session ids. Clearing them is what a restart of the site does.
        self.sessions: defaultdict[str, set[str]] = defaultdict(set)
        # Sites that answer every request with a bare status: 503 for an outage, or 202 for a webhook receiver.
        self.fixed_status: dict[str, int] = {}
        self._handler = handler
        self._session_ids = map(str, itertools.count())
        self._connections: dict[asyncio.StreamWriter, asyncio.Task[None]] = {}
        self._errors: list[Exception] = []

    def url(self, site: str, host: str = LOOPBACK) -> str:
        return f"http://{host}:{self._server.sockets[0].getsockname()[1]}/{site}"

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, LOOPBACK, 0, backlog=1024)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        tasks = list(self._connections.values())
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)
        if self._errors:
            raise ExceptionGroup("the mock site failed", self._errors[:3])

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return asyncio.run_coroutine_threadsafe(self.__aenter__(), self._loop).result()

    def __exit__(self, *_: object) -> None:
        try:
            asyncio.run_coroutine_threadsafe(self.__aexit__(), self._loop).result()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections[writer] = asyncio.create_task(self._serve(reader, writer))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            # The proxy may hang up at any time.
            with suppress(*CONNECTION_ERRORS):
                while not writer.is_closing():
                    head = await Head.read(reader)
                    await self._respond(head, await reader.readexactly(head.content_length), writer)
        except Exception as error:
            self._errors.append(error)
        finally:
            del self._connections[writer]
            writer.close()

    async def _respond(self, head: Head, body: bytes, writer: asyncio.StreamWriter) -> None:
        site, session = head.path[1:], head.headers.get("mcp-session-id", "")
        if site in self.fixed_status:
            writer.write(encode_response(self.fixed_status[site]))
            return
        match json.loads(body) if body else None:
            case None:
                writer.write(encode_response(405))
            case {"method": "initialize", "id": id_}:
                writer.write(self._open_session(site, id_))
            case _ if session not in self.sessions[site]:
                writer.write(encode_response(404 if session else 400))
            case {"method": "tools/call", "id": id_, "params": params}:
                await self._handler(ToolCall(site, session, id_, params["name"], params["arguments"], writer))
            case {"method": "tools/list", "id": id_}:
                writer.write(encode_response(200, encode_result(id_, {"tools": list(self.tools[site].values())})))
            case {"method": "ping", "id": id_}:
                writer.write(encode_response(200, encode_result(id_, {})))
            case {"method": _, "id": id_}:
                error = {"code": -32601, "message": "Method not found"}
                writer.write(encode_response(200, encode({"jsonrpc": "2.0", "id": id_, "error": error})))
            case _:
                writer.write(encode_response(202))

    def _open_session(self, site: str, id_: object) -> bytes:
        session = next(self._session_ids)
        self.sessions[site].add(session)
        result = {
            "protocolVersion": SESSION_REVISION,
            "capabilities": {"tools": {}},
            "serverInfo": {"name": site, "version": "1"},
        }
        return encode_response(200, encode_result(id_, result), {"Mcp-Session-Id": session})
