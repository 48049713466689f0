"""A real Prometheus, and queries to it."""

import re
import shutil
from typing import Any
from urllib.parse import urlencode

from expect import expect
from rig.http import fetch
from rig.ports import LOOPBACK, free_port
from rig.process import Server
from rig.workspace import Workspace
from samples import DEPLOY, port_of

FLAGS = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
# The node under test has its certificate from files.
ONLY_WITH_ACME = "sitewarden_certificate_lifetime_seconds"


class Prometheus(Server):
    """Has the shipped configuration, with only its target and its intervals changed."""

    def __init__(self, workspace: Workspace, target: str) -> None:
        port = free_port()
        self.origin = f"http://{LOOPBACK}:{port}"
        super().__init__(
            workspace, "prometheus", ["prometheus", *FLAGS, f"--web.listen-address={LOOPBACK}:{port}"], port
        )
        shutil.copytree(DEPLOY / "prometheus", self.folder, dirs_exist_ok=True)
        config, shipped_target = self.folder / "prometheus.yml", f"sitewarden:{port_of('compose', 'admin_listen')}"
        expect(shipped_target in config.read_text(), f"prometheus.yml does not scrape {shipped_target}")
        config.write_text(config.read_text().replace(shipped_target, target).replace("15s", "500ms"))

    def is_ready(self) -> bool:
        return fetch(f"{self.origin}/-/ready").status == 200

    def api(self, path: str, **parameters: str) -> Any:
        reply = fetch(f"{self.origin}/api/v1/{path}?{urlencode(parameters)}").json()
        expect(reply["status"] == "success", str(reply))
        return reply["data"]

    def query(self, expression: str) -> list[dict[str, str]]:
        """The labels of each series that has a number."""
        return [one["metric"] for one in self.api("query", query=expression)["result"] if one["value"][1] != "NaN"]

    def expect_real_names(self, expression: str, template: str) -> None:
        """A misspelt metric, label or value is no error in PromQL: it only matches nothing."""
        grouped = re.findall(r"\w+", " ".join(re.findall(r"\bby \((.*?)\)", expression)))
        shown = re.findall(r"\{\{ ?(?:\$labels\.)?(\w+) ?\}\}", template)
        selectors = re.findall(r"\b(sitewarden_\w+|up)\b(?:\{(.*?)\})?", expression)
        expect(selectors, f"{expression} reads no metric of ours")
        for metric, matchers in selectors:
            if metric == ONLY_WITH_ACME:
                continue
            wanted = [f'{label}!=""' for label in grouped + shown]
            for label, values in re.findall(r'(\w+)[=!~]+"(.*?)"', matchers):
                wanted += [f'{label}="{value}"' for value in values.split("|")]
            for selector in [metric, *(f"{metric}{{{matcher}}}" for matcher in wanted)]:
                expect(self.query(selector), f"there is no series {selector}")
