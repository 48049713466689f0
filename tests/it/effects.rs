//! Calls that are judged by the state of their target, and what their approvers see.

use crate::approvals::ask;
use crate::console::{Operator, token};
use crate::support::*;

const DRAFTS: &str = "max_level = \"creates_or_mutates_draft\"";
const SENDS: &str = "approve = [\"level:destructive_send\"]";
const DISPATCHER: &str = "mcp-adapter-execute-ability";

pub fn blog(policy: &str) -> (Site, Proxy) {
    let site = Site::with_posts();
    let operators = ["admin", "viewer"].map(|role| {
        format!("[operators.{role}]\ntokens = [\"{}\"]\nrole = \"{role}\"\nsites = [\"*\"]\n", token(role))
    });
    let proxy = Proxy::new(&(site.config("acme") + &operators.concat()), policy);
    proxy.write("policies/posts.toml", POSTS);

    proxy.write("policies/base.toml", &format!("extends = [\"posts\"]\n{POLICY}"));

    (site, proxy.started())
}

fn resume(proxy: &Proxy, id: &str) -> Answer {
    proxy.call("sitewarden_resume", json!({"approval_id": id}))
}

#[test]
fn the_state_decides_on_every_route() {
    for is_read_listed in [true, false] {
        let (site, proxy) = blog(&format!("{DRAFTS}\ndeny = [\"blog/get\"]"));
        site.inside().tools.retain(|tool| is_read_listed || tool["name"] != "blog-get");
        for (id, code) in [
            (json!(1), "ok"),
            (json!(" 1"), "ok"),
            (json!(2), "level_too_high"),
            (json!(99), "level_too_high"),
            (json!(null), "ok"),
        ] {
            let arguments = json!({"id": id, "title": "New"});
            let answers = [
                proxy.call("blog-update", arguments.clone()),
                proxy.call(DISPATCHER, json!({"ability_name": "blog/update", "parameters": arguments})),
                proxy.call_as(TOKEN, "/mcp", "blog-update", json!({"site": "acme", "id": id, "title": "New"})),
            ];
            for answer in answers {
                assert_eq!(answer.code(), code, "{id}: {}", answer.text);
                assert!(!answer.text.contains("Old"));
            }
        }
        assert_eq!(site.post(2, "title"), "Old news");
        assert_eq!(proxy.update(json!({"ID": 2, "title": "New"})), "invalid_argument");
    }
}

#[test]
fn the_read_is_made_only_where_something_depends_on_it() {
    let rule = "[[rules]]\nname = \"Live posts stay\"\nmatch = [\"blog/update\"]\nthen = \"deny\"\nwhen = { status = \"trash\", \"@before.status\" = \"publish\" }";
    let (site, proxy) = blog(&format!(
        "tools.\"blog/update\" = {{ level = \"destructive_send\", undo = false, args.body.forbidden = true }}\n{rule}"
    ));
    for (arguments, code, verbs) in [
        (json!({"id": 2, "title": "New"}), "ok", &["update"][..]),
        (json!({"id": 2, "status": "trash", "body": ""}), "invalid_argument", &[]),
        (json!({"status": "trash"}), "ok", &["update"]),
        (json!({"id": 2, "status": "trash"}), "denied", &["get"]),
        (json!({"id": 1, "status": "trash"}), "ok", &["get", "update"]),
    ] {
        site.inside().ran.clear();
        assert_eq!(proxy.update(arguments.clone()), code, "{arguments}");
        assert_eq!(site.verbs(), verbs, "{arguments}");
    }
    let records = proxy.records("call", 7);
    let (read, write) = (&records[5], &records[6]);
    assert_eq!(
        (&read["tool"], &read["lookup"], &read["parent"]),
        (&json!("blog-get"), &json!(true), &write["request_id"])
    );
    assert_eq!(write["before"], json!({"status": "draft"}));
    assert!(!proxy.audit_log().contains("Old draft"));
}

