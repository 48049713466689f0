"""A chain of mock shops that differ and can be changed, and the proxy before them."""

import json

from rig.mcp import Json
from rig.mock_site import MockSite, ToolCall, text_result
from rig.proxy import Proxy, account
from rig.workspace import Workspace

PRICES = {"east": 9, "north": 9, "south": 12, "west": 9}
TOOLS = {
    "get_book": "Gives a book's price and author.",
    "set_price": "Changes the price of a book.",
    "opening_hours": "Says when the shop is open.",
}
PROPERTIES = {"title": {"type": "string"}, "price": {"type": "integer"}}
# With these, the warehouse alone has more tools than `/mcp` lists by default.
SHELVES = [f"shelf_{number}" for number in range(101)]
POLICIES = {
    "shop": """
        max_level = "creates_or_mutates_draft"
        rollout = ["set_price"]
        tools.get_book.level = "readonly"
        tools.opening_hours.level = "readonly"

        [tools.set_price]
        level = "creates_or_mutates_draft"
        before = { tool = "get_book", args = { title = "title" }, fields = { price = "price" } }
        undo = true
    """,
    "warehouse": "\n".join(f'tools.{name}.level = "readonly"' for name in SHELVES),
}
CALLERS = {
    "searcher": account("searcher", sites=list(PRICES), listing="search"),
    "lister": account("lister", listing="all"),
    "agent": account("agent"),
}


class Chain:
    def __init__(self, workspace: Workspace) -> None:
        self.reset()
        mock = workspace.enter_context(MockSite(TOOLS, self._handle, PROPERTIES))
        for site in PRICES:
            for name, description in TOOLS.items():
                mock.tools[site][name]["description"] = description
        mock.tools["warehouse"] = {name: {"name": name, "inputSchema": {"type": "object"}} for name in SHELVES}
        policies = dict.fromkeys(PRICES, "shop") | {"warehouse": "warehouse"}
        sites = {site: {"policies": [name], "upstreams": [{"url": mock.url(site)}]} for site, name in policies.items()}
        self.proxy = Proxy(workspace, {"callers": CALLERS, "sites": sites}, POLICIES, name="chain").start()

    def reset(self) -> None:
        self.prices = dict(PRICES)
        self._calls: list[ToolCall] = []

    def got(self, tool: str) -> list[tuple[str, Json]]:
        """The site and the arguments of each call of a tool, by site."""
        calls = sorted(self._calls, key=lambda call: call.site)
        return [(call.site, call.arguments) for call in calls if call.tool == tool]

    async def _handle(self, call: ToolCall) -> None:
        self._calls.append(call)
        if call.tool == "set_price":
            self.prices[call.site] = call.arguments["price"]
        call.reply(text_result(json.dumps({"author": "Austen", "price": self.prices[call.site]})))
