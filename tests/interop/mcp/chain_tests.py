"""What a client must be able to do with Sitewarden's own tools. The caller has `listing = "search"`."""

from chain import PRICES, PROPERTIES, SHELVES, Chain
from drivers import Driver
from expect import equal, refused, structured
from rig.mcp import Json

READS = {f"sitewarden_{name}" for name in ("context", "read", "sites", "tools")}
OWN_TOOLS = READS | {f"sitewarden_{name}" for name in ("resume", "undo", "write")}
# What `/mcp` lists for the callers that have the warehouse too.
LISTS = {"agent": OWN_TOOLS, "lister": OWN_TOOLS | {*SHELVES, "get_book", "opening_hours", "set_price"}}


def lists_only_our_own_tools(client: Driver, chain: Chain) -> None:
    tools = client.do("tools/list")["tools"]
    equal({tool["name"] for tool in tools}, OWN_TOOLS)
    equal({tool["name"] for tool in tools if tool["annotations"]["readOnlyHint"]}, READS)


def finds_a_tool(client: Driver, chain: Chain) -> None:
    best = structured(client.call("sitewarden_tools", {"search": "change what a book costs"}))["tools"][0]
    equal((best["name"], best["level"], best["rollout"]), ("set_price", "creates_or_mutates_draft", True))
    equal(best["inputSchema"]["properties"], PROPERTIES)


def folds_what_it_selects(client: Driver, chain: Chain) -> None:
    question = {"site": "all", "tool": "get_book", "arguments": {"title": "Emma"}, "select": "price"}
    result = structured(client.call("sitewarden_read", question))
    equal(result["answers"], [{"sites": ["east", "north", "west"], "value": 9}, {"sites": ["south"], "value": 12}])
    equal(chain.got("get_book"), [(site, {"title": "Emma"}) for site in PRICES])


def cannot_write_by_a_read(client: Driver, chain: Chain) -> None:
    write = {"site": "all", "tool": "set_price", "arguments": {"title": "Emma", "price": 5}}
    refused(client.call("sitewarden_read", write), "invalid_argument")
    equal(chain.got("set_price"), [])


def decline_link(offer: Json) -> Json:
    """The Python SDK says that it can open links, so it is offered the approval's."""
    assert "/console/approvals/" in offer["url"], offer
    return {"action": "decline"}


def rolls_a_write_out(client: Driver, chain: Chain) -> None:
    sites, change = ["east", "south", "west"], {"title": "Emma", "price": 5}
    write = {"site": ",".join(sites), "tool": "set_price", "arguments": change}
    plan = client.call("sitewarden_write", write, elicit=decline_link)
    refused(plan, "approval_required")
    approval = {"approval_id": plan["_meta"]["sitewarden/refusal"]["approval_id"]}
    refused(client.call("sitewarden_resume", approval, elicit=decline_link), "approval_required")
    equal(chain.got("set_price"), [])

    chain.proxy.cli("approval", "approve", approval["approval_id"])
    for _ in range(3):
        if (run := structured(client.call("sitewarden_resume", approval)))["done"]:
            break
    equal((run["done"], run["results"]), (True, [{"site": site, "status": "ok"} for site in sites]))
    equal(structured(client.call("sitewarden_resume", approval)), run)
    equal(chain.got("set_price"), [(site, change) for site in sites])


ALL = [
    lists_only_our_own_tools,
    finds_a_tool,
    folds_what_it_selects,
    cannot_write_by_a_read,
    rolls_a_write_out,
]
