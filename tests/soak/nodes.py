"""What the nodes of the runs have in common."""

import asyncio
import shutil
from pathlib import Path

from rig.mcp import Json
from rig.mock_site import MockSite
from rig.paths import BINARY
from rig.ports import LOOPBACK
from rig.proxy import Proxy, account
from rig.workspace import Workspace

MIB = 1 << 20
POLICY_NAME = "soak"


def copy_binary(workspace: Workspace) -> Path:
    """A run is long, and a rebuild must not change what its nodes restart as."""
    return Path(shutil.copy(BINARY, workspace.folder))


def node_config(mock: MockSite, sites: int, callers: int, timeout: int, **site_keys: object) -> Json:
    """Names the sites s0, s1, ... and the callers c0, c1, ..."""

    def site(id_: str) -> Json:
        return {"policies": [POLICY_NAME], "upstreams": [{"url": mock.url(id_), "timeout": f"{timeout}s"}], **site_keys}

    return {
        # The nodes of a cluster must agree on it. Nothing listens there.
        "public_url": f"http://{LOOPBACK}:8700",
        "workers": 2,
        "sites": {f"s{number}": site(f"s{number}") for number in range(sites)},
        "callers": {f"c{number}": account(f"c{number}") for number in range(callers)},
    }


async def reload_policy(node: Proxy, text: str) -> None:
    def reload() -> None:
        with node.expect_reload():
            node.write_policy(POLICY_NAME, text)

    await asyncio.to_thread(reload)
