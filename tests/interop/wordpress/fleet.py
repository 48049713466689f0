"""One proxy before several sites, as its agents and its operator use it."""

import json
from contextlib import ExitStack
from typing import NamedTuple

from anyio.from_thread import start_blocking_portal

import setup_tests
from agent import ADMINISTER, DRAFT, connect
from rig.mcp import Json
from rig.proxy import Proxy, account
from rig.report import Report
from rig.wordpress import WordPress
from rig.workspace import Workspace

POLICIES = {
    "open": f'max_level = "{ADMINISTER}"',
    "site": f'max_level = "{ADMINISTER}"\nrollout = ["wp_update_settings"]',
    "drafts": f'max_level = "{DRAFT}"',
    "asks": f'max_level = "{ADMINISTER}"\napprove = ["wp_update_post"]',
}
# A test that undoes all that a caller has done has that caller to itself.
CALLERS = {"drafter": "drafts", "junior": "asks"} | dict.fromkeys(("editor", "runaway", "cut-off", "hasty"), "open")


class Undo(NamedTuple):
    """What `sitewarden undo` has reported."""

    status: int
    steps: list[Json]

    @property
    def results(self) -> list[str]:
        return [step["result"] for step in self.steps]


class Fleet(ExitStack):
    def __init__(self, workspace: Workspace, sites: list[WordPress], report: Report) -> None:
        super().__init__()
        self.report = report
        callers = {name: account(name, policies=[policy]) for name, policy in CALLERS.items()}
        callers["searcher"] = account("searcher", listing="search")
        self.proxy = Proxy(workspace, {"include": ["sites/*.toml"], "callers": callers}, POLICIES)
        for site in sites:
            password = site.new_application_password()
            setup_tests.succeeds(setup_tests.add_site(self.proxy.folder, site, password, "--policies", "site"))
        self.proxy.start()
        self._portal = self.enter_context(start_blocking_portal())

    def send(self, caller: str, site: WordPress | None, tool: str, arguments: Json) -> Json:
        """The result of a call through the SDK, at a site's endpoint or else at the fleet's."""

        async def call() -> Json:
            async with connect(self.proxy.endpoint(site and site.name), caller) as client:
                reply = await client.call_tool(tool, arguments)
            return reply.model_dump(mode="json", by_alias=True, exclude_none=True)

        return self._portal.call(call)

    def data(self, caller: str, name: str, /, **arguments: object) -> Json:
        """What one of Sitewarden's own tools answers at the fleet's endpoint."""
        result = self.send(caller, None, name, arguments)
        assert not result.get("isError"), f"{name} {arguments}: {result}"
        return result["structuredContent"]

    def edit(self, caller: str, site: WordPress, tool: str, /, **arguments: object) -> str:
        """Makes a write that succeeds, and gives the id by which it is undone."""
        result = self.send(caller, site, tool, arguments)
        assert not result.get("isError") and "sitewarden/undo" in result["_meta"], f"{tool} {arguments}: {result}"
        return result["_meta"]["sitewarden/undo"]

    def refusal(self, caller: str, site: WordPress | None, tool: str, /, **arguments: object) -> Json:
        result = self.send(caller, site, tool, arguments)
        assert "sitewarden/refusal" in result.get("_meta", {}), f"{tool} was not refused: {result}"
        return result["_meta"]["sitewarden/refusal"]

    def undo(self, *arguments: str) -> Undo:
        done = self.proxy.cli("undo", "--json", *arguments, check=False)
        assert done.stdout, done.stderr.decode()
        return Undo(done.returncode, json.loads(done.stdout))
