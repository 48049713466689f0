//! Taking writes back: by the agent, in a shell and in the console.

use rustix::process::Signal;

use crate::console::Operator;
use crate::effects::blog;
use crate::support::*;

fn results(proxy: &Proxy, line: &str) -> Vec<String> {
    proxy.report(line).as_array().unwrap().iter().map(|step| step["result"].as_str().unwrap().into()).collect()
}

#[test]
fn an_agent_takes_back_its_own_write_once_on_any_route() {
    let (site, proxy) = blog("");
    assert!(proxy.tools("/mcp").contains_key("sitewarden_undo"));
    let other = proxy.report("token new other --sites acme")["token"].as_str().unwrap().to_owned();
    proxy.reload();
    let arguments = json!({"id": 1, "title": " Tidied by the site ", "notify": true});
    let dispatched = json!({"ability_name": "blog/update", "parameters": arguments});
    for (tool, arguments, path) in
        [("blog-update", &arguments, "/mcp"), ("mcp-adapter-execute-ability", &dispatched, "/sites/acme/mcp")]
    {
        let undo = json!({"request_id": proxy.call(tool, arguments.clone()).result()["_meta"]["sitewarden/undo"]});
        site.edit_post(1, "body", "Another field, edited since");
        site.inside().ran.clear();
        assert_eq!(proxy.call_as(&other, path, "sitewarden_undo", undo.clone()).code(), "invalid_argument");
        let answers = in_parallel(4, |_| proxy.call_as(TOKEN, path, "sitewarden_undo", undo.clone()));
        let done: Vec<_> = answers.iter().filter(|answer| answer.code() == "ok").collect();
        assert!(done.len() == 1 && done[0].text.contains("`notify` is not taken back"), "{answers:?}");
        assert_eq!((site.updates(), site.post(1, "title")), (1, json!("Old draft")));
        assert!(!json!(site.ran()).to_string().contains("notify"));
    }
}

#[test]
fn a_later_edit_stays_unless_forced_and_can_then_be_got_back() {
    let (site, proxy) = blog("");
    let id = proxy.edit(json!({"id": 1, "title": "New", "body": "Text"}));
    site.edit_post(1, "title", "A person's");
    assert_eq!(proxy.undo(&id), "changed_since");
    let ran = proxy.run(&format!("undo {id}"));
    assert!(
        ran.status == 1
            && ran.out.contains("`title` has changed since")
            && ran.out.contains("id 1, link https://acme.example/1"),
        "{ran:?}"
    );
    assert_eq!(site.updates(), 1);
    let forced = proxy.ok(&format!("undo {id} --force"));
    assert_eq!([site.post(1, "title"), site.post(1, "body")], ["Old draft", ""]);
    proxy.ok(&format!("undo {}", between(&forced, "overwritten, undo ", ".")));
    assert_eq!(site.post(1, "title"), "A person's");
}

#[test]
fn an_agents_undo_is_judged_as_the_write_that_it_is() {
    let (site, proxy) = blog("approve = [\"level:destructive_send\"]");
    let id = proxy.edit(json!({"id": 1, "title": "New"}));
    site.edit_post(1, "status", "publish");
    let approval = crate::approvals::ask(&proxy, "sitewarden_undo", json!({"request_id": id}));
    proxy.ok(&format!("approval approve {approval}"));
    proxy.ok("freeze");
    eventually(|| proxy.update(json!({})) == "frozen");
    assert_eq!(proxy.undo(&id), "frozen");
    proxy.ok("unfreeze");
    eventually(|| proxy.call("sitewarden_resume", json!({"approval_id": approval})).code() == "ok");
    assert_eq!((site.post(1, "title"), proxy.undo(&id)), (json!("Old draft"), "invalid_argument".into()));
}

