"""Real WordPress, served by PHP from a copy of its files, and the MariaDB behind it."""

import getpass
import json
import os
import shutil
from pathlib import Path
from typing import Any, Self

from rig.mcp import Json
from rig.ports import LOOPBACK, free_port
from rig.process import Server, run
from rig.workspace import Workspace

SOURCE = Path(os.environ.get("WORDPRESS_SOURCE", "/usr/share/wordpress"))
ADMIN, ADMIN_PASSWORD = "agent", "password-for-tests-on-loopback-only"


class MariaDb(Server):
    def __init__(self, workspace: Workspace) -> None:
        port, data = free_port(), workspace.new_folder("tables")
        options = ["--no-defaults", f"--datadir={data}", f"--user={getpass.getuser()}", "--innodb-log-file-size=8M"]
        run("mariadb-install-db", *options, "--auth-root-authentication-method=normal", "--skip-test-db")
        addresses = [f"--bind-address={LOOPBACK}", f"--port={port}", f"--socket={data}/socket"]
        command = ["/usr/sbin/mariadbd", *options, *addresses, "--innodb-flush-log-at-trx-commit=0"]
        super().__init__(workspace, "mariadb", command, port)

    def query(self, sql: str) -> list[list[str]]:
        """The rows of the result, with each cell as text."""
        client = ["mariadb", "--no-defaults", f"--host={LOOPBACK}", f"--port={self.port}", "--user=root"]
        output = run(*client, "--batch", "--skip-column-names", stdin=sql.encode()).stdout.decode()
        return [line.split("\t") for line in output.splitlines()]


class WordPress(Server):
    """A new site, whose administrator is `ADMIN`. It sends no mail and makes no request.

    `name` is also its title and its database. An empty `permalinks` means plain ones.
    """

    def __init__(self, workspace: Workspace, database: MariaDb, name: str, permalinks: str) -> None:
        port = free_port()
        super().__init__(workspace, name, ["php", "-S", f"{LOOPBACK}:{port}", "-t", "public"], port)
        self.url = f"http://{LOOPBACK}:{port}"
        self.content = self.folder / "public/wp-content"
        self._database, self._permalinks = database, permalinks

    def install(self) -> Self:
        shutil.copytree(SOURCE, self.content.parent)
        self.add_must_use_plugin(Path(__file__).with_name("wordpress_offline.php"))
        self._write_config()
        self._database.query(f"CREATE DATABASE {self.name}")
        self.php(
            f"""
            require ABSPATH . 'wp-admin/includes/upgrade.php';
            wp_install('{self.name}', '{ADMIN}', '{ADMIN}@site.example', true, '', '{ADMIN_PASSWORD}');
            $GLOBALS['wp_rewrite']->set_permalink_structure('{self._permalinks}');
            delete_option('rewrite_rules');
            """,
            before_load="define('WP_INSTALLING', true);",
        )
        return self

    def add_must_use_plugin(self, file: Path) -> None:
        (self.content / "mu-plugins").mkdir(exist_ok=True)
        shutil.copy(file, self.content / "mu-plugins")

    def php(self, code: str, *, before_load: str = "") -> Any:
        """Runs the body of a function inside WordPress, and gives what it returns."""
        script = f"{before_load} require 'public/wp-load.php'; echo json_encode((function () {{ {code} }})());"
        return json.loads(run("php", "-r", script, cwd=self.folder).stdout)

    def new_application_password(self) -> str:
        code = "return WP_Application_Passwords::create_new_application_password(1, ['name' => uniqid()])[0];"
        return str(self.php(code))

    def query(self, sql: str) -> list[list[str]]:
        return self._database.query(f"USE {self.name}; {sql}")

    def mail(self) -> list[Json]:
        """The arguments of each call of `wp_mail` so far."""
        return [json.loads(line) for line in (self.folder / "mail.jsonl").read_text().splitlines()]

    def state(self) -> object:
        """A value that changes with any row, mail, upload or plugin."""
        tables = ", ".join(table for [table] in self.query("SHOW TABLES"))
        files = [*self.content.glob("uploads/**/*"), *self.content.glob("plugins/*")]
        return self.query(f"CHECKSUM TABLE {tables}"), self.mail(), sorted(files)

    def _write_config(self) -> None:
        constants = {
            "DB_HOST": f"{LOOPBACK}:{self._database.port}",
            "DB_NAME": self.name,
            "DB_USER": "root",
            "DB_PASSWORD": "",
            "DB_CHARSET": "utf8mb4",
            "WP_HOME": self.url,
            "WP_SITEURL": self.url,
            # Anywhere else, Application Passwords need HTTPS.
            "WP_ENVIRONMENT_TYPE": "local",
            "DISABLE_WP_CRON": True,
            "FS_METHOD": "direct",
        }
        lines = [f"define('{name}', {json.dumps(value)});" for name, value in constants.items()]
        lines += ["$table_prefix = 'wp_';", "require_once ABSPATH . 'wp-settings.php';"]
        (self.content.parent / "wp-config.php").write_text("\n".join(["<?php", *lines]))
