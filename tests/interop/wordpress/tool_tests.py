"""Every built-in tool, judged by the database, the files and the mail. `Agent.call` also tests each call's level."""

import base64
import tomllib
from zipfile import ZipFile

from agent import ADMINISTER, DELETE, DRAFT, EDIT, READ, SECRET, SEND, Agent, equal
from rig.http import fetch
from rig.mcp import Json
from rig.paths import REPOSITORY
from rig.wordpress import WordPress

PAST, FUTURE = "2020-01-31T09:00:00", "2090-01-31T09:00:00"
# The noun in each kind's tools, and the arguments that they all need.
KINDS = [("post", {}), ("page", {}), ("item", {"type": "event"})]
PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"


def declared(tools_file: str) -> Json:
    return tomllib.loads((REPOSITORY / f"tools/{tools_file}.toml").read_text())["tools"]


def post_row(site: WordPress, id_: int, columns: str = "post_status") -> list[str]:
    """Empty if there is no such post."""
    return next(iter(site.query(f"SELECT {columns} FROM wp_posts WHERE ID = {id_}")), [])


def option(site: WordPress, name: str) -> str:
    return site.query(f"SELECT option_value FROM wp_options WHERE option_name = '{name}'")[0][0]


def content_is_drafted_published_and_trashed(agent: Agent, site: WordPress) -> None:
    for noun, kind in KINDS:
        id_ = agent.call(DRAFT, f"wp_create_{noun}", **kind, title="Hours", content="<p>Nine</p>", slug="hours")["id"]
        equal(post_row(site, id_, "post_type, post_status, post_name"), [kind.get("type", noun), "draft", "hours"])
        equal(agent.column("id", f"wp_list_{noun}s", **kind, status="draft", slug="hours"), [id_])
        equal(agent.call(READ, f"wp_get_{noun}", **kind, id=id_, context="edit")["content"]["raw"], "<p>Nine</p>")

        agent.call(DRAFT, f"wp_update_{noun}", **kind, id=id_, title="Late")
        agent.call(EDIT, f"wp_update_{noun}", **kind, id=id_, status="private")
        equal(post_row(site, id_), ["private"])
        agent.call(SEND, f"wp_update_{noun}", **kind, id=id_, status="publish")
        equal(post_row(site, id_, "post_title, post_status"), ["Late", "publish"])
        equal(agent.column("id", "wp_search", search="Late"), [id_])

        agent.refused("invalid_argument", DELETE, f"wp_trash_{noun}", **kind, id=id_, force=True)
        agent.call(DELETE, f"wp_trash_{noun}", **kind, id=id_)
        agent.failed(DELETE, f"wp_trash_{noun}", **kind, id=id_)
        equal(post_row(site, id_), ["trash"])
        agent.call(EDIT, f"wp_update_{noun}", **kind, id=id_, status="draft")
        equal(post_row(site, id_), ["draft"])


def no_date_publishes_below_the_level_for_sending(agent: Agent, site: WordPress) -> None:
    for noun, kind in KINDS:
        create, update = f"wp_create_{noun}", f"wp_update_{noun}"
        draft = agent.call(DRAFT, create, **kind, title="Dated", date=PAST)["id"]
        agent.call(DRAFT, update, **kind, id=draft, status="pending", date=FUTURE)
        equal(post_row(site, draft), ["pending"])

        overdue = agent.call(SEND, create, **kind, title="Overdue", status="future", date=PAST)["id"]
        equal(post_row(site, overdue), ["publish"])

        scheduled = agent.call(SEND, create, **kind, title="Sale", status="future", date=FUTURE)["id"]
        equal(post_row(site, scheduled, "post_status, post_date"), ["future", FUTURE.replace("T", " ")])
        agent.call(SEND, update, **kind, id=scheduled, date=PAST)
        equal(post_row(site, scheduled), ["publish"])


def no_reply_holds_a_password(agent: Agent, site: WordPress) -> None:
    for noun, kind in KINDS:
        id_ = agent.call(SEND, f"wp_create_{noun}", **kind, title="Members", status="publish")["id"]
        site.query(f"UPDATE wp_posts SET post_password = '{SECRET}' WHERE ID = {id_}")
        agent.call(READ, f"wp_list_{noun}s", **kind)
        agent.call(READ, f"wp_get_{noun}", **kind, id=id_, context="edit")
        agent.refused("invalid_argument", READ, f"wp_get_{noun}", **kind, id=id_, context="edit", _fields="password")
        agent.call(EDIT, f"wp_update_{noun}", **kind, id=id_, content="Welcome")
        agent.refused("invalid_argument", EDIT, f"wp_update_{noun}", **kind, id=id_, password="")
        agent.call(DELETE, f"wp_trash_{noun}", **kind, id=id_)
        equal(post_row(site, id_, "post_password"), [SECRET])


