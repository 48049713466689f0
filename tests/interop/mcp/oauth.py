"""Sign-in at the built-in authorization server, by the SDK clients and the conformance suite."""

from functools import partial
from pipes import piped, watchdog
from subprocess import STDOUT

from clients import CLIENTS
from conformance import SUITE, failed_checks
from drivers import Driver, start_driver
from expect import equal, structured
from launch import TOKEN, start_proxy, start_shop
from results import Results
from rig.http import fetch
from rig.mcp import STATELESS_REVISION
from rig.oauth import consent, register_client
from rig.ports import free_port, is_listening
from rig.wait import wait_until
from rig.workspace import Workspace

SCENARIOS = ["authorization-server-metadata-endpoint", "authorization-code-grant"]


def is_served(client: Driver) -> None:
    # No handler for `authorize`: a client that wants consent again fails here.
    equal(structured(client.call("stock", {"title": "Emma", "site": "shop"}))["copies"], 4)


def signs_in(client: Driver, url: str, era: str) -> None:
    """The client knows only the URL: it finds the server from the 401, and registers itself."""
    target = {"url": url, "stateless": era == STATELESS_REVISION, "redirect_uri": "http://127.0.0.1/callback"}
    equal(client.do("connect", target, authorize=partial(consent, token=TOKEN)), era)
    is_served(client)


def refreshes(client: Driver) -> None:
    before = client.do("tokens")
    client.do("expire")
    is_served(client)
    after = client.do("tokens")
    for kind in ("access_token", "refresh_token"):
        assert after[kind] != before[kind], f"the {kind} is the same"


def run_scenarios(workspace: Workspace, results: Results, origin: str) -> None:
    port, output = free_port(), workspace.folder / "results"
    options = ["--url", origin, "--resource", f"{origin}/mcp", "--port", str(port), "--output-dir", output]
    options += ["--client-id", register_client(origin, f"http://127.0.0.1:{port}/callback")]
    with piped([*SUITE, "authorization", *options], stderr=STDOUT) as suite, watchdog(suite, 60):
        for line in suite.stdout:
            if line.startswith(origin):
                # The suite prints the URL that a person should open, and only then listens for the redirect.
                wait_until(lambda: is_listening(port), "the suite's callback server")
                fetch(consent(line.strip(), TOKEN))
    for scenario in SCENARIOS:
        results.record("conformance authorization", scenario, failed_checks(output, scenario))


def run(workspace: Workspace, results: Results) -> None:
    shop = start_shop(workspace, "streamable-http")
    proxy = start_proxy(workspace, "shop", {"shop": (f"{shop}/mcp", "auto")})
    for sdk, era, suffix in CLIENTS:
        group = f"oauth {sdk}{suffix} {era}"
        with start_driver(sdk) as client:
            for path in (f"/sites/shop/mcp{suffix}", f"/mcp{suffix}"):
                with results.case(group, f"{path}: signs in"):
                    signs_in(client, proxy.origin + path, era)
                with results.case(group, f"{path}: refreshes"):
                    refreshes(client)
    run_scenarios(workspace, results, proxy.origin)
