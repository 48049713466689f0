//! `[[rules]]`, what they remember, and budgets that count other things than items.

use rustix::process::Signal;

use crate::approvals::ask;
use crate::cluster::nodes;
use crate::console::{Operator, token};
use crate::support::*;

const OTHER: &str = "other-Jx4Tn8Qw2Ls6Vb9K";

fn rule(selector: &str, condition: &str, then: &str) -> String {
    format!("[[rules]]\nname = \"House rule\"\nmatch = [\"{selector}\"]\n{condition}\nthen = \"{then}\"\n")
}

/// Sites `acme`, `bakery` (tagged `Retail`) and `cafe`, a second caller, and this file as the baseline.
fn under(site: &Site, baseline: &str, more: &str) -> Proxy {
    let sites = site.config("acme") + &site.config_with("bakery", "tags = [\"Retail\"]", "") + &site.config("cafe");
    let proxy = Proxy::new(
        &format!("baseline = [\"company\"]\n{sites}{more}\n[callers.other]\ntokens = [\"{OTHER}\"]\nsites = [\"*\"]\n"),
        "",
    );
    proxy.write("policies/company.toml", baseline);
    proxy.started()
}

fn code_on(proxy: &Proxy, token: &str, site: &str, tool: &str) -> String {
    proxy.call_as(token, &format!("/sites/{site}/mcp"), tool, json!({})).code()
}

fn operators(names: &[&str]) -> String {
    names
        .iter()
        .map(|name| {
            format!("[operators.{name}]\ntokens = [\"{}\"]\nrole = \"approver\"\nsites = [\"*\"]\n", token(name))
        })
        .collect()
}

