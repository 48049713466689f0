"""Checks the alerts and the dashboard against the metrics of a running node."""

import json
import time

from expect import expect, expect_no_warning
from prometheus import Prometheus
from rig.paths import REPOSITORY
from rig.report import Report
from rig.wait import wait_until
from rig.workspace import Workspace
from samples import DEPLOY
from traffic import FailingNode

# Alerts whose condition the failing node must meet, and those whose condition it must not.
FIRING = ["ConfigRejected", "CertificateExpiring", "SiteDown", "SiteFailing", "WriteOutcomeUnknown"]
FIRING += ["Overloaded", "DefinitionsChanged", "CallerRefused", "DeliveriesFailing"]
QUIET = ["NodeDown", "Missing", "AuditDown", "AuditBehind", "StoreDown", "AuthFailures"]


def check_alerts(report: Report, prometheus: Prometheus) -> None:
    rules = {rule["name"]: rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]}
    tests = (DEPLOY / "prometheus/alerts.test.yml").read_text()
    manual = (REPOSITORY / "docs/deploy.md").read_text()
    for name in sorted({*rules, *(f"Sitewarden{name}" for name in FIRING + QUIET)}):
        with report.case(f"alert {name}"):
            short, query, notes = name.removeprefix("Sitewarden"), rules[name]["query"], rules[name]["annotations"]
            expect(short in FIRING + QUIET, "add it to FIRING or QUIET")
            expect(f"- alertname: {name}\n" in tests, "no test makes it fire")
            expect(f"`{short}`" in manual, "docs/deploy.md does not list it")
            prometheus.expect_real_names(query, notes["summary"] + notes["runbook"])
            series = prometheus.query(query)
            expect(bool(series) == (short in FIRING), f"{query} gives {series}")


def check_dashboard(report: Report, prometheus: Prometheus) -> None:
    for panel in json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]:
        for target in panel["targets"] if panel["type"] != "row" else []:
            with report.case(f"panel {panel['title']}"):
                query = target["expr"].replace("$__rate_interval", "1m").replace("$__range", "1h")
                prometheus.expect_real_names(query, target["legendFormat"])
                expect(prometheus.query(query), f"{query} gives nothing")


def run(report: Report, workspace: Workspace) -> None:
    node = FailingNode(workspace)
    node.cause_failures()
    prometheus = Prometheus(workspace, node.proxy.admin_address).start()
    wait_until(lambda: prometheus.query("up == 1"), "a scrape")
    # Rates need counters that rise between scrapes.
    for _ in range(20):
        node.call_each_kind()
        time.sleep(0.1)
    wait_until(lambda: prometheus.query('rate(sitewarden_deliveries_total{result="error"}[1m]) > 0'), "rates")
    with report.case("promtool check metrics"):
        expect_no_warning("promtool", "check", "metrics", stdin=node.proxy.scrape())
    check_alerts(report, prometheus)
    check_dashboard(report, prometheus)
