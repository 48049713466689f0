"""MCP requests as a client sends them, for any HTTP client."""

import json
from typing import Any, NamedTuple

Json = dict[str, Any]

SESSION_REVISION = "2025-11-25"
STATELESS_REVISION = "2026-07-28"
REVISIONS = (SESSION_REVISION, STATELESS_REVISION)
CLIENT_INFO = {"name": "rig", "version": "1.0"}

_encoder = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False)


def encode(value: object) -> bytes:
    return _encoder.encode(value).encode()


class Request(NamedTuple):
    body: bytes
    headers: dict[str, str]


def client_headers(token: str, revision: str) -> dict[str, str]:
    return {
        "Accept": "application/json, text/event-stream",
        "Authorization": f"Bearer {token}",
        "Content-Type": "application/json",
        "MCP-Protocol-Version": revision,
    }


def request(token: str, method: str, params: Json, revision: str = SESSION_REVISION, id_: int = 1) -> Request:
    """All requests share one id by default, so that a proxy which routes replies by id mixes them up."""
    headers = client_headers(token, revision)
    if revision == STATELESS_REVISION:
        headers["Mcp-Method"] = method
        if "name" in params:
            headers["Mcp-Name"] = params["name"]
        client = {"protocolVersion": revision, "clientInfo": CLIENT_INFO, "clientCapabilities": {}}
        meta = {f"io.modelcontextprotocol/{key}": value for key, value in client.items()}
        params = params | {"_meta": params.get("_meta", {}) | meta}
    return Request(encode({"jsonrpc": "2.0", "id": id_, "method": method, "params": params}), headers)


def initialize(token: str) -> Request:
    params = {"protocolVersion": SESSION_REVISION, "capabilities": {}, "clientInfo": CLIENT_INFO}
    return request(token, "initialize", params)


def tool_call(token: str, tool: str, arguments: Json, revision: str = SESSION_REVISION) -> Request:
    return request(token, "tools/call", {"name": tool, "arguments": arguments}, revision)


def refusal_code(reply: Json) -> str | None:
    """The code with which the proxy refused a call, if it did."""
    match reply:
        case {"result": {"_meta": {"sitewarden/refusal": {"code": str(code)}}}}:
            return code
    return None
