//! Definitions as plugins write them, and arguments as models send them.

use crate::support::*;

const OPEN: &str = "[tools.\"*\"]\nlevel = \"mutating_with_dry_run\"\n";

fn serving(tools: Value, policy: &str) -> (Site, Proxy) {
    let site = Site::start();
    site.inside().tools = tools.as_array().unwrap().clone();
    let proxy = Proxy::before(&site, policy);
    (site, proxy)
}

fn with_schema(schema: Value, policy: &str) -> (Site, Proxy) {
    serving(json!([{"name": "write_post", "inputSchema": schema}]), policy)
}

/// On the site's endpoint, and on the fleet's.
fn listed(proxy: &Proxy) -> [Value; 2] {
    ["/sites/acme/mcp", "/mcp"].map(|path| proxy.tools(path)["write_post"]["inputSchema"].clone())
}

#[test]
fn every_form_of_a_root_choice_is_listed_and_narrowed() {
    let form = |kind: &str, own: &str| json!({"properties": {"kind": {"const": kind}, own: {"type": "string"}}, "required": ["kind", own]});
    let forms = [form("plain", "weight"), form("linked", "url"), form("secret", "key")];
    let (_site, proxy) = with_schema(
        json!({"$ref": "#/$defs/all", "$defs": {"all": {"allOf": [{"properties": {"name": {"type": "string"}}}, {"oneOf": forms}]}}}),
        "[tools.write_post]\nargs.kind.none_of = [\"secret\"]\n",
    );
    for schema in listed(&proxy) {
        assert_eq!(schema["properties"]["kind"]["enum"], json!(["plain", "linked"]), "{schema}");
        assert!(["name", "weight", "url"].iter().all(|name| schema["properties"][name]["type"] == "string"));
        assert_eq!(schema["required"].as_array().unwrap().last().unwrap(), "kind");
        assert!(schema["description"].as_str().unwrap().contains(r#"kind = "linked"; needs url"#));
    }
}

#[test]
fn a_reference_outlives_what_it_led_to() {
    let schema = json!({"type": "object", "properties": {
        "from": {"type": "string", "enum": ["a", "b"]}, "to": {"$ref": "#/properties/from"}, "next": {"$ref": "#"}}});
    for policy in [
        "[tools.write_post]\nargs.from.forbidden = true\n",
        "compact = true\n[tools.write_post]\nargs.from.one_of = [\"a\"]\n",
    ] {
        let (_site, proxy) = with_schema(schema.clone(), policy);
        for schema in listed(&proxy) {
            let fits = jsonschema::draft202012::new(&schema).unwrap();
            assert!(fits.is_valid(&json!({"site": "acme", "to": "b", "next": {"to": "a"}})), "{schema}");
            assert!(!fits.is_valid(&json!({"site": "acme", "to": "c"})), "{schema}");
        }
    }
}

#[test]
fn unfit_names_are_respelt_and_both_spellings_work_everywhere() {
    let long = "x".repeat(70);
    let names = [
        "crm.read",
        "a.b",
        "a_b",
        "a b",
        "größe/neu",
        "sitewarden.read",
        &long,
        &format!("{long}y"),
        "crm.wipe",
        "crm.drop",
    ];
    let (site, proxy) = serving(names.map(tool).into(), &format!("deny = [\"crm.wipe\", \"crm_drop\"]\n{OPEN}"));
    let listed: Vec<_> = proxy
        .tools("/sites/acme/mcp")
        .into_iter()
        .map(|(name, _)| name)
        .filter(|name| !name.starts_with("sitewarden_"))
        .collect();
    let fits = regex::Regex::new("^[A-Za-z0-9_-]{1,64}$").unwrap();
    assert!(listed.iter().all(|name| fits.is_match(name) && proxy.tools("/mcp").contains_key(name)), "{listed:?}");
    assert!(["crm_read", "a_b", "grosse-neu"].iter().all(|name| listed.contains(&(*name).into())), "{listed:?}");
    for (name, own) in listed.iter().zip(names) {
        for spelling in [name, own] {
            assert_eq!(proxy.code(spelling), "ok");
            assert_eq!(proxy.call_as(TOKEN, "/mcp", spelling, json!({"site": "acme"})).code(), "ok");
        }
        assert!(site.inside().ran.drain(..).all(|(params, _)| params["name"] == own), "{name}");
    }
    assert_eq!(["crm_wipe", "crm.drop"].map(|name| proxy.code(name)), ["tool_off"; 2]);
}

#[test]
fn no_reply_breaks_the_listed_output_schema() {
    let output = json!({"type": "object", "required": ["id"], "additionalProperties": false,
        "properties": {"id": {"type": "integer", "description": "Its id."}, "date": {"type": "date-time"}}});
    let (site, proxy) = serving(json!([{"name": "write_post", "inputSchema": {}, "outputSchema": output}]), "");
    let schema = proxy.tools("/sites/acme/mcp")["write_post"]["outputSchema"].clone();
    assert_eq!(schema["properties"]["id"]["description"], "Its id.");
    let text = |text: &str| json!({"content": [{"type": "text", "text": text}]});
    for (result, data) in [
        (
            json!({"structuredContent": {"id": "7", "date": null, "more": 1}}),
            json!({"id": "7", "date": null, "more": 1}),
        ),
        (json!({"structuredContent": []}), json!({})),
        (json!({"structuredContent": [1]}), json!({"result": [1]})),
        (text(r#"{"id": 7, "_site": "bank"}"#), json!({"id": 7})),
        (text("Saved."), json!({"result": "Saved."})),
    ] {
        site.result_once(result);
        let mut got = proxy.call("write_post", json!({})).result()["structuredContent"].take();
        assert!(jsonschema::is_valid(&schema, &got), "{got}");
        assert_eq!((got.as_object_mut().unwrap().remove("_site"), got), (Some("acme".into()), data));
    }
}

#[test]
fn a_tool_that_runs_only_as_a_task_is_left_out() {
    let with =
        |name: &str, support: &str| json!({"name": name, "inputSchema": {}, "execution": {"taskSupport": support}});
    let (_site, proxy) = serving(json!([with("read_now", "optional"), with("read_later", "required")]), "");
    let tools = proxy.tools("/sites/acme/mcp");
    assert!(tools.contains_key("read_now") && !tools.contains_key("read_later"));
    assert!(proxy.ok("doctor acme").contains("runs only as a task"));
}

#[test]
fn null_is_left_out_and_text_is_converted_only_where_the_schema_says_so() {
    let (site, proxy) = with_schema(
        json!({"type": "object", "required": ["value"], "properties": {
            "value": {}, "page": {"type": "integer"}, "price": {"type": "number"}, "title": {"type": "string"},
            "parent": {"type": ["integer", "null"]}, "either": {"anyOf": [{"type": "integer"}, {"type": "string"}]},
            "meta": {"type": "object"}, "ids": {"type": "array", "items": {"type": "integer"}},
            "rows": {"type": "array", "items": {"$ref": "#/$defs/row"}}},
            "$defs": {"row": {"type": "object", "properties": {"on": {"type": "boolean"}, "note": {"type": "string"}}}}}),
        "",
    );
    let same = |arguments: Value| (arguments.clone(), arguments);
    for (given, sent) in [
        (json!({"page": null, "title": null, "unknown": null}), json!({})),
        same(json!({"value": null, "parent": null, "meta": {"key": null}})),
        (
            json!({"page": "20", "price": "-1.5", "parent": "3", "ids": "[1, \"2\"]"}),
            json!({"page": 20, "price": -1.5, "parent": 3, "ids": [1, 2]}),
        ),
        (
            json!({"rows": [{"on": true}, "{\"on\":\"false\",\"note\":null}"]}),
            json!({"rows": [{"on": true}, {"on": false}]}),
        ),
        same(json!({"title": "20", "either": "20", "value": "true", "page": "2.5", "price": "1 ", "parent": "007"})),
        same(json!({"meta": "{\"a\":1,\"a\":2}", "ids": "{}", "rows": [{"on": "1"}]})),
        same(json!({"ids": format!("{}{}", "[".repeat(63), "]".repeat(63))})),
    ] {
        assert_eq!(proxy.call("write_post", given).code(), "ok");
        assert_eq!(site.ran().pop().unwrap(), sent);
    }
}

#[test]
fn converted_text_is_judged_like_any_other_value() {
    let site = Site::start();
    let proxy =
        Proxy::before(&site, "[tools.write_many]\nmax_per_call = 2\n[tools.write_post]\nargs.status.required = true\n");
    let dispatched = |parameters: Value| {
        proxy
            .call("mcp-adapter-execute-ability", json!({"ability_name": "write_many", "parameters": parameters}))
            .code()
    };
    assert_eq!(proxy.call("write_many", json!({"ids": "[1,2,3]"})).code(), "cap_reached");
    assert_eq!(dispatched(r#"{"ids": [1, 2, 3]}"#.into()), "cap_reached");
    assert_eq!(proxy.call("write_post", json!({"status": null})).code(), "invalid_argument");
    assert_eq!(dispatched(r#"{"ids": "[1]", "filter": null, "dry_run": "true"}"#.into()), "ok");
    assert_eq!(site.ran(), [json!({"ability_name": "write_many", "parameters": {"ids": [1], "dry_run": true}})]);
}

#[test]
fn our_own_tools_take_null_and_empty_text_for_nothing() {
    let site = Site::start();
    let proxy = Proxy::before(&site, "");
    for nothing in [json!(null), json!("")] {
        for (tool, arguments) in [
            ("sitewarden_sites", json!({"search": nothing, "tool": nothing})),
            ("sitewarden_context", json!({"site": "acme", "tool": nothing})),
            ("sitewarden_tools", json!({"search": "read post", "site": nothing, "part": nothing})),
            ("sitewarden_read", json!({"site": "acme", "tool": "read_post", "arguments": nothing, "select": nothing})),
            ("sitewarden_write", json!({"site": "acme", "tool": "write_post", "arguments": nothing})),
        ] {
            let answer = proxy.call_as(TOKEN, "/mcp", tool, arguments);
            assert!(
                answer.code() == "ok"
                    && answer.text.contains(if tool == "sitewarden_tools" { "read_post" } else { "acme" }),
                "{answer:?}"
            );
        }
    }
}
