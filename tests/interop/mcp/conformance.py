"""The official suite's server scenarios, for each era of client against each era of upstream."""

import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

from report import Report
from rig import ERAS, HERE, TOKEN, TOOLS, Command, Rig

PACKAGE = TOOLS / "node_modules/@modelcontextprotocol/conformance"
SUITE: Command = ["node", PACKAGE / "dist/index.js"]
FIXTURE = TOOLS / "python-sdk/examples/servers/everything-server/mcp_everything_server/server.py"


def scored_scenarios(era: str) -> list[str]:
    requirements = (PACKAGE / f"requirements/{era}.yaml").read_text()
    section = re.search(r"^server:\n(.*?)^\w", requirements, re.MULTILINE | re.DOTALL)
    assert section, f"the requirements of {era} name no server scenarios"
    return re.findall(r"^ +- (\S+)", section[1], re.MULTILINE)


def faults(results: Path, scenario: str) -> dict[str, str]:
    """The checks of one scenario that failed or warned, from the suite's output directory."""
    files = results.glob(f"*{scenario}-[0-9][0-9][0-9][0-9]-*/checks.json")
    checks = [check for file in files for check in json.loads(file.read_text())]
    failed = {
        check["id"]: check.get("errorMessage", check["description"])
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    }
    if not failed and not any(check["status"] == "SUCCESS" for check in checks):
        return {"not-run": "no check ran"}
    return failed


def run(rig: Rig, report: Report) -> None:
    fixture = rig.server("fixture", [sys.executable, FIXTURE])
    proxy = rig.proxy("open", {era: (f"{fixture}/mcp", era) for era in ERAS})
    relay = rig.server("relay", ["node", HERE / "servers/relay.cjs", "--to", proxy, "--token", TOKEN])
    for client, upstream in itertools.product(ERAS, ERAS):
        results = rig.directory / f"{client}-to-{upstream}"
        options = ["--url", f"{relay}/sites/{upstream}/mcp", "--requirements", client]
        options += ["--timeout", "15000", "--output-dir", str(results)]
        with results.with_suffix(".log").open("w") as log:
            subprocess.run([*SUITE, "server", *options], stdout=log, stderr=log, timeout=300)
        for scenario in scored_scenarios(client):
            report.record(f"conformance {client} to {upstream}", scenario, faults(results, scenario))
