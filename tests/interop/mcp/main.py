"""Runs the parts of the suite that are named as arguments, or all of them."""

import shutil
import signal
import sys
import tempfile
from pathlib import Path

import clients
import conformance
import oauth
from report import Report
from rig import Rig

PARTS = {"conformance": conformance.run, "clients": clients.run, "oauth": oauth.run}


def run_part(name: str, scratch: Path, report: Report) -> None:
    print(f"Running {name}", flush=True)
    try:
        with Rig(scratch / name) as rig:
            PARTS[name](rig, report)
    except Exception as error:
        report.record(name, "stopped early", {type(error).__name__: str(error)})


def main(names: list[str]) -> int:
    if not set(names) <= set(PARTS):
        print(f"Usage: run [{' | '.join(PARTS)}]...", file=sys.stderr)
        return 2
    # Unwind as on Ctrl-C, so that no server outlives a cancelled run.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scratch = Path(tempfile.mkdtemp(prefix="sitewarden-interop-"))
    print(f"Logs are in {scratch}, and stay there if anything fails")
    report = Report()
    for name in dict.fromkeys(names or PARTS):
        run_part(name, scratch, report)
    if not report.finish():
        return 1
    shutil.rmtree(scratch)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
