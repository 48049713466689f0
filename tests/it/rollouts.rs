//! One write on several sites.

use rustix::process::Signal;

use crate::agents::{data, fleet, own};
use crate::console::{Operator, token};
use crate::support::*;

const ROLLOUT: &str = "rollout = [\"blog/update\", \"write_*\"]\n";

fn blogs<const N: usize>() -> [Site; N] {
    [(); N].map(|()| Site::with_posts())
}

fn before(sites: &[Site], top: &str, policy: &str) -> Proxy {
    let operator = |(name, sites)| {
        format!("[operators.{name}]\ntokens = [\"{}\"]\nrole = \"admin\"\nsites = {sites}\n", token(name))
    };
    let operators = [("admin", "[\"*\"]"), ("local", "[\"s0\", \"s1\"]")].map(operator).concat();
    fleet(sites, &format!("{top}\n{operators}"), &format!("{ROLLOUT}{policy}\n{POSTS}")).started()
}

fn retitle() -> Value {
    json!({"site": "all", "tool": "blog-update", "arguments": {"id": 1, "title": "New"}})
}

fn plan(proxy: &Proxy, arguments: Value) -> String {
    let answer = own(proxy, "write", arguments);
    assert_eq!(answer.code(), "approval_required", "{}", answer.text);
    answer.refusal()["approval_id"].as_str().unwrap().into()
}

fn approved(proxy: &Proxy) -> String {
    let id = plan(proxy, retitle());
    proxy.ok(&format!("approval approve {id}"));
    id
}

