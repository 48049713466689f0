"""An agency's mock WordPress sites: their names, plugins and settings, the same on every run."""

import json
import random
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from urllib.parse import urlsplit

from catalogs import Catalog
from payloads import as_php
from rig.errors import RigError
from rig.mcp import Json
from rig.mock_site import MockSite, ToolCall
from rig.ports import LOOPBACK
from rig.raw_http import encode_response
from rig.workspace import Workspace

PLACES = (
    "alder ashford bayview brightwater cedar-hill clifton eastgate fairmont greenway harbour "
    "kingsley lakeside maple meridian northside oakwood redstone riverside summit westbrook"
)
TRADES = (
    "accounting bakery brewing builders cycles dental fitness florist hotel law "
    "motors opticians outdoors physio plumbing realty roasters school studio vets"
)
# The name, the share of sites that have it, and its versions from the newest.
PLUGINS = {
    "advanced-custom-fields/acf": ("Advanced Custom Fields", 0.5, "6.4.2 6.3.12 6.2.9"),
    "akismet/akismet": ("Akismet Anti-spam: Spam Protection", 0.8, "5.4 5.3.7 5.3.1"),
    "all-in-one-wp-migration/all-in-one-wp-migration": ("All-in-One WP Migration and Backup", 0.3, "7.94 7.87"),
    "classic-editor/classic-editor": ("Classic Editor", 0.4, "1.6.7 1.6.3"),
    "complianz-gdpr/complianz-gpdr": ("Complianz | GDPR/CCPA Cookie Consent", 0.5, "7.4.0 7.1.5"),
    "contact-form-7/wp-contact-form-7": ("Contact Form 7", 0.75, "6.1 6.0.6 6.0.3 5.9.8 5.9.3 5.8.7 5.7.7"),
    "duplicate-post/duplicate-post": ("Yoast Duplicate Post", 0.5, "4.5 4.4"),
    "elementor/elementor": ("Elementor", 0.5, "3.29.2 3.28.4 3.25.10"),
    "google-site-kit/google-site-kit": ("Site Kit by Google", 0.6, "1.155.0 1.148.0"),
    "hello": ("Hello Dolly", 0.3, "1.7.2"),
    "limit-login-attempts-reloaded/limit-login-attempts-reloaded": ("Limit Login Attempts Reloaded", 0.5, "2.26.19"),
    "litespeed-cache/litespeed-cache": ("LiteSpeed Cache", 0.6, "7.2 7.1 6.5.4"),
    "mainwp-child/mainwp-child": ("MainWP Child", 0.9, "5.4.0.10 5.3.5"),
    "redirection/redirection": ("Redirection", 0.7, "5.5.2 5.4.2"),
    "updraftplus/updraftplus": ("UpdraftPlus - Backup/Restore", 0.8, "1.25.6 1.24.12"),
    "woocommerce/woocommerce": ("WooCommerce", 0.4, "9.9.5 9.8.5 9.4.3"),
    "wordfence/wordfence": ("Wordfence Security", 0.7, "8.0.5 7.11.7"),
    "wordpress-seo/wp-seo": ("Yoast SEO", 0.8, "25.3 24.9 23.5"),
    "wp-mail-smtp/wp_mail_smtp": ("WP Mail SMTP", 0.8, "4.5.0 4.3.0"),
    "wp-smushit/wp-smush": ("Smush", 0.5, "3.20.0 3.16.6"),
}


def site_ids(count: int) -> list[str]:
    return sorted(random.Random(1).sample(list(map("-".join, product(PLACES.split(), TRADES.split()))), count))


def plugins_of(site: str) -> list[Json]:
    """Each version is half as common as the next newer."""
    dice, plugins = random.Random(site), []
    for plugin, (name, share, versions) in PLUGINS.items():
        if dice.random() < share:
            [version] = dice.choices(versions.split(), [0.5**age for age in range(len(versions.split()))])
            status = "active" if dice.random() < 0.9 else "inactive"
            plugins.append({"plugin": plugin, "status": status, "name": name, "version": version})
    return plugins


@dataclass
class Site:
    plugins: list[Json]
    abilities: list[Json]
    settings: Json = field(default_factory=lambda: {"posts_per_page": 10, "default_comment_status": "open"})


class Agency:
    """Plays WordPress's REST API on one port, and the plugins' MCP servers, which only list, on another."""

    def __init__(self, workspace: Workspace) -> None:
        self.sites: dict[str, Site] = {}
        self._servers = workspace.enter_context(MockSite([], _refuse_call))
        self._rest = workspace.enter_context(_RestServer(self.sites))
        threading.Thread(target=self._rest.serve_forever, daemon=True).start()
        workspace.callback(self._rest.shutdown)

    def add(self, site: str, catalogs: Sequence[Catalog] = (), prefix: str = "") -> Json:
        """Returns its entry of the `sites` table. `prefix` goes before every tool's name."""
        published = [catalog for catalog in catalogs if catalog.has_abilities]
        self.sites[site] = Site(plugins_of(site), [one for catalog in published for one in catalog.definitions])
        upstreams = [
            {
                "url": f"http://{LOOPBACK}:{self._rest.server_port}/{site}/wp-json",
                "protocol": "wordpress",
                "auth": {"user": "agent", "password": f"password-of-{site}"},
                "prefix": prefix,
                "policies": ["builtin:wordpress-core", *_presets(published)],
            }
        ]
        for number, catalog in enumerate(catalog for catalog in catalogs if not catalog.has_abilities):
            path = f"{site}/{number}"
            self._servers.tools[path] = {tool["name"]: tool for tool in catalog.definitions}
            upstreams.append(
                {"url": self._servers.url(path), "prefix": prefix + catalog.prefix, "policies": _presets([catalog])}
            )
        name = site.replace("-", " ").title()
        return {"name": name, "url": f"https://{site}.example", "policies": ["agency"], "upstreams": upstreams}


def _presets(catalogs: Sequence[Catalog]) -> list[str]:
    return sorted({f"builtin:{catalog.preset}" for catalog in catalogs if catalog.preset})


async def _refuse_call(call: ToolCall) -> None:
    raise RigError(f"{call.tool} was called, and the mock only lists it")


class _RestServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, sites: dict[str, Site]) -> None:
        super().__init__((LOOPBACK, 0), _RestHandler)
        self.sites = sites


class _RestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: _RestServer

    def do_GET(self) -> None:
        site, route = self._target()
        routes = {
            "wp/v2/users/me": {"id": 1},
            "wp/v2/plugins": site.plugins,
            "wp/v2/settings": site.settings,
            "wp-abilities/v1/abilities": site.abilities,
        }
        data = routes.get(route, {"code": "rest_no_route", "message": "No route was found."})
        self.wfile.write(encode_response(200 if route in routes else 404, as_php(data).encode()))

    def do_POST(self) -> None:
        site, route = self._target()
        changes = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if route == "wp/v2/settings":
            site.settings |= changes
        self.do_GET()

    def _target(self) -> tuple[Site, str]:
        site, _, route = urlsplit(self.path).path[1:].partition("/wp-json/")
        return self.server.sites[site], route
