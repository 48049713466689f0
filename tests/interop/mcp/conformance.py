"""The official suite's server scenarios, for each era of client against each era of upstream."""

import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from launch import HERE, TOKEN, start_proxy, start_server
from results import Results
from rig.mcp import REVISIONS
from rig.process import Command
from rig.workspace import Workspace

PACKAGE = Path(os.environ["NODE_PATH"], "@modelcontextprotocol/conformance")
SUITE: Command = ["node", PACKAGE / "dist/index.js"]
FIXTURE = Path(os.environ["PYTHON_SDK_SOURCE"], "examples/servers/everything-server/mcp_everything_server/server.py")


def scored_scenarios(era: str) -> list[str]:
    requirements = (PACKAGE / f"requirements/{era}.yaml").read_text()
    section = re.search(r"^server:\n(.*?)^\w", requirements, re.MULTILINE | re.DOTALL)
    assert section, f"the requirements of {era} name no server scenarios"
    return re.findall(r"^ +- (\S+)", section[1], re.MULTILINE)


def failed_checks(output: Path, scenario: str) -> dict[str, str]:
    """The checks of one scenario that failed or warned, from the suite's output directory."""
    files = output.glob(f"*{scenario}-[0-9][0-9][0-9][0-9]-*/checks.json")
    checks = [check for file in files for check in json.loads(file.read_text())]
    failed = {
        check["id"]: check.get("errorMessage", check["description"])
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    }
    if not failed and not any(check["status"] == "SUCCESS" for check in checks):
        return {"not-run": "no check ran"}
    return failed


def run(workspace: Workspace, results: Results) -> None:
    fixture = start_server(workspace, "fixture", [sys.executable, FIXTURE])
    proxy = start_proxy(workspace, "open", {era: (f"{fixture}/mcp", era) for era in REVISIONS})
    relay = start_server(
        workspace, "relay", ["node", HERE / "servers/relay.cjs", "--to", proxy.origin, "--token", TOKEN]
    )
    for client, upstream in itertools.product(REVISIONS, REVISIONS):
        output = workspace.folder / f"{client}-to-{upstream}"
        options = ["--url", f"{relay}/sites/{upstream}/mcp", "--requirements", client]
        options += ["--timeout", "15000", "--output-dir", str(output)]
        with output.with_suffix(".log").open("w") as log:
            # Expected failures also fail the suite, so its files are read and not its exit status.
            subprocess.run([*SUITE, "server", *options], stdout=log, stderr=log, timeout=300, check=False)
        for scenario in scored_scenarios(client):
            results.record(f"conformance {client} to {upstream}", scenario, failed_checks(output, scenario))
