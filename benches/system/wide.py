"""CPU per call on each other path, beside its nearest relative; and the latency that the proxy adds."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

from client import STATELESS, Call
from credentials import Keys, access_token
from machine import BOTH_CORES, Machine
from measure import Load, Options, microseconds_per_call, print_table
from payloads import ARGUMENTS, DISPATCHER
from servers import Sitewarden, site_id, site_table, site_tables, start_redis, start_site

STREAMING, MASKED = 10, 11  # the sites after the ten plain ones


def run(machine: Machine, options: Options) -> None:
    keys = Keys(machine.folder)
    site = start_site(machine, {"keys": keys.key_set()})
    proxy = Sitewarden(
        machine,
        f'[[issuers]]\nissuer = "{site}"\njwks_url = "{site}/keys"\n'
        '[callers.staff]\npeople = ["sub:robin"]\nsites = ["*"]\n'
        + site_tables(10, site)
        + site_table(STREAMING, f"{site}/stream", tag="other")
        + site_table(MASKED, f"{site}/mcp", tag="other", policy="masked"),
    )
    paths = {name: (relative, load) for name, relative, load in all_paths(machine, site, proxy, keys)}
    wanted = {name: relative for name, (relative, _) in paths.items() if relative and options.wants(name)}
    loads = {name: load for name, (_, load) in paths.items() if name in wanted or name in wanted.values()}
    cost = microseconds_per_call(loads, options)
    rows = (
        [name, f"{cost[name]:.1f}", relative, f"{cost[relative]:.1f}", f"{cost[name] / cost[relative]:.2f}"]
        for name, relative in wanted.items()
    )
    print_table("CPU per call on other paths", ["Path", "µs", "Nearest relative", "µs", "Ratio"], rows)
    if not options.only:
        heads = ["Load", "Direct, µs", "Through Sitewarden, µs", "Added, µs"]
        print_table("Median latency on one connection", heads, latencies(site, proxy, options))


def all_paths(machine: Machine, site: str, proxy: Sitewarden, keys: Keys) -> Iterator[tuple[str, str | None, Load]]:
    """Each path's name, the name of its relative, and its load."""
    read = Call(proxy.endpoint())
    masked, fleet = proxy.endpoint(MASKED), f"{proxy.origin}/mcp"
    ability = {"ability_name": "shop/get-product", "parameters": ARGUMENTS}
    for name, relative, call in [
        ("small read", None, read),
        ("2026-07-28 client", "small read", replace(read, revision=STATELESS)),
        ("streamed reply", "small read", Call(proxy.endpoint(STREAMING), wants_progress=True)),
        ("OAuth access token", "small read", replace(read, token=access_token(proxy.origin, read.url))),
        ("JWT", "small read", replace(read, token=keys.jwt(site, read.url, "robin"))),
        ("dispatcher", "small read", Call(read.url, DISPATCHER, ability)),
        ("fleet endpoint", "small read", Call(fleet, arguments=ARGUMENTS | {"site": site_id(0)})),
        (
            "fan-out, per site of 10",
            "fleet endpoint",
            Call(fleet, arguments=ARGUMENTS | {"site": "tag:shops"}, sites=10),
        ),
        ("16 KB reply", None, Call(read.url, "get-16k")),
        ("16 KB of small keys", "16 KB reply", Call(read.url, "get-stock")),
        ("16 KB of non-ASCII", "16 KB reply", Call(read.url, "get-world")),
        ("16 KB of WordPress", "16 KB reply", Call(read.url, "get-orders-16k")),
        ("16 KB masked", "16 KB reply", Call(masked, "get-16k")),
        ("16 KB of WordPress masked", "16 KB of WordPress", Call(masked, "get-orders-16k")),
        ("1 MB reply", None, Call(read.url, "get-1m", connections=4)),
        ("1 MB masked", "1 MB reply", Call(masked, "get-1m", connections=4)),
        ("1 MB of WordPress masked", "1 MB reply", Call(masked, "get-orders-1m", connections=4)),
        ("small write", None, Call(read.url, "set-product")),
        ("budget", "small write", Call(read.url, "set-budgeted")),
    ]:
        yield name, relative, Load(proxy.process, call)

    one_site = site_tables(1, site)
    tls = Sitewarden(machine, keys.tls_table() + one_site)
    yield "TLS", "small read", Load(tls.process, Call(tls.endpoint(), ca=keys.certificate))
    yield "HTTP/2", "TLS", Load(tls.process, Call(tls.endpoint(), ca=keys.certificate, http2=True))
    clustered = Sitewarden(machine, start_redis(machine) + one_site)
    yield "rate in Redis", "small read", Load(clustered.process, Call(clustered.endpoint()))
    yield "budget in Redis", "budget", Load(clustered.process, Call(clustered.endpoint(), "set-budgeted"))
    pair = Sitewarden(machine, one_site, BOTH_CORES)
    yield "two workers", "small read", Load(pair.process, Call(pair.endpoint()))


def latencies(site: str, proxy: Sitewarden, options: Options) -> Iterator[list[str]]:
    def median_us(call: Call) -> float:
        size = call.once()
        return statistics.median(call.repeat(size, options.seconds).median_us for _ in range(options.rounds))

    direct = median_us(Call(f"{site}/mcp", connections=1))  # the site answers a read and a write alike
    for name, tool in [("small read", "get-product"), ("small write", "set-product")]:
        through = median_us(Call(proxy.endpoint(), tool, connections=1))
        yield [name, f"{direct:.0f}", f"{through:.0f}", f"{through - direct:.0f}"]
