"""Reading before a write, approvals and undo, on three sites and judged by their databases."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, Popen

from agent import equal
from fleet import Fleet
from rig.http import fetch
from rig.mcp import Json, tool_call
from rig.proxy import token_of
from rig.wait import wait_until
from rig.wordpress import WordPress
from tool_tests import PAST, post_row

TEXT = 'R&D <b>"new"</b> it\'s 🎉 in D:\\temp\\u0041'
BLOCKS = '<!-- wp:heading {"anchor":"a\\u0026b"} --><h2>Sale & more 🎉</h2><!-- /wp:heading -->'
# Where hold.php stops a write, for each of the three sites. The last never stores it.
MOMENTS = ("before_storing", "after_storing", "before_dying")
# All that the tools can edit. WordPress moves the date of an undated draft at each save, and a missing alt text
# is an empty one.
EDITABLE = """
    SELECT 'post', ID, post_title, HEX(post_content), post_excerpt, post_name, post_status, post_parent,
        post_date_gmt, IF(post_date_gmt, post_date, '') FROM wp_posts WHERE post_type != 'revision';
    SELECT meta_key, post_id, meta_value FROM wp_postmeta
        WHERE meta_key IN ('_thumbnail_id', '_wp_attachment_image_alt') AND meta_value != '';
    SELECT 'term', term_id, name, slug, description, parent FROM wp_terms JOIN wp_term_taxonomy USING (term_id);
    SELECT 'filed', object_id, term_taxonomy_id FROM wp_term_relationships;
    SELECT option_name, option_value FROM wp_options WHERE option_name IN ('blogname', 'blogdescription',
        'date_format', 'timezone_string', 'posts_per_page', 'show_on_front', 'page_on_front', 'active_plugins');
