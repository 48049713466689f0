"""1,000 sites of 100 tools, each with its own password: start-up, memory, reloads, calls and commands."""

import signal
import statistics
import time
from collections.abc import Callable, Iterator

from client import Call
from commands import policies_that_deny, time_command
from cpu import CALLS
from measure import Load, Options, microseconds_per_call, resident_mb, seconds_of
from payloads import ARGUMENTS
from rig.proxy import Proxy
from rig.wait import wait_until
from rig.workspace import Workspace
from servers import MANY_AT_ONCE, site_configs, site_id, start_proxy, start_site
from tables import milliseconds, print_table

SITES, SLOW_SITES = 1000, 200


def run(workspace: Workspace, options: Options) -> None:
    site = start_site(workspace)
    fast = site_configs(range(SITES - SLOW_SITES), f"{site}/mcp")
    slow = site_configs(range(SITES - SLOW_SITES, SITES), f"{site}/slow", tag="slow")
    proxy = start_proxy(workspace, fast | slow, limits=MANY_AT_ONCE)
    wait_for_catalogs(proxy, SITES)
    if not options.only:
        print_table("1,000 sites of 100 tools", ["What", "Figure"], serving(workspace, site, proxy, options))
        print_table("Commands at 1,000 sites", ["Command", "Time", "Peak resident"], commands(proxy))
    heads = ["Load", "One site, µs", "1,000 sites, µs", "Ratio"]
    print_table("CPU per call at 1,000 sites", heads, calls(workspace, site, proxy, options))


def wait_for_catalogs(proxy: Proxy, count: int) -> None:
    def are_all_up() -> bool:
        Call(proxy.endpoint(), None).once()
        return sum(proxy.samples("site_up")) == count

    wait_until(are_all_up, "every site's catalog", interval=0.2)


def serving(workspace: Workspace, site: str, proxy: Proxy, options: Options) -> Iterator[list[str]]:
    def median_time(action: Callable[[], object]) -> str:
        return milliseconds(statistics.median(seconds_of(action) for _ in range(options.rounds)))

    def restart() -> tuple[float, float, float]:
        proxy.stop()
        ready = seconds_of(proxy.start)
        return ready, ready + seconds_of(Call(proxy.endpoint(), None).once), resident_mb(proxy)

    def reload() -> float:
        with proxy.expect_reload():
            start = time.perf_counter()
            proxy.child.send_signal(signal.SIGHUP)
        return time.perf_counter() - start

    ready, listed, resident = map(statistics.median, zip(*(restart() for _ in range(options.rounds)), strict=True))
    yield ["Start to `/readyz`, with stored catalogs", milliseconds(ready)]
    yield ["Start to a whole `tools/list` of the fleet", milliseconds(listed)]
    yield ["Resident after that list", f"{resident:.0f} MB"]
    yield ["A later `tools/list` of the fleet", median_time(Call(proxy.endpoint(), None).once)]
    fan_out = Call(proxy.endpoint(), arguments=ARGUMENTS | {"site": "tag:slow"}, sites=SLOW_SITES)
    yield ["The first read across 200 sites that each take 100 ms", milliseconds(seconds_of(fan_out.once))]
    yield ["A later one", median_time(fan_out.once)]
    yield ["SIGHUP to the reload's metric", milliseconds(statistics.median(reload() for _ in range(options.rounds)))]
    yield ["A scrape of `/metrics`", median_time(proxy.scrape)]
    yield ["Resident after all of these", f"{resident_mb(proxy):.0f} MB"]

    few = start_proxy(workspace, site_configs(range(3), f"{site}/mcp"))
    wait_for_catalogs(few, 3)
    time.sleep(1)
    yield ["Resident when idle, with 3 sites", f"{resident_mb(few):.1f} MB"]
    few.stop()


def commands(proxy: Proxy) -> Iterator[list[str]]:
    for arguments, status in [
        ("check", 0),
        ("status", 0),
        ("site list", 0),
        ("policy test", 0),
        (f"policy explain --site {site_id(500)} --caller agent --tool get-product", 0),
        (f"policy diff {policies_that_deny(proxy, 'get-rarity')}", 1),
    ]:
        seconds, peak = time_command(proxy, arguments, status)
        yield [f"`{arguments}`", milliseconds(seconds), f"{peak:.0f} MB"]


def calls(workspace: Workspace, site: str, proxy: Proxy, options: Options) -> Iterator[list[str]]:
    single = start_proxy(workspace, site_configs([0], f"{site}/mcp"))
    for name in filter(options.wants, ["small read", "500-item write"]):
        loads = {
            "one site": Load(single, Call(single.endpoint(site_id(0)), *CALLS[name])),
            name: Load(proxy, Call(proxy.endpoint(site_id(0)), *CALLS[name])),
        }
        one, many = microseconds_per_call(loads, options).values()
        yield [name, f"{one:.1f}", f"{many:.1f}", f"{many / one:.2f}"]
