"""Drives the Python SDK's client."""

import asyncio
import json
import sys
import time
from contextlib import AsyncExitStack
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2
from mcp import Client
from mcp.client.auth import AuthorizationCodeResult, OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import OAuthClientInformationFull, OAuthClientMetadata, OAuthToken
from mcp.types import CallToolResult, ElicitRequestParams, ElicitResult
from pydantic import BaseModel


def send(kind: str, value: Any) -> None:
    def on_the_wire(model: BaseModel) -> Any:
        return model.model_dump(mode="json", by_alias=True, exclude_none=True)

    print(json.dumps([kind, value], default=on_the_wire), flush=True)


async def receive() -> Any:
    return json.loads(await asyncio.to_thread(sys.stdin.readline) or "null")


async def elicit(_context: object, params: ElicitRequestParams) -> ElicitResult:
    send("elicit", params)
    return ElicitResult.model_validate(await receive())


async def progress(done: float, total: float | None, _message: str | None) -> None:
    send("progress", [done, total])


class Storage:
    tokens: OAuthToken | None = None
    registration: OAuthClientInformationFull | None = None

    async def get_tokens(self) -> OAuthToken | None:
        return self.tokens

    async def set_tokens(self, tokens: OAuthToken) -> None:
        self.tokens = tokens

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        return self.registration

    async def set_client_info(self, registration: OAuthClientInformationFull) -> None:
        self.registration = registration


def auth_provider(url: str, redirect_uri: str) -> OAuthClientProvider:
    """An OAuth client that leaves the browser's part to the test."""

    async def visit(authorization_url: str) -> None:
        send("authorize", authorization_url)

    async def callback() -> AuthorizationCodeResult:
        return AuthorizationCodeResult(**dict(parse_qsl(urlsplit(await receive()).query)))

    metadata = OAuthClientMetadata(client_name="Python SDK", redirect_uris=[redirect_uri])
    return OAuthClientProvider(url, metadata, Storage(), redirect_handler=visit, callback_handler=callback)


class Connection(AsyncExitStack):
    async def connect(self, url: str, stateless: bool, token: str = "", redirect_uri: str = "") -> str:
        """Returns the revision that was agreed on."""
        await self.aclose()
        self.auth = None if token else auth_provider(url, redirect_uri)
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        http = await self.enter_async_context(httpx2.AsyncClient(headers=headers, auth=self.auth, timeout=60))
        transport = streamable_http_client(url, http_client=http)
        client = Client(transport, mode="auto" if stateless else "legacy", elicitation_callback=elicit)
        self.client = await self.enter_async_context(client)
        return client.protocol_version

    async def watch(self, name: str, arguments: dict[str, Any]) -> CallToolResult:
        return await self.client.call_tool(name, arguments, progress_callback=progress)

    async def tokens(self) -> OAuthToken | None:
        return await self.auth.context.storage.get_tokens()

    async def expire(self) -> None:
        # This SDK refreshes by the clock.
        self.auth.context.token_expiry_time = time.time() - 1

    async def do(self, command: str, params: dict[str, Any]) -> Any:
        if "/" not in command:
            return await getattr(self, command)(**params)
        methods = {
            "tools/list": self.client.list_tools,
            "tools/call": self.client.call_tool,
            "resources/list": self.client.list_resources,
            "resources/read": self.client.read_resource,
            "prompts/list": self.client.list_prompts,
            "prompts/get": self.client.get_prompt,
        }
        return await methods[command](**params)


async def main() -> None:
    async with Connection() as connection:
        while request := await receive():
            try:
                send("result", await connection.do(*request))
            except Exception as error:
                send("error", repr(error))


if __name__ == "__main__":
    asyncio.run(main())
