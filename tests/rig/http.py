"""A blocking HTTP client, for one request at a time."""

import ssl
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage, HTTPSConnection
from json import loads
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from rig.errors import RigError

TIMEOUT = 60


@dataclass(frozen=True)
class Response:
    url: str
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    @property
    def cookies(self) -> str:
        """The `Cookie` header that a browser would send next."""
        return "; ".join(cookie.split(";")[0] for cookie in self.headers.get_all("Set-Cookie", []))

    def json(self) -> Any:
        return loads(self.body)

    def raise_for_status(self) -> Self:
        if self.status >= 400:
            raise RigError(f"{self.url} answered {self.status}: {self.text[:600]}")
        return self


def fetch(
    url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None, ca_file: Path | None = None
) -> Response:
    """A GET, or a POST if there is a body. Follows no redirect and uses no proxy."""
    parts = urlsplit(url)
    if parts.scheme == "https":
        context = ssl.create_default_context(cafile=ca_file)
        connection: HTTPConnection = HTTPSConnection(parts.netloc, timeout=TIMEOUT, context=context)
    else:
        connection = HTTPConnection(parts.netloc, timeout=TIMEOUT)
    with closing(connection):
        target = f"{parts.path}?{parts.query}" if parts.query else parts.path
        connection.request("GET" if body is None else "POST", target, body, headers or {})
        response = connection.getresponse()
        return Response(url, response.status, response.headers, response.read())
