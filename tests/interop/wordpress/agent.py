"""An agent that uses one site through the Python SDK, with a caller for each level."""

import json
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from rig.mcp import Json, encode
from rig.proxy import Proxy, token_of
from rig.wordpress import WordPress

LEVELS = PREVIEW, READ, DRAFT, EDIT, SEND, DELETE, ADMINISTER = (
    "safe_render",
    "readonly",
    "creates_or_mutates_draft",
    "mutating_with_dry_run",
    "destructive_send",
    "destructive_irrecoverable",
    "administers",
)
# The password of posts and users, and the key in fixtures.php.
SECRET = "planted-secret"
MAX_REPLY_BYTES = 4000


def equal(got: object, expected: object) -> None:
    assert got == expected, f"got {got!r}, expected {expected!r}"


def caller_of(level: str) -> str:
    return level.replace("_", "-")


@asynccontextmanager
async def connect(url: str, caller: str) -> AsyncIterator[Client]:
    headers = {"Authorization": f"Bearer {token_of(caller)}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        yield client


class Agent(ExitStack):
    def __init__(self, proxy: Proxy, site: WordPress) -> None:
        super().__init__()
        self.site = site
        self.used_tools: set[str] = set()
        self._portal = self.enter_context(start_blocking_portal())
        self._clients = {
            level: self.enter_context(
                self._portal.wrap_async_context_manager(connect(proxy.endpoint(site.name), caller_of(level)))
            )
            for level in LEVELS
        }

    def tools(self, level: str) -> list[Json]:
        """The listed `wp_*` tools."""
        listed = self._portal.call(self._clients[level].list_tools).tools
        return [tool.model_dump(by_alias=True, exclude_none=True) for tool in listed if tool.name.startswith("wp_")]

    def call(self, level: str, tool: str, /, **arguments: object) -> Any:
        """The data of a call that succeeds at `level`, after it was refused one level below."""
        self.refused("level_too_high", LEVELS[LEVELS.index(level) - 1], tool, **arguments)
        result = self._send(level, tool, arguments)
        assert not result.get("isError"), f"{tool} failed: {result}"
        self.used_tools.add(tool)
        return json.loads(result["content"][0]["text"])

    def column(self, key: str, tool: str, /, **arguments: object) -> list[Any]:
        """One field of each item that a read lists."""
        return [item[key] for item in self.call(READ, tool, **arguments)["items"]]

    def refused(self, code: str, level: str, tool: str, /, **arguments: object) -> None:
        """Sitewarden must refuse the call, and the site stay as it was."""
        result = self.failed(level, tool, **arguments)
        assert result["_meta"].get("sitewarden/refusal", {}).get("code") == code, f"{tool} is not {code}: {result}"

    def failed(self, level: str, tool: str, /, **arguments: object) -> Json:
        """The result of a call that must be an error, and leave the site as it was."""
        before = self.site.state()
        result = self._send(level, tool, arguments)
        assert result.get("isError"), f"{tool} ran at {level}: {result}"
        assert self.site.state() == before, f"{tool} failed, but changed the site"
        return result

    def _send(self, level: str, tool: str, arguments: Json) -> Json:
        reply = self._portal.call(self._clients[level].call_tool, tool, arguments)
        result = reply.model_dump(mode="json", by_alias=True, exclude_none=True)
        text = result["content"][0]["text"]
        assert SECRET.encode() not in encode(result), f"{tool} gave a secret away: {result}"
        assert len(text) <= MAX_REPLY_BYTES and "_links" not in text, f"{tool} says too much: {text}"
        return result
