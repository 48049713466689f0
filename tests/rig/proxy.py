"""The launcher of the binary under test."""

import json
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rig import toml
from rig.errors import RigError
from rig.http import fetch
from rig.mcp import Json
from rig.paths import BINARY
from rig.ports import LOOPBACK, free_port, is_listening
from rig.process import Command, Server, run
from rig.wait import wait_until
from rig.workspace import Workspace

CONFIG_FILE = "sitewarden.toml"


def token_of(account: str) -> str:
    return f"{account}-token-for-tests-on-loopback-only"


def account(name: str, **keys: object) -> Json:
    """The table of a caller or an operator who signs in with `token_of(name)`. By default it has every site."""
    return {"tokens": [token_of(name)], "sites": ["*"], **keys}


class Proxy(Server):
    """`sitewarden serve`.

    `config` is the content of sitewarden.toml, less the two listening addresses. `policies` has the text of each
    policy by name. `wrapper` is a command that execs its arguments, such as `taskset` or `prlimit`.
    """

    def __init__(
        self,
        workspace: Workspace,
        config: Json,
        policies: Mapping[str, str] | None = None,
        *,
        name: str = "proxy",
        port: int | None = None,
        wrapper: Command = (),
        binary: Path = BINARY,
    ) -> None:
        self.cli_prefix: Command = [binary, "--config", CONFIG_FILE]
        super().__init__(workspace, name, [*wrapper, *self.cli_prefix, "serve"], port or free_port())
        self.admin_port = free_port()
        (self.folder / "policies").mkdir()
        for policy, text in (policies or {}).items():
            self.write_policy(policy, text)
        self.write_config(config)

    @property
    def origin(self) -> str:
        return f"{'https' if 'tls' in self.config else 'http'}://{LOOPBACK}:{self.port}"

    @property
    def admin_address(self) -> str:
        return f"{LOOPBACK}:{self.admin_port}"

    def endpoint(self, site: str | None = None) -> str:
        """The URL of one site's MCP endpoint, or of the fleet's."""
        return f"{self.origin}/sites/{site}/mcp" if site else f"{self.origin}/mcp"

    def is_ready(self) -> bool:
        return is_listening(self.admin_port) and fetch(f"http://{self.admin_address}/readyz").status == 200

    def write_config(self, config: Json) -> None:
        self.config = config
        addresses = {"listen": f"{LOOPBACK}:{self.port}", "admin_listen": self.admin_address}
        self._replace(self.folder / CONFIG_FILE, toml.dumps(addresses | config))

    def policy_file(self, name: str) -> Path:
        return self.folder / "policies" / f"{name}.toml"

    def write_policy(self, name: str, text: str) -> None:
        """Replaces the file by a rename. To rewrite it in place, write to `policy_file(name)`."""
        self._replace(self.policy_file(name), text)

    def _replace(self, file: Path, text: str) -> None:
        # The proxy watches its own folder, so the draft is written outside it.
        draft = self.folder.with_name(f"{self.folder.name}.draft")
        draft.write_text(text)
        draft.chmod(0o600)
        draft.replace(file)

    @contextmanager
    def expect_reload(self) -> Iterator[None]:
        """After the block, waits until the proxy has accepted a new configuration."""

        def reloads() -> float:
            return sum(self.samples("config_reloads_total", result="ok"))

        before = reloads()
        yield
        # Each scrape takes CPU from the reload, so they are spaced out.
        wait_until(lambda: reloads() > before, "a reload", timeout=30, interval=0.02)

    def scrape(self) -> str:
        return fetch(f"http://{self.admin_address}/metrics").raise_for_status().text

    def samples(self, metric: str, **labels: str) -> list[float]:
        """The value of each series of `sitewarden_METRIC` with these labels. A counter at 0 may have none."""
        prefixes = (f"sitewarden_{metric} ", f"sitewarden_{metric}{{")
        lines = (line for line in self.scrape().splitlines() if line.startswith(prefixes))
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return [float(line.split()[-1]) for line in lines if all(pair in line for pair in wanted)]

    def metric(self, metric: str, **labels: str) -> float:
        """The sum of `samples`, of which there must be one at least."""
        if not (samples := self.samples(metric, **labels)):
            raise RigError(f"there is no series of {metric} with the labels {labels}")
        return sum(samples)

    def cli(self, *arguments: str, check: bool = True) -> subprocess.CompletedProcess[bytes]:
        """Runs another command of the binary on this configuration."""
        return run(*self.cli_prefix, *arguments, cwd=self.folder, check=check)

    def audit_segments(self) -> list[Path]:
        return sorted((self.folder / self.config.get("data_dir", "data") / "audit").glob("*.jsonl"))

    def audit_records(self) -> list[Json]:
        """The whole log, by `audit export`. Read a large one from `audit_segments`."""
        records: list[Json] = json.loads(self.cli("audit", "export", "--format", "json").stdout)
        return records
