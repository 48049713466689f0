"""Runs the parts of the suite that are named as arguments, or all of them."""

import sys
import traceback

import clients
import conformance
import oauth
import site_oauth
from results import Results
from rig.workspace import Workspace

PARTS = {"conformance": conformance.run, "clients": clients.run, "oauth": oauth.run, "site-oauth": site_oauth.run}


def run_part(name: str, results: Results) -> None:
    print(f"Running {name}", flush=True)
    failures = results.failures()
    with Workspace(name) as workspace:
        try:
            PARTS[name](workspace, results)
        except Exception as error:
            results.record(name, "stopped early", {type(error).__name__: traceback.format_exc()})
        workspace.keep = results.failures() > failures


def main(names: list[str]) -> int:
    if not set(names) <= set(PARTS):
        print(f"Usage: run [{' | '.join(PARTS)}]...", file=sys.stderr)
        return 2
    results = Results()
    for name in dict.fromkeys(names or PARTS):
        run_part(name, results)
    return results.finish()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
