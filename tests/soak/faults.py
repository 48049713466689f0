"""Drives calls through two nodes while sites, the store and the nodes fail, then checks what ran."""

import argparse
import asyncio
import gc
import sys
import time

import invariants
from faulty_site import faulty_site
from load import run_client
from nodes import POLICY_NAME, copy_binary, node_config, reload_policy
from rig.mock_site import MockSite
from rig.process import Server
from rig.proxy import Proxy
from rig.redis import Redis
from rig.report import Report
from rig.workspace import Workspace
from workload import CALLERS, MAX_PER_CALL, SITE_FAULTS, SITES, UPSTREAM_TIMEOUT, Ledger, policy

CLIENTS = 128
# One step after each equal share of the calls. Node a lives through the second half, so that a leak would show.
SCHEDULE = "reload b store a reload store b reload store b reload store b reload b store reload b reload"
NODE_FAULTS = ["store restart", "reload", "node kill"]


class FaultRun:
    def __init__(self, workspace: Workspace, ledger: Ledger, mock: MockSite) -> None:
        self.ledger = ledger
        # About half of what each site is asked for, so that budgets run out amid the faults.
        self.budget = max(MAX_PER_CALL, ledger.total // SITES // 5)
        self.store = Redis(workspace, "--appendonly", "yes", "--appendfsync", "always")
        config = node_config(mock, SITES, CALLERS, UPSTREAM_TIMEOUT) | {"store": self.store.config}
        policies, binary = {POLICY_NAME: policy(self.budget, 0)}, copy_binary(workspace)
        self.nodes = [Proxy(workspace, config, policies, name=name, binary=binary) for name in "ab"]
        self.rss_samples: list[int] = []

    async def run(self) -> None:
        for server in (self.store, *self.nodes):
            await asyncio.to_thread(server.start)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.inject_faults())
            tasks.create_task(self.sample_rss())
            for client in range(CLIENTS):
                tasks.create_task(run_client(self.ledger, self.nodes if client % 2 else self.nodes[::-1]))

    async def wait_for_progress(self, share: float) -> None:
        while len(self.ledger.calls) < self.ledger.total * share:
            await asyncio.sleep(0.02)

    async def inject_faults(self) -> None:
        steps = SCHEDULE.split()
        for number, step in enumerate(steps, 1):
            await self.wait_for_progress(number / (len(steps) + 1))
            match step:
                case "reload":
                    await self.reload(number)
                case "store":
                    await self.restart(self.store, "store restart")
                case name:
                    await self.restart(self.nodes["ab".index(name)], "node kill")

    async def restart(self, server: Server, fault: str) -> None:
        server.kill()
        await asyncio.sleep(min(2, self.ledger.total / 200_000))
        await asyncio.to_thread(server.start)
        self.ledger.faults[fault] += 1

    async def reload(self, edition: int) -> None:
        for node in self.nodes:
            await reload_policy(node, policy(self.budget, edition))
            self.ledger.faults["reload"] += 1

    async def sample_rss(self) -> None:
        for percent in range(50, 100):
            await self.wait_for_progress(percent / 100)
            # In a short run the schedule lags, so node a may be restarting even now.
            while not self.nodes[0].is_up:
                await asyncio.sleep(0.1)
            self.rss_samples.append(self.nodes[0].memory())

    async def check(self, report: Report) -> None:
        for node in self.nodes:
            statuses = (await asyncio.to_thread(node.stop), node.cli("audit", "verify", check=False).returncode)
            name = f"Node {node.folder.name}: exit status of SIGTERM and audit verify"
            report.check(name, statuses == (0, 0), statuses)
        for fault in SITE_FAULTS + NODE_FAULTS:
            report.check(f"Fault: {fault}", self.ledger.faults[fault] > 0, self.ledger.faults[fault])
        invariants.check_calls(report, self.ledger)
        invariants.check_budgets(report, self.ledger.calls, self.budget)
        invariants.check_records(report, self.ledger.calls, self.nodes)
        invariants.check_memory(report, self.rss_samples)


async def main(workspace: Workspace, calls: int, seed: int) -> int:
    report, ledger = Report(), Ledger(calls, seed)
    async with faulty_site(ledger) as mock:
        run = FaultRun(workspace, ledger, mock)
        began = time.monotonic()
        async with asyncio.timeout(120 + calls / 200):
            await run.run()
        report.note(f"Calls with seed {seed}", f"{len(ledger.calls)} in {time.monotonic() - began:.0f} s")
        await run.check(report)
    return report.finish()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="run faults", description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000, help="too few leave memory unsettled")
    parser.add_argument("--seed", type=int, default=1, help="fixes the calls and the sites' faults, not their timing")
    parser.add_argument("--keep", action="store_true", help="keep the logs and data")
    options = parser.parse_args()
    # Otherwise the collector walks the whole ledger again and again.
    gc.set_threshold(100_000)
    with Workspace("faults", keep=options.keep) as workspace:
        status = asyncio.run(main(workspace, options.calls, options.seed))
    sys.exit(status)
