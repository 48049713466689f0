"""The clients of the fault run, which never repeat a call."""

import asyncio

from rig import mcp
from rig.mcp import SESSION_REVISION, STATELESS_REVISION, Json
from rig.proxy import Proxy, token_of
from rig.raw_http import CONNECTION_ERRORS, Connection, encode_request
from workload import CallRecord, Ledger


async def run_client(ledger: Ledger, nodes: list[Proxy]) -> None:
    """Makes calls, one at a time, on the first of `nodes` that is up."""
    # Keyed by the count of kills too, since a connection dies with its node.
    connections: dict[tuple[Proxy, int], Connection] = {}
    while len(ledger.calls) < ledger.total:
        node = next(node for node in nodes if node.is_up)
        kills = node.kills
        connection = connections.get((node, kills))
        try:
            if connection and not connection.reader.at_eof():
                await make_call(ledger, node, connection)
            else:
                connections[node, kills] = await Connection.open(node.port)
        except CONNECTION_ERRORS:
            if node.kills == kills:
                raise
    for connection in connections.values():
        connection.close()


async def make_call(ledger: Ledger, node: Proxy, connection: Connection) -> None:
    marker, call = ledger.next_call()
    kills = node.kills
    try:
        async with asyncio.timeout(60):
            reply = await connection.fetch_json(request_for(marker, call))
    except CONNECTION_ERRORS:
        call.outcome = "node killed" if node.kills > kills else "unanswered"
        connection.close()
        connection.reader.feed_eof()
        return
    call.outcome = mcp.refusal_code(reply) or ("ok" if "result" in reply else "protocol error")
    if not is_reply_to(marker, call, reply):
        ledger.misanswered.append((marker, reply))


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
