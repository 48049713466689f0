"""The clients of the fault run, which never repeat a call."""

import asyncio
import json
import time
from collections.abc import Callable

from rig import mcp
from rig.mcp import SESSION_REVISION, STATELESS_REVISION, Json
from rig.proxy import Proxy, token_of
from rig.raw_http import CONNECTION_ERRORS, Connection, encode_request
from workload import CallRecord, Ledger, Workload

# The error of a call whose token was revoked while it waited.
ACCESS_WITHDRAWN = -31001


async def run_client(
    ledger: Ledger, workload: Workload, nodes: list[Proxy], is_done: Callable[[], bool], pause: float = 0
) -> None:
    """Makes calls, one at a time and `pause` seconds apart on average, on the first of `nodes` that is up."""
    # Keyed by the count of kills too, since a connection dies with its node.
    connections: dict[tuple[Proxy, int], Connection] = {}
    while not is_done():
        node = next((node for node in nodes if node.is_up), None)
        if node is None:
            await asyncio.sleep(0.02)
            continue
        kills = node.kills
        connection = connections.get((node, kills))
        try:
            if connection and not connection.reader.at_eof():
                await make_call(ledger, workload.draw(), node, connection)
            else:
                connections[node, kills] = await Connection.open(node.port)
        except CONNECTION_ERRORS:
            if node.kills == kills:
                raise
        if pause:
            await asyncio.sleep(workload.random.uniform(0, 2 * pause))
    for connection in connections.values():
        connection.close()


async def make_call(ledger: Ledger, call: CallRecord, node: Proxy, connection: Connection) -> None:
    marker, kills = len(ledger.calls), node.kills
    ledger.calls.append(call)
    call.node, call.sent_at = node.name, time.monotonic()
    try:
        async with asyncio.timeout(60):
            head = await connection.send(request_for(marker, call))
            body = await connection.reader.readexactly(head.content_length)
    except CONNECTION_ERRORS:
        call.outcome = "node killed" if node.kills > kills else "unanswered"
        hang_up(connection)
        return
    if head.status != 200:
        call.outcome = f"HTTP {head.status}"
        # The node may close a connection whose request it has not read.
        hang_up(connection)
        return
    reply = json.loads(body)
    if reply.get("error", {}).get("code") == ACCESS_WITHDRAWN:
        call.outcome = "access withdrawn"
        return
    call.outcome = mcp.refusal_code(reply) or ("ok" if "result" in reply else "protocol error")
    if not is_reply_to(marker, call, reply):
        ledger.misanswered.append((marker, reply))


def hang_up(connection: Connection) -> None:
    connection.close()
    connection.reader.feed_eof()


def request_for(marker: int, call: CallRecord) -> bytes:
    """Every third call goes to the fleet endpoint, and every second is stateless."""
    path = f"/sites/{call.site}/mcp"
    arguments: Json = {"marker": marker, "ids": list(range(call.items))}
    if marker % 3 == 0:
        path, arguments["site"] = "/mcp", call.site
    revision = STATELESS_REVISION if marker % 2 else SESSION_REVISION
    return encode_request(path, *mcp.tool_call(token_of(call.caller), call.tool, arguments, revision))


def is_reply_to(marker: int, call: CallRecord, reply: Json) -> bool:
    """Every reply must name the call's site, and a success must also echo its marker."""
    echo = {"marker": marker, "at": call.site, "_site": call.site} if call.outcome == "ok" else None
    match reply:
        case {"result": {"_meta": {"sitewarden/site": {"id": site}}, "content": [*_, {"text": text}]} as result}:
            return bool(site == call.site and f"({site})" in text and result.get("structuredContent") == echo)
    return False
