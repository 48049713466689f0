//! What presets are made of, and how tools that none of them knows are brought in.

use crate::support::*;

#[test]
fn strict_refuses_what_the_schema_does_not_declare() {
    let site = Site::start();
    let proxy = Proxy::before(&site, "[tools.write_post]\nstrict = true");
    for (arguments, named) in [(json!({"force": true}), "force"), (json!({"text": "a", "Status": "publish"}), "Status")]
    {
        let refusal = proxy.call("write_post", arguments).refusal();
        assert_eq!((&refusal["code"], &refusal["argument"]), (&json!("invalid_argument"), &json!(named)));
    }
    assert_eq!(proxy.call("write_post", json!({"text": "a", "toolCallId": "call_1"})).code(), "ok");
    assert_eq!(proxy.call("write_many", json!({"force": true})).code(), "ok");
    assert_eq!(site.ran(), [json!({"text": "a"}), json!({"force": true})]);
}

#[test]
fn fails_when_makes_an_error_of_a_reply_that_claims_success() {
    let site = Site::start();
    let proxy = Proxy::before(&site, "[tools.write_post]\nfails_when = { \"data.status\" = { min = 400 } }");
    let in_text = |data: Value| json!({"content": [{"type": "text", "text": data.to_string()}]});
    let results = [
        (in_text(json!({"data": {"status": 404}})), true),
        (json!({"content": [], "structuredContent": {"data": {"status": 400}}}), true),
        (in_text(json!({"data": {"status": 399}})), false),
        (in_text(json!({"data": {"status": "publish"}})), false),
        (in_text(json!({})), false),
    ];
    for (index, (result, has_failed)) in results.into_iter().enumerate() {
        site.result_once(&result);
        assert_eq!(proxy.call("write_post", json!({})).result()["isError"] == true, has_failed, "{result}");
        assert_eq!(proxy.records("call", index + 1)[index]["outcome"], if has_failed { "tool_error" } else { "ok" });
    }
}

#[test]
fn a_case_compares_values_and_takes_an_absent_number_the_stricter_way() {
    let policy = r#"
        [tools.write_post]
        cases = [
            { when = { amount = { above = 100 } }, level = "administers" },
            { when = { text = { pattern = "(?s).*<script.*" } }, level = "administers" },
        ]"#;
    let site = Site::start();
    let proxy = Proxy::before(&site, policy);
    for (arguments, code) in [
        (json!({"amount": 100, "text": "plain"}), "ok"),
        (json!({"amount": 100.01}), "level_too_high"),
        (json!({}), "level_too_high"),
        (json!({"amount": "1e9"}), "invalid_argument"),
        (json!({"amount": 1, "text": "a\n<script>"}), "level_too_high"),
    ] {
        assert_eq!(proxy.call("write_post", arguments.clone()).code(), code, "{arguments}");
    }
}

#[test]
fn an_empty_list_that_means_all_is_not_counted_as_none() {
    let site = Site::start();
    let proxy = Proxy::before(&site, "[tools.write_post]\nitems = [\"ids\"]\nselects = [\"ids\"]\nmax_per_call = 2");
    let is_run = |ids: Value| proxy.call("write_post", json!({"ids": ids})).code() == "ok";
    assert_eq!([json!([1, 2]), json!([1, 2, 3]), json!([])].map(is_run), [true, false, false]);
}

#[test]
fn review_believes_no_site_about_a_tool_that_can_take_it_over() {
    let site = Site::start();
    let (text, object) = (json!({"type": "string"}), json!({"type": "object"}));
    let tools = [
        ("count_visits", json!({"day": text}), "readonly"),
        ("report", json!({"sql": text}), "administers"),
        ("peek", json!({"filePath": text}), "administers"),
        ("preview", json!({"code": text}), "administers"),
        ("invite", json!({"person": {"type": "object", "properties": {"role": text}}}), "administers"),
        ("look_up", json!({"option_name": text}), "administers"),
        ("helper", json!({"tool": text, "arguments": object}), "administers"),
    ];
    site.inside().tools = Vec::from_iter(tools.iter().map(|(name, properties, _)| {
        json!({"name": name, "inputSchema": {"type": "object", "properties": properties}, "annotations": {"readOnlyHint": true}})
    }));
    let report = Proxy::new(&site.config("acme"), "").report("site review");
    for (name, _, level) in tools {
        let proposal = report["unclassified"].as_array().unwrap().iter().find(|one| one["tool"] == name).unwrap();
        assert_eq!(proposal["level"], level, "{name}");
    }
}

#[test]
fn review_offers_the_preset_of_a_plugin_that_has_appeared_and_names_its_tools() {
    let site = Site::start();
    let proxy = Proxy::new(&site.config("acme"), "");
    assert_eq!(proxy.report("site review")["presets"], json!([]));
    site.inside().tools.push(tool("fluent-crm-list-contacts"));
    let report = proxy.report("site review");
    assert_eq!(report["presets"], json!([{"preset": "builtin:fluentcrm", "sites": ["acme"]}]));
    assert_eq!(report["new"][0]["tool"], "fluent-crm-list-contacts");
    proxy.run("site review --yes");
    assert_eq!(proxy.started().code("fluent-crm-list-contacts"), "ok");
}
