"""1,000 sites of 100 tools, each with its own password: start-up, memory, reloads, calls and commands."""

import signal
import statistics
import time
from collections.abc import Callable, Iterator

from client import Call
from cpu import CALLS
from machine import Machine, resident_mb, seconds_of, wait_until
from measure import Load, Options, microseconds_per_call, milliseconds, print_table
from payloads import ARGUMENTS
from servers import Sitewarden, site_id, site_table, site_tables, start_site

SITES, SLOW_SITES = 1000, 200


def run(machine: Machine, options: Options) -> None:
    site = start_site(machine)
    slow = "".join(site_table(number, f"{site}/slow", tag="slow") for number in range(SITES - SLOW_SITES, SITES))
    proxy = Sitewarden(machine, site_tables(SITES - SLOW_SITES, site) + slow)
    meet_every_site(proxy, SITES)
    if not options.only:
        print_table("1,000 sites of 100 tools", ["What", "Figure"], serving(machine, site, proxy, options))
        print_table("Commands at 1,000 sites", ["Command", "Time", "Peak resident"], commands(proxy))
    heads = ["Load", "One site, µs", "1,000 sites, µs", "Ratio"]
    print_table("CPU per call at 1,000 sites", heads, calls(machine, site, proxy, options))


def meet_every_site(proxy: Sitewarden, count: int) -> None:
    def are_all_up() -> bool:
        Call(f"{proxy.origin}/mcp", None).once()
        return proxy.metric("site_up") == count

    wait_until(are_all_up, "every site's catalog", pause=0.2)


def serving(machine: Machine, site: str, proxy: Sitewarden, options: Options) -> Iterator[list[str]]:
    def median_time(action: Callable[[], object]) -> str:
        return milliseconds(statistics.median(seconds_of(action) for _ in range(options.rounds)))

    def restart() -> tuple[float, float, float]:
        proxy.stop()
        ready = seconds_of(proxy.start)
        return ready, ready + seconds_of(Call(f"{proxy.origin}/mcp", None).once), resident_mb(proxy.process)

    def reload() -> None:
        before = proxy.metric("config_reloads_total", '"ok"')
        start = time.perf_counter()
        proxy.process.send_signal(signal.SIGHUP)
        # Each scrape takes CPU from the reload, so they are spaced out.
        wait_until(lambda: proxy.metric("config_reloads_total", '"ok"') > before, "a reload", pause=0.02)
        reloads.append(time.perf_counter() - start)

    ready, listed, resident = map(statistics.median, zip(*(restart() for _ in range(options.rounds)), strict=True))
    yield ["Start to `/readyz`, with stored catalogs", milliseconds(ready)]
    yield ["Start to a whole `tools/list` of the fleet", milliseconds(listed)]
    yield ["Resident after that list", f"{resident:.0f} MB"]
    yield ["A later `tools/list` of the fleet", median_time(Call(f"{proxy.origin}/mcp", None).once)]
    fan_out = Call(f"{proxy.origin}/mcp", arguments=ARGUMENTS | {"site": "tag:slow"}, sites=SLOW_SITES)
    yield ["The first read across 200 sites that each take 100 ms", milliseconds(seconds_of(fan_out.once))]
    yield ["A later one", median_time(fan_out.once)]
    reloads: list[float] = []
    for _ in range(options.rounds):
        reload()
    yield ["SIGHUP to the reload's metric", milliseconds(statistics.median(reloads))]
    yield ["A scrape of `/metrics`", median_time(lambda: proxy.metric("site_up"))]
    yield ["Resident after all of these", f"{resident_mb(proxy.process):.0f} MB"]

    few = Sitewarden(machine, site_tables(3, site))
    meet_every_site(few, 3)
    time.sleep(1)
    yield ["Resident when idle, with 3 sites", f"{resident_mb(few.process):.1f} MB"]
    few.stop()


def commands(proxy: Sitewarden) -> Iterator[list[str]]:
    for words, status in [
        ("check", 0),
        ("status", 0),
        ("site list", 0),
        ("policy test", 0),
        (f"policy explain --site {site_id(500)} --caller agent --tool get-product", 0),
        (f"policy diff {proxy.policies_that_deny('get-rarity')}", 1),
    ]:
        seconds, peak = proxy.command(words, status)
        yield [f"`{words}`", milliseconds(seconds), f"{peak:.0f} MB"]


def calls(machine: Machine, site: str, proxy: Sitewarden, options: Options) -> Iterator[list[str]]:
    single = Sitewarden(machine, site_tables(1, site))
    for name in filter(options.wants, ["small read", "500-item write"]):
        loads = {
            "one site": Load(single.process, Call(single.endpoint(), *CALLS[name])),
            name: Load(proxy.process, Call(proxy.endpoint(), *CALLS[name])),
        }
        one, many = microseconds_per_call(loads, options).values()
        yield [name, f"{one:.1f}", f"{many:.1f}", f"{many / one:.2f}"]
