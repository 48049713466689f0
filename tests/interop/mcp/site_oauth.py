"""The proxy as an OAuth client, of the SDKs' authorization servers and of oidc-provider."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pipes import piped, watchdog
from subprocess import STDOUT
from urllib.parse import parse_qs, urlsplit

from expect import equal, refused, text
from launch import HERE, TOKEN, start_server
from results import Results
from rig.errors import RigError
from rig.http import fetch
from rig.mcp import Json, tool_call
from rig.ports import LOOPBACK, free_port
from rig.proxy import Proxy, account
from rig.wait import wait_until
from rig.workspace import Workspace

POLICIES = {"guarded": 'tools.whoami.level = "readonly"'}
# The secret has characters that HTTP Basic must have encoded.
CLIENT = {"client_id": "agency", "client_secret": "only:for+tests/on%loopback"}
# Longer than the tokens of `servers/guarded.*` last.
EXPIRY_SECONDS = 2.2


def approve(proxy: Proxy, *arguments: str) -> str:
    """Runs a command and opens the link that it prints. Returns the client id in that link."""
    output, client_id = "", None
    with piped([*proxy.cli_prefix, "site", *arguments], STDOUT, proxy.folder) as command, watchdog(command, 30):
        for line in command.stdout:
            output += line
            if (link := line.strip()).startswith("http") and "code_challenge" in link:
                (client_id,) = parse_qs(urlsplit(link).query)["client_id"]
                fetch(fetch(link).raise_for_status().headers["Location"]).raise_for_status()
        assert command.wait() == 0 and client_id, output
    return client_id


def call(proxy: Proxy, site: str) -> Json:
    return fetch(proxy.endpoint(site), *tool_call(TOKEN, "whoami", {})).raise_for_status().json()["result"]


def logs_in(proxy: Proxy, site: str, *options: str) -> str:
    client_id = approve(proxy, "login", site, *options)
    # A running proxy looks for a missing grant once a second.
    with suppress(RigError):
        wait_until(lambda: not call(proxy, site).get("isError"), "the grant to be used", timeout=5)
    equal(text(call(proxy, site)), client_id)
    return client_id


def needs_login(proxy: Proxy, site: str) -> None:
    result = call(proxy, site)
    refused(result, "site_auth_failed")
    assert f"site login {site}" in result["content"][0]["text"], result


def outlasts_its_tokens(proxy: Proxy, site: str, client_id: str, expiries: int = 1) -> None:
    """After each expiry, several calls at once need a new token."""
    for _ in range(expiries):
        time.sleep(EXPIRY_SECONDS)
        with ThreadPoolExecutor(8) as pool:
            equal(set(pool.map(lambda _: text(call(proxy, site)), range(8))), {client_id})


def start_proxy(workspace: Workspace, sites: dict[str, tuple[str, Json]]) -> Proxy:
    """`sites` has the server's origin and the `oauth` table of each."""
    tables = {
        site: {"policies": ["guarded"], "upstreams": [{"url": f"{origin}/mcp", "auth": {"oauth": oauth}}]}
        for site, (origin, oauth) in sites.items()
    }
    return Proxy(workspace, {"callers": {"agent": account("agent")}, "sites": tables}, POLICIES).start()


def is_added(proxy: Proxy, origin: str) -> None:
    with proxy.expect_reload():
        client_id = approve(proxy, "add", "added", f"{origin}/mcp", "--oauth", "--policies", "guarded")
    equal(text(call(proxy, "added")), client_id)


def run_python(workspace: Workspace, results: Results) -> None:
    group, port = "site-oauth python", str(free_port())
    registered = CLIENT | {
        "redirect_uris": [f"http://{LOOPBACK}:{port}/callback"],
        "scope": "books",
        "token_endpoint_auth_method": "client_secret_basic",
    }
    origin = start_server(workspace, "python", [sys.executable, HERE / "servers/guarded.py", json.dumps(registered)])
    proxy = start_proxy(workspace, {"dynamic": (origin, {}), "registered": (origin, CLIENT)})

    def count(what: str) -> int:
        return fetch(f"{origin}/ledger").json()[what]

    with results.case(group, "asks for a login"):
        needs_login(proxy, "dynamic")
    with results.case(group, "registers and logs in"):
        client_id = logs_in(proxy, "dynamic")
        equal(count("registrations"), 1)
    with results.case(group, "refreshes"):
        outlasts_its_tokens(proxy, "dynamic", client_id, expiries=2)
        assert count("refreshes") >= 2
    with results.case(group, "refreshes after a crash"):
        proxy.kill()
        outlasts_its_tokens(proxy.start(), "dynamic", client_id)
    with results.case(group, "logs in and refreshes as a confidential client"):
        equal(logs_in(proxy, "registered", "--port", port), CLIENT["client_id"])
        outlasts_its_tokens(proxy, "registered", CLIENT["client_id"])
        equal(count("registrations"), 1)
    with results.case(group, "asks for a login once the grant is revoked"):
        equal(text(call(proxy, "dynamic")), client_id)
        fetch(f"{origin}/end-grants", b"").raise_for_status()
        needs_login(proxy, "dynamic")
    with results.case(group, "logs in again"):
        logs_in(proxy, "dynamic")
    with results.case(group, "adds a site"):
        is_added(proxy, origin)
    with results.case(group, "used no refresh token twice"):
        equal(count("reuses"), 0)


def run_node(workspace: Workspace, results: Results) -> None:
    command = ["node", HERE / "servers/guarded.cjs"]
    router = start_server(workspace, "typescript-1", command)
    provider = start_server(workspace, "oidc-provider", [*command, "--client", json.dumps(CLIENT)])
    machine = CLIENT | {"grant": "client_credentials", "scopes": ["books"]}
    wrong = machine | {"client_secret": "not-the-secret-of-this-client"}
    proxy = start_proxy(
        workspace, {"dynamic": (router, {}), "machine": (provider, machine), "wrong": (provider, wrong)}
    )
    with results.case("site-oauth typescript-1", "registers and logs in"):
        logs_in(proxy, "dynamic")
    with results.case("site-oauth typescript-1", "adds a site"):
        is_added(proxy, router)
    with results.case("site-oauth oidc-provider", "gets and renews a token with no login"):
        equal(text(call(proxy, "machine")), CLIENT["client_id"])
        outlasts_its_tokens(proxy, "machine", CLIENT["client_id"])
    with results.case("site-oauth oidc-provider", "reports a wrong secret"):
        refused(call(proxy, "wrong"), "site_auth_failed")


def run(workspace: Workspace, results: Results) -> None:
    run_python(workspace, results)
    run_node(workspace, results)