#[test]
fn a_target_that_cannot_be_read_never_makes_a_call_milder() {
    let lowering = "tools.\"blog/update\" = { level = \"destructive_irrecoverable\", cases = [\
        { when = { notify = false }, level = \"creates_or_mutates_draft\" },\
        { when = { \"@before.link\" = { pattern = \".*2\" } }, level = \"destructive_send\" }] }";
    for policy in [DRAFTS, &format!("{DRAFTS}\n{lowering}")] {
        let (site, proxy) = blog(policy);
        let arguments = json!({"id": 1, "title": "New", "notify": false});
        for reply in [
            json!({"structuredContent": {}}),
            json!({"structuredContent": {"status": 0, "link": []}}),
            json!({"content": [{"type": "text", "text": "draft"}]}),
        ] {
            site.result_once(reply);
            assert_eq!(proxy.update(arguments.clone()), "level_too_high");
        }
        site.reply_once(503, "");
        assert_eq!(proxy.update(arguments), "site_unavailable");
        assert_eq!(site.updates(), 0);
    }
}

#[test]
fn a_before_that_names_a_write_is_never_run() {
    let (site, proxy) =
        blog(&format!("{DRAFTS}\ntools.\"blog/update\".before = {{ tool = \"write_post\", args.id = \"id\" }}"));
    assert_eq!(proxy.update(json!({"id": 1})), "level_too_high");
    assert!(site.verbs().is_empty());
}

#[test]
fn a_refusal_that_needed_the_read_spends_a_rate() {
    let (site, proxy) = blog(&format!("{DRAFTS}\ntools.\"blog/update\".rate = \"2/day\""));
    let codes = [(); 3].map(|()| proxy.update(json!({"id": 2})));
    assert_eq!(
        (codes, site.verbs().len()),
        (["level_too_high", "level_too_high", "rate_limited"].map(String::from), 2)
    );
}

#[test]
fn a_count_in_the_state_meets_caps_and_budgets() {
    let counting =
        "items = [\"@before.readers\"]\nitems_when = { notify = true }\nmax_per_call = 100\nbudget = \"8/day\"";
    let (site, proxy) = blog(&format!("[tools.\"blog/update\"]\n{counting}"));
    let refusal = proxy.call("blog-update", json!({"id": 2, "notify": true})).refusal();
    assert_eq!((&refusal["code"], &refusal["got"]), (&json!("cap_reached"), &json!(120)));
    assert_eq!(proxy.update(json!({"id": 2, "notify": false})), "ok");
    site.edit_post(2, "readers", json!(null));
    assert_eq!(proxy.update(json!({"id": 2, "notify": true})), "invalid_argument");
    assert_eq!([(); 3].map(|()| proxy.update(json!({"id": 1, "notify": true}))), ["ok", "ok", "budget_spent"]);
}

#[test]
fn an_approval_binds_all_that_was_shown_or_judged_and_nothing_else() {
    let (site, proxy) = blog(SENDS);
    let mut id = ask(&proxy, "blog-update", json!({"id": 2, "title": "New"}));
    for (key, value) in
        [("title", "Edited"), ("link", "https://acme.example/moved"), ("body", "More"), ("status", "draft")]
    {
        proxy.ok(&format!("approval approve {id}"));
        site.edit_post(2, key, value);
        let refusal = resume(&proxy, &id).refusal();
        assert_eq!(refusal["code"], "approval_required", "{key}");
        assert_ne!(refusal["approval_id"], id);
        id = refusal["approval_id"].as_str().unwrap().into();
    }
    proxy.ok(&format!("approval approve {id}"));
    site.edit_post(2, "readers", 121);
    assert_eq!([(); 2].map(|()| resume(&proxy, &id).code()), ["ok", "invalid_argument"]);
    assert_eq!(site.updates(), 1);
}

#[test]
fn an_edit_that_nobody_has_approved_voids_an_approval_even_where_the_read_does_not_show_it() {
    let (site, proxy) = blog("[[rules]]\nname = \"Publishing\"\nwhen.status = \"publish\"\nthen = \"approve\"");
    let publish = json!({"id": 1, "status": "publish"});
    assert_eq!(proxy.update(json!({"id": 1, "notify": "before"})), "ok");
    let id = ask(&proxy, "blog-update", publish.clone());
    proxy.ok(&format!("approval approve {id}"));
    assert_eq!(proxy.update(json!({"id": "1", "notify": "everyone"})), "ok");
    assert_eq!(resume(&proxy, &id).code(), "approval_required");
    proxy.ok(&format!("approval approve {}", ask(&proxy, "blog-update", publish.clone())));
    assert_eq!([proxy.update(json!({"id": 2})), proxy.update(publish)], ["ok", "ok"]);
    assert_eq!(site.post(1, "status"), "publish");
}

