"""A search, a question and a rollout across three sites, judged by their databases."""

from agent import equal
from effect_tests import TEXT, rows
from fleet import Fleet
from rig.wordpress import WordPress

# The first and the last are alike, and the second is stored escaped.
TAGLINES = ("Open daily", "Roses & tulips", "Open daily")


def set_tagline(site: WordPress, tagline: str) -> None:
    site.php(f"update_option('blogdescription', '{tagline}');")


def taglines(*sites: WordPress) -> list[str]:
    return [
        site.query("SELECT option_value FROM wp_options WHERE option_name = 'blogdescription'")[0][0] for site in sites
    ]


def approved_rollout(fleet: Fleet, sites: tuple[WordPress, ...], tagline: str) -> str:
    """Gives the sites their `TAGLINES`, and plans a new one for all."""
    for site, old in zip(sites, TAGLINES, strict=True):
        set_tagline(site, old)
    before = [site.state() for site in sites]
    write = {"site": "all", "tool": "wp_update_settings", "arguments": {"description": tagline}}
    plan = fleet.send("searcher", None, "sitewarden_write", write)["_meta"]["sitewarden/refusal"]
    equal(plan["code"], "approval_required")
    fleet.proxy.cli("approval", "approve", plan["approval_id"])
    equal([site.state() for site in sites], before)
    return plan["approval_id"]


def statuses(fleet: Fleet, rollout: str) -> list[str]:
    for _ in range(3):
        if (run := fleet.data("searcher", "sitewarden_resume", approval_id=rollout))["done"]:
            return [part["status"] for part in run["results"]]
    raise AssertionError(f"the rollout does not end: {run}")


def plain_words_find_the_tools(fleet: Fleet, *_: WordPress) -> None:
    write, read = (
        fleet.data("searcher", "sitewarden_tools", search=words)["tools"][0]
        for words in ("change the tagline", "what is the site's tagline")
    )
    equal((write["name"], write["rollout"], read["name"]), ("wp_update_settings", True, "wp_get_settings"))
    assert "description" in write["inputSchema"]["properties"], write


def one_question_asks_every_site(fleet: Fleet, *sites: WordPress) -> None:
    for site, tagline in zip(sites, TAGLINES, strict=True):
        set_tagline(site, tagline)
    result = fleet.data("searcher", "sitewarden_read", site="all", tool="wp_get_settings", select="description")
    equal(
        [(answer["sites"], answer["value"]) for answer in result["answers"]],
        [(["bakery", "garage"], "Open daily"), (["florist"], "Roses &amp; tulips")],
    )


def a_rollout_is_undone_to_each_sites_own_value(fleet: Fleet, *sites: WordPress) -> None:
    rollout = approved_rollout(fleet, sites, "Closed on Monday")
    before = rows(*sites)
    equal(statuses(fleet, rollout), ["ok"] * 3)
    equal(rows(*sites) - before, {(site.name, "blogdescription", "Closed on Monday") for site in sites})

    equal(fleet.undo(rollout, "--dry-run").results, ["would_undo"] * 3)
    equal(taglines(*sites), ["Closed on Monday"] * 3)
    done = fleet.undo(rollout)
    equal((done.status, done.results, rows(*sites) ^ before), (0, ["undone"] * 3, set()))
    equal(taglines(*sites), ["Open daily", "Roses &amp; tulips", "Open daily"])


def edits_by_hand_outlast_a_rollout_and_its_undo(fleet: Fleet, *sites: WordPress) -> None:
    rollout = approved_rollout(fleet, sites, TEXT)
    set_tagline(sites[0], "After the plan")
    equal(statuses(fleet, rollout), ["refused", "ok", "ok"])
    set_tagline(sites[2], "After the run")
    done = fleet.undo(rollout)
    results = {step["site"]: step["result"] for step in done.steps}
    equal((done.status, results), (1, {"florist": "undone", "garage": "changed_since"}))
    equal(taglines(*sites), ["After the plan", "Roses &amp; tulips", "After the run"])


ALL = [
    plain_words_find_the_tools,
    one_question_asks_every_site,
    a_rollout_is_undone_to_each_sites_own_value,
    edits_by_hand_outlast_a_rollout_and_its_undo,
]