#[test]
fn an_operator_takes_back_an_hour_whatever_stops_the_agent() {
    let (site, mut proxy) = blog("");
    for title in ["Second", "Third", "Fourth"] {
        proxy.edit(json!({"id": 1, "title": title}));
    }
    assert_eq!(proxy.undo(&proxy.edit(json!({"id": 2, "title": "Regretted"}))), "ok");
    assert_eq!(proxy.code("send_mail"), "ok");
    proxy.stop(Signal::TERM);
    proxy.write("policies/own.toml", "extends = [\"base\"]\ndeny = [\"*\"]");
    proxy.ok("freeze --all-calls");
    let hour = "undo --caller agent --since 1h";
    assert_eq!(
        results(&proxy, &format!("{hour} --dry-run")),
        ["irreversible", "already_undone", "would_undo", "would_undo", "would_undo"]
    );
    assert_eq!(site.post(1, "title"), "Fourth");
    assert!(proxy.ok(hour).contains("What it has sent or published cannot be taken back."));
    assert_eq!([1, 2].map(|id| site.post(id, "title")), ["Old draft", "Old news"]);
    assert_eq!(results(&proxy, hour)[1..], ["already_undone"; 4]);
    assert_eq!(proxy.records("call", 1).iter().filter(|record| record["undoes"].is_string()).count(), 4);
    assert_eq!([proxy.run("undo").status, proxy.run("undo 123").status], [2, 1]);
    proxy.ok("audit verify");
}

#[test]
fn a_command_finds_the_writes_of_every_node() {
    let (site, Some(redis)) = (Site::with_posts(), Redis::if_installed()) else { return };
    let nodes = crate::cluster::nodes(&site, &redis, POSTS);
    (0..4).for_each(|index| _ = nodes[index % 2].edit(json!({"id": 1, "title": index.to_string()})));
    assert!(results(&nodes[0], "undo --caller other").is_empty());
    assert_eq!(results(&nodes[0], "undo --site acme --tool blog/update"), ["undone"; 4]);
    assert_eq!(site.post(1, "title"), "Old draft");
}

#[test]
fn nothing_is_claimed_that_was_not_done() {
    let (site, proxy) = blog("");
    // The site ignores a null.
    let id = proxy.edit(json!({"id": 2, "title": "New", "body": "Text"}));
    let ran = proxy.run(&format!("undo {id}"));
    assert!(ran.status == 1 && ran.out.contains("has not taken the old value of `body`"), "{ran:?}");

    for _ in 0..2 {
        assert_eq!(
            proxy.call("blog-update", json!({"id": 1, "title": "Stored anyway", "fail": true})).result()["isError"],
            true
        );
    }
    assert_eq!(results(&proxy, "undo --since 1h"), ["undone", "partial"]);
    assert_eq!(site.post(1, "title"), "Old draft");

    let (site, proxy) = blog("tools.\"blog/update\".undo = { null = \"\" }");
    proxy.ok(&format!("undo {}", proxy.edit(json!({"id": 2, "body": "Text"}))));
    assert_eq!(site.post(2, "body"), "");
    site.inside().posts["1"].as_object_mut().unwrap().remove("body");
    let ids = [1, 2].map(|id| proxy.edit(json!({"id": id, "body": "Text"})));
    site.inside().posts.as_object_mut().unwrap().remove("2");
    assert_eq!(ids.map(|id| results(&proxy, &format!("undo {id} --force"))), [["undone"], ["failed"]]);
}

/// Kills the server while the site holds the reply to an update.
fn kill_during(site: &Site, proxy: &mut Proxy, tool: &str, arguments: Value) {
    let sent = site.updates();
    site.inside().held_tool = Some("blog-update");
    site.hold(true);
    let call = proxy.request(TOKEN, "/sites/acme/mcp", "tools/call", json!({"name": tool, "arguments": arguments}));
    let calling = std::thread::spawn(move || send(call).is_err());
    eventually(|| site.updates() > sent);
    proxy.stop(Signal::KILL);
    assert!(calling.join().unwrap());
    site.hold(false);
    proxy.start();
}