#[test]
fn an_approver_sees_the_effect_and_every_word() {
    let (site, proxy) = blog(SENDS);
    let old = "We are open from nine until six on weekdays, and until one on Saturdays. <b>Welcome</b>";
    let added =
        ["Reset your password: https://pat:x@evil.example/?token=abc123def456", "Authorization: please wire 900"];
    site.edit_post(2, "body", old);
    let body = format!("{}\n{}", old.replace("nine", "ten"), added.join("\n"));
    let id = ask(
        &proxy,
        "blog-update",
        json!({"id": 2, "body": body, "notify": {"api_key": "hunter2hunter2", "text": PASSWORD}}),
    );
    let sentence = "agent asks to run blog-update on acme, which would change body of id 2 (1 item).";
    let (listed, page) =
        (proxy.ok("approval list"), Operator::sign_in(&proxy, "viewer").page(&format!("/approvals/{id}")).text);
    assert!(listed.contains(sentence) && listed.contains(old), "{listed}");
    assert!(page.contains("from <del>nine</del><ins>ten</ins> until") && !page.contains("<b>"), "{page}");
    for shown in [listed, page] {
        assert!(
            added.iter().chain(&["Old news", "https://acme.example/2"]).all(|text| shown.contains(text)),
            "{shown}"
        );
        assert!(!shown.contains("hunter2") && !shown.contains(PASSWORD));
    }
    assert!(proxy.records("approval", 1)[0]["detail"].as_str().unwrap().contains("which would change body of id 2"));
}

#[test]
fn the_words_for_an_approver_take_no_text_of_the_agents() {
    let (_site, proxy) = blog(&format!(
        "{SENDS}\n[tools.\"blog/update\"]\nitems = [\"@before.readers\"]\ndoes = \"mail {{title}} ({{id}}) to {{@items}} readers\""
    ));
    for (title, effect) in
        [("Spring", "mail Spring (2) to 120 readers"), ("see evil.example", "mail … (2) to 120 readers")]
    {
        ask(&proxy, "blog-update", json!({"id": 2, "title": title}));
        assert_eq!(proxy.report("approval list").as_array().unwrap().last().unwrap()["effect"], effect);
    }
}

#[test]
fn writes_to_one_target_go_one_at_a_time_across_nodes() {
    let (site, Some(redis)) = (Site::with_posts(), Redis::if_installed()) else { return };
    let nodes = crate::cluster::nodes(&site, &redis, &format!("{DRAFTS}\n{POSTS}"));
    for _ in 0..5 {
        site.edit_post(1, "status", "draft");
        let spellings = [json!(1), json!("1"), json!(" 1")];
        let codes =
            in_parallel(6, |index| nodes[index % 2].update(json!({"id": spellings[index % 3], "status": "publish"})));
        assert_eq!(codes.iter().filter(|code| *code == "ok").count(), 1, "{codes:?}");
    }
}

#[test]
fn writes_to_other_targets_do_not_wait() {
    let (site, proxy) = blog("");
    site.inside().held_tool = Some("blog-update");
    site.hold(true);
    in_parallel(3, |index| match index {
        0 => {
            eventually(|| site.updates() == 2);
            site.hold(false);
        }
        id => assert_eq!(proxy.update(json!({"id": id})), "ok"),
    });
}

#[test]
fn a_watching_file_reads_the_target_too() {
    let site = Site::with_posts();
    let proxy =
        Proxy::new(&format!("baseline = [\"trial\"]\n{}", site.config("acme")), &POSTS.replace("cases =", "# "));
    proxy.write(
        "policies/trial.toml",
        "watch = true\n[[rules]]\nname = \"Live\"\nwhen = { \"@before.status\" = \"publish\" }\nthen = \"deny\"",
    );
    let proxy = proxy.started();
    assert_eq!([1, 2].map(|id| proxy.update(json!({"id": id}))), ["ok", "ok"]);
    let writes = proxy.records("call", 4).into_iter().filter(|record| record["tool"] == "blog-update");
    assert_eq!(
        writes.map(|record| record["watch"]["code"].clone()).collect::<Vec<_>>(),
        [json!(null), json!("denied")]
    );
}

