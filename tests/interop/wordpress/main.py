"""Tests set-up and the tools with pretty permalinks and with plain ones, and then effects on three more sites."""

import sys
from pathlib import Path

import effect_tests
import rollout_tests
import setup_tests
import tool_tests
from agent import ADMINISTER, LEVELS, Agent, caller_of
from fleet import Fleet
from rig.mcp import encode
from rig.paths import BINARY
from rig.process import run
from rig.proxy import Proxy, account
from rig.report import Report
from rig.wordpress import MariaDb, WordPress
from rig.workspace import Workspace

PERMALINKS = {"pretty": "/%postname%/", "plain": ""}
FLEET = {"bakery": "pretty", "florist": "plain", "garage": "pretty"}


def check_setup(workspace: Workspace, site: WordPress, report: Report) -> None:
    for test in setup_tests.ALL:
        folder = workspace.new_folder("setup")
        run(BINARY, "init", cwd=folder)
        with report.case(test.__name__):
            test(folder, site)


def start_proxy(workspace: Workspace, site: WordPress) -> Proxy:
    """The site allows everything, and each caller stops at one level."""
    policies = {caller_of(level): f'max_level = "{level}"' for level in LEVELS}
    callers = {name: account(name, policies=[name]) for name in policies}
    proxy = Proxy(workspace, {"include": ["sites/*.toml"], "callers": callers}, policies)
    password = site.new_application_password()
    setup_tests.succeeds(setup_tests.add_site(proxy.folder, site, password, "--policies", caller_of(ADMINISTER)))
    return proxy.start()


def check_tools(workspace: Workspace, site: WordPress, report: Report) -> None:
    with Agent(start_proxy(workspace, site), site) as agent:
        for test in tool_tests.ALL:
            with report.case(test.__name__):
                test(agent, site)
        tools = agent.tools(ADMINISTER)
        report.note(f"the list of {len(tools)} tools", f"{len(encode(tools))} bytes")


def start_site(workspace: Workspace, database: MariaDb, name: str, permalinks: str) -> WordPress:
    site = WordPress(workspace, database, name, permalinks).install()
    for plugin in ("fixtures.php", "hold.php"):
        site.add_must_use_plugin(Path(__file__).with_name(plugin))
    return site.start()


def check_effects(workspace: Workspace, database: MariaDb, report: Report) -> None:
    report.heading("Effects and rollouts, on three sites behind one proxy")
    sites = [start_site(workspace, database, name, PERMALINKS[kind]) for name, kind in FLEET.items()]
    with Fleet(workspace, sites, report) as fleet:
        for test in effect_tests.ALL + rollout_tests.ALL:
            with report.case(test.__name__):
                test(fleet, *sites)


def main() -> int:
    report = Report()
    with Workspace("wordpress") as workspace:
        database = MariaDb(workspace).start()
        for name, permalinks in PERMALINKS.items():
            site = start_site(workspace, database, name, permalinks)
            versions = site.php("return [$GLOBALS['wp_version'], PHP_VERSION, $GLOBALS['wpdb']->db_version()];")
            report.heading("WordPress {}, PHP {}, MariaDB {}".format(*versions) + f", {name} permalinks")
            check_setup(workspace, site, report)
            check_tools(workspace, site, report)
        check_effects(workspace, database, report)
        workspace.keep = report.failed > 0
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
