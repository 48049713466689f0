"""Each official SDK client, in each way that it can speak, against each kind of upstream."""

import sys

import fleet_tests
import site_tests
from drivers import Driver, driving
from expect import equal, text
from report import Report
from rig import HERE, NEW, OLD, TOKEN, Command, Rig

SHOP: Command = [sys.executable, HERE / "servers/shop.py"]

# The SDK, its era, and what it adds to an endpoint's path.
CLIENTS = [
    ("typescript-1", OLD, ""),
    ("typescript-1", OLD, "/sse"),
    ("typescript-2", OLD, ""),
    ("typescript-2", NEW, ""),
    ("python", OLD, ""),
    ("python", NEW, ""),
]

# The revision that each site is to be called in.
REVISIONS = {"old": OLD, "new": NEW, "sse": OLD, "sse-auto": OLD}


def connect(client: Driver, url: str, era: str) -> None:
    equal(client.do("connect", {"url": url, "stateless": era == NEW, "token": TOKEN}), era)


def reach(client: Driver, url: str, era: str, revision: str) -> None:
    """Connects, and makes sure that both sides of the proxy speak the era under test."""
    connect(client, url, era)
    equal(text(client.call("revision", {})), revision)


def run(rig: Rig, report: Report) -> None:
    http = rig.server("shop", [*SHOP, "streamable-http"]) + "/mcp"
    sse = rig.server("shop-sse", [*SHOP, "sse"]) + "/sse"
    sites = {"old": (http, OLD), "new": (http, NEW), "sse": (sse, "sse"), "sse-auto": (sse, "auto")}
    proxy = rig.proxy("shop", sites)
    for sdk, era, suffix in CLIENTS:
        group = f"{sdk}{suffix} {era}"
        with driving(sdk) as client:
            for site in sites:
                url = f"{proxy}/sites/{site}/mcp{suffix}"
                report.attempt(group, f"{site}: connects", lambda: reach(client, url, era, REVISIONS[site]))
                for test in site_tests.ALL:
                    report.attempt(group, f"{site}: {test.__name__}", lambda: test(client, site))
            report.attempt(group, "fleet: connects", lambda: connect(client, f"{proxy}/mcp{suffix}", era))
            for test in fleet_tests.ALL:
                report.attempt(group, f"fleet: {test.__name__}", lambda: test(client, sorted(sites)))
