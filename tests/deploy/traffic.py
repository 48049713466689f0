"""A real node before a mock site, with enough going wrong that every metric has a series."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from rig.http import fetch
from rig.mcp import Json, tool_call
from rig.mock_site import MockSite, ToolCall, text_result
from rig.proxy import Proxy, account, token_of
from rig.raw_http import encode_response
from rig.tls import Certificate, self_signed
from rig.wait import wait_until
from rig.workspace import Workspace

TOKEN = token_of("assistant")
TOOLS = ["read", "read_garbled", "write_garbled", "huge", "hold", "send", "denied", "delete", "unknown"]
BUFFER_BYTES = 200_000

POLICY = """
max_level = "destructive_send"
deny = ["denied"]
approve = ["send"]

[tools]
"read*".level = "readonly"
huge.level = "readonly"
hold.level = "readonly"
write_garbled.level = "creates_or_mutates_draft"
send.level = "destructive_send"
delete.level = "destructive_irrecoverable"
"""


async def handle(call: ToolCall) -> None:
    match call.tool:
        case "read_garbled" | "write_garbled":
            call.writer.write(encode_response(200, b"not JSON"))
        case "hold":
            await asyncio.sleep(50)
            call.reply(text_result("x"))
        case tool:
            call.reply(text_result("x" * (2 * BUFFER_BYTES if tool == "huge" else 1)))


def config(mock: MockSite, certificate: Certificate) -> Json:
    def site(id_: str, **upstream_keys: str) -> Json:
        return {"policies": ["site"], "upstreams": [{"url": mock.url(id_), **upstream_keys}]}

    return {
        "tls": certificate._asdict(),
        "limits": {"buffer_bytes": BUFFER_BYTES},
        "callers": {"assistant": account("assistant")},
        "webhooks": [{"url": mock.url(path), "secret": TOKEN, "events": ["refusal"]} for path in ("hook", "down")],
        "sites": {
            "acme": site("acme", refresh="1s"),
            "busy": site("busy") | {"max_concurrency": 1},
            "down": site("down"),
        },
    }


class FailingNode:
    def __init__(self, workspace: Workspace) -> None:
        # Entered first, so that it waits for the held calls only after the node has been killed.
        self.threads = workspace.enter_context(ThreadPoolExecutor())
        self.mock = workspace.enter_context(MockSite(TOOLS, handle))
        self.mock.fixed_status.update(hook=202, down=503)
        self.certificate = self_signed(workspace.folder, days=5)
        self.proxy = Proxy(workspace, config(self.mock, self.certificate), {"site": POLICY}).start()

    def call(self, site: str, tool: str, token: str = TOKEN) -> None:
        """Most calls are meant to fail, so the reply is not looked at."""
        fetch(self.proxy.endpoint(site), *tool_call(token, tool, {}), self.certificate.cert_file)

    def call_each_kind(self) -> None:
        for tool in TOOLS:
            if tool != "hold":
                self.call("acme", tool)
                # Failures in a row would mark the site as down, and hide the other outcomes.
                self.call("acme", "read")
        self.call("down", "read")
        self.call("missing", "read")
        self.call("acme", "read", token="wrong")

    def cause_failures(self) -> None:
        """Leaves the node with a queue, a changed definition and a refused reload."""
        self.call_each_kind()
        for _ in range(2):
            self.threads.submit(self.call, "busy", "hold")
        wait_until(lambda: self.proxy.samples("calls_queued"), "a queue")

        def has_seen_change() -> bool:
            self.call("acme", "read")
            return bool(self.proxy.samples("definitions_changed"))

        self.mock.tools["acme"]["read"]["description"] = "Changed."
        wait_until(has_seen_change, "a changed definition")
        self.proxy.policy_file("site").write_text(POLICY + "not TOML")
        wait_until(lambda: self.proxy.metric("config_ok") == 0, "a refused reload")