def a_parameter_reaches_no_other_route(agent: Agent, _site: WordPress) -> None:
    assert "event" in agent.call(READ, "wp_list_types")
    for type_ in ("post", "page"):
        agent.refused("invalid_argument", ADMINISTER, "wp_update_item", type=type_, id=1, slug="moved")
    for type_ in ("Post", "attachment", "nav_menu_item", "wp_template", "users", "wp/v2/users", "../users"):
        assert "Nothing was run" in str(agent.failed(ADMINISTER, "wp_update_item", type=type_, id=1, slug="moved"))
    for taxonomy in ("nav_menu", "users", "posts"):
        assert "Nothing was run" in str(agent.failed(ADMINISTER, "wp_delete_term", taxonomy=taxonomy, id=1))
    for plugin in ("../posts", "../posts/1", "a/b/c", "a?rest_route=/wp"):
        agent.refused("invalid_argument", ADMINISTER, "wp_delete_plugin", plugin=plugin)
    agent.refused("invalid_argument", READ, "wp_site_health", tests=["../directory-sizes"])


def lists_give_totals_and_errors_give_reasons(agent: Agent, site: WordPress) -> None:
    [[total]] = site.query("SELECT COUNT(*) FROM wp_posts WHERE post_type = 'post' AND post_status = 'publish'")
    listed = agent.call(READ, "wp_list_posts", per_page=1)
    equal((len(listed["items"]), listed["total"], listed["pages"]), (1, int(total), int(total)))
    assert "rest_post_invalid_id" in agent.failed(READ, "wp_get_post", id=999_999)["content"][0]["text"]


def revisions_keep_earlier_text(agent: Agent, _site: WordPress) -> None:
    for noun, kind in (KINDS[0], KINDS[2]):
        id_ = agent.call(DRAFT, f"wp_create_{noun}", **kind, title="Prices")["id"]
        for content in ("Low", "High"):
            agent.call(DRAFT, f"wp_update_{noun}", **kind, id=id_, content=content)
        earlier = agent.column("id", "wp_list_revisions", **kind, id=id_)[1]
        equal(agent.call(READ, "wp_get_revision", **kind, id=id_, revision=earlier)["content"]["raw"], "Low")


def media_is_uploaded_described_and_deleted(agent: Agent, site: WordPress) -> None:
    uploaded = agent.call(DRAFT, "wp_upload_media", filename="Shop front.gif", data=PIXEL, alt_text="Door & sign")
    id_ = uploaded["id"]
    equal(fetch(uploaded["source_url"]).body, base64.b64decode(PIXEL))
    equal(agent.call(READ, "wp_get_media", id=id_)["alt_text"], "Door & sign")
    equal(agent.column("id", "wp_list_media", media_type="image"), [id_])
    agent.call(EDIT, "wp_update_media", id=id_, caption="In spring")
    equal(post_row(site, id_, "post_excerpt"), ["In spring"])
    equal(agent.call(READ, "wp_get_media", id=id_, context="edit")["caption"]["raw"], "In spring")
    agent.call(DELETE, "wp_delete_media", id=id_)
    equal((post_row(site, id_), list(site.content.glob("uploads/**/*.gif"))), ([], []))


def only_an_administrator_uploads_a_web_page(agent: Agent, site: WordPress) -> None:
    page = base64.b64encode(b"<!DOCTYPE html><html><body>Offer</body></html>").decode()
    # A name that ended the header's value early would be judged as one type and stored as another.
    for filename in ('offer.html"; x=".txt', "offer.html;.txt"):
        agent.refused("invalid_argument", DRAFT, "wp_upload_media", filename=filename, data=page)
    agent.call(ADMINISTER, "wp_upload_media", filename="offer.html", data=page)
    equal([file.name for file in site.content.glob("uploads/**/*.html")], ["offer.html"])


def terms_of_any_taxonomy_are_managed(agent: Agent, site: WordPress) -> None:
    equal(agent.call(READ, "wp_list_taxonomies")["venue"]["types"], ["event"])
    for taxonomy in ("category", "post_tag", "venue"):
        id_ = agent.call(DRAFT, "wp_create_term", taxonomy=taxonomy, name="Hall")["id"]
        agent.call(EDIT, "wp_update_term", taxonomy=taxonomy, id=id_, name="Barn")
        term = f"SELECT taxonomy, name FROM wp_terms JOIN wp_term_taxonomy USING (term_id) WHERE term_id = {id_}"
        equal(site.query(term), [[taxonomy, "Barn"]])
        equal(agent.call(READ, "wp_get_term", taxonomy=taxonomy, id=id_)["name"], "Barn")
        equal(agent.column("id", "wp_list_terms", taxonomy=taxonomy, search="Barn"), [id_])
        agent.call(DELETE, "wp_delete_term", taxonomy=taxonomy, id=id_)
        equal(site.query(term), [])