#[test]
fn a_rule_is_named_with_its_reason_to_the_agent_in_the_log_and_by_explain() {
    let site = Site::start();
    let proxy = under(
        &site,
        &rule("write_*", "when = { status = \"publish\", \"@site\" = [\"tag:retail\", \"cafe\"] }", "deny"),
        "",
    );
    assert_eq!(proxy.call("write_post", json!({"status": "publish"})).code(), "ok");
    let dispatched = json!({"ability_name": "write_post", "parameters": {"status": "PUBLISH "}});
    for (path, tool, arguments) in [
        ("/sites/bakery/mcp", "write_post", json!({"status": "publish"})),
        ("/sites/bakery/mcp", "mcp-adapter-execute-ability", dispatched),
        ("/mcp", "write_post", json!({"site": "bakery", "status": "publish"})),
    ] {
        let answer = proxy.call_as(TOKEN, path, tool, arguments);
        let refusal = answer.refusal();
        assert_eq!(
            json!([refusal["code"], refusal["rule"], refusal["rule_name"]]),
            json!(["denied", "policies/company.toml:1", "House rule"])
        );
        assert!(answer.text.contains("because `status` is") && !answer.text.contains("cafe"), "{}", answer.text);
    }
    assert_eq!(proxy.records("call", 2)[1]["rule_name"], "House rule");
    assert!(proxy.tools("/sites/bakery/mcp")["write_post"]["description"].as_str().unwrap().contains("House rule"));
    assert!(!proxy.tools("/sites/acme/mcp")["write_post"]["description"].as_str().unwrap().contains("House rule"));
    let context = proxy.call_as(TOKEN, "/sites/bakery/mcp", "sitewarden_context", json!({})).result();
    assert_eq!(context["structuredContent"]["rules"][0]["tools"], json!(["write_post", "write_many"]));
    let explained = proxy.report(r#"policy explain --site bakery --tool write_post --arguments {"status":"publish"}"#);
    assert_eq!(json!([explained["decision"], explained["rule_name"]]), json!(["denied", "House rule"]));
}

#[test]
fn a_clients_address_comes_from_the_connection_unless_a_trusted_proxy_gives_it() {
    let (site, policy) = (Site::start(), rule("*", "unless = { \"@ip\" = \"192.0.2.0/24\" }", "deny"));
    for (top, code) in [("", "denied"), ("trusted_proxies = [\"127.0.0.1\"]\n", "ok")] {
        let proxy = Proxy::new(&format!("{top}{}", site.config("acme")), &policy).started();
        let request = proxy.request(TOKEN, "/sites/acme/mcp", "tools/call", json!({"name": "read_post"}));
        assert_eq!(send(request.header("x-forwarded-for", "192.0.2.7")).unwrap().code(), code);
    }
}

#[test]
fn a_rule_on_items_sees_what_a_filter_matches() {
    let site = Site::start();
    let proxy = Proxy::before(&site, &rule("write_many", "when = { \"@items\" = { above = 2 } }", "deny"));
    let calls = [
        json!({"ids": [1, 2]}),
        json!({"ids": [1, 2, 3]}),
        json!({"filter": {"matches": 2}}),
        json!({"filter": {"matches": 3}}),
        json!({"filter": {"a": 1}}),
    ];
    assert_eq!(
        calls.map(|arguments| proxy.call("write_many", arguments).code()),
        ["ok", "denied", "ok", "denied", "denied"]
    );
}

#[test]
fn two_approvers_are_two_people_and_neither_has_made_the_call() {
    let site = Site::start();
    let policy = rule("send_mail", "approvers = 2", "approve");
    let proxy = under(&site, &policy, &operators(&["Agent", "first", "second"]));
    let id = ask(&proxy, "send_mail", json!({}));
    let [namesake, first, second] = ["Agent", "first", "second"].map(|name| Operator::sign_in(&proxy, name));
    assert!(first.page(&format!("/approvals/{id}")).text.contains("House rule"));
    assert_eq!([namesake.approve(&id, true), first.approve(&id, true), first.approve(&id, true)], [403, 303, 403]);
    assert!(proxy.call("send_mail", json!({})).text.contains("(1 so far)") && site.ran().is_empty());
    assert_eq!(second.approve(&id, true), 303);
    assert_eq!(proxy.code("send_mail"), "ok");
    assert_eq!(proxy.records("intent", 1)[0]["approved_by"], "first, second");
}

#[test]
fn a_shell_cannot_approve_twice_or_under_a_name_of_its_choice() {
    let mut proxy = Proxy::before(&Site::start(), &rule("send_mail", "approvers = 2", "approve"));
    let id = ask(&proxy, "send_mail", json!({}));
    proxy.env = ["SUDO_USER", "USER", "LOGNAME"].map(|name| (name, "chosen".into())).into();
    let approver = proxy.report(&format!("approval approve {id}"))["approved_by"][0]["name"].take();
    proxy.env.clear();
    assert!(proxy.run(&format!("approval approve {id}")).err.contains("approved this call already"));
    assert!(proxy.code("send_mail") == "approval_required" && !proxy.audit_log().contains("chosen"));

    if let Some(name) = approver.as_str().filter(|name| !name.contains(' ')) {
        let own = proxy.ok(&format!("token new {name} --sites acme"));
        proxy.reload();
        let id = proxy.call_as(own.trim(), "/sites/acme/mcp", "send_mail", json!({})).refusal()["approval_id"].take();
        assert!(proxy.run(&format!("approval approve {}", id.as_str().unwrap())).err.contains("their own name"));
    }
}

#[test]
fn an_approval_by_one_does_not_serve_a_rule_that_has_come_to_want_two() {
    let proxy = under(&Site::start(), "approve = [\"send_mail\"]", "");
    let id = ask(&proxy, "send_mail", json!({}));
    proxy.ok(&format!("approval approve {id}"));
    proxy.write("policies/company.toml", &rule("send_mail", "approvers = 2", "approve"));
    proxy.reload();
    assert_ne!(ask(&proxy, "send_mail", json!({})), id);
}

#[test]
fn a_reply_is_remembered_by_any_route_and_over_a_crash() {
    let site = Site::start();
    let after = "when = { \"@after\" = { call = \"read_*\", within = \"1h\", other_site = true } }";
    for (path, tool, arguments) in [
        ("/sites/bakery/mcp", "read_post", json!({})),
        ("/sites/bakery/mcp", "mcp-adapter-execute-ability", json!({"ability_name": "read_post"})),
        ("/mcp", "read_post", json!({"site": "all"})),
    ] {
        // The rule stands in one site's layer alone.
        let config = site.config("acme").replace("[\"own\"]", "[\"own\", \"wall\"]") + &site.config("bakery");
        let mut proxy = Proxy::new(&format!("{config}[callers.other]\ntokens = [\"{OTHER}\"]\nsites = [\"*\"]\n"), "");
        proxy.write("policies/wall.toml", &rule("write_*", after, "deny"));
        proxy.start();
        assert_eq!([proxy.code("read_post"), proxy.code("write_post")], ["ok", "ok"]);
        assert_eq!(proxy.call_as(TOKEN, path, tool, arguments).code(), "ok");
        proxy.stop(Signal::KILL);
        proxy.start();
        assert_eq!(
            [proxy.code("read_post"), proxy.code("write_post"), code_on(&proxy, OTHER, "acme", "write_post")],
            ["ok", "denied", "ok"]
        );
        assert_eq!(proxy.report("policy explain --site acme --caller agent --tool write_post")["decision"], "denied");
    }
}

#[test]
fn a_call_that_got_no_reply_is_not_remembered_and_a_reply_is_forgotten_in_time() {
    let site = Site::start();
    let proxy = Proxy::before(
        &site,
        &rule("write_post", "when = { \"@after\" = { call = \"read_post\", within = \"2s\" } }", "deny"),
    );
    site.reply_once(429, "");
    assert_eq!(proxy.code("read_post"), "site_unavailable");
    eventually(|| proxy.code("send_mail") == "ok");
    assert_eq!([proxy.code("write_post"), proxy.code("read_post"), proxy.code("write_post")], ["ok", "ok", "denied"]);
    eventually(|| proxy.code("write_post") == "ok");
}

#[test]
fn nodes_share_what_rules_remember_and_refuse_what_they_could_not_note() {
    let (site, Some(mut redis)) = (Site::start(), Redis::if_installed()) else { return };
    site.inside().tools.push(tool("read_page"));
    let after = rule("write_post", "when = { \"@after\" = { call = \"read_post\", within = \"1h\" } }", "deny");
    let burst = rule("send_mail", "when = { \"@refusals\" = { above = 2, within = \"1h\" } }", "freeze");
    let [first, second] = nodes(
        &site,
        &redis,
        &format!("[tools.write_many]\ncounts = {{ sum = \"amount\" }}\nbudget = \"1/day\"\n{after}{burst}"),
    );
    assert_eq!([first.code("read_post"), second.code("write_post")], ["ok", "denied"]);
    let codes = in_parallel(10, |index| [&first, &second][index % 2].call("write_many", json!({"amount": 0.1})).code());
    assert!(codes.iter().all(|code| code == "ok"), "{codes:?}");
    assert_eq!(first.call("write_many", json!({"amount": 0.00001})).code(), "budget_spent");
    assert_eq!(
        [second.code("send_mail"), first.code("delete_all"), second.code("send_mail")],
        ["ok", "level_too_high", "frozen"]
    );
    eventually(|| first.call("write_many", json!({"amount": 0})).code() == "frozen");

    redis.stop();
    eventually(|| first.code("read_post") == "store_unavailable");
    assert_eq!(first.code("read_page"), "ok");
}

#[test]
fn a_burst_of_refusals_freezes_one_caller_everywhere_until_it_is_lifted() {
    let mut proxy =
        under(&Site::start(), &rule("*", "when = { \"@refusals\" = { above = 3, within = \"1h\" } }", "freeze"), "");
    // Refusals on three sites by one call are one.
    proxy.call_as(TOKEN, "/mcp", "read_post", json!({"site": "all"}));
    proxy.write("policies/own.toml", "extends = [\"base\"]\ntools.read_post.args.text.forbidden = true");
    proxy.reload();
    proxy.call_as(TOKEN, "/mcp", "read_post", json!({"site": "all", "text": ""}));
    assert_eq!(
        ["delete_all", "mystery", "write_post"].map(|tool| proxy.code(tool)),
        ["level_too_high", "unclassified", "ok"]
    );
    // The last is refused for its level, and freezes all the same.
    assert_eq!(["delete_all", "delete_all"].map(|tool| proxy.code(tool)), ["level_too_high", "level_too_high"]);
    proxy.write(
        "policies/company.toml",
        &rule("send_mail", "when = { \"@refusals\" = { above = 3, within = \"1h\" } }", "freeze"),
    );
    proxy.stop(Signal::KILL);
    proxy.start();
    assert!(proxy.run("status").out.contains("House rule"));
    assert_eq!(
        [
            code_on(&proxy, TOKEN, "cafe", "write_post"),
            code_on(&proxy, OTHER, "cafe", "send_mail"),
            proxy.code("read_post")
        ],
        ["frozen", "ok", "ok"]
    );
    proxy.ok("unfreeze --caller agent");
    eventually(|| proxy.code("write_post") == "ok");
    assert_eq!(proxy.code("send_mail"), "ok");
}

#[test]
fn a_rules_freeze_weakens_none_that_is_in_force() {
    let proxy = under(&Site::start(), &rule("delete_all", "", "freeze"), "");
    proxy.ok("freeze --caller agent --all-calls --for 1h");
    eventually(|| proxy.code("read_post") == "frozen");
    proxy.code("delete_all");
    let freezes = proxy.report("status")["freezes"].take();
    assert_eq!(json!([freezes[0]["all_calls"], freezes[0]["until"], freezes[1]]), json!([true, null, null]));
}

#[test]
fn a_freeze_of_a_tag_ends_by_itself() {
    let proxy = under(&Site::start(), "", "");
    assert_ne!(proxy.run("freeze --site tag:retial").status, 0);
    proxy.ok("freeze --site tag:RETAIL --for 3s");
    eventually(|| code_on(&proxy, TOKEN, "bakery", "write_post") == "frozen");
    assert_eq!(proxy.code("write_post"), "ok");
    eventually(|| code_on(&proxy, TOKEN, "bakery", "write_post") == "ok");
    assert_eq!(proxy.report("status")["freezes"], json!([]));
    assert_eq!(proxy.run("unfreeze --site tag:retail").status, 1);
}

#[test]
fn a_new_caller_needs_sites_and_a_token_can_end_after_a_period() {
    let proxy = Proxy::before(&Site::start(), "");
    assert!(proxy.run("token new bot").err.contains("--sites"));
    let token = proxy.ok("token new bot --sites acme --expires 5s");
    eventually(|| proxy.status_for(token.trim(), "acme") == 200);
    eventually(|| proxy.status_for(token.trim(), "acme") == 401);
}

#[test]
fn the_example_of_five_sites_stops_the_sixth() {
    let site = Site::start();
    let sites: String = (0..6).map(|index| site.config(&format!("s{index}"))).collect();
    let proxy = Proxy::new(&format!("baseline = [\"five\"]\n{sites}"), "");
    proxy.write("policies/five.toml", include_str!("../../policies/examples/five-sites.toml"));
    let proxy = proxy.started();
    let codes = in_parallel(18, |index| (index % 6, code_on(&proxy, TOKEN, &format!("s{}", index % 6), "write_post")));
    let refused: Vec<_> = codes.iter().filter(|(_, code)| code == "budget_spent").map(|(site, _)| *site).collect();
    assert!(refused.len() == 3 && refused.iter().all(|site| *site == refused[0]), "{codes:?}");
    assert_eq!(code_on(&proxy, TOKEN, &format!("s{}", refused[0]), "read_post"), "ok");
}

#[test]
fn the_example_of_refunds_adds_up_to_500() {
    const REFUND: &str = "fluent-cart-refund-order";
    let site = Site::start();
    site.inside()
        .tools
        .push(json!({"name": REFUND, "inputSchema": {"type": "object", "properties": {"amount": {"type": "number"}}}}));
    let proxy = under(&site, include_str!("../../policies/examples/refunds.toml"), "");
    proxy.write("policies/own.toml", &format!("extends = [\"builtin:fluentcart\"]\nallow = [\"{REFUND}\"]"));
    proxy.reload();
    let codes = [100.0, 100.0, 100.0, 99.99, 99.99, 0.03, 0.02]
        .map(|amount| proxy.call(REFUND, json!({"amount": amount})).code());
    assert_eq!(codes, ["ok", "ok", "ok", "ok", "ok", "budget_spent", "ok"]);
    assert_eq!(proxy.call_as(TOKEN, "/sites/cafe/mcp", REFUND, json!({"amount": 1})).code(), "ok");
}

#[test]
fn one_counter_serves_the_whole_fleet() {
    let proxy = under(&Site::start(), "[tools.write_post]\nbudget = \"2/day\"\nper = \"fleet\"", "");
    let codes = [(TOKEN, "acme"), (OTHER, "cafe"), (TOKEN, "bakery")]
        .map(|(token, site)| code_on(&proxy, token, site, "write_post"));
    assert_eq!(codes, ["ok", "ok", "budget_spent"]);
}

#[test]
fn under_a_limit_a_page_size_is_never_left_to_the_site() {
    let site = Site::start();
    site.inside().tools[0]["inputSchema"]["properties"]["per_page"] = json!({"type": "integer"});
    for limit in ["budget = \"100/day\"", "max_per_call = 100"] {
        let proxy = Proxy::before(&site, &format!("[tools.read_post]\nitems = [\"per_page\"]\n{limit}"));
        for arguments in [json!({}), json!({"per_page": 0}), json!({"per_page": null}), json!({"per_page": -1})] {
            assert_eq!(proxy.call("read_post", arguments).code(), "invalid_argument");
        }
        assert_eq!(proxy.call("read_post", json!({"per_page": 100})).code(), "ok");
        assert!(proxy.run("check").err.contains("leaves out `per_page`"));
    }
}

#[test]
fn a_watching_file_records_what_it_would_have_stopped() {
    let site = Site::start();
    let limits =
        "watch = true\ndeny = [\"send_mail\"]\ntools.read_post.rate = \"1/day\"\ntools.write_many.budget = \"1/day\"\n";
    let after = rule("write_post", "when = { \"@after\" = { call = \"send_mail\", within = \"1h\" } }", "freeze");
    let proxy = under(&site, &format!("{limits}{after}"), "");
    let tools =
        ["write_post", "read_post", "read_post", "write_many", "write_many", "send_mail", "write_post", "write_post"];
    assert!(tools.iter().all(|tool| proxy.code(tool) == "ok"));
    let watched: Vec<_> = proxy.records("call", 8).iter().map(|record| record["watch"]["code"].clone()).collect();
    assert_eq!(
        json!(watched),
        json!([null, null, "rate_limited", null, "budget_spent", "tool_off", "frozen", "frozen"])
    );
    assert_eq!(proxy.metric("sitewarden_watched_total"), 5.0);
    assert!(!json!(proxy.tools("/sites/acme/mcp")).to_string().contains("Limits"));
    assert_eq!(proxy.report("policy explain --site acme --tool send_mail")["watch"]["rule"], "policies/company.toml:2");
}

#[test]
fn resources_prompts_and_completions_are_off_until_a_policy_says_otherwise() {
    let site = Site::start();
    site.inside().capabilities = json!({"tools": {}, "resources": {}, "prompts": {}, "completions": {}});
    let classified = "tools.\"resource:*\".level = \"readonly\"\ntools.\"prompt:*\".level = \"readonly\"";
    let completion =
        json!({"ref": {"type": "ref/resource", "uri": "crm://contacts/"}, "argument": {"name": "id", "value": ""}});
    let asked = [
        ("resources/read", json!({"uri": "crm://contacts?x=1"})),
        ("prompts/get", json!({"name": "summary"})),
        ("completion/complete", completion),
    ];
    for (policy, is_on) in [
        ("tools.\"*\".level = \"readonly\"".into(), [false; 3]),
        ("allow = [\"*\"]".into(), [true; 3]),
        (classified.to_owned(), [true; 3]),
        (format!("deny = [\"*\"]\n{classified}"), [false; 3]),
        (format!("only = [\"read_post\"]\n{classified}"), [false; 3]),
        (format!("deny = [\"resource:crm://contacts\"]\n{classified}"), [false, true, false]),
    ] {
        let proxy = Proxy::before(&site, &policy);
        let text = |method, params| send(proxy.request(TOKEN, "/sites/acme/mcp", method, params)).unwrap().text;
        assert_eq!(asked.clone().map(|(method, params)| text(method, params).contains("the list")), is_on, "{policy}");
        assert_eq!(text("resources/list", json!({})).contains("crm://"), is_on[0], "{policy}");
    }
}

#[test]
fn a_slip_in_a_new_rule_locks_nobody_out_and_a_sound_one_lands() {
    let proxy = under(&Site::start(), "deny = []", "");
    let slip = rule("send_mail", "", "deny").replace("match", "mach");
    proxy.write("policies/company.toml", &format!("{slip}\n{}", rule("write_many", "", "deny")));
    proxy.reload();
    assert_eq!(["write_post", "write_many"].map(|tool| proxy.code(tool)), ["ok", "denied"]);
}
