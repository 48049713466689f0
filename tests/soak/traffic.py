"""The fault run's two ends: callers that never repeat a call, and sites that misbehave."""

import asyncio
import random
import socket
import struct
from collections import Counter
from dataclasses import dataclass

from processes import Node
from sites import Call, Sites, response, result
from wire import BROKEN, STATELESS, WITH_SESSIONS, Connection, Json, refusal, rpc

SITES = 200
CALLERS = 5
TIMEOUT = 2
CAP = 10
MIX = {"read": 70, "write": 12, "bulk": 8, "denied": 4, "destroy": 3, "unlisted": 3}
FORBIDDEN = {"denied": "tool_off", "destroy": "level_too_high", "unlisted": "unclassified"}
SITE_FAULTS = ["hang", "reset before", "reset after", "garbage", "forgotten sessions"]
GARBAGE = [
    b"\x00\xffnot HTTP\r\n\r\n",
    response(200, b"<b>Warning</b>: undefined index"),
    response(200, b'{"jsonrpc":"2.0","result":{"content":['),
    response(200, result("another call", {"content": [{"type": "text", "text": "stray"}]})),
    response(200, b"{}" * 50)[:-20],
    response(500, b"Fatal error"),
    response(502, b"Bad gateway"),
]


def policy(budget: int, edition: int) -> str:
    return f"""
max_level = "mutating_with_dry_run"
deny = ["denied"]
guidelines = "Edition {edition}."
[tools]
read = {{ level = "readonly" }}
denied = {{ level = "readonly" }}
write = {{ level = "creates_or_mutates_draft" }}
destroy = {{ level = "destructive_irrecoverable" }}
bulk = {{ level = "mutating_with_dry_run", items = ["ids"], max_per_call = {CAP}, budget = "{budget}/day" }}
"""


@dataclass(slots=True)
class Entry:
    """One call, as its caller and its site saw it. Its marker is its place in the ledger."""

    site: str
    caller: int
    tool: str
    items: int
    fault: str | None
    runs: int = 0
    ending: str = "unanswered"

    @property
    def due_refusal(self) -> str | None:
        return "cap_reached" if self.items > CAP else FORBIDDEN.get(self.tool)

    @property
    def is_write(self) -> bool:
        return self.tool in ("write", "bulk")


class Traffic(Sites):
    def __init__(self, calls: int, seed: int) -> None:
        super().__init__(list(MIX))
        self.calls = calls
        self.random = random.Random(seed)
        self.deck = list(Counter(MIX).elements())
        self.fault_rate = max(0.002, 200 / calls)
        self.ledger: list[Entry] = []
        self.faults: Counter[str] = Counter()
        self.session_owners: dict[str, int] = {}
        self.misdelivered: list[int] = []
        self.misanswered: list[tuple[int, Json]] = []

    def plan(self) -> Entry:
        dice = self.random
        tool = dice.choice(self.deck)
        items = dice.randint(1, CAP + 1) if tool == "bulk" else 0
        fault = dice.choice(SITE_FAULTS) if dice.random() < self.fault_rate else None
        return Entry(f"s{dice.randrange(SITES)}", dice.randrange(CALLERS), tool, items, fault)

    async def drive(self, nodes: list[Node]) -> None:
        """Makes calls, one at a time, on the first of `nodes` that is up."""
        connections: dict[tuple[Node, int], Connection] = {}
        while len(self.ledger) < self.calls:
            node = next(node for node in nodes if node.is_up)
            life = (node, node.kills)
            try:
                if life in connections and not connections[life].reader.at_eof():
                    await self.make_call(node, connections[life])
                else:
                    connections[life] = await Connection.open(node.port)
            except BROKEN:
                if node.kills == life[1]:
                    raise
        for connection in connections.values():
            connection.close()

    async def make_call(self, node: Node, connection: Connection) -> None:
        marker, entry, kills = len(self.ledger), self.plan(), node.kills
        self.ledger.append(entry)
        path = f"/sites/{entry.site}/mcp"
        arguments: Json = {"marker": marker, "ids": list(range(entry.items))}
        if marker % 3 == 0:
            path, arguments["site"] = "/mcp", entry.site
        revision = STATELESS if marker % 2 else WITH_SESSIONS
        data = rpc(path, entry.caller, revision, "tools/call", {"name": entry.tool, "arguments": arguments})
        try:
            async with asyncio.timeout(60):
                reply = await connection.ask(data)
        except BROKEN:
            entry.ending = "node killed" if node.kills > kills else "unanswered"
            connection.close()
            connection.reader.feed_eof()
            return
        entry.ending = refusal(reply) or ("ok" if "result" in reply else "protocol error")
        found = reply.get("result", {})
        echo = {"marker": marker, "at": entry.site, "_site": entry.site} if entry.ending == "ok" else None
        named = found.get("_meta", {}).get("sitewarden/site", {}).get("id")
        if (
            named != entry.site
            or found.get("structuredContent") != echo
            or f"({named})" not in found["content"][-1]["text"]
        ):
            self.misanswered.append((marker, reply))

    async def call(self, call: Call) -> None:
        marker = call.arguments["marker"]
        entry = self.ledger[marker]
        owner = self.session_owners.setdefault(call.session, entry.caller)
        seen = (call.site, owner, call.tool, len(call.arguments["ids"]))
        if seen != (entry.site, entry.caller, entry.tool, entry.items):
            self.misdelivered.append(marker)

        # A fault strikes once, so that a call which the proxy repeats does run again.
        fault, entry.fault = entry.fault, None
        if fault:
            self.faults[fault] += 1
        entry.runs += fault not in ("reset before", "forgotten sessions")
        match fault:
            case "forgotten sessions":
                self.sessions[call.site].clear()
                call.writer.write(response(404))
            case "reset before" | "reset after":
                linger = struct.pack("ii", 1, 0)
                call.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                call.writer.transport.abort()
            case "garbage":
                call.writer.write(GARBAGE[self.faults[fault] % len(GARBAGE)])
                call.writer.close()
            case _:
                if fault == "hang":
                    await asyncio.sleep(TIMEOUT + 1)
                echo = {"content": [], "structuredContent": {"marker": marker, "at": call.site}}
                call.writer.write(response(200, result(call.id, echo)))