fn statuses(answer: &Answer) -> String {
    let answer = data(answer);
    assert_eq!(answer["done"], true, "{answer}");
    answer["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(|part| part["status"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

fn resume(proxy: &Proxy, id: &str) -> String {
    statuses(&own(proxy, "resume", json!({"approval_id": id})))
}

fn updates(sites: &[Site]) -> Vec<usize> {
    sites.iter().map(Site::updates).collect()
}

fn hold_updates(site: &Site) {
    site.inside().held_tool = Some("blog-update");
    site.hold(true);
}

#[test]
fn a_plan_is_shown_by_site_approved_once_and_sent_once() {
    let sites = blogs::<4>();
    sites[2].edit_post(1, "title", "Its own");
    sites[3].edit_post(1, "status", "publish");
    let proxy = before(&sites, "", "max_level = \"creates_or_mutates_draft\"");
    let id = plan(&proxy, retitle());
    let direct = proxy.call_as(TOKEN, "/mcp", "blog-update", json!({"site": "all", "id": 1, "title": "New"}));
    assert!(
        direct.refusal()["approval_id"] == id && direct.text.contains("Left out: s3 (level_too_high)"),
        "{}",
        direct.text
    );
    assert_eq!(own(&proxy, "resume", json!({"approval_id": id})).code(), "approval_required");

    let groups = proxy.report("approval list")[0]["plan"].clone();
    let shown = |group: &Value| json!([group["sites"], group["changes"][0]["now"], group["changes"][0]["then"]]);
    let shown = Value::from_iter(groups.as_array().unwrap().iter().map(shown));
    assert_eq!(shown, json!([[["s3"], null, null], [["s2"], "Its own", "New"], [["s0", "s1"], "Old draft", "New"]]));
    let [admin, local] = ["admin", "local"].map(|name| Operator::sign_in(&proxy, name));
    let page = admin.page(&format!("/approvals/{id}")).text;
    assert!(
        ["on up to 4 sites", "Its own", "Old draft", "level_too_high"].iter().all(|text| page.contains(text)),
        "{page}"
    );
    assert_eq!([local.approve(&id, true), admin.approve(&id, true)], [404, 303]);
    assert_eq!(updates(&sites), [0; 4]);

    assert_eq!(
        proxy.call_as(TOKEN, "/sites/s0/mcp", "sitewarden_resume", json!({"approval_id": id})).code(),
        "invalid_argument"
    );
    assert_eq!(in_parallel(4, |_| resume(&proxy, &id)), ["ok ok ok refused"; 4]);
    assert_eq!(updates(&sites), [1, 1, 1, 0]);
    assert!(
        proxy.records("intent", 3).iter().all(|intent| intent["approved_by"] == "admin" && intent["rollout"] == id)
    );
    assert!(admin.page(&format!("/rollouts/{id}")).text.contains("3 ok, 1 refused"));
    assert!(local.page(&format!("/rollouts/{id}")).status == 404 && !local.page("/approvals").text.contains(&id));

    let other = proxy.report("token new other --sites *")["token"].as_str().unwrap().to_owned();
    proxy.reload();
    for (tool, key) in [("sitewarden_resume", "approval_id"), ("sitewarden_undo", "request_id")] {
        assert_eq!(proxy.call_as(&other, "/mcp", tool, json!({key: id})).code(), "invalid_argument");
    }
}

#[test]
fn only_a_sites_own_policy_allows_a_rollout() {
    let sites = blogs::<2>();
    let proxy = before(&sites, "", "");
    for tool in ["send_mail", "read_post", "delete_all"] {
        assert_eq!(own(&proxy, "write", json!({"site": "all", "tool": tool})).code(), "invalid_argument", "{tool}");
    }
    let id = approved(&proxy);
    proxy.write("policies/own.toml", &format!("extends = [\"base\"]\n{POSTS}"));
    proxy.reload();
    assert_eq!((resume(&proxy, &id), updates(&sites)), ("refused refused".into(), vec![0, 0]));
}

#[test]
fn the_first_site_goes_alone_and_a_failure_stops_the_rest() {
    let failure = json!({"content": [{"type": "text", "text": "No."}], "isError": true});
    let write = json!({"site": "all", "tool": "write_post"});
    for (failing, status, expected) in [(0, 200, "failed"), (0, 500, "unknown"), (1, 200, "failed")] {
        let sites = blogs::<12>();
        let proxy = before(&sites, "", "");
        let id = plan(&proxy, write.clone());
        proxy.ok(&format!("approval approve {id}"));
        if status == 200 {
            sites[failing].result_once(&failure)
        } else {
            sites[failing].reply_once(status, "")
        }
        // The others that were started with it end after it.
        sites[2..].iter().for_each(|site| site.hold(true));
        let results = in_parallel(2, |index| {
            if index == 0 {
                return resume(&proxy, &id);
            }
            eventually(|| {
                proxy.ok("approval list --all").contains(&format!("1 {expected}")) && !sites[failing].ran().is_empty()
            });
            sites.iter().for_each(|site| site.hold(false));
            String::new()
        });
        let sent: usize = sites.iter().map(|site| site.ran().len()).sum();
        assert_eq!((results[0].split(' ').nth(failing), sent), (Some(expected), [1, 5][failing]));
        assert_eq!((resume(&proxy, &id), results[0].matches("not_started").count()), (results[0].clone(), 12 - sent));
    }
}

#[test]
fn a_freeze_a_denial_or_a_sites_removal_stops_it_for_good() {
    for (line, expected) in [
        ("freeze --reason Incident", "ok refused"),
        ("approval deny ID", "ok not_started"),
        ("site remove s1", "ok not_started"),
    ] {
        let sites = blogs::<2>();
        let proxy = before(&sites, "", "");
        let id = approved(&proxy);
        let stop = || {
            assert!(Operator::sign_in(&proxy, "admin").page(&format!("/rollouts/{id}")).text.contains("under way"));
            proxy.ok(&line.replace("ID", &id));
        };
        assert_eq!(interrupted(&proxy, &sites[0], &id, stop), expected);
        proxy.run("unfreeze");
        assert_eq!((resume(&proxy, &id), updates(&sites)), (expected.into(), vec![1, 0]));
    }
}

#[test]
fn a_site_that_has_changed_or_spent_its_limit_is_left_out_and_the_others_go_on() {
    let sites = blogs::<4>();
    let proxy = before(&sites, "", "tools.\"blog-update\".budget = \"1/day\"");
    let id = approved(&proxy);
    sites[0].edit_post(1, "title", "A person's");
    assert_eq!(proxy.call_as(TOKEN, "/sites/s2/mcp", "blog-update", json!({"id": 2, "body": "Text"})).code(), "ok");
    assert_eq!(resume(&proxy, &id), "refused ok refused ok");
    assert_eq!(sites[0].post(1, "title"), "A person's");
    assert!(own(&proxy, "write", retitle()).text.contains("planned for 1 site."));
}

#[test]
fn after_a_kill_it_goes_on_on_another_node_and_sends_nothing_twice() {
    let (sites, Some(redis)) = (blogs::<8>(), Redis::if_installed()) else { return };
    let [mut first, second] = [(); 2].map(|()| before(&sites, &redis.config(), ""));
    let id = approved(&first);
    sites[1..].iter().for_each(hold_updates);
    let request = first.request(
        TOKEN,
        "/mcp",
        "tools/call",
        json!({"name": "sitewarden_resume", "arguments": {"approval_id": id}}),
    );
    std::thread::scope(|scope| {
        scope.spawn(|| send(request));
        eventually(|| updates(&sites).iter().sum::<usize>() == 5);
        first.stop(Signal::KILL);
    });
    sites.iter().for_each(|site| site.hold(false));
    assert_eq!(
        (resume(&second, &id), updates(&sites)),
        ("ok unknown unknown unknown unknown ok ok ok".into(), vec![1; 8])
    );
    second.ok(&format!("undo {id}"));
    assert!(sites.iter().all(|site| site.post(1, "title") == "Old draft"));
}

#[test]
fn it_is_undone_as_a_whole_by_its_agent_a_command_or_the_console() {
    let sites = blogs::<6>();
    let proxy = before(&sites, "", "");
    let admin = Operator::sign_in(&proxy, "admin");
    let undos: [&dyn Fn(&str); 3] = [
        &|id| {
            assert_eq!(
                [0, 1].map(|_| statuses(&own(&proxy, "undo", json!({"request_id": id})))),
                ["ok ok ok ok ok refused"; 2]
            )
        },
        &|id| assert!(proxy.run(&format!("undo {id}")).out.contains("5 undone, 1 changed since")),
        &|id| {
            let preview = admin.page(&format!("/undo?request_id={id}")).text;
            admin.submit("/undo", &[("writes", between(&preview, "name=\"writes\" value=\"", "\""))]);
        },
    ];
    for (round, undo) in undos.into_iter().enumerate() {
        let id = approved(&proxy);
        resume(&proxy, &id);
        let edited = format!("A person's edit {round}");
        sites[5].edit_post(1, "title", &*edited);
        undo(&id);
        let titles: Vec<_> = sites.iter().map(|site| site.post(1, "title")).collect();
        assert!(titles[..5] == ["Old draft"; 5] && titles[5] == edited, "{titles:?}");
    }
}

#[test]
fn a_plan_shows_each_sites_defaults_and_no_secret_however_the_ability_is_named() {
    let sites = blogs::<2>();
    let proxy = before(&sites, "", "tools.\"blog-update\".args = { status.default = \"publish\", body.secret = true }");
    let arguments = json!({"ability_name": "blog/update", "parameters": {"id": 1, "body": "Hush-hush"}});
    let id = plan(&proxy, json!({"site": "all", "tool": "mcp-adapter-execute-ability", "arguments": arguments}));
    let shown = proxy.ok("approval list");
    assert!(
        shown.contains("run blog/update") && shown.contains("would be | publish") && !shown.contains("Hush"),
        "{shown}"
    );
    proxy.ok(&format!("approval approve {id}"));
    assert_eq!((resume(&proxy, &id), sites[1].post(1, "body")), ("ok ok".into(), json!("Hush-hush")));
}

#[test]
fn a_part_that_waits_is_not_sent_once_another_has_failed_however_long_its_error() {
    let sites = blogs::<3>();
    let policy = "tools.\"write_post\" = { rate = \"2/3s\", per = \"fleet\" }";
    let proxy = before(&sites, "", policy);
    let id = plan(&proxy, json!({"site": "all", "tool": "write_post"}));
    proxy.ok(&format!("approval approve {id}"));
    sites[1..].iter().for_each(|site| site.result_once(json!({"content": [], "isError": true})));
    assert!(["ok failed not_started", "ok not_started failed"].contains(&&*resume(&proxy, &id)));

    let sites = blogs::<2>();
    for site in &sites {
        site.inside().tools.retain(|tool| tool["name"] != "blog-update");
        site.inside().posts = Value::Null;
        site.inside()
            .data
            .insert("mcp-adapter-execute-ability", json!({"success": false, "error": "No. ".repeat(5000)}));
    }
    let proxy = before(&sites, "", "");
    let id = plan(&proxy, json!({"site": "all", "tool": "blog/update", "arguments": {"title": "New"}}));
    proxy.ok(&format!("approval approve {id}"));
    assert_eq!(resume(&proxy, &id), "failed not_started");
}

/// Runs `meanwhile` while one site has its part.
fn interrupted(proxy: &Proxy, first: &Site, id: &str, meanwhile: impl Fn() + Sync) -> String {
    hold_updates(first);
    let run = |index| {
        if index == 0 {
            return resume(proxy, id);
        }
        eventually(|| first.updates() == 1);
        meanwhile();
        first.hold(false);
        String::new()
    };
    in_parallel(2, run).remove(0)
}

#[test]
fn a_store_that_goes_back_in_time_has_nothing_sent_again() {
    let (sites, Some(redis)) = (blogs::<3>(), Redis::if_installed()) else { return };
    let proxy = before(&sites, &redis.config(), "");
    let id = approved(&proxy);
    assert_eq!(interrupted(&proxy, &sites[0], &id, || redis.copy_to_database_1()), "ok ok ok");
    redis.run("SWAPDB 0 1");
    assert_eq!((resume(&proxy, &id), updates(&sites)), ("unknown unknown unknown".into(), vec![1; 3]));
}

#[test]
fn nothing_more_is_started_before_a_slow_part_has_said_that_it_failed() {
    let sites = blogs::<9>();
    let proxy = before(&sites, "", "");
    let id = approved(&proxy);
    let read = json!({"title": {"raw": "Old draft"}, "body": "", "status": "draft", "link": "https://acme.example/1"});
    sites[1].result_once(json!({"content": [], "structuredContent": read}));
    sites[1].result_once(json!({"content": [], "isError": true}));
    let others_end = || {
        eventually(|| updates(&sites[2..5]) == [1; 3]);
        std::thread::sleep(std::time::Duration::from_millis(300));
    };
    assert!(interrupted(&proxy, &sites[1], &id, others_end).starts_with("ok failed ok ok ok not_started"));
}

#[test]
fn plans_have_a_rate() {
    let sites = blogs::<2>();
    let proxy = before(&sites, "", "");
    assert!((0..60).any(|_| own(&proxy, "write", retitle()).code() == "rate_limited"));
}

#[test]
fn a_long_rollout_answers_between_batches_and_goes_on_when_asked() {
    let sites = blogs::<3>();
    let proxy = before(&sites, "", "tools.\"blog-update\" = { rate = \"1/7s\", per = \"fleet\" }");
    let id = approved(&proxy);
    let first = data(&own(&proxy, "resume", json!({"approval_id": id})));
    assert!(first["done"] == false && updates(&sites).contains(&0), "{first}");
    assert_eq!((resume(&proxy, &id), updates(&sites)), ("ok ok ok".into(), vec![1; 3]));
}
