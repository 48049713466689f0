"""What the fleet endpoint costs an agent: the tokens of a question, a search, a large read and a rollout."""

import json
import os
import random
import statistics
import time
import tomllib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from agency import Agency, site_ids
from catalogs import Catalog, read_catalogs
from measure import Options, peak_mb, reset_peak, resident_mb, seconds_of
from payloads import product, rows, text_result
from rig import mcp
from rig.errors import RigError
from rig.http import fetch
from rig.mcp import Json, encode
from rig.proxy import Proxy, account, token_of
from rig.wait import wait_until
from rig.workspace import Workspace
from servers import HERE, LOAD_CORE, MANY_AT_ONCE, site_configs, start_proxy, start_site
from tables import milliseconds, print_table

SITES, SEARCHED_TOOLS, LARGE_SITES, LARGE_REPLY = 200, 1000, 1000, 100_000
# Each of the 200 sites has up to three of these.
PRESETS = {"ai-engine", "elementor", "fluentboards", "fluentcart", "fluentcrm", "uncanny-automator", "woocommerce"}
SEARCH = "list installed plugins and their versions"
PLUGIN, MAJOR_VERSION = "Contact Form 7", 6
SELECT = f"items[?name=='{PLUGIN}' && version < '{MAJOR_VERSION}.0'].version | [0]"
# "agent" has the default listing.
CALLERS = {"agent": account("agent"), "lister": account("lister", listing="all")}

Texts = dict[str, str]


class Agent:
    """A caller's session at the fleet endpoint."""

    def __init__(self, proxy: Proxy, caller: str = "agent") -> None:
        self._url, self._token = proxy.endpoint(), token_of(caller)
        handshake = fetch(self._url, *mcp.initialize(self._token)).raise_for_status()
        self._session = {"Mcp-Session-Id": handshake.headers["Mcp-Session-Id"]}
        self.instructions: str = handshake.json()["result"]["instructions"]

    def tools(self) -> list[Json]:
        result = self._ask("tools/list", {})
        if "nextCursor" in result:
            raise RigError("tools/list has more than one page")
        return list(result["tools"])

    def result(self, tool: str, arguments: Json) -> Json:
        return self._ask("tools/call", {"name": tool, "arguments": arguments})

    def text(self, tool: str, arguments: Json) -> str:
        result = self.result(tool, arguments)
        text = "\n".join(part["text"] for part in result["content"])
        if result.get("isError"):
            raise RigError(f"{tool}: {text[:600]}")
        return text

    def data(self, tool: str, arguments: Json) -> Json:
        return dict(json.loads(self.text(tool, arguments)))

    def search(self, words: str) -> list[str]:
        answer = self.data("sitewarden_tools", {"search": words})
        if answer.get("incomplete"):
            raise RigError("the search could not ask every site")
        return [tool["name"] for tool in answer["tools"]]

    def _ask(self, method: str, params: Json) -> Json:
        body, headers = mcp.request(self._token, method, params)
        reply = fetch(self._url, body, headers | self._session).raise_for_status()
        events = [line[5:] for line in reply.text.split("\n") if line.startswith("data:")]
        message = json.loads(events[-1] if events else reply.body)
        if "result" not in message:
            raise RigError(f"{method}: {reply.text[:600]}")
        return dict(message["result"])


def run(workspace: Workspace, options: Options) -> None:
    # This process is the client and the mock sites, so it keeps off the proxy's core.
    workspace.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
    os.sched_setaffinity(0, {int(LOAD_CORE)})
    agency = Agency(workspace)
    if options.catalogs:
        catalogs = read_catalogs(options.catalogs)
        fleet = start_fleet(workspace, sites_with_plugins(agency, catalogs))
        print_tokens(agency, fleet, options.texts)
        print_search(workspace, agency, catalogs, fleet, options)
        fleet.stop()
    else:
        print("\nSkipped: the tokens of a question, and the search's quality and time. They need --catalogs.")
    heads = ["Each site takes", "`server_concurrency`", "After", "Time", "Resident before", "Peak resident"]
    print_table("One read of 1,000 sites that each answer 100 KB", heads, large_reads(workspace, options))
    print_table("A rollout over 200 sites", ["Step", "Time"], rollout(workspace, agency, options))


def start_fleet(workspace: Workspace, sites: Json, limits: Json | None = None) -> Proxy:
    """Returns once every catalog has been read."""
    proxy = start_proxy(workspace, sites, more_policies=["agency"], callers=CALLERS, limits=limits or {})
    lister = Agent(proxy, "lister")

    def are_all_up() -> bool:
        lister.tools()
        up = proxy.samples("site_up")
        return len(up) >= len(sites) and all(up)

    wait_until(are_all_up, "every site's catalog", interval=0.2)
    return proxy


def restarted(proxy: Proxy) -> Proxy:
    """Starts a stopped proxy, and returns once it has loaded its stored catalogs."""
    Agent(proxy.start(), "lister").tools()
    return proxy


