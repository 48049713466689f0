"""The commands and console pages that read the audit log, on a million records that the server wrote."""

import statistics
import time
from collections.abc import Iterator
from functools import partial

from client import Call
from credentials import console_cookie
from fleet import meet_every_site
from machine import BOTH_CORES, BenchError, Machine, fetch, resident_mb, seconds_of
from measure import Options, milliseconds, print_table
from servers import Sitewarden, site_id, site_tables, start_site

SITES = 500
READS, WRITES = 960_000, 20_000  # a write leaves two records


def run(machine: Machine, options: Options) -> None:
    proxy = Sitewarden(machine, site_tables(SITES, start_site(machine)), BOTH_CORES)
    meet_every_site(proxy, SITES)
    Call(proxy.endpoint(), "get-rarity").once()
    fill(proxy, "set-product", WRITES)
    fill(proxy, "get-product", READS)
    time.sleep(0.2)  # the last records reach the file
    records = size = 0
    for segment in (proxy.folder / "data/audit").glob("*.jsonl"):
        with segment.open("rb") as lines:
            records += sum(1 for _ in lines)
        size += segment.stat().st_size
    title = f"Commands on {records:,} records ({size / 1e6:,.0f} MB) of {SITES} sites"
    print_table(title, ["Command", "Time", "Peak resident"], commands(proxy))
    print_table(
        "Console pages on that log", ["Page", "First answer", "Later", "Server resident"], pages(proxy, options)
    )


def fill(proxy: Sitewarden, tool: str, count: int) -> None:
    """Spreads calls over all sites. They carry no session, since a session is bound to one endpoint."""
    call = Call(proxy.endpoint(), tool)
    call.headers.pop("Mcp-Session-Id", None)
    size, urls = call.once(), [proxy.endpoint(number) for number in range(SITES)]
    deadline = time.monotonic() + 600
    while count > 0:
        if time.monotonic() > deadline:
            raise BenchError(f"{count:,} calls of {tool} were still to be made after 10 minutes")
        count -= call.repeat(size, seconds=2, most=count, urls=urls).good


def commands(proxy: Sitewarden) -> Iterator[list[str]]:
    for words, status in [
        ("audit search --tool get-rarity", 0),
        ("audit search --json", 0),
        ("audit verify", 0),
        ("audit export --format csv", 0),
        (f"audit report --site {site_id(7)}", 0),
        ("audit report", 0),
        (f"policy replay {proxy.policies_that_deny('get-rarity')}", 1),
    ]:
        seconds, peak = proxy.command(words, status)
        yield [f"`{words}`", f"{seconds:.2f} s", f"{peak:.0f} MB"]


def pages(proxy: Sitewarden, options: Options) -> Iterator[list[str]]:
    headers = {"Cookie": console_cookie(proxy.origin)}

    def visit(path: str) -> None:
        reply = fetch(proxy.origin + path, headers=headers)
        if reply.status != 200 or b"/console/sign-out" not in reply.body:
            raise BenchError(f"{path} got {reply.status}, or the sign-in page")

    for name, path in [
        ("Fleet", "/console"),
        ("A site", f"/console/sites/{site_id(7)}"),
        ("History", "/console/history"),
        ("History, with a filter that matches nothing", "/console/history?tool=get-nothing"),
    ]:
        first, *later = (seconds_of(partial(visit, path)) for _ in range(1 + options.rounds))
        yield [
            name,
            milliseconds(first),
            milliseconds(statistics.median(later)),
            f"{resident_mb(proxy.process):.0f} MB",
        ]
