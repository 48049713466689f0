"""The two nodes and the store of a fault run."""

import asyncio
from collections.abc import Mapping

import invariants
from nodes import POLICY_NAME, node_config
from rig.mcp import Json
from rig.mock_site import MockSite
from rig.proxy import Proxy
from rig.redis import Redis
from rig.report import Report
from rig.workspace import Workspace
from workload import GUARD, GUARD_NAME, SITES, Ledger, policy


def valkey(workspace: Workspace) -> Redis:
    return Redis(workspace, "--appendonly", "yes", "--appendfsync", "always", program="valkey-server")


def cluster_config(mock: MockSite, store: Redis, callers: int, timeout: int) -> Json:
    return node_config(mock, SITES, callers, timeout, policies=[POLICY_NAME, GUARD_NAME]) | {"store": store.config}


def policies(budget: int) -> Mapping[str, str]:
    return {POLICY_NAME: policy(budget), GUARD_NAME: GUARD}


async def stop_and_check(report: Report, ledger: Ledger, nodes: list[Proxy]) -> None:
    """What must hold under any fault."""
    for node in nodes:
        status = await asyncio.to_thread(node.stop)
        verified = await asyncio.to_thread(node.cli, "audit", "verify", check=False)
        statuses = (status, verified.returncode)
        report.check(f"Node {node.name}: exit status of SIGTERM and audit verify", statuses == (0, 0), statuses)
    invariants.check_calls(report, ledger)
    invariants.check_records(report, ledger.calls, nodes)
