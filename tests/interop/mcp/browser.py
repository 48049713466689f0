"""Plays the person at the consent page."""

from html.parser import HTMLParser
from urllib.parse import urljoin

import httpx2

from expect import equal
from rig import TOKEN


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


def consent(authorization_url: str) -> str:
    """Approves a request with the caller's token, and returns the URL that the browser is sent to."""
    with httpx2.Client(timeout=20) as browser:
        page = browser.get(authorization_url)
        equal(page.status_code, 200)
        form = Form(page.text)
        assert "token" in form.fields, f"the page asks for no token: {page.text}"
        origin = urljoin(authorization_url, "/").rstrip("/")
        reply = browser.post(
            urljoin(authorization_url, form.action),
            data=form.fields | {"token": TOKEN},
            headers={"Origin": origin},
        )
    assert reply.is_redirect, f"HTTP {reply.status_code}: {reply.text}"
    return reply.headers["Location"]