"""


def rows(*sites: WordPress) -> set[tuple[str, ...]]:
    return {(site.name, *row) for site in sites for row in site.query(f"SET NAMES utf8mb4; {EDITABLE}")}


def new_post(site: WordPress, status: str = "publish") -> int:
    return site.php(
        f"return wp_insert_post(['post_title' => 'Old', 'post_content' => 'Text', 'post_status' => '{status}']);"
    )


def edit_by_hand(site: WordPress, id_: int, column: str, value: str) -> None:
    site.php(f"wp_update_post(['ID' => {id_}, '{column}' => '{value}']);")


def title(site: WordPress, id_: int) -> str:
    return post_row(site, id_, "post_title")[0]


def times_written(site: WordPress, id_: int) -> int:
    log = site.folder / "writes.log"
    return log.read_text().splitlines().count(f"/wp/v2/posts/{id_}") if log.exists() else 0


def edits_of(ids: Json) -> list[tuple[str, Json]]:
    """Sixteen edits of what seed.php has made."""
    live, draft, page, photo = ({"id": ids[name]} for name in ("live", "draft", "page", "photo"))
    bread = {"taxonomy": "category", "id": ids["bread"]}
    return [
        ("wp_update_post", live | {"title": TEXT, "content": BLOCKS, "slug": "Größe & Preis 🎉"}),
        ("wp_update_post", live | {"title": "Second", "categories": [1], "tags": []}),
        ("wp_update_post", live | {"content": "", "excerpt": "", "slug": "hello-world"}),
        ("wp_update_post", live | {"status": "private", "date": "2021-06-01T12:00:00"}),
        ("wp_update_post", draft | {"content": BLOCKS, "excerpt": TEXT, "slug": "New Notes!", "status": "pending"}),
        ("wp_update_post", draft | {"tags": [ids["spelt"], ids["rye"]], "categories": [ids["cakes"], ids["bread"]]}),
        ("wp_update_page", page | {"content": TEXT, "parent": 2, "featured_media": ids["photo"]}),
        ("wp_update_page", page | {"content": BLOCKS, "status": "draft"}),
        ("wp_update_item", {"type": "event", "id": ids["event"], "title": TEXT, "content": "", "slug": "Fête 2"}),
        ("wp_update_media", photo | {"title": "Front", "caption": TEXT, "alt_text": TEXT}),
        ("wp_update_term", bread | {"name": TEXT, "slug": "Pain & Co", "description": "", "parent": ids["cakes"]}),
        ("wp_update_term", bread | {"name": "Loaves"}),
        ("wp_update_term", {"taxonomy": "venue", "id": ids["hall"], "slug": "Hall", "description": TEXT}),
        ("wp_update_settings", {"title": TEXT, "description": TEXT, "date_format": "Y", "timezone": "Asia/Tokyo"}),
        ("wp_update_settings", {"title": "Shop", "posts_per_page": 3, "show_on_front": "page", "page_on_front": 2}),
        ("wp_set_plugin_status", {"plugin": "banner/main", "status": "active"}),
    ]


def plan_of(step: Json) -> object:
    return step["request_id"], step["notes"], {field["name"]: field["then"] for field in step["fields"]}


def one_command_takes_back_fifty_edits(fleet: Fleet, *sites: WordPress) -> None:
    seeded = [site.php(f"return require '{Path(__file__).with_name('seed.php')}';") for site in sites]
    edits = [(site, *edit) for site, ids in zip(sites, seeded, strict=True) for edit in edits_of(ids)]
    edits += [(sites[0], "wp_update_post", {"id": 1, "content": content}) for content in (TEXT, BLOCKS)]
    equal(len(edits), 50)
    original, request_ids = rows(*sites), []
    for site, tool, arguments in edits:
        before = rows(site)
        request_ids.append(fleet.edit("runaway", site, tool, **arguments))
        assert rows(site) != before, f"{tool} {arguments} has changed nothing"
    fleet.edit("editor", sites[0], "wp_update_post", id=1, title="Another's")

    fleet.proxy.cli("freeze")
    try:
        # Until the freeze has reached the server, this fails at the site.
        probe = ("editor", sites[0], "wp_update_post", {"id": 999_999, "title": "None"})
        wait_until(lambda: "frozen" in str(fleet.send(*probe).get("_meta")), "the freeze")
        edited = [site.state() for site in sites]
        foretold = fleet.undo("--caller", "runaway", "--since", "1h", "--dry-run")
        equal([site.state() for site in sites], edited)
        started = time.monotonic()
        done = fleet.undo("--caller", "runaway", "--since", "1h")
        fleet.report.note("the undo of 50 edits", f"{time.monotonic() - started:.1f} s")
    finally:
        fleet.proxy.cli("unfreeze")
        wait_until(lambda: "frozen" not in str(fleet.send(*probe).get("_meta")), "the end of the freeze")

    equal([step for step in done.steps if step["result"] != "undone"], [])
    equal((done.status, [step["request_id"] for step in done.steps]), (0, request_ids[::-1]))
    first = (sites[0].name, "post", "1")
    expected = {(*first, "Another's", *row[4:]) if row[:3] == first else row for row in original}
    equal(sorted(rows(*sites) ^ expected), [])

    restored = [site.state() for site in sites]
    equal(fleet.undo("--caller", "runaway", "--since", "1h").results, ["already_undone"] * 50)
    equal([site.state() for site in sites], restored)

    equal([step for step in foretold.steps if step["result"] != "would_undo"], [])
    equal((foretold.status, [*map(plan_of, foretold.steps)]), (0, [*map(plan_of, done.steps)]))


def a_live_post_is_not_blanked_at_draft_level(fleet: Fleet, site: WordPress, *_: WordPress) -> None:
    for status in ("publish", "private"):
        id_, before = new_post(site, status), site.state()
        for change in ({"content": ""}, {"content": "", "status": "draft"}):
            equal(fleet.refusal("drafter", site, "wp_update_post", id=id_, **change)["code"], "level_too_high")
        equal(site.state(), before)

    draft = new_post(site, "draft")
    request_id = fleet.edit("drafter", site, "wp_update_post", id=draft, content="")
    edit_by_hand(site, draft, "post_status", "publish")
    equal(fleet.refusal("drafter", site, "sitewarden_undo", request_id=request_id)["code"], "level_too_high")
    equal(post_row(site, draft, "post_content, post_status"), ["", "publish"])


def only_force_overwrites_a_later_edit(fleet: Fleet, site: WordPress, *_: WordPress) -> None:
    id_ = new_post(site)
    request_id = fleet.edit("editor", site, "wp_update_post", id=id_, title="New")
    edit_by_hand(site, id_, "post_title", "By hand")
    edit_by_hand(site, id_, "post_content", "Also by hand")

    equal(fleet.refusal("editor", site, "sitewarden_undo", request_id=request_id)["code"], "changed_since")
    refused = fleet.undo(request_id)
    equal((refused.status, refused.results, title(site, id_)), (1, ["changed_since"], "By hand"))
    forced = fleet.undo(request_id, "--force")
    equal((forced.status, forced.results), (0, ["undone"]))
    equal(post_row(site, id_, "post_title, post_content"), ["Old", "Also by hand"])


def a_value_that_comes_back_changed_is_undone_in_part(fleet: Fleet, site: WordPress, *_: WordPress) -> None:
    id_ = new_post(site)
    [slug] = post_row(site, id_, "post_name")
    request_id = fleet.edit("editor", site, "wp_update_post", id=id_, title="New", slug="moved")
    edit_by_hand(site, new_post(site), "post_name", slug)
    done = fleet.undo(request_id)
    equal((done.status, done.results, title(site, id_)), (1, ["partial"], "Old"))
    assert post_row(site, id_, "post_name") != [slug] and "slug" in str(done.steps[0]["notes"]), done


def an_agent_undoes_its_own_call_at_either_endpoint(fleet: Fleet, site: WordPress, *_: WordPress) -> None:
    for endpoint in (site, None):
        id_ = new_post(site)
        arguments = {"id": id_, "title": "New", "date": PAST} | ({} if endpoint else {"site": site.name})
        before = rows(site)
        request_id = fleet.send("editor", endpoint, "wp_update_post", arguments)["_meta"]["sitewarden/undo"]
        equal(fleet.refusal("hasty", endpoint, "sitewarden_undo", request_id=request_id)["code"], "invalid_argument")
        equal(title(site, id_), "New")

        result = fleet.send("editor", endpoint, "sitewarden_undo", {"request_id": request_id})
        assert not result.get("isError"), result
        equal(fleet.refusal("editor", endpoint, "sitewarden_undo", request_id=request_id)["code"], "invalid_argument")
        equal((rows(site) ^ before, times_written(site, id_)), (set(), 2))


def an_edit_meanwhile_voids_an_approval(fleet: Fleet, site: WordPress, *_: WordPress) -> None:
    id_ = new_post(site)
    first = fleet.refusal("junior", site, "wp_update_post", id=id_, title="New")["approval_id"]
    fleet.proxy.cli("approval", "approve", first)
    edit_by_hand(site, id_, "post_title", "By hand")

    second = fleet.refusal("junior", site, "sitewarden_resume", approval_id=first)
    equal((second["code"], title(site, id_)), ("approval_required", "By hand"))
    assert second["approval_id"] != first
    assert b"By hand" in fleet.proxy.cli("approval", "list").stdout
    fleet.proxy.cli("approval", "approve", second["approval_id"])
    fleet.edit("junior", site, "sitewarden_resume", approval_id=second["approval_id"])
    equal((title(site, id_), times_written(site, id_)), ("New", 1))


Posts = list[tuple[WordPress, int]]


@contextmanager
def holding(posts: Posts) -> Iterator[None]:
    """Holds a write to each post at its site's moment. Afterwards, waits until the sites have finished with them."""
    for (site, id_), moment in zip(posts, MOMENTS, strict=True):
        (site.folder / "held").unlink(missing_ok=True)
        (site.folder / "hold").write_text(f"{moment} /wp/v2/posts/{id_}")
    try:
        yield
    finally:
        for site, _ in posts:
            (site.folder / "hold").unlink()
            # PHP serves one request at a time.
            fetch(f"{site.url}/readme.html")