def a_post_takes_categories_and_tags(agent: Agent, site: WordPress) -> None:
    for taxonomy in ("category", "post_tag"):
        agent.call(DRAFT, "wp_create_term", taxonomy=taxonomy, name="Bread")
    categories, tags = (agent.column("id", tool, search="Bread") for tool in ("wp_list_categories", "wp_list_tags"))
    id_ = agent.call(DRAFT, "wp_create_post", title="Rye", categories=categories, tags=tags)["id"]
    equal(site.query(f"SELECT COUNT(*) FROM wp_term_relationships WHERE object_id = {id_}"), [["2"]])


def of_the_comment_tools_only_approving_mails(agent: Agent, site: WordPress) -> None:
    # WordPress does not mail an author who approves, so the post is another's.
    author = site.php("return wp_create_user('author', wp_generate_password(), 'author@site.example');")
    post = site.php(f"return wp_insert_post(['post_title' => 'Rye', 'post_author' => {author}]);")
    id_ = site.php(f"return wp_insert_comment(['comment_post_ID' => {post}, 'comment_approved' => 0]);")
    equal(agent.column("id", "wp_list_comments", post=[post], status="hold"), [id_])
    sent = len(site.mail())
    for level, status, stored, mails in (
        (EDIT, "spam", "spam", 0),
        (EDIT, "hold", "0", 0),
        (SEND, "approved", "1", 1),
        (DELETE, "trash", "trash", 1),
    ):
        agent.call(level, "wp_moderate_comment", id=id_, status=status)
        equal(site.query(f"SELECT comment_approved FROM wp_comments WHERE comment_ID = {id_}"), [[stored]])
        equal(len(site.mail()), sent + mails)


def a_reply_to_a_comment_is_public_at_once(agent: Agent, site: WordPress) -> None:
    id_ = agent.call(SEND, "wp_create_comment", post=1, parent=1, content="Thank you.")["id"]
    stored = site.query(f"SELECT comment_approved, comment_parent FROM wp_comments WHERE comment_ID = {id_}")
    equal(stored, [["1", "1"]])


def a_menu_is_built_placed_and_deleted(agent: Agent, site: WordPress) -> None:
    menu = agent.call(DRAFT, "wp_create_menu", name="Main")["id"]
    link = agent.call(EDIT, "wp_create_menu_item", menus=menu, title="Shop", url="https://shop.example")["id"]
    page = agent.call(EDIT, "wp_create_menu_item", menus=menu, type="post_type", object_id=2, menu_order=2)["id"]
    agent.call(EDIT, "wp_update_menu_item", id=link, title="Store", menu_order=3)
    equal(post_row(site, link, "post_title, post_status"), ["Store", "publish"])
    equal(agent.column("id", "wp_list_menu_items", menus=menu), [page, link])

    assert "sidebar" in agent.call(READ, "wp_list_menu_locations")
    agent.call(EDIT, "wp_update_menu", id=menu, locations=["sidebar"])
    equal(site.php("return get_nav_menu_locations();"), {"sidebar": menu})
    equal(agent.column("locations", "wp_list_menus"), [["sidebar"]])

    agent.call(DELETE, "wp_delete_menu_item", id=link)
    equal((post_row(site, link), post_row(site, page)), ([], ["publish"]))
    agent.call(DELETE, "wp_delete_menu", id=menu)
    equal(post_row(site, page), [])


def a_user_is_created_promoted_and_deleted(agent: Agent, site: WordPress) -> None:
    sent = len(site.mail())
    id_ = agent.call(ADMINISTER, "wp_create_user", username="writer", email="old@site.example", password=SECRET)["id"]
    agent.call(ADMINISTER, "wp_update_user", id=id_, roles=["editor"], email="new@site.example")
    equal(site.php(f"return get_userdata({id_})->roles;"), ["editor"])
    equal([mail["to"] for mail in site.mail()[sent:]], ["old@site.example"])
    equal(agent.column("id", "wp_list_users", roles=["editor"]), [id_])
    assert "@" not in str(agent.call(READ, "wp_get_user", id=id_))

    post = site.php(f"return wp_insert_post(['post_title' => 'Left behind', 'post_author' => {id_}]);")
    agent.call(ADMINISTER, "wp_delete_user", id=id_, reassign=1)
    equal((site.query(f"SELECT ID FROM wp_users WHERE ID = {id_}"), post_row(site, post, "post_author")), ([], ["1"]))


