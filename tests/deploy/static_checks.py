"""Checks each file with the tool that reads it."""

import json
import re
import shutil
from pathlib import Path

from expect import expect, expect_no_warning
from rig import process
from rig.paths import BINARY
from rig.report import Report
from samples import DEPLOY, port_of

# In tenths, on the scale from 0 to 10 of `systemd-analyze security`.
MAX_EXPOSURE = 20


def check_samples(report: Report) -> None:
    for config in sorted(DEPLOY.rglob("sitewarden.toml")):
        with report.case(f"sitewarden check: {config.relative_to(DEPLOY)}"):
            expect_no_warning(BINARY, "check", "--strict", "--without-secrets", "--config", config)


def check_unit(report: Report, scratch: Path) -> None:
    # `verify` wants the program to exist.
    unit = scratch / "sitewarden.service"
    unit.write_text((DEPLOY / "systemd" / unit.name).read_text().replace("/usr/local/bin/sitewarden", str(BINARY)))
    with report.case("systemd-analyze verify"):
        # Without this option, a misspelt key is only a warning. With it, other units' faults do not count.
        expect_no_warning("systemd-analyze", "verify", "--recursive-errors=no", unit)
    with report.case(f"systemd-analyze security: exposure of at most {MAX_EXPOSURE / 10}"):
        process.run("systemd-analyze", "security", "--offline=true", f"--threshold={MAX_EXPOSURE}", unit)


def check_compose(report: Report, scratch: Path) -> None:
    with report.case("docker-compose config: valid, mounts exist, only the proxy is public"):
        # A copy, so that an operator's own secrets are neither read nor overwritten.
        copy = shutil.copytree(DEPLOY, scratch / "deploy", ignore=shutil.ignore_patterns("*.env"))
        (copy / "compose/.env").write_text("GRAFANA_PASSWORD=unused\n")
        (copy / "compose/secrets.env").touch()
        config = expect_no_warning("docker-compose", "-f", copy / "compose/compose.yaml", "config", "--format=json")
        services = json.loads(config)["services"]
        build = services["sitewarden"]["build"]
        mounts = [mount for service in services.values() for mount in service["volumes"] if mount["type"] == "bind"]
        for path in [Path(build["context"], build["dockerfile"]), *(Path(mount["source"]) for mount in mounts)]:
            expect(path.exists(), f"{path} is missing")
        ports = [(name, port) for name, service in services.items() for port in service["ports"]]
        public = [(name, port["target"]) for name, port in ports if port.get("host_ip") != "127.0.0.1"]
        expect(public == [("sitewarden", port_of("compose", "listen"))], f"public ports: {public}")


def check_kubernetes(report: Report) -> None:
    with report.case("kubectl kustomize: valid, with the configuration's ports"):
        manifests = expect_no_warning("kubectl", "kustomize", DEPLOY / "kubernetes")
        ports = {name: int(port) for port, name in re.findall(r"containerPort: (\d+)\s+name: (\w+)", manifests)}
        for name, key in [("https", "listen"), ("admin", "admin_listen")]:
            expect(ports.get(name) == port_of("kubernetes", key), f"the port {name} is not that of {key}")


def check_rules(report: Report) -> None:
    folder = DEPLOY / "prometheus"
    for verb, kind, file in [
        ("check", "config", "prometheus.yml"),
        ("check", "rules", "alerts.yml"),
        ("test", "rules", "alerts.test.yml"),
    ]:
        with report.case(f"promtool {verb} {kind}"):
            expect_no_warning("promtool", verb, kind, folder / file)


def run(report: Report, scratch: Path) -> None:
    check_samples(report)
    check_unit(report, scratch)
    check_compose(report, scratch)
    check_kubernetes(report)
    check_rules(report)