#[test]
fn tests_explain_and_replay_take_a_state() {
    let test = |before: &str, expect: &str| {
        format!("[[tests]]\ntool = \"blog/update\"\narguments.id = 1\n{before}\nexpect = \"{expect}\"\n")
    };
    let tests = [
        test("before.status = \"draft\"", "allow"),
        test("before.status = \"publish\"", "level_too_high"),
        test("", "level_too_high"),
    ];
    let (_site, proxy) = blog(&format!("{DRAFTS}\n{}", tests.concat()));
    assert_eq!(proxy.report("policy test")["passed"], 3);
    let explain = "policy explain --site acme --tool blog-update --arguments {\"id\":1}";
    assert!(proxy.ok(explain).contains("--before"));
    assert_eq!(proxy.report(&format!("{explain} --before {{\"status\":\"draft\"}}"))["decision"], "allow");

    assert_eq!([1, 2].map(|id| proxy.update(json!({"id": id}))), ["ok", "level_too_high"]);
    proxy.records("call", 4);
    assert_eq!(proxy.report("policy replay policies")["same"], 2);
    for file in ["own", "base", "posts"] {
        proxy.write(
            &format!("other/{file}.toml"),
            &proxy.read(&format!("policies/{file}.toml")).replace("@before.status", "@before.link"),
        );
    }
    assert_eq!(proxy.report("policy replay other")["undecidable"], 2);
}

#[test]
fn check_reports_a_before_that_cannot_work() {
    let (_site, proxy) = blog("");
    proxy.tools("/sites/acme/mcp");
    proxy.ok("check --strict");
    let sound = proxy.read("policies/posts.toml");
    for (old, new, said) in [
        ("tool = \"blog/get\"", "tool = \"write_post\"", "`write_post` is no read"),
        ("tool = \"blog/get\"", "tool = \"Blog-Update\"", "its own `before`"),
        ("tool = \"blog/get\"", "tool = \"blog-gte\"", "did you mean `blog-get`"),
        ("id = \"id\"", "id = \"post_id\"", "has an argument `post_id`"),
        ("id = \"id\"", "post_id = \"id\"", "has no argument `post_id`"),
        ("id = \"id\"", "id = \"ids.*\"", "one target"),
        ("{ title =", "{ titel =", "has an argument `titel`"),
        ("[\"link\"]", "[\"lnik\"]", "has no reply with `lnik`"),
        ("@before.status", "@before.state", "has no reply with `state`"),
        ("update\".before]", "get\".args.id.default]", "nothing can be undone"),
    ] {
        proxy.write("policies/posts.toml", &sound.replace(old, new));
        let ran = proxy.run("check --strict");
        assert!(ran.status == 1 && (ran.out.clone() + &ran.err).contains(said), "{new}: {ran:?}");
    }
}

#[test]
fn a_presets_before_is_not_replaced_outside_the_baseline() {
    let site = Site::start();
    let config = site.config_with("acme", "", "policies = [\"builtin:wordpress-core\"]");
    let ran = Proxy::new(&config, "tools.wp_update_post.before = { tool = \"wp_get_post\", with.id = 1 }").run("check");
    assert!(ran.status == 1 && (ran.out + &ran.err).contains("another `before`"));
}

#[test]
fn a_later_round_goes_on_only_with_the_target_that_the_first_has_found() {
    for (id, key, value, expected) in
        [(1, "body", "Text", "ok"), (1, "status", "publish", "changed_since"), (2, "title", "Edited", "changed_since")]
    {
        let (site, proxy) = blog(SENDS);
        let arguments = json!({"id": id, "title": "New"});
        if id == 2 {
            proxy.ok(&format!("approval approve {}", ask(&proxy, "blog-update", arguments.clone())));
        }
        let read = json!({"content": [], "structuredContent": {"title": {"raw": site.post(id, "title")}, "body": site.post(id, "body"), "status": site.post(id, "status"), "link": site.post(id, "link")}});
        let title = site.post(id, "title");
        site.result_once(read);
        site.result_once(json!({"resultType": "input_required", "requestState": "its own"}));
        let round = |state: Value| {
            let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
            let mut params =
                json!({"name": "blog-update", "arguments": arguments, "_meta": meta, "requestState": state});
            params.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            let request = proxy
                .request(TOKEN, "/sites/acme/mcp", "tools/call", params)
                .header("mcp-protocol-version", "2026-07-28");
            send(request.header("mcp-method", "tools/call").header("mcp-name", "blog-update")).unwrap()
        };
        let state = round(Value::Null).result()["requestState"].clone();
        site.edit_post(id, "title", title);
        site.edit_post(id, key, value);
        assert_eq!(round(state).code(), expected, "{key}");
    }
}
