"""Each official SDK client, in each way that it can speak, against each kind of upstream."""

import chain_tests
import fleet_tests
import site_tests
from chain import Chain
from drivers import Driver, start_driver
from expect import equal, text
from launch import TOKEN, start_proxy, start_shop
from results import Results
from rig.mcp import SESSION_REVISION, STATELESS_REVISION
from rig.proxy import token_of
from rig.workspace import Workspace

# The SDK, its era, and what it adds to an endpoint's path.
CLIENTS = [
    ("typescript-1", SESSION_REVISION, ""),
    ("typescript-1", SESSION_REVISION, "/sse"),
    ("typescript-2", SESSION_REVISION, ""),
    ("typescript-2", STATELESS_REVISION, ""),
    ("python", SESSION_REVISION, ""),
    ("python", STATELESS_REVISION, ""),
]

# The revision that each site is to be called in.
UPSTREAM_REVISIONS = {
    "old": SESSION_REVISION,
    "new": STATELESS_REVISION,
    "sse": SESSION_REVISION,
    "sse-auto": SESSION_REVISION,
}


def connect(client: Driver, url: str, era: str, token: str = TOKEN) -> None:
    equal(client.do("connect", {"url": url, "stateless": era == STATELESS_REVISION, "token": token}), era)


def run(workspace: Workspace, results: Results) -> None:
    http = start_shop(workspace, "streamable-http") + "/mcp"
    sse = start_shop(workspace, "sse") + "/sse"
    sites = {
        "old": (http, SESSION_REVISION),
        "new": (http, STATELESS_REVISION),
        "sse": (sse, "sse"),
        "sse-auto": (sse, "auto"),
    }
    proxy = start_proxy(workspace, "shop", sites)
    chain = Chain(workspace)
    for sdk, era, suffix in CLIENTS:
        group = f"{sdk}{suffix} {era}"
        with start_driver(sdk) as client:
            for site in sites:
                with results.case(group, f"{site}: connects"):
                    connect(client, proxy.endpoint(site) + suffix, era)
                    # Otherwise the tests below could pass without crossing eras.
                    equal(text(client.call("revision", {})), UPSTREAM_REVISIONS[site])
                for test in site_tests.ALL:
                    with results.case(group, f"{site}: {test.__name__}"):
                        test(client, site)
            with results.case(group, "fleet: connects"):
                connect(client, proxy.endpoint() + suffix, era)
            for test in fleet_tests.ALL:
                with results.case(group, f"fleet: {test.__name__}"):
                    test(client, sorted(sites))
            for caller, tools in chain_tests.LISTS.items():
                with results.case(group, f"chain: lists for {caller}"):
                    connect(client, chain.proxy.endpoint() + suffix, era, token_of(caller))
                    equal({tool["name"] for tool in client.do("tools/list")["tools"]}, tools)
            with results.case(group, "chain: connects"):
                connect(client, chain.proxy.endpoint() + suffix, era, token_of("searcher"))
            for test in chain_tests.ALL:
                chain.reset()
                with results.case(group, f"chain: {test.__name__}"):
                    test(client, chain)
