"""Makes calls at an agent's pace, so that many leave just as nginx closes an idle connection."""

import argparse
import asyncio
import sys
from collections import Counter
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from itertools import product
from random import Random

from nginx import Host, Nginx
from nodes import POLICY_NAME
from rig.mcp import Json, refusal_code, tool_call
from rig.mock_site import MockSite, ToolCall, text_result
from rig.ports import LOOPBACK
from rig.proxy import Proxy, account, token_of
from rig.raw_http import Connection, encode_request
from rig.relay import Relay
from rig.report import Report
from rig.workspace import Workspace

HOSTS = [Host(*one) for one in product(["HTTP/1.1", "HTTP/2.0"], [1, 2, 3, 5], [True, False])]
AGENTS_PER_HOST = 4
DELAY = 0.05
POLICY = """
max_level = "creates_or_mutates_draft"
tools.read.level = "readonly"
tools.write.level = "creates_or_mutates_draft"
"""


@dataclass
class Call:
    host: Host
    tool: str
    pause: float
    outcome: str = "unanswered"
    runs: int = 0


class Load:
    def __init__(self, writes: int) -> None:
        self.calls: list[Call] = []
        self._writes_left = writes

    async def handle(self, call: ToolCall) -> None:
        self.calls[call.arguments["marker"]].runs += 1
        call.reply(text_result("Done"))

    async def run_agent(self, proxy: Proxy, site: str, host: Host, random: Random) -> None:
        with closing(await Connection.open(proxy.port)) as connection:
            while self._writes_left:
                call = Call(host, "read" if random.random() < 0.2 else "write", draw_pause(random, host))
                self._writes_left -= call.tool == "write"
                request = tool_call(token_of("agent"), call.tool, {"marker": len(self.calls)})
                self.calls.append(call)
                await asyncio.sleep(call.pause)
                async with asyncio.timeout(60):
                    reply = await connection.fetch_json(encode_request(f"/sites/{site}/mcp", *request))
                is_error = "result" not in reply or reply["result"].get("isError")
                call.outcome = refusal_code(reply) or ("error" if is_error else "ok")


def draw_pause(random: Random, host: Host) -> float:
    """A request crosses the close if it leaves within a round trip before the timeout."""
    if random.random() < 0.3:
        return round(random.uniform(0.5, 6), 3)
    return round(host.timeout + random.triangular(-0.5, 0.2, -DELAY), 3)


def judge(report: Report, calls: list[Call], nginx: Nginx) -> None:
    passages = list(nginx.passages())
    writes, reads = ([call for call in calls if call.tool == tool] for tool in ("write", "read"))
    report.note("Writes", dict(Counter(call.outcome for call in writes)))
    report.note("Reads", dict(Counter(call.outcome for call in reads)))
    report.check_empty("No outcome is unknown", [call for call in calls if call.outcome == "outcome_unknown"])
    report.check_empty("Every write ran once", [call for call in writes if (call.outcome, call.runs) != ("ok", 1)])
    report.check_empty("No read failed", [call for call in reads if call.outcome != "ok"])
    strays = [one for one in passages if one.protocol != calls[one.marker].host.protocol]
    report.check_empty("Every call came in its host's protocol", strays)

    new = {one.marker for one in passages if one.is_on_new_connection}

    def note_share(name: str, markers: list[int]) -> None:
        report.note(name, f"{len(new.intersection(markers)) / max(len(markers), 1):.0%} of {len(markers)}")

    report.heading("Calls that took a new connection")
    for host in HOSTS:
        note_share(str(host), [marker for marker, call in enumerate(calls) if call.host == host])
    early = [marker for marker, call in enumerate(calls) if call.pause < call.host.timeout - 0.6]
    note_share("After a pause 0.6 s or more below the timeout", early)
    note_share("All", list(range(len(calls))))


async def keep_alive(report: Report, workspace: Workspace, seed: int, writes: int) -> None:
    load = Load(writes)
    hosts = {f"s{number}": host for number, host in enumerate(HOSTS * AGENTS_PER_HOST)}
    async with AsyncExitStack() as stack:
        mock = await stack.enter_async_context(MockSite(["read", "write"], load.handle, {"marker": {}}))
        nginx = await asyncio.to_thread(Nginx(workspace, HOSTS, mock.url("")).start)
        sites: Json = {}
        for site, host in hosts.items():
            # A relay each, so that no agent keeps another's connection busy.
            relay = await stack.enter_async_context(Relay(nginx.ports[host]))
            stack.enter_context(relay.slowed(DELAY))
            upstream = {"url": f"https://{LOOPBACK}:{relay.port}/{site}", "ca_file": nginx.certificate.cert_file}
            sites[site] = {"policies": [POLICY_NAME], "upstreams": [upstream]}
        proxy = Proxy(workspace, {"callers": {"agent": account("agent")}, "sites": sites}, {POLICY_NAME: POLICY})
        await asyncio.to_thread(proxy.start)
        agents = (load.run_agent(proxy, site, host, Random(f"{seed} {site}")) for site, host in hosts.items())
        await asyncio.gather(*agents)
    judge(report, load.calls, nginx)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="run keep-alive", description=__doc__)
    parser.add_argument("--calls", type=int, default=2000, help="how many writes are made, with reads among them")
    parser.add_argument("--seed", type=int, default=1, help="fixes each agent's calls and pauses")
    parser.add_argument("--keep", action="store_true", help="keep the logs and data")
    options = parser.parse_args()
    report = Report()
    with Workspace("keep-alive", keep=options.keep) as workspace:
        asyncio.run(keep_alive(report, workspace, options.seed, options.calls))
    sys.exit(report.finish())
