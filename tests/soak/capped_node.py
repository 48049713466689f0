"""A fresh node under a memory cap, with the connections that a scenario holds open to it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from pathlib import Path

from large_site import SITES, outcome_of, read_request
from nodes import MIB, POLICY_NAME, node_config
from rig.errors import RigError
from rig.mock_site import MockSite
from rig.proxy import Proxy
from rig.raw_http import Connection
from rig.workspace import Workspace

# RLIMIT_DATA counts address space that was reserved and never touched, so the cap is wider than RSS.
MEMORY_CAP = 2048 * MIB
POLICY = '[tools.read]\nlevel = "readonly"\n'


@dataclass
class CappedNode:
    proxy: Proxy
    connections: list[Connection] = field(default_factory=list)

    async def connect(self) -> Connection:
        """The connection stays open until the scenario ends."""
        connection = await Connection.open(self.proxy.port)
        self.connections.append(connection)
        return connection

    async def ordinary_call(self, site: int = 0) -> str:
        with closing(await Connection.open(self.proxy.port)) as connection:
            return outcome_of(await connection.fetch_json(read_request(site)))

    async def metric(self, name: str) -> float:
        return await asyncio.to_thread(self.proxy.metric, name)


@asynccontextmanager
async def capped_node(workspace: Workspace, binary: Path, mock: MockSite) -> AsyncIterator[CappedNode]:
    config = node_config(mock, SITES, callers=1, timeout=60, max_concurrency=40)
    proxy = Proxy(workspace, config, {POLICY_NAME: POLICY}, wrapper=["prlimit", f"--data={MEMORY_CAP}"], binary=binary)
    node = CappedNode(await asyncio.to_thread(proxy.start))
    try:
        if (outcomes := {await node.ordinary_call(site) for site in range(SITES)}) != {"whole"}:
            raise RigError(f"the first calls ended as {outcomes}")
        yield node
    finally:
        proxy.kill()
        for connection in node.connections:
            connection.close()