def a_plugin_is_installed_switched_and_deleted(agent: Agent, site: WordPress) -> None:
    with ZipFile(site.folder / "banner.zip", "w") as archive:
        archive.writestr("banner/main.php", "<?php\n// Plugin Name: Banner\n")
    plugin = agent.call(ADMINISTER, "wp_install_plugin", slug="banner")["plugin"]
    assert plugin in agent.column("plugin", "wp_list_plugins") and plugin not in option(site, "active_plugins")
    for status in ("active", "inactive"):
        agent.call(ADMINISTER, "wp_set_plugin_status", plugin=plugin, status=status)
        equal(plugin in option(site, "active_plugins"), status == "active")
        equal(agent.call(READ, "wp_get_plugin", plugin=plugin)["status"], status)
    agent.call(ADMINISTER, "wp_delete_plugin", plugin=plugin)
    assert not (site.content / "plugins/banner").exists()


def themes_are_listed(agent: Agent, site: WordPress) -> None:
    installed = sorted(style.parent.name for style in site.content.glob("themes/*/style.css"))
    equal(sorted(agent.column("stylesheet", "wp_list_themes")), installed)


def settings_change_but_not_the_addresses(agent: Agent, site: WordPress) -> None:
    agent.call(ADMINISTER, "wp_update_settings", description="Fresh daily", posts_per_page=7)
    equal((option(site, "blogdescription"), option(site, "posts_per_page")), ("Fresh daily", "7"))
    settings = agent.call(READ, "wp_get_settings")
    equal((settings["description"], settings.get("email")), ("Fresh daily", None))
    for change in ({"url": site.url + "/moved"}, {"email": "new@site.example"}, {"shop_key": "mine"}):
        agent.refused("invalid_argument", ADMINISTER, "wp_update_settings", **change)


def site_health_reports_each_test(agent: Agent, _site: WordPress) -> None:
    health = agent.call(READ, "wp_site_health")
    # The site is offline.
    equal((health["dotorg-communication"]["status"], health["loopback-requests"]["status"]), ("critical", "critical"))
    assert agent.call(READ, "wp_site_health", tests=["page-cache"])["page-cache"]["label"]


def calls_written_for_the_rest_tools_file_still_fit(agent: Agent, _site: WordPress) -> None:
    schemas = {tool["name"]: tool["inputSchema"] for tool in agent.tools(ADMINISTER)}
    for name, tool in declared("wordpress-rest").items():
        for key in schemas[name].get("required", []):
            assert tool["parameters"][key].get("required") or key == "id", f"{name} now requires {key}"
        for key, old in tool["parameters"].items():
            new = schemas[name]["properties"][key]
            equal(new["type"], old["type"])
            if key == "_fields":
                equal(set(old["default"].split(",")) - set(new["default"].split(",")), set())
            else:
                equal(new.get("default"), old.get("default"))
            assert set(old.get("one_of", [])) <= set(new.get("enum", [])), f"{name} has lost a value of {key}"


def each_level_lists_what_it_can_use(agent: Agent, _site: WordPress) -> None:
    reads, drafts = ({tool["name"] for tool in agent.tools(level)} for level in (READ, DRAFT))
    equal(reads, {name for name, tool in declared("wordpress").items() if tool["method"] == "GET"})
    creates = {f"wp_create_{noun}" for noun in ("post", "page", "item", "term", "menu")}
    updates = {f"wp_update_{noun}" for noun, _ in KINDS}
    equal(drafts - reads, {*creates, *updates, "wp_upload_media"})


def every_tool_was_used(agent: Agent, _site: WordPress) -> None:
    equal(set(declared("wordpress")) - agent.used_tools, set())


ALL = [
    content_is_drafted_published_and_trashed,
    no_date_publishes_below_the_level_for_sending,
    no_reply_holds_a_password,
    a_parameter_reaches_no_other_route,
    lists_give_totals_and_errors_give_reasons,
    revisions_keep_earlier_text,
    media_is_uploaded_described_and_deleted,
    only_an_administrator_uploads_a_web_page,
    terms_of_any_taxonomy_are_managed,
    a_post_takes_categories_and_tags,
    of_the_comment_tools_only_approving_mails,
    a_reply_to_a_comment_is_public_at_once,
    a_menu_is_built_placed_and_deleted,
    a_user_is_created_promoted_and_deleted,
    a_plugin_is_installed_switched_and_deleted,
    themes_are_listed,
    settings_change_but_not_the_addresses,
    site_health_reports_each_test,
    calls_written_for_the_rest_tools_file_still_fit,
    each_level_lists_what_it_can_use,
    every_tool_was_used,
]
