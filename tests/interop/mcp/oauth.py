"""Sign-in at the built-in authorization server, by the SDK clients and the conformance suite."""

import threading
from subprocess import PIPE, STDOUT

import httpx2

from browser import consent
from clients import CLIENTS, SHOP
from conformance import SUITE, faults
from drivers import Driver, driving
from expect import equal, structured
from report import Report
from rig import NEW, Rig, free_port, running

SCENARIOS = ["authorization-server-metadata-endpoint", "authorization-code-grant"]


def is_served(client: Driver) -> None:
    # No handler for `authorize`: a client that wants consent again fails here.
    equal(structured(client.call("stock", {"title": "Emma", "site": "shop"}))["copies"], 4)


def signs_in(client: Driver, url: str, era: str) -> None:
    """The client knows only the URL: it finds the server from the 401, and registers itself."""
    target = {"url": url, "stateless": era == NEW, "redirect_uri": "http://127.0.0.1/callback"}
    equal(client.do("connect", target, authorize=consent), era)
    is_served(client)


def refreshes(client: Driver) -> None:
    before = client.do("tokens")
    client.do("expire")
    is_served(client)
    after = client.do("tokens")
    for kind in ("access_token", "refresh_token"):
        assert after[kind] != before[kind], f"the {kind} is the same"


def register(proxy: str, redirect_uri: str) -> str:
    metadata = httpx2.get(f"{proxy}/.well-known/oauth-authorization-server").raise_for_status().json()
    client = {"redirect_uris": [redirect_uri], "token_endpoint_auth_method": "none"}
    return httpx2.post(metadata["registration_endpoint"], json=client).raise_for_status().json()["client_id"]


def run_scenarios(rig: Rig, report: Report, proxy: str) -> None:
    port, results = free_port(), rig.directory / "results"
    options = ["--url", proxy, "--resource", f"{proxy}/mcp", "--port", str(port), "--output-dir", results]
    options += ["--client-id", register(proxy, f"http://127.0.0.1:{port}/callback")]
    with running([*SUITE, "authorization", *options], stdout=PIPE, stderr=STDOUT) as suite:
        watchdog = threading.Timer(60, suite.kill)
        watchdog.start()
        rig.callback(watchdog.cancel)
        for line in suite.stdout:
            if line.startswith(proxy):  # The suite prints the URL that a person should open.
                httpx2.get(consent(line.strip()))
    for scenario in SCENARIOS:
        report.record("conformance authorization", scenario, faults(results, scenario))


def run(rig: Rig, report: Report) -> None:
    shop = rig.server("shop", [*SHOP, "streamable-http"])
    proxy = rig.proxy("shop", {"shop": (f"{shop}/mcp", "auto")})
    for sdk, era, suffix in CLIENTS:
        group = f"oauth {sdk}{suffix} {era}"
        with driving(sdk) as client:
            for path in (f"/sites/shop/mcp{suffix}", f"/mcp{suffix}"):
                report.attempt(group, f"{path}: signs in", lambda: signs_in(client, proxy + path, era))
                report.attempt(group, f"{path}: refreshes", lambda: refreshes(client))
    run_scenarios(rig, report, proxy)
