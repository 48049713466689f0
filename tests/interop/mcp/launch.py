"""Starts the servers of this suite, and the proxy before them."""

import sys
from pathlib import Path

from rig.ports import LOOPBACK, free_port
from rig.process import Command, Server
from rig.proxy import Proxy, account, token_of
from rig.workspace import Workspace

HERE = Path(__file__).parent
TOKEN = token_of("agent")


def start_server(workspace: Workspace, name: str, command: Command) -> str:
    """Starts a command that takes `--port`, and returns its origin."""
    port = free_port()
    Server(workspace, name, [*command, "--port", str(port)], port).start()
    return f"http://{LOOPBACK}:{port}"


def start_shop(workspace: Workspace, transport: str) -> str:
    return start_server(workspace, f"shop-{transport}", [sys.executable, HERE / "servers/shop.py", transport])


def start_proxy(workspace: Workspace, policy: str, upstreams: dict[str, tuple[str, str]]) -> Proxy:
    """`upstreams` has the URL and the protocol of each site."""
    sites = {
        site: {"policies": [policy], "upstreams": [{"url": url, "protocol": protocol}]}
        for site, (url, protocol) in upstreams.items()
    }
    config = {"policy_dir": HERE / "policies", "callers": {"agent": account("agent")}, "sites": sites}
    return Proxy(workspace, config).start()
