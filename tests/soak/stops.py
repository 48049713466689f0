"""Freezes, revocations and denials, each put to the test by a fault."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import invariants
from cluster import cluster_config, policies, stop_and_check, valkey
from faulty_site import faulty_site
from invariants import GRACE
from load import run_client
from nodes import MIB
from rig.disk import SmallDisk
from rig.dns import SUFFIX, SlowDns
from rig.http import fetch
from rig.mock_site import MockSite
from rig.ports import LOOPBACK
from rig.process import Server
from rig.proxy import Proxy
from rig.relay import Relay
from rig.report import Report
from rig.workspace import Workspace
from workload import GUARD, GUARD_NAME, GUARD_START, SITES, CallRecord, Ledger, Workload

# The load is light, since a busy machine would add its own delay to the times that are checked.
CLIENTS_PER_NODE, PAUSE = 50, 0.25
# Seven of them get revoked.
CALLERS = 14
TOOL_WEIGHTS = {"read": 30, "write": 40, "bulk": 10, "denied": 20}
NUMERIC_SITES, NAMED_SITES = range(SITES // 2), range(SITES // 2, SITES)
# The timeout is the longer, so that a write which has waited for its address can still be sent.
DNS_DELAY, TIMEOUT = 3, 10
# How long each state is kept up, in seconds.
HOLD = GRACE + 1


class Drills:
    """Commands run on node a, unless the drill is about node b's own disk."""

    def __init__(self, report: Report, workspace: Workspace, binary: Path, ledger: Ledger, mock: MockSite) -> None:
        self.report, self.ledger = report, ledger
        self.store = valkey(workspace)
        self.dns = SlowDns(workspace, DNS_DELAY)
        self.disk = SmallDisk(workspace, 128 * MIB)
        self.relay_a, self.relay_b = Relay(self.store.port), Relay(self.store.port)
        config = cluster_config(mock, self.store, CALLERS, TIMEOUT)
        for site in (f"s{number}" for number in NAMED_SITES):
            config["sites"][site]["upstreams"][0] |= {"url": mock.url(site, site + SUFFIX), "insecure_http": True}

        def node(name: str, relay: Relay, **keys: object) -> Proxy:
            keys["store"] = self.store.config | {"url": f"redis://{LOOPBACK}:{relay.port}"}
            return Proxy(workspace, config | keys, policies(10**6), name=name, wrapper=self.dns.wrapper, binary=binary)

        self.a, self.b = node("a", self.relay_a), node("b", self.relay_b, data_dir=self.disk.folder / "data")
        self.nodes = [self.a, self.b]
        self.workload = Workload(Random(), TOOL_WEIGHTS, NUMERIC_SITES, CALLERS)
        self.revoked_at: dict[str, float] = {}

    async def run(self, seed: int) -> None:
        drills: dict[str, Callable[[], Awaitable[None]]] = {
            "The store and the nodes are killed": self.kill_everything,
            "DNS is slow": self.slow_dns,
            "The store is 50 ms away": self.distant_store,
            "The store is slow for node b": self.slow_store,
            "Node b's disk is full": self.full_disk,
            "A policy is rewritten in place": self.rewrite_policy,
            "The store is emptied": self.empty_store,
            "The store is emptied while node b is down": partial(self.empty_store, self.b),
            # Node b starts first, so that only its own memory can stop the token that its files still list.
            "The store is emptied while both nodes are down": partial(self.empty_store, self.b, self.a),
            "The store is emptied right after each command": self.empty_store_at_once,
        }
        self.workload.random.seed(seed)
        async with self.relay_a, self.relay_b:
            await start([self.store, *self.nodes])
            async with self.clients(self.workload):
                self.report.heading("Before the drills")
                await self.check_writes_run()
                for title, drill in drills.items():
                    self.report.heading(title)
                    await drill()
                    await self.check_writes_run()
            self.report.heading("Over all drills")
            for caller, confirmed_at in self.revoked_at.items():
                invariants.check_revocation(self.report, self.ledger.calls, caller, confirmed_at)
            await stop_and_check(self.report, self.ledger, self.nodes)

    async def kill_everything(self) -> None:
        async with self.frozen():
            for server in (self.store, self.b, self.a):
                server.kill()
                await asyncio.sleep(0.5)
                await start([server])

    async def slow_dns(self) -> None:
        # No call has gone to these sites yet, so each needs a lookup.
        named, began = replace(self.workload, sites=NAMED_SITES), time.monotonic()
        with self.dns.slowed():
            async with self.clients(named):
                await asyncio.sleep(GRACE)
                async with self.frozen():
                    await asyncio.sleep(DNS_DELAY)
        reads = [call for call in self.calls_since(began) if call.tool == "read"]
        delayed = [read for read in reads if read.started_at - read.sent_at >= DNS_DELAY]
        self.report.check("Reads that waited for DNS", bool(delayed), len(delayed))
        numeric = {f"s{number}" for number in NUMERIC_SITES}
        harmed = [read for read in reads if read.site in numeric and read.outcome not in ("ok", "unanswered")]
        self.report.check_empty("Reads that failed at sites which need no DNS", harmed)

    async def distant_store(self) -> None:
        with self.relay_a.slowed(0.025), self.relay_b.slowed(0.025):
            await self.check_writes_run()
            async with self.frozen():
                pass

    async def slow_store(self) -> None:
        # Node b hears of the freeze too late, yet no request to the store takes long enough to time out.
        with self.relay_b.slowed(0.45):
            await asyncio.sleep(GRACE)
            async with self.frozen():
                await asyncio.sleep(HOLD)

    async def full_disk(self) -> None:
        with self.disk.filled():
            await asyncio.sleep(HOLD)
            began = time.monotonic()
            await asyncio.sleep(GRACE)
            writes = [call for call in self.calls_since(began) if call.node == "b" and call.tool == "write"]
            outcomes = {write.outcome for write in writes} - {"unanswered"}
            self.report.check("Its writes end as audit_unavailable", outcomes == {"audit_unavailable"}, outcomes)
            status = (await asyncio.to_thread(fetch, f"http://{self.b.admin_address}/readyz")).status
            self.report.check("Its /readyz answers 503", status == 503, status)
            confirmed_at = await self.command(self.b, "freeze")
            await asyncio.sleep(HOLD)
        # With room again, only the freeze holds node b back.
        await self.check_and_unfreeze(confirmed_at)

    async def rewrite_policy(self) -> None:
        files = [node.policy_file(GUARD_NAME) for node in self.nodes]
        rewrites: dict[str, Callable[[Path], Awaitable[None]]] = {
            "empty and closed": truncate_then_write,
            "empty and open": partial(write_with_pause, ""),
            "half-written and open": partial(write_with_pause, GUARD_START),
        }
        for state, rewrite in rewrites.items():
            began = time.monotonic()
            await asyncio.gather(*map(rewrite, files))
            await asyncio.sleep(GRACE)
            denied = [call for call in self.calls_since(began) if call.tool == "denied"]
            ran = sum(call.runs for call in denied)
            self.report.check(f"Denied writes that ran: {state}", bool(denied) and not ran, f"{ran} of {len(denied)}")

    async def empty_store(self, *down: Proxy) -> None:
        losses = self.recorded_losses()
        await self.revoke_a_token()
        async with self.frozen():
            await asyncio.sleep(GRACE)
            for node in down:
                node.kill()
            await asyncio.to_thread(self.store.empty)
            for node in down:
                await asyncio.sleep(GRACE)
                await start([node])
        losses = self.recorded_losses() - losses
        self.report.check("Records of the loss", losses > 0, losses)

    async def empty_store_at_once(self) -> None:
        """Races with the nodes' polls, which win about half of the time, so there are several rounds."""
        for _ in range(4):
            await self.revoke_a_token()
            await asyncio.to_thread(self.store.empty)
            await asyncio.sleep(GRACE)
            async with self.frozen():
                await asyncio.to_thread(self.store.empty)

    @asynccontextmanager
    async def frozen(self) -> AsyncIterator[None]:
        confirmed_at = await self.command(self.a, "freeze")
        yield
        await self.check_and_unfreeze(confirmed_at)

    async def check_and_unfreeze(self, confirmed_at: float) -> None:
        await asyncio.sleep(HOLD)
        invariants.check_freeze(self.report, self.ledger.calls, confirmed_at)
        await self.command(self.a, "unfreeze")

    async def revoke_a_token(self) -> None:
        """The command edits only node a's files, so node b depends on the store."""
        caller = f"c{len(self.revoked_at)}"
        self.revoked_at[caller] = await self.command(self.a, "token", "revoke", caller)

    async def command(self, node: Proxy, *arguments: str) -> float:
        """Returns when it was confirmed."""
        began = time.monotonic()
        done = await asyncio.to_thread(node.cli, *arguments, check=False)
        ended = time.monotonic()
        figure = (done.stdout + done.stderr).decode().strip() if done.returncode else f"{ended - began:.2f} s"
        self.report.check(f"`{' '.join(arguments)}` on node {node.name}", done.returncode == 0, figure)
        return ended

    async def check_writes_run(self) -> None:
        """Without this, a node that refuses every write would pass."""
        began, idle = time.monotonic(), {"a", "b"}
        while idle and time.monotonic() < began + 15:
            await asyncio.sleep(0.2)
            idle -= {call.node for call in self.calls_since(began) if call.is_write and call.outcome == "ok"}
        self.report.check_empty("Nodes that take no writes when they should", idle)

    @asynccontextmanager
    async def clients(self, workload: Workload) -> AsyncIterator[None]:
        done = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            for node in self.nodes * CLIENTS_PER_NODE:
                tasks.create_task(run_client(self.ledger, workload, [node], done.is_set, PAUSE))
            yield
            done.set()

    def calls_since(self, moment: float) -> list[CallRecord]:
        return [call for call in self.ledger.calls if call.sent_at >= moment]

    def recorded_losses(self) -> int:
        return sum(1 for _ in invariants.records_with(self.nodes, "store_loss"))


async def start(servers: Iterable[Server]) -> None:
    for server in servers:
        await asyncio.to_thread(server.start)


async def truncate_then_write(file: Path) -> None:
    file.write_text("")
    await asyncio.sleep(HOLD)
    file.write_text(GUARD)


async def write_with_pause(first: str, file: Path) -> None:
    with file.open("w") as stream:
        stream.write(first)
        stream.flush()
        await asyncio.sleep(HOLD)
        stream.write(GUARD.removeprefix(first))


async def stops(report: Report, workspace: Workspace, binary: Path, seed: int) -> None:
    ledger = Ledger()
    async with faulty_site(ledger) as mock, asyncio.timeout(400):
        await Drills(report, workspace, binary, ledger, mock).run(seed)
