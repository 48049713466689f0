"""Calls at full speed, while sites fail and the store and the nodes are killed."""

import asyncio
import time
from collections import Counter
from pathlib import Path
from random import Random

import invariants
from cluster import cluster_config, policies, stop_and_check, valkey
from faulty_site import faulty_site
from load import run_client
from nodes import reload_policy
from rig.mock_site import MockSite
from rig.process import Server
from rig.proxy import Proxy
from rig.report import Report
from rig.workspace import Workspace
from workload import MAX_PER_CALL, SITES, UPSTREAM_TIMEOUT, Ledger, Workload, policy

CLIENTS, CALLERS = 128, 5
TOOL_WEIGHTS = {"read": 70, "write": 12, "bulk": 8, "denied": 4, "destroy": 3, "unlisted": 3}
# One step after each equal share of the calls. Node a lives through the second half, so that a leak would show.
SCHEDULE = "reload b store a reload store b reload store b reload store b reload b store reload b reload"
SITE_FAULTS = ["hang", "reset before", "reset after", "garbage", "forgotten sessions"]
NODE_FAULTS = ["store restart", "reload", "node kill"]
FELT_AS = {"outcome_unknown", "site_bad_reply", "store_unavailable", "node killed"}
# With fewer calls, node a's memory is still settling in the second half.
FULL_RUN = 1_000_000


class CrashRun:
    def __init__(self, workspace: Workspace, binary: Path, ledger: Ledger, mock: MockSite, total: int) -> None:
        self.ledger, self.total = ledger, total
        # A third of what each site is asked for, so that budgets run out although outages refuse up to half of it.
        self.budget = max(MAX_PER_CALL, total // SITES // 8)
        self.store = valkey(workspace)
        config = cluster_config(mock, self.store, CALLERS, UPSTREAM_TIMEOUT)
        self.nodes = [Proxy(workspace, config, policies(self.budget), name=name, binary=binary) for name in "ab"]
        self.rss_samples: list[int] = []

    async def run(self, seed: int) -> None:
        # A short run has a higher rate, so that it still meets every fault.
        fault_rate = max(0.002, 200 / self.total)
        workload = Workload(Random(seed), TOOL_WEIGHTS, range(SITES), CALLERS, SITE_FAULTS, fault_rate)
        for server in (self.store, *self.nodes):
            await asyncio.to_thread(server.start)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.inject_faults())
            tasks.create_task(self.sample_rss())
            for client in range(CLIENTS):
                nodes = self.nodes if client % 2 else self.nodes[::-1]
                tasks.create_task(run_client(self.ledger, workload, nodes, lambda: self.progress() >= 1))

    def progress(self) -> float:
        return len(self.ledger.calls) / self.total

    async def wait_for_progress(self, share: float) -> None:
        while self.progress() < share:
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
        await asyncio.sleep(min(2, self.total / 200_000))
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
        for fault in SITE_FAULTS + NODE_FAULTS:
            report.check(f"Fault: {fault}", self.ledger.faults[fault] > 0, self.ledger.faults[fault])
        outcomes = Counter(call.outcome for call in self.ledger.calls)
        report.check_empty("Faults that no caller felt", FELT_AS - set(outcomes))
        share = outcomes["ok"] / outcomes.total()
        report.check("At least half of the calls succeeded", share >= 0.5, f"{share:.0%}")
        await stop_and_check(report, self.ledger, self.nodes)
        invariants.check_budgets(report, self.ledger.calls, self.budget)
        if self.total >= FULL_RUN:
            invariants.check_memory(report, self.rss_samples)
        else:
            report.note("Growth of RSS", f"not judged under {FULL_RUN} calls")


async def crashes(report: Report, workspace: Workspace, binary: Path, seed: int, calls: int) -> None:
    ledger = Ledger()
    report.heading("Sites fail, and the store and the nodes are killed")
    async with faulty_site(ledger) as mock:
        run = CrashRun(workspace, binary, ledger, mock, calls)
        began = time.monotonic()
        async with asyncio.timeout(120 + calls / 200):
            await run.run(seed)
        report.note(f"Calls with seed {seed}", f"{len(ledger.calls)} in {time.monotonic() - began:.0f} s")
        await run.check(report)
