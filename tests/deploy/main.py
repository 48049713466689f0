"""Runs every check of the files in deploy/."""

import sys

import monitoring_checks
import static_checks
from rig.report import Report
from rig.workspace import Workspace


def main() -> int:
    report = Report()
    with Workspace("deploy") as workspace:
        static_checks.run(report, workspace.folder)
    # The case is outermost, so that a failure shows the logs that the workspace adds to it.
    with report.case("a real Prometheus scrapes a real node"), Workspace("monitoring") as workspace:
        monitoring_checks.run(report, workspace)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