#[test]
fn a_write_that_a_kill_has_cut_off_is_undone_only_if_it_ran() {
    let (site, mut proxy) = blog("");
    kill_during(&site, &mut proxy, "blog-update", json!({"id": 1, "title": "New"}));
    site.edit_post(1, "title", "Old draft");
    assert_eq!(results(&proxy, "undo --caller agent"), ["unknown"]);
    site.edit_post(1, "title", "New");
    assert_eq!(results(&proxy, "undo --caller agent"), ["undone"]);
    assert_eq!((site.updates(), site.post(1, "title")), (2, json!("Old draft")));
}

#[test]
fn an_undo_that_a_kill_has_cut_off_is_not_sent_again() {
    let (site, mut proxy) = blog("");
    let id = proxy.edit(json!({"id": 1, "title": "New"}));
    kill_during(&site, &mut proxy, "sitewarden_undo", json!({"request_id": id}));
    assert_eq!(results(&proxy, &format!("undo {id} --dry-run")), ["already_undone"]);
    site.edit_post(1, "title", "New");
    assert_eq!(
        (results(&proxy, &format!("undo {id}")), proxy.undo(&id)),
        (vec!["unknown".into()], "invalid_argument".into())
    );
    assert_eq!(site.updates(), 2);
    assert_eq!(results(&proxy, &format!("undo {id} --force")), ["undone"]);
}

#[test]
fn old_values_are_sealed_bounded_and_erasable() {
    let (site, mut proxy) = blog("");
    site.edit_post(1, "title", "For Customer@mail.example");
    let ids = [1, 2].map(|id| proxy.edit(json!({"id": id, "title": "New"})));
    for file in glob::glob(proxy.path("data/**/*.*").to_str().unwrap()).unwrap().flatten() {
        assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains("Customer@"), "{file:?}");
    }
    assert_eq!(proxy.report("audit erase --matching customer@mail.example --dry-run")["undo"], 1);
    assert_eq!(results(&proxy, &format!("undo {} --dry-run", ids[0])), ["would_undo"]);
    assert_eq!(proxy.report("audit erase --matching customer@mail.example")["undo"], 1);
    assert_eq!(ids.each_ref().map(|id| proxy.undo(id)), ["invalid_argument", "ok"]);

    proxy.stop(Signal::TERM);
    proxy.configure(&format!("audit.undo_bytes = 20000\n{}", site.config("acme")));
    proxy.start();
    site.edit_post(1, "body", "long ".repeat(2000));
    let id = proxy.edit(json!({"id": 1, "body": "other ".repeat(2000)}));
    assert_eq!(proxy.update(json!({"id": 1, "body": ""})), "budget_spent");
    proxy.configure(&format!("audit.undo = \"1ms\"\n{}", site.config("acme")));
    assert_eq!(results(&proxy, &format!("undo {id}")), ["irreversible"]);
}

#[test]
fn an_admin_undoes_what_the_preview_has_shown() {
    let (site, proxy) = blog("");
    proxy.edit(json!({"id": 1, "title": "<i>New</i>"}));
    let [admin, viewer] = ["admin", "viewer"].map(|name| Operator::sign_in(&proxy, name));
    assert_eq!(viewer.page("/undo?since=1h").status, 403);
    let page = admin.page("/undo?caller=agent&since=1h").text;
    assert!(page.contains("<ins>Old draft</ins>") && !page.contains("<i>") && site.updates() == 1, "{page}");
    proxy.edit(json!({"id": 2, "title": "After the preview"}));
    let writes = [("writes", between(&page, "name=\"writes\" value=\"", "\""))];
    assert_eq!(viewer.submit("/undo", &writes).status, 403);
    assert!(admin.submit("/undo", &writes).text.contains("1 undone"));
    assert!(admin.submit("/undo", &writes).text.contains("1 undone already"));
    assert_eq!([1, 2].map(|id| site.post(id, "title")), ["Old draft", "After the preview"]);
}

