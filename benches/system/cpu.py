"""CPU per call with everything on, beside nginx passing the same bytes blindly."""

from collections.abc import Iterator

from client import Call
from measure import Load, Options, microseconds_per_call
from payloads import ARGUMENTS, BULK_ARGUMENTS
from rig.mcp import Json
from rig.ports import LOOPBACK
from rig.workspace import Workspace
from servers import site_configs, site_id, start_nginx, start_proxy, start_site
from tables import print_table

CALLS: dict[str, tuple[str | None, Json]] = {
    "small read": ("get-product", ARGUMENTS),
    "small write": ("set-product", ARGUMENTS),
    "16 KB reply": ("get-16k", ARGUMENTS),
    "1 MB reply": ("get-1m", ARGUMENTS),
    "500-item write": ("set-products", BULK_ARGUMENTS),
    "tools/list": (None, {}),
}


def run(workspace: Workspace, options: Options) -> None:
    print_table("CPU per call", ["Load", "nginx, µs", "Sitewarden, µs", "Ratio"], rows(workspace, options))


def rows(workspace: Workspace, options: Options) -> Iterator[list[str]]:
    site = start_site(workspace)
    nginx = start_nginx(workspace, site)
    proxy = start_proxy(workspace, site_configs([0], f"{site}/mcp"))
    for name in filter(options.wants, CALLS):
        loads = {
            "nginx": Load(nginx, Call(f"http://{LOOPBACK}:{nginx.port}/mcp", *CALLS[name])),
            name: Load(proxy, Call(proxy.endpoint(site_id(0)), *CALLS[name])),
        }
        blind, ours = microseconds_per_call(loads, options).values()
        yield [name, f"{blind:.1f}", f"{ours:.1f}", f"{ours / blind:.2f}"]
