"""What a client must be able to do at the fleet endpoint. Every site is `servers/shop.py`."""

from drivers import Driver
from expect import equal, refused, structured, text


def lists_each_tool_once(client: Driver, sites: list[str]) -> None:
    [stock] = [tool for tool in client.do("tools/list")["tools"] if tool["name"] == "stock"]
    equal(set(stock["inputSchema"]["required"]), {"site", "title"})


def lists_sites(client: Driver, sites: list[str]) -> None:
    equal(sorted(site["id"] for site in structured(client.call("sitewarden_sites", {}))["sites"]), sites)


def calls_one_site(client: Driver, sites: list[str]) -> None:
    for site in sites:
        result = client.call("stock", {"site": site, "title": "Emma"})
        equal(structured(result), {"title": "Emma", "copies": 4, "_site": site})


def fans_out(client: Driver, sites: list[str]) -> None:
    """The client would throw if the fleet listed the tool with a site's own output schema."""
    results = structured(client.call("stock", {"site": "all", "title": "Emma"}))["results"]
    equal([(entry["site"], entry["ok"]) for entry in results], [(site, True) for site in sites])
    equal([structured(entry["result"])["copies"] for entry in results], [4] * len(sites))


def gets_a_refusal(client: Driver, sites: list[str]) -> None:
    refused(client.call("stock", {"site": "nowhere", "title": "Emma"}), "unknown_site")


def answers_a_question(client: Driver, sites: list[str]) -> None:
    answer = {"action": "accept", "content": {"name": "Ada"}}
    for site in sites:
        result = client.call("reserve", {"site": site, "title": "Emma"}, elicit=lambda _: answer)
        equal(text(result), "Emma is reserved for Ada")


ALL = [
    lists_each_tool_once,
    lists_sites,
    calls_one_site,
    fans_out,
    gets_a_refusal,
    answers_a_question,
]
