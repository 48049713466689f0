"""The steps of the proxy's sign-in that need no browser: registering a client, and consenting with a token."""

from collections.abc import Mapping
from html.parser import HTMLParser
from urllib.parse import urlencode, urljoin

from rig.errors import RigError
from rig.http import Response, fetch
from rig.mcp import encode


class Form(HTMLParser):
    """What a browser sends from a page's form when its first button is pressed."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self.action = ""
        self.fields: dict[str, str] = {}
        self.pressed = False
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        if tag == "form":
            self.action = attributes.get("action", "")
        if "name" in attributes and (tag == "input" or (tag == "button" and not self.pressed)):
            self.fields[attributes["name"]] = attributes.get("value", "")
        self.pressed |= tag == "button"


def post_form(url: str, fields: Mapping[str, str], cookies: str = "") -> Response:
    origin = urljoin(url, "/").rstrip("/")
    headers = {"Content-Type": "application/x-www-form-urlencoded", "Origin": origin, "Cookie": cookies}
    return fetch(url, urlencode(fields).encode(), headers).raise_for_status()


def register_client(origin: str, redirect_uri: str) -> str:
    """Returns the id of a new public client."""
    metadata = fetch(f"{origin}/.well-known/oauth-authorization-server").raise_for_status().json()
    client = encode({"redirect_uris": [redirect_uri], "token_endpoint_auth_method": "none"})
    registration = fetch(metadata["registration_endpoint"], client, {"Content-Type": "application/json"})
    return str(registration.raise_for_status().json()["client_id"])


def consent(authorization_url: str, token: str) -> str:
    """Approves a request with a caller's token, and returns the URL that the browser is sent to."""
    page = fetch(authorization_url)
    form = Form(page.text)
    if page.status != 200 or "token" not in form.fields:
        raise RigError(f"no consent page that asks for a token, but {page.status}: {page.text}")
    reply = post_form(urljoin(authorization_url, form.action), form.fields | {"token": token}, page.cookies)
    if reply.status < 300:
        raise RigError(f"consent led to no redirect, but to {reply.status}: {reply.text}")
    return reply.headers["Location"]