def wait_until_held(posts: Posts) -> None:
    wait_until(lambda: all((site.folder / "held").exists() for site, _ in posts), "the writes to be held", timeout=30)


def kill_the_server_during(fleet: Fleet, posts: Posts, caller: str, tool: str, arguments: list[Json]) -> None:
    with ThreadPoolExecutor(len(posts)) as pool, holding(posts):
        for (site, _), own in zip(posts, arguments, strict=True):
            pool.submit(fetch, fleet.proxy.endpoint(site.name), *tool_call(token_of(caller), tool, own))
        wait_until_held(posts)
        fleet.proxy.kill()
    fleet.proxy.start()


def stored(posts: Posts) -> list[tuple[str, int]]:
    """Each post's title, and how often its site has run a write to it."""
    return [(title(site, id_), times_written(site, id_)) for site, id_ in posts]


def results_by_site(fleet: Fleet, posts: Posts, *arguments: str) -> list[list[str]]:
    steps = fleet.undo(*arguments).steps
    return [[step["result"] for step in steps if step["site"] == site.name] for site, _ in posts]


def the_server_is_killed_during_a_write(fleet: Fleet, *sites: WordPress) -> None:
    posts = [(site, new_post(site)) for site in sites]
    kill_the_server_during(fleet, posts, "cut-off", "wp_update_post", [{"id": id_, "title": "New"} for _, id_ in posts])
    equal(stored(posts), [("New", 1), ("New", 1), ("Old", 0)])
    results = results_by_site(fleet, posts, "--caller", "cut-off")
    equal(stored(posts), [("Old", 2), ("Old", 2), ("Old", 0)])
    # From outside, a write that has died looks like one that a slow site is about to store.
    equal(results, [["undone"], ["undone"], ["unknown"]])


