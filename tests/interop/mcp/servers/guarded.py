"""An MCP server behind the Python SDK's own authorization server, which approves every request at once.

`GET /ledger` counts what it has done, and `POST /end-grants` revokes every token.
"""

import argparse
import time
from collections import Counter
from secrets import token_urlsafe

from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.shared.auth import OAuthClientInformationFull as Client
from mcp.shared.auth import OAuthToken
from starlette.requests import Request
from starlette.responses import JSONResponse

TOKEN_SECONDS = 2
SCOPES = ["books"]


class Provider:
    def __init__(self, registered: list[Client]) -> None:
        self.clients = {client.client_id: client for client in registered}
        self.codes: dict[str, AuthorizationCode] = {}
        self.access_tokens: dict[str, AccessToken] = {}
        self.refresh_tokens: dict[str, RefreshToken] = {}
        self.spent: set[str] = set()
        self.ledger = Counter(registrations=0, refreshes=0, reuses=0)

    async def get_client(self, client_id: str) -> Client | None:
        return self.clients.get(client_id)

    async def register_client(self, client: Client) -> None:
        self.ledger["registrations"] += 1
        self.clients[client.client_id] = client

    async def authorize(self, client: Client, params: AuthorizationParams) -> str:
        code, asked = token_urlsafe(), params.model_dump(exclude={"state"})
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 60, **asked
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, _client: Client, code: str) -> AuthorizationCode | None:
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, _client: Client, code: AuthorizationCode) -> OAuthToken:
        return self.issue(code)

    async def load_refresh_token(self, _client: Client, token: str) -> RefreshToken | None:
        self.ledger["reuses"] += token in self.spent
        return self.refresh_tokens.pop(token, None)

    async def exchange_refresh_token(self, _client: Client, token: RefreshToken, _scopes: list[str]) -> OAuthToken:
        self.ledger["refreshes"] += 1
        self.spent.add(token.token)
        return self.issue(token)

    async def load_access_token(self, token: str) -> AccessToken | None:
        return self.access_tokens.get(token)

    def issue(self, source: AuthorizationCode | RefreshToken) -> OAuthToken:
        access, refresh = token_urlsafe(), token_urlsafe()
        grant = source.model_dump(include={"client_id", "scopes", "resource"})
        self.access_tokens[access] = AccessToken(token=access, expires_at=int(time.time()) + TOKEN_SECONDS, **grant)
        self.refresh_tokens[refresh] = RefreshToken(token=refresh, **grant)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=TOKEN_SECONDS)


def serve(port: int, provider: Provider) -> None:
    settings = AuthSettings(
        issuer_url=f"http://127.0.0.1:{port}",
        resource_server_url=f"http://127.0.0.1:{port}/mcp",
        validate_token_resource=True,
        required_scopes=SCOPES,
        client_registration_options=ClientRegistrationOptions(enabled=True, valid_scopes=SCOPES),
    )
    server = MCPServer("guarded", auth_server_provider=provider, auth=settings)

    @server.tool()
    def whoami() -> str:
        """Names the client that the token was issued to."""
        return get_access_token().client_id

    @server.custom_route("/ledger", ["GET"])
    async def ledger(_request: Request) -> JSONResponse:
        return JSONResponse(provider.ledger)

    @server.custom_route("/end-grants", ["POST"])
    async def end_grants(_request: Request) -> JSONResponse:
        provider.access_tokens.clear()
        provider.refresh_tokens.clear()
        return JSONResponse({})

    server.run("streamable-http", host="127.0.0.1", port=port)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clients", nargs="*", type=Client.model_validate_json, help="those registered in advance")
    parser.add_argument("--port", type=int, required=True)
    options = parser.parse_args()
    serve(options.port, Provider(options.clients))
