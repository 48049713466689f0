"""One kind of MCP request: sent once and checked, or repeated by wrk or h2load."""

import json
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from machine import HERE, LOAD_CORE, BenchError, fetch, output_of
from payloads import ARGUMENTS, RESULTS, REVISION, TOOLS, Json, encode
from servers import CALLER_TOKEN

FIRST_ID = 1_000_000_000  # calls.lua counts on from here
STATELESS = "2026-07-28"
CLIENT = {"name": "benchmark", "version": "1.0"}


class Tally(NamedTuple):
    good: int
    median_us: int = 0
    p99_us: int = 0


@dataclass(frozen=True)
class Call:
    url: str
    tool: str | None = "get-product"  # None lists the tools
    arguments: Json = field(default_factory=lambda: ARGUMENTS)
    token: str = CALLER_TOKEN
    revision: str = REVISION
    wants_progress: bool = False
    sites: int = 1  # how many must answer
    ca: Path | None = None
    http2: bool = False  # on 8 connections of 8 streams
    connections: int = 64

    @property
    def message(self) -> str:
        meta: Json = {"progressToken": "p"} if self.wants_progress else {}
        if self.revision == STATELESS:
            about = {"protocolVersion": STATELESS, "clientInfo": CLIENT, "clientCapabilities": {}}
            meta |= {f"io.modelcontextprotocol/{key}": value for key, value in about.items()}
        params: Json = {"name": self.tool, "arguments": self.arguments} if self.tool else {}
        method = "tools/call" if self.tool else "tools/list"
        params |= {"_meta": meta} if meta else {}
        return encode({"jsonrpc": "2.0", "id": FIRST_ID, "method": method, "params": params})

    @cached_property
    def headers(self) -> dict[str, str]:
        """Makes the handshake, where the revision has one."""
        headers = {
            "Accept": "application/json, text/event-stream",
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/json",
            "MCP-Protocol-Version": self.revision,
        }
        if self.revision == STATELESS:
            return headers | {"Mcp-Method": "tools/call", "Mcp-Name": str(self.tool)}
        params = {"protocolVersion": self.revision, "capabilities": {}, "clientInfo": CLIENT}
        hello = encode({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params})
        session = fetch(self.url, hello, headers, self.ca).headers["Mcp-Session-Id"]
        return headers | ({"Mcp-Session-Id": session} if session else {})

    def once(self) -> int:
        """Checks that the site's own result comes back, and returns the size of the reply."""
        reply = fetch(self.url, self.message, self.headers, self.ca)
        text = reply.body.decode()
        events = re.findall(r"^data: ?(.+)$", text, re.MULTILINE)
        result = json.loads(events[-1] if events else text).get("result") if reply.status == 200 else None
        if not result or not self.is_expected(result) or (self.wants_progress and len(events) < 2):
            raise BenchError(f"{self.tool or 'tools/list'} got {reply.status}: {text[:600]}")
        # Progress notices of a fan-out come and go with timing; the result does not.
        return len(events[-1].encode()) if events else len(reply.body)

    def is_expected(self, result: Json) -> bool:
        if not self.tool:
            return len(result["tools"]) >= len(TOOLS)
        if self.sites > 1:
            return sum(leg["ok"] for leg in result.get("structuredContent", {}).get("results", [])) == self.sites
        return bool(result["content"][0] == RESULTS[self.tool]["content"][0])

    def repeat(self, size: int, seconds: int, most: int = 1 << 40, urls: Sequence[str] = ()) -> Tally:
        """Fails unless every reply is a result of at least `size` bytes. `urls` are called in turn."""
        options = [f"-H{name}: {value}" for name, value in self.headers.items()]
        with tempfile.NamedTemporaryFile() as message:
            Path(message.name).write_bytes(self.message.encode())
            if self.http2:
                return self._h2load(size, [f"-D{seconds}", f"-d{message.name}", *options])
            options += ["-t1", f"-c{self.connections}", f"-d{seconds}s", "--timeout=30s", f"-s{HERE / 'calls.lua'}"]
            script = [message.name, str(size), str(most), *(urlsplit(url).path for url in urls or [self.url])]
            report = output_of("taskset", "-c", LOAD_CORE, "wrk", *options, self.url, "--", *script).decode()
        counts = re.search(r"good=(\d+) bad=0 median=(\d+) p99=(\d+)", report)
        if not counts:
            raise BenchError(f"{self.tool or 'tools/list'}: {report[report.find('good=') :]}")
        return Tally(*map(int, counts.groups()))

    def _h2load(self, size: int, options: list[str]) -> Tally:
        """h2load shows no bodies, so they are checked by their total size."""
        report = output_of("taskset", "-c", LOAD_CORE, "h2load", "-c8", "-m8", *options, self.url).decode()
        counts = re.search(r"protocol: h2.* ([1-9]\d*) succeeded, 0 failed.*\((\d+)\) data", report, re.DOTALL)
        if not counts or abs(int(counts[2]) / size - int(counts[1])) > 2 * 64:
            raise BenchError(f"h2load: {report}")
        return Tally(int(counts[1]))