def the_server_is_killed_during_an_approved_write(fleet: Fleet, *sites: WordPress) -> None:
    posts = [(site, new_post(site)) for site in sites]
    ids = [fleet.refusal("junior", site, "wp_update_post", id=id_, title="New")["approval_id"] for site, id_ in posts]
    for approval_id in ids:
        fleet.proxy.cli("approval", "approve", approval_id)
    kill_the_server_during(fleet, posts, "junior", "sitewarden_resume", [{"approval_id": id_} for id_ in ids])
    for site, approval_id in zip(sites, ids, strict=True):
        fleet.refusal("junior", site, "sitewarden_resume", approval_id=approval_id)
    equal(stored(posts), [("New", 1), ("New", 1), ("Old", 0)])


def the_server_is_killed_during_an_undo(fleet: Fleet, *sites: WordPress) -> None:
    posts = [(site, new_post(site)) for site in sites]
    ids = [fleet.edit("editor", site, "wp_update_post", id=id_, title="New") for site, id_ in posts]
    kill_the_server_during(fleet, posts, "editor", "sitewarden_undo", [{"request_id": id_} for id_ in ids])
    for site, request_id in zip(sites, ids, strict=True):
        fleet.refusal("editor", site, "sitewarden_undo", request_id=request_id)
    equal([fleet.undo(id_).results for id_ in ids], [["already_undone"], ["already_undone"], ["unknown"]])
    equal(stored(posts), [("Old", 2), ("Old", 2), ("New", 1)])


def the_undo_command_is_killed(fleet: Fleet, *sites: WordPress) -> None:
    # On each site it has undone one write, is in the middle of the next, and has not begun the last.
    oldest, held, newest = ([(site, new_post(site)) for site in sites] for _ in range(3))
    for site, id_ in oldest + held + newest:
        fleet.edit("hasty", site, "wp_update_post", id=id_, title="New")
    command = [*fleet.proxy.cli_prefix, "undo", "--caller", "hasty"]
    with holding(held), Popen(command, cwd=fleet.proxy.folder, stdout=DEVNULL) as process:
        try:
            wait_until_held(held)
        finally:
            process.kill()
    equal(stored(oldest + newest), [("New", 1)] * 3 + [("Old", 2)] * 3)

    landed, lost = ["already_undone", "already_undone", "undone"], ["already_undone", "unknown", "undone"]
    equal(results_by_site(fleet, held, "--caller", "hasty"), [landed, landed, lost])
    equal(stored(held), [("Old", 2), ("Old", 2), ("New", 1)])
    equal(fleet.undo("--caller", "hasty", "--force").results.count("undone"), 1)
    equal(stored(oldest + held + newest), [("Old", 2)] * 9)


ALL = [
    one_command_takes_back_fifty_edits,
    a_live_post_is_not_blanked_at_draft_level,
    only_force_overwrites_a_later_edit,
    a_value_that_comes_back_changed_is_undone_in_part,
    an_agent_undoes_its_own_call_at_either_endpoint,
    an_edit_meanwhile_voids_an_approval,
    the_server_is_killed_during_a_write,
    the_server_is_killed_during_an_approved_write,
    the_server_is_killed_during_an_undo,
    the_undo_command_is_killed,
]