def site_tools(proxy: Proxy) -> set[str]:
    return {tool["name"] for tool in Agent(proxy, "lister").tools() if not tool["name"].startswith("sitewarden_")}


def sites_with_plugins(agency: Agency, catalogs: Sequence[Catalog]) -> Json:
    if missing := PRESETS - {catalog.preset for catalog in catalogs}:
        print(f"\nThe {SITES} sites lack these plugins, which have no catalog: {', '.join(sorted(missing))}.")
    dice, sites = random.Random(2), {}
    for site in site_ids(SITES):
        presets = dice.sample(sorted(PRESETS), dice.randrange(4))
        sites[site] = agency.add(site, [catalog for catalog in catalogs if catalog.preset in presets])
    return sites


def token_counter() -> Callable[[str], int]:
    # `run` installs it only with --catalogs.
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer  # type: ignore[import-not-found]

    tekken = MistralTokenizer.v3(is_tekken=True).instruct_tokenizer.tokenizer
    return lambda text: len(tekken.encode(text, bos=False, eos=False))


def opening(agent: Agent) -> Texts:
    return {"Instructions": agent.instructions, "`tools/list`": encode(agent.tools()).decode()}


def exchange(agent: Agent, tool: str, arguments: Json) -> Texts:
    request = encode({"name": tool, "arguments": arguments}).decode()
    return {f"`{tool}`, request": request, f"`{tool}`, answer": agent.text(tool, arguments)}


def print_tokens(agency: Agency, fleet: Proxy, texts_file: Path | None) -> None:
    agent, lister, count = Agent(fleet), Agent(fleet, "lister"), token_counter()
    read = {"site": "all", "tool": "wp_list_plugins"}
    folded = opening(agent) | exchange(agent, "sitewarden_tools", {"search": SEARCH})
    folded |= exchange(agent, "sitewarden_read", read | {"select": SELECT})
    if read["tool"] not in agent.search(SEARCH):
        raise RigError(f"the search did not find {read['tool']}")
    outdated = check_answer(agency, json.loads(folded["`sitewarden_read`, answer"]))
    ways = {
        "by search and `select`": folded,
        'with `listing = "all"` and a direct call': opening(lister) | exchange(lister, read["tool"], {"site": "all"}),
        "of a look at one site's reply": exchange(agent, "sitewarden_read", read | {"site": min(agency.sites)}),
    }
    print(f"\n{outdated} of {SITES} sites run {PLUGIN} below {MAJOR_VERSION}.0.", end=" ")
    print(f"The sites have {len(site_tools(fleet))} tools. Tokens are those of Mistral's Tekken.")
    for way, texts in ways.items():
        sizes = {step: (len(text.encode()), count(text)) for step, text in texts.items()}
        sizes["Sum"] = sum(size for size, _ in sizes.values()), sum(tokens for _, tokens in sizes.values())
        table = ([step, f"{size:,}", f"{tokens:,}"] for step, (size, tokens) in sizes.items())
        print_table(f"Tokens {way}", ["Step", "Bytes", "Tokens"], table)
    if texts_file:
        steps = ((way, step, text) for way, texts in ways.items() for step, text in texts.items())
        texts_file.write_text("".join(f"## {step}, {way}: {count(text):,}\n\n{text}\n\n" for way, step, text in steps))


def check_answer(agency: Agency, answer: Json) -> int:
    """Compares it with the mock's own data, and returns the number of outdated sites."""
    outdated = {
        name: plugin["version"]
        for name, site in agency.sites.items()
        for plugin in site.plugins
        if plugin["name"] == PLUGIN and int(plugin["version"].split(".")[0]) < MAJOR_VERSION
    }
    told = {site: entry["value"] for entry in answer["answers"] for site in entry["sites"]}
    if told != {site: outdated.get(site) for site in agency.sites}:
        raise RigError(f"the answer is wrong or cut: {encode(answer).decode()[:600]}")
    return len(outdated)


