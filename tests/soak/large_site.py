"""The sites of the memory run, whose one tool sends a reply of any size in any framing."""

import itertools

from rig import mcp
from rig.mcp import Json
from rig.mock_site import MockSite, ToolCall, encode_result, text_result
from rig.proxy import token_of
from rig.raw_http import encode_head, encode_request

SITES = 3
TOKEN = token_of("c0")
# The media type, and what goes before and after the message.
FRAMINGS = {
    "sized JSON": ("application/json", b"", b""),
    "chunked JSON": ("application/json", b"", b""),
    "event stream": ("text/event-stream", b"data: ", b"\n\n"),
}
WORD = "lorem ip"
FILLER = WORD.encode() * (1 << 15)


async def send_large_reply(call: ToolCall) -> None:
    """Sends the text in pieces, so that a hundred replies at once do not fill this process's memory."""
    size, framing = call.arguments["size"], call.arguments["framing"]
    media_type, prefix, suffix = FRAMINGS[framing]
    before, after = encode_result(call.id, text_result("@") | {"structuredContent": {"password": "hunter2"}}).split(
        b"@"
    )
    filler = (FILLER[: size - start] for start in range(0, size, len(FILLER)))
    is_sized = framing == "sized JSON"
    length = {"Content-Length": str(len(before) + size + len(after))} if is_sized else {"Transfer-Encoding": "chunked"}
    call.writer.write(encode_head("HTTP/1.1 200 OK", {"Content-Type": media_type, **length}))
    for piece in itertools.chain([prefix + before], filler, [after + suffix, b""]):
        call.writer.write(piece if is_sized else b"%x\r\n%b\r\n" % (len(piece), piece))
        await call.writer.drain()


def large_site() -> MockSite:
    return MockSite(["read"], send_large_reply)


def site_path(number: int) -> str:
    return f"/sites/s{number % SITES}/mcp"


def read_request(site: int, size: int = len(WORD), framing: str = "sized JSON") -> bytes:
    return encode_request(site_path(site), *mcp.tool_call(TOKEN, "read", {"size": size, "framing": framing}))


def outcome_of(reply: Json, size: int = len(WORD)) -> str:
    """`whole`, `cut`, or the code of a refusal."""
    if code := mcp.refusal_code(reply):
        return code
    return "whole" if reply["result"]["content"][0]["text"] == WORD * (size // len(WORD)) else "cut"
