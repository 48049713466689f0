"""The sites of the fault run, which note each call in the ledger and fail as it says."""

import asyncio
import time

from rig.mock_site import MockSite, ToolCall, encode_result, text_result
from rig.raw_http import encode_response
from workload import TOOLS, UPSTREAM_TIMEOUT, Ledger

GARBAGE = [
    b"\x00\xffnot HTTP\r\n\r\n",
    encode_response(200, b"<b>Warning</b>: undefined index"),
    encode_response(200, b'{"jsonrpc":"2.0","result":{"content":['),
    encode_response(200, encode_result("another call", text_result("stray"))),
    encode_response(200, b"{}" * 50)[:-20],
    encode_response(500, b"Fatal error"),
    encode_response(502, b"Bad gateway"),
]


def faulty_site(ledger: Ledger) -> MockSite:
    session_owners: dict[str, str] = {}

    async def handle(call: ToolCall) -> None:
        marker = call.arguments["marker"]
        record = ledger.calls[marker]
        owner = session_owners.setdefault(call.session, record.caller)
        seen = (call.site, owner, call.tool, len(call.arguments["ids"]))
        if seen != (record.site, record.caller, record.tool, record.items):
            ledger.misdelivered.append(marker)

        # A fault strikes once, so that a call which the proxy repeats does run again.
        fault, record.fault = record.fault, None
        if fault:
            ledger.faults[fault] += 1
        if fault not in ("reset before", "forgotten sessions"):
            record.runs += 1
            record.started_at = time.monotonic()
        match fault:
            case "forgotten sessions":
                mock.sessions[call.site].clear()
                call.writer.write(encode_response(404))
            case "reset before" | "reset after":
                call.reset()
            case "garbage":
                call.writer.write(GARBAGE[ledger.faults[fault] % len(GARBAGE)])
                call.writer.close()
            case _:
                if fault == "hang":
                    await asyncio.sleep(UPSTREAM_TIMEOUT + 1)
                headers = {"Connection": "close"} if fault == "no keep-alive" else None
                call.reply({"content": [], "structuredContent": {"marker": marker, "at": call.site}}, headers)

    mock = MockSite(TOOLS, handle, {"marker": {"type": "integer"}, "ids": {"type": "array"}})
    return mock
