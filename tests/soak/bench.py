"""A fresh node under a memory cap, before three sites that send replies of any size."""

import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from processes import MIB, Node, fleet_config
from sites import Call, Sites, result
from wire import WITH_SESSIONS, Connection, Json, refusal, rpc

SITES = 3
BUFFER_BYTES = 512 * MIB
REPLY_BYTES = 32 * MIB
# What the process may hold beyond `buffer_bytes`: its code, its connections and the allocator's slack.
MARGIN = 128 * MIB
# RLIMIT_DATA counts address space that was reserved and never touched, so the cap is wider than RSS.
CAP = 2048 * MIB
POLICY = '[tools.read]\nlevel = "readonly"\n'
FRAMINGS = {
    "sized JSON": ("application/json", b"", b""),
    "chunked JSON": ("application/json", b"", b""),
    "event stream": ("text/event-stream", b"data: ", b"\n\n"),
}
FILLER = b"lorem ip" * (1 << 15)
NUMBERS = itertools.count()


class LargeSites(Sites):
    async def call(self, call: Call) -> None:
        size, framing = call.arguments["size"], call.arguments["framing"]
        media_type, prefix, suffix = FRAMINGS[framing]
        value = {"content": [{"type": "text", "text": "@"}], "structuredContent": {"password": "hunter2"}}
        before, after = result(call.id, value).split(b"@")
        filler = (FILLER[: size - start] for start in range(0, size, len(FILLER)))
        is_sized = framing == "sized JSON"
        length = f"Content-Length: {len(before) + size + len(after)}" if is_sized else "Transfer-Encoding: chunked"
        call.writer.write(f"HTTP/1.1 200 OK\r\nContent-Type: {media_type}\r\n{length}\r\n\r\n".encode())
        for piece in itertools.chain([prefix + before], filler, [after + suffix, b""]):
            call.writer.write(piece if is_sized else b"%x\r\n%b\r\n" % (len(piece), piece))
            await call.writer.drain()


def read(site: int, size: int = 8, framing: str = "sized JSON") -> bytes:
    params = {"name": "read", "arguments": {"size": size, "framing": framing}}
    return rpc(f"/sites/s{site % SITES}/mcp", 0, WITH_SESSIONS, "tools/call", params)


def ending(reply: Json, size: int = 8) -> str:
    return refusal(reply) or ("whole" if reply["result"]["content"][0]["text"] == "lorem ip" * (size // 8) else "cut")


@dataclass
class Bench:
    node: Node
    connections: list[Connection] = field(default_factory=list)

    async def connect(self) -> Connection:
        connection = await Connection.open(self.node.port)
        self.connections.append(connection)
        return connection

    async def ordinary_call(self, site: int = 0) -> str:
        connection = await Connection.open(self.node.port)
        try:
            return ending(await connection.ask(read(site)))
        finally:
            connection.close()


@asynccontextmanager
async def fresh(root: Path, port: int) -> AsyncIterator[Bench]:
    config = fleet_config(port, SITES, 1, "60s").replace("policies =", "max_concurrency = 40\npolicies =")
    bench = Bench(Node(root, f"node-{next(NUMBERS)}", config, POLICY, ["prlimit", f"--data={CAP}"]))
    try:
        await bench.node.start()
        if (endings := {await bench.ordinary_call(site) for site in range(SITES)}) != {"whole"}:
            raise RuntimeError(f"the first calls ended as {endings}")
        yield bench
    finally:
        bench.node.kill()
        for connection in bench.connections:
            connection.close()
