"""Drives calls through two nodes while sites, the store, DNS, the disk and the nodes fail, and checks what ran."""

import argparse
import asyncio
import gc
import sys

from crashes import FULL_RUN, crashes
from nodes import copy_binary
from rig.report import Report
from rig.workspace import Workspace
from stops import stops

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="run faults", description=__doc__)
    parser.add_argument("--only", choices=["crashes", "stops"])
    parser.add_argument("--calls", type=int, default=FULL_RUN, help="how many calls are made amid the crashes")
    parser.add_argument("--seed", type=int, default=1, help="fixes the calls and the sites' faults, not their timing")
    parser.add_argument("--keep", action="store_true", help="keep the logs and data")
    options = parser.parse_args()
    # Otherwise the collector walks the whole ledger again and again.
    gc.set_threshold(100_000)
    report = Report()
    if options.only != "stops":
        with Workspace("crashes", keep=options.keep) as workspace:
            asyncio.run(crashes(report, workspace, copy_binary(workspace), options.seed, options.calls))
    if options.only != "crashes":
        with Workspace("stops", keep=options.keep) as workspace:
            asyncio.run(stops(report, workspace, copy_binary(workspace), options.seed))
    sys.exit(report.finish())
