"""CPU per call with everything on, beside nginx passing the same bytes blindly."""

from collections.abc import Iterator

from client import Call
from machine import Machine
from measure import Load, Options, microseconds_per_call, print_table
from payloads import ARGUMENTS, BULK_ARGUMENTS, Json
from servers import Sitewarden, site_tables, start_nginx, start_site

CALLS: dict[str, tuple[str | None, Json]] = {
    "small read": ("get-product", ARGUMENTS),
    "small write": ("set-product", ARGUMENTS),
    "16 KB reply": ("get-16k", ARGUMENTS),
    "1 MB reply": ("get-1m", ARGUMENTS),
    "500-item write": ("set-products", BULK_ARGUMENTS),
    "tools/list": (None, {}),
}


def run(machine: Machine, options: Options) -> None:
    print_table("CPU per call", ["Load", "nginx, µs", "Sitewarden, µs", "Ratio"], rows(machine, options))


def rows(machine: Machine, options: Options) -> Iterator[list[str]]:
    site = start_site(machine)
    nginx, nginx_origin = start_nginx(machine, site)
    proxy = Sitewarden(machine, site_tables(1, site))
    for name in filter(options.wants, CALLS):
        loads = {
            "nginx": Load(nginx, Call(f"{nginx_origin}/mcp", *CALLS[name])),
            name: Load(proxy.process, Call(proxy.endpoint(), *CALLS[name])),
        }
        blind, ours = microseconds_per_call(loads, options).values()
        yield [name, f"{blind:.1f}", f"{ours:.1f}", f"{ours / blind:.2f}"]