def print_search(
    workspace: Workspace, agency: Agency, catalogs: Sequence[Catalog], fleet: Proxy, options: Options
) -> None:
    requests: dict[str, list[str]] = tomllib.loads((HERE / "requests.toml").read_text())["requests"]
    sites = {"original": agency.add("original", catalogs)}
    single = start_fleet(workspace, sites)
    offered = site_tools(single)
    print_quality(Agent(single), requests, offered)
    single.stop()

    for number in range(SEARCHED_TOOLS // len(offered)):
        sites[f"copy-{number}"] = agency.add(f"copy-{number}", catalogs, f"copy{number}_")
    repeated = start_fleet(workspace, sites)
    # Its index is built anew.
    fleet.stop()
    restarted(fleet)
    table = (search_times(proxy, list(requests), options) for proxy in (repeated, fleet))
    print_table("Time of a search", ["Tools", "Sites", "First", "Median", "Worst"], table)
    repeated.stop()


def print_quality(agent: Agent, requests: dict[str, list[str]], offered: set[str]) -> None:
    found = {words: agent.search(words)[:5] for words in requests}
    misses = {
        count: [words for words in requests if not {*found[words][:count]} & {*requests[words]}] for count in (1, 5)
    }
    hits = {"First": len(requests) - len(misses[1]), "Among the first five": len(requests) - len(misses[5])}
    table = ([place, f"{count} of {len(requests)}", f"{count / len(requests):.1%}"] for place, count in hits.items())
    print_table(f"Search among {len(offered)} tools", ["A right tool is", "Requests", "Share"], table)
    table = ([words, ", ".join(requests[words]), ", ".join(found[words])] for words in misses[5])
    print_table("Misses", ["Request", "Right", "Found"], table)
    if absent := {tool for tools in requests.values() for tool in tools} - offered:
        print(f"\nThese right tools are not offered, and cannot be found: {', '.join(sorted(absent))}.")


def search_times(proxy: Proxy, requests: Sequence[str], options: Options) -> list[str]:
    """As the client sees them, with a new connection for each. The first search builds the index."""
    tools, agent = len(site_tools(proxy)), Agent(proxy)
    first = seconds_of(partial(agent.search, SEARCH))
    later = [seconds_of(partial(agent.search, words)) for _ in range(options.rounds) for words in requests]
    times = map(milliseconds, (first, statistics.median(later), max(later)))
    return [f"{tools:,}", str(len(proxy.config["sites"])), *times]


def large_reads(workspace: Workspace, options: Options) -> Iterator[list[str]]:
    """Each round has a new proxy. The time is the rounds' median, and the memory their highest.

    A first start leaves memory behind from reading every catalog, so the read is made again after a restart.
    """
    products = rows(product, LARGE_REPLY)
    site, last = start_site(workspace, {"get-report-0": text_result(products)}), products[-1]
    arguments = {"site": "all", "tool": "get-report-0", "select": f"[?id==`{last['id']}`].price | [0]"}

    def read(proxy: Proxy) -> tuple[float, float, float]:
        agent, before = Agent(proxy), resident_mb(proxy)
        reset_peak(proxy)
        start = time.perf_counter()
        answer = agent.data("sitewarden_read", arguments)
        seconds, peak = time.perf_counter() - start, peak_mb(proxy)
        proxy.stop()
        if [(len(entry["sites"]), entry["value"]) for entry in answer["answers"]] != [(LARGE_SITES, last["price"])]:
            raise RigError(f"not every site gave its price: {encode(answer).decode()[-600:]}")
        return seconds, before, peak

    for path, delay in [("mcp", "No time"), ("slow", "100 ms")]:
        for limits in [{}, MANY_AT_ONCE]:
            samples: dict[str, list[tuple[float, float, float]]] = {"First start": [], "Restart": []}
            for _ in range(options.rounds):
                proxy = start_fleet(workspace, site_configs(range(LARGE_SITES), f"{site}/{path}"), limits)
                samples["First start"].append(read(proxy))
                samples["Restart"].append(read(restarted(proxy)))
            for after, rounds in samples.items():
                times, before, peaks = zip(*rounds, strict=True)
                figures = [milliseconds(statistics.median(times)), f"{max(before):.0f} MB", f"{max(peaks):.0f} MB"]
                yield [delay, str(limits.get("server_concurrency", "Default")), after, *figures]


def rollout(workspace: Workspace, agency: Agency, options: Options) -> Iterator[list[str]]:
    sites = {site: agency.add(site) for site in site_ids(SITES)}
    proxy = start_fleet(workspace, sites)
    agent = Agent(proxy)

    def measure(posts_per_page: int) -> tuple[float, float]:
        write = {"site": "all", "tool": "wp_update_settings", "arguments": {"posts_per_page": posts_per_page}}
        start = time.perf_counter()
        plan = agent.result("sitewarden_write", write)
        planning = time.perf_counter() - start
        if mcp.refusal_code({"result": plan}) != "approval_required":
            raise RigError(f"no rollout was planned: {encode(plan).decode()[:600]}")
        approval = plan["_meta"]["sitewarden/refusal"]["approval_id"]
        proxy.cli("approval", "approve", approval)
        resume = partial(agent.data, "sitewarden_resume", {"approval_id": approval})
        running = seconds_of(lambda: wait_until(lambda: resume()["done"], "the rollout", interval=0))
        if unchanged := [site for site in sites if agency.sites[site].settings["posts_per_page"] != posts_per_page]:
            raise RigError(f"the rollout did not change {len(unchanged)} sites, such as {unchanged[0]}")
        return planning, running

    plans, runs = zip(*(measure(20 + number) for number in range(options.rounds)), strict=True)
    yield ["The plan", milliseconds(statistics.median(plans))]
    yield ["The run", milliseconds(statistics.median(runs))]
