"""The commands that take a site's password, each test in a new folder made by `sitewarden init`."""

import html
import re
import threading
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, STDOUT, CompletedProcess, Popen
from urllib.parse import parse_qs, urlencode, urlsplit

from agent import equal
from rig.http import Response, fetch
from rig.paths import BINARY
from rig.ports import LOOPBACK
from rig.process import run
from rig.wordpress import ADMIN, ADMIN_PASSWORD, WordPress

WRONG_PASSWORD = "abcd efgh ijkl mnop qrst uvwx"
TIMEOUT_SECONDS = 30


def add_site(folder: Path, site: WordPress, password: str, *options: str) -> CompletedProcess[bytes]:
    command = [BINARY, "site", "add", site.name, site.url, "--user", ADMIN, *options]
    return run("env", f"SITEWARDEN_SITE_PASSWORD={password}", *command, cwd=folder, check=False)


def import_site(folder: Path, site: WordPress, password: str) -> CompletedProcess[bytes]:
    (folder / "sites.csv").write_text(f"name,url,user,password\n{site.name},{site.url},{ADMIN},{password}\n")
    return run(BINARY, "site", "import", "sites.csv", cwd=folder, check=False)


def doctor(folder: Path) -> CompletedProcess[bytes]:
    return run(BINARY, "doctor", cwd=folder, check=False)


def secret_file(folder: Path, site: WordPress) -> Path:
    return folder / f"secrets/{site.name}.password"


def succeeds(done: CompletedProcess[bytes]) -> None:
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def blames_the_password(done: CompletedProcess[bytes]) -> None:
    output = (done.stdout + done.stderr).decode()
    assert done.returncode == 1 and "password" in output.lower() and WRONG_PASSWORD not in output, output


def assert_added(folder: Path, site: WordPress, password: str) -> None:
    [upstream] = tomllib.loads((folder / f"sites/{site.name}.toml").read_text())["sites"][site.name]["upstreams"]
    equal((upstream["protocol"], upstream["auth"]["user"]), ("wordpress", ADMIN))
    equal(secret_file(folder, site).read_text().strip(), password)
    succeeds(doctor(folder))


def submit(url: str, form: dict[str, str], cookies: str = "") -> Response:
    headers = {"Content-Type": "application/x-www-form-urlencoded", "Cookie": cookies}
    return fetch(url, urlencode(form).encode(), headers)


def approve(site: WordPress, link: str) -> str:
    """Signs in and approves, as a browser would. Returns where WordPress sends it next."""
    cookies = submit(f"{site.url}/wp-login.php", {"log": ADMIN, "pwd": ADMIN_PASSWORD}).cookies
    page = fetch(link, headers={"Cookie": cookies}).raise_for_status().text
    form = {name: html.unescape(value) for name, value in re.findall(r'<input [^>]*name="(\w+)" value="(.*?)"', page)}
    # WordPress 6.1 refuses a second password of the same name.
    site.php("WP_Application_Passwords::delete_all_application_passwords(1);")
    return submit(link.partition("?")[0], form | {"approve": "Yes"}, cookies).headers["Location"]


def read_link(process: Popen[str]) -> str:
    output = ""
    for line in process.stdout:
        output += line
        if link := re.search(r"http\S+success_url=\S+", line):
            return link[0]
    raise AssertionError(f"no link was printed:\n{output}")


@contextmanager
def authorizing(folder: Path, site: WordPress) -> Iterator[tuple[Popen[str], str]]:
    """Runs `site add` with no password, and approves its link. The block must hand it the redirect."""
    command = [BINARY, "site", "add", site.name, site.url]
    with Popen(command, cwd=folder, text=True, stdin=PIPE, stdout=PIPE, stderr=STDOUT) as process:
        watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
        watchdog.start()
        try:
            redirect = approve(site, read_link(process))
            equal(urlsplit(redirect).hostname, LOOPBACK)
            yield process, redirect
            output = process.stdout.read()
            assert process.wait() == 0, output
        finally:
            watchdog.cancel()
            process.kill()
    [password] = parse_qs(urlsplit(redirect).query)["password"]
    assert password not in output, output
    assert_added(folder, site, password)


def a_site_is_added_with_its_password(folder: Path, site: WordPress) -> None:
    password = site.new_application_password()
    succeeds(add_site(folder, site, password))
    assert_added(folder, site, password)


def the_password_comes_by_redirect(folder: Path, site: WordPress) -> None:
    with authorizing(folder, site) as (_, redirect):
        fetch(redirect).raise_for_status()


def the_redirect_can_be_pasted(folder: Path, site: WordPress) -> None:
    with authorizing(folder, site) as (process, redirect):
        print(redirect, file=process.stdin, flush=True)


def a_wrong_password_adds_nothing(folder: Path, site: WordPress) -> None:
    for command in (add_site, import_site):
        blames_the_password(command(folder, site, WRONG_PASSWORD))
        equal([*folder.glob("sites/*"), *folder.glob("secrets/*.password")], [])


def a_wrong_password_replaces_nothing(folder: Path, site: WordPress) -> None:
    password = site.new_application_password()
    succeeds(import_site(folder, site, password))
    for command in (add_site, import_site):
        blames_the_password(command(folder, site, WRONG_PASSWORD))
        assert_added(folder, site, password)


def doctor_finds_a_revoked_password(folder: Path, site: WordPress) -> None:
    succeeds(add_site(folder, site, site.new_application_password()))
    site.php("WP_Application_Passwords::delete_all_application_passwords(1);")
    blames_the_password(doctor(folder))


ALL = [
    a_wrong_password_adds_nothing,
    a_site_is_added_with_its_password,
    the_password_comes_by_redirect,
    the_redirect_can_be_pasted,
    a_wrong_password_replaces_nothing,
    doctor_finds_a_revoked_password,
]