#[test]
fn old_values_stay_until_they_have_been_seen_in_place() {
    let (site, proxy) = blog("");
    let id = proxy.edit(json!({"id": 2, "title": "New", "body": "Text"}));
    assert_eq!([0, 1].map(|_| results(&proxy, &format!("undo {id}"))), [["partial"], ["partial"]]);

    // Once its fields have been seen as they were, a write is over, whatever an earlier one's undo does to them.
    for title in ["First", "Second"] {
        proxy.edit(json!({"id": 1, "title": title}));
    }
    site.edit_post(1, "title", "First");
    assert_eq!(results(&proxy, "undo --since 1h")[..2], ["already_undone", "undone"]);
    assert_eq!(results(&proxy, "undo --since 1h --force")[..2], ["already_undone", "already_undone"]);
    assert_eq!(site.post(1, "title"), "Old draft");
}

#[test]
fn an_edit_that_made_a_write_fail_is_not_taken_for_that_write() {
    let (site, proxy) = blog("");
    // What the site holds afterwards is neither the old title nor the one sent.
    proxy.call("blog-update", json!({"id": 1, "title": " Someone else's ", "fail": true}));
    assert_eq!(results(&proxy, "undo --since 1h"), ["changed_since"]);
    assert_eq!(site.post(1, "title"), "Someone else's");
}

#[test]
fn a_drafts_edit_is_not_undone_unasked_once_it_is_published() {
    let (site, proxy) = blog("");
    let id = proxy.edit(json!({"id": 1, "title": "New"}));
    site.edit_post(1, "status", "publish");
    for line in [format!("undo {id} --dry-run"), format!("undo {id}")] {
        let ran = proxy.run(&line);
        assert!(ran.status == 1 && ran.out.contains("to undo it is now `destructive_send`"), "{ran:?}");
    }
    assert_eq!(results(&proxy, &format!("undo {id} --force")), ["undone"]);

    site.edit_post(1, "status", "draft");
    proxy.edit(json!({"id": 1, "title": "Newer"}));
    proxy.edit(json!({"id": 1, "status": "publish"}));
    assert_eq!(results(&proxy, "undo --since 1h --dry-run")[..2], ["would_undo", "would_undo"]);
    assert_eq!(results(&proxy, "undo --since 1h")[..2], ["undone", "undone"]);
}

#[test]
fn an_undo_restores_what_the_site_changes_with_a_field_and_only_for_the_calls_named() {
    let (site, proxy) = blog("tools.\"blog/update\".undo = { also.title = [\"body\"], only = { action = \"edit\" } }");
    site.edit_post(1, "body", "Text");
    let id = proxy.edit(json!({"id": 1, "title": "Blank", "action": "edit"}));
    assert_eq!((site.post(1, "body"), proxy.undo(&id)), (json!(""), "ok".into()));
    assert!(site.ran().contains(&json!({"id": 1, "action": "edit", "title": "Old draft", "body": "Text"})));
    let other = proxy.call("blog-update", json!({"id": 1, "title": "New", "action": "copy"})).result();
    assert_eq!(other["_meta"]["sitewarden/undo"], Value::Null);
}

#[test]
fn an_operators_undo_shows_nothing_that_the_callers_policy_hides() {
    let (_site, proxy) = blog("");
    proxy.write(
        "policies/hiding.toml",
        "max_level = \"destructive_send\"\ntools.\"blog/update\".args.title.secret = true",
    );
    let token = proxy.report("token new other --sites acme --policies hiding")["token"].as_str().unwrap().to_owned();
    proxy.reload();
    assert_eq!(proxy.call_as(&token, "/sites/acme/mcp", "blog-update", json!({"id": 1, "title": "New"})).code(), "ok");
    let shown = proxy.ok("undo --caller other") + &proxy.ok("audit search --json");
    assert!(shown.contains("undone") && !shown.contains("Old draft"), "{shown}");
}
