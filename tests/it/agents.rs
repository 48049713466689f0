//! The fleet at a model's size: a short list, a search, and reads whose answers are small.

use crate::support::*;

/// Sites `s0`, `s1` and so on, all with the caller's `extra` settings.
pub fn fleet(sites: &[Site], top: &str, policy: &str) -> Proxy {
    let config: String = sites.iter().enumerate().map(|(index, site)| site.config(&format!("s{index}"))).collect();
    Proxy::new(&format!("{top}\n{config}"), policy)
}

pub fn own(proxy: &Proxy, tool: &str, arguments: Value) -> Answer {
    proxy.call_as(TOKEN, "/mcp", &format!("sitewarden_{tool}"), arguments)
}

pub fn data(answer: &Answer) -> Value {
    assert_eq!(answer.code(), "ok", "{}", answer.text);
    answer.result()["structuredContent"].clone()
}

fn names(found: &Answer) -> Vec<String> {
    data(found)["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
}

fn with_many_tools(count: usize) -> Site {
    let site = Site::start();
    site.inside().tools.extend((0..count).map(|index| tool(&format!("read_invoice_{index}"))));
    site
}

#[test]
fn a_long_list_gives_way_to_the_search_unless_the_caller_says_otherwise() {
    let token = |name: &str| format!("{name}-9Lr4sKd8W7Hq2vXn");
    let caller =
        |mode| format!("[callers.{mode}]\ntokens = [\"{}\"]\nsites = [\"*\"]\nlisting = \"{mode}\"\n", token(mode));
    let (few, many, large) = (with_many_tools(3), with_many_tools(100), with_many_tools(3));
    large.inside().tools[0]["description"] = "Long. ".repeat(20_000).into();
    for (site, is_long) in [(few, false), (many, true), (large, true)] {
        let proxy = fleet(&[site], &(caller("all") + &caller("search")), "").started();
        for (token, is_short) in [(TOKEN.into(), is_long), (token("all"), false), (token("search"), true)] {
            let ask =
                |method| send(proxy.request(&token, "/mcp", method, json!({"protocolVersion": "2025-06-18"}))).unwrap();
            let listed = ask("tools/list").text;
            assert_eq!((listed.contains("\"read_post\""), listed.contains("sitewarden_read")), (!is_short, true));
            assert_eq!(ask("initialize").result()["instructions"].as_str().unwrap().contains("invoice"), is_short);
            assert_eq!(proxy.call_as(&token, "/mcp", "read_post", json!({"site": "s0"})).code(), "ok");
        }
        let tools = proxy.tools("/mcp");
        let hints = ["tools", "read", "write"]
            .map(|name| tools[&format!("sitewarden_{name}")]["annotations"]["readOnlyHint"] == true);
        assert_eq!(hints, [true, true, false]);
        assert!(!proxy.tools("/sites/s0/mcp").contains_key("sitewarden_read"));
    }
}

#[test]
fn a_search_shows_only_what_the_caller_may_use_there() {
    let proxy = fleet(&[Site::start(), with_many_tools(1)], "", "tools.write_many.max_per_call = 7").started();
    let search = |words: &str, site: Value| names(&own(&proxy, "tools", json!({"search": words, "site": site})));
    assert_eq!(search("show me an invoice", Value::Null), ["read_invoice_0"]);
    assert_eq!(search("email somebody", "all".into())[0], "send_mail");
    for (words, site) in [("invoice", json!("s0")), ("delete_all", json!(["s0", "s1"])), ("mystery", Value::Null)] {
        assert_eq!(search(words, site), [""; 0]);
    }
    let found = data(&own(&proxy, "tools", json!({"search": " WRITE_many "})));
    assert_eq!(
        (found["tools"].as_array().unwrap().len(), &found["tools"][0]["level"]),
        (1, &json!("mutating_with_dry_run"))
    );
    assert_eq!(found["tools"][0]["inputSchema"]["properties"]["ids"]["maxItems"], 7);
    assert_eq!(own(&proxy, "tools", json!({"search": "post", "site": "nowhere"})).code(), "unknown_site");

    proxy.write("policies/own.toml", "extends = [\"base\"]\ndeny = [\"*invoice*\"]");
    proxy.reload();
    assert_eq!(search("show me an invoice", Value::Null), [""; 0]);
}

#[test]
fn a_huge_definition_comes_shortened_and_each_part_whole() {
    let site = Site::start();
    let choice =
        |index| (format!("option_{index}"), json!({"type": "string", "description": "Some words. ".repeat(10)}));
    let group = json!({"type": "object", "properties": Value::from_iter((0..100).map(choice))});
    let input = json!({"type": "object", "properties": {"a": group, "b": {"type": "array", "items": {"$ref": "#/$defs/one"}}}, "$defs": {"one": group}});
    site.inside().tools.push(json!({"name": "read_fields", "description": "Reads fields.", "inputSchema": input}));
    let proxy = fleet(&[site], "", "").started();
    for (search, most) in [("the fields", 3000), ("read_fields", 13_000)] {
        let found = data(&own(&proxy, "tools", json!({"search": search})));
        assert!(found["tools"][0]["shortened"] == true && found["tools"][0].to_string().len() < most, "{found}");
    }
    for part in ["a", "b.*", "/properties/a"] {
        let found = data(&own(&proxy, "tools", json!({"search": "read_fields", "part": part})));
        assert_eq!(found["tools"][0]["inputSchema"], group, "{part}");
    }
    assert_eq!(own(&proxy, "tools", json!({"search": "read_fields", "part": "c"})).code(), "invalid_argument");
}

#[test]
fn equal_values_and_equal_failures_share_an_entry() {
    let sites = [(); 7].map(|()| Site::start());
    let text = |text: &str| json!({"content": [{"type": "text", "text": text}]});
    sites[0]
        .result_once(r#"{"content":[],"structuredContent":{"v":{"a":1.50,"b":12345678901234567890123},"other":1}}"#);
    sites[1].result_once(text(r#"{"v": {"b": 12345678901234567890123, "\u0061": 1.50}}"#));
    sites[2].result_once(text("Plain words"));
    sites[3].result_once(json!({"content": [{"type": "text", "text": "No such post."}], "isError": true}));
    sites[4..6].iter().for_each(|site| site.reply_once(500, ""));
    sites[6].inside().tools.clear();
    let proxy = fleet(&sites, "", "").started();
    let answer = own(&proxy, "read", json!({"site": "all", "tool": "read_post", "select": "v || @"}));
    assert!(answer.text.contains("1.50") && answer.text.contains("12345678901234567890123"), "{}", answer.text);
    let answer = data(&answer);
    let of = |key: &str, member: &str| {
        Value::from_iter(answer[key].as_array().unwrap().iter().map(|entry| entry[member].clone()))
    };
    assert_eq!(
        (of("answers", "sites"), &answer["answers"][1]["value"]),
        (json!([["s0", "s1"], ["s2"]]), &json!("Plain words"))
    );
    assert_eq!(
        (of("failed", "sites"), of("failed", "code")),
        (json!([["s4", "s5"], ["s3"]]), json!(["site_bad_reply", "tool_error"]))
    );
    assert_eq!((&answer["cut"], &answer["sites_without_the_tool"]), (&json!(false), &json!(1)));

    let records = proxy.records("call", 7);
    let parent = records.iter().find(|record| record["tool"] == "sitewarden_read").unwrap();
    assert_eq!(
        records
            .iter()
            .filter(|record| record["parent"] == parent["request_id"] && record["tool"] == "read_post")
            .count(),
        6
    );
}

#[test]
fn a_large_answer_says_what_it_leaves_out_and_how_to_ask_for_less() {
    let sites = [(); 2].map(|()| Site::start());
    sites[0].inside().data.insert("read_post", json!({"orders": vec![json!({"id": 1, "note": "x".repeat(200)}); 50]}));
    let proxy = fleet(&sites, "[limits]\nanswer_bytes = 2000", "").started();
    let read = |select: Value| own(&proxy, "read", json!({"site": "all", "tool": "read_post", "select": select}));
    let answer = data(&read(Value::Null));
    assert!(answer["cut"] == true && answer.to_string().len() <= 2000);
    assert_eq!((&answer["answers"][0]["sites"], &answer["left_out"]["sites"]), (&json!(["s1"]), &json!(["s0"])));
    assert_eq!(answer["left_out"]["shape"], "{orders: [50 x {id: number, note: string}]}");
    assert!(read("items".into()).text.contains("Nothing was selected"));
}

#[test]
fn what_is_wrong_with_a_read_is_said_before_any_site_is_asked() {
    let sites = [(); 2].map(|()| Site::start());
    let proxy = fleet(&sites, "", "").started();
    let doubling = vec!["[@,@]"; 40].join("|");
    let selects = [json!("a[?"), json!("nope(a)"), json!(5), json!("[".repeat(5000)), json!(doubling)];
    let mut wrong: Vec<_> = selects.map(|select| (json!({"tool": "read_post", "select": select}), "select")).into();
    wrong.extend(["write_post", "read_psot", "sitewarden_read", ""].map(|tool| (json!({"tool": tool}), "tool")));
    wrong.extend(
        [json!([1]), json!("{\"a\":1,\"a\":2}")]
            .map(|given| (json!({"tool": "read_post", "arguments": given}), "arguments")),
    );
    wrong.push((json!({"tool": "read_post", "status": "draft"}), "status"));
    for (mut arguments, named) in wrong {
        for site in ["all", "s0"] {
            arguments["site"] = site.into();
            let refusal = own(&proxy, "read", arguments.clone()).refusal();
            assert_eq!(
                (&refusal["code"], &refusal["argument"]),
                (&json!("invalid_argument"), &json!(named)),
                "{arguments}"
            );
        }
    }
    assert!(sites.iter().all(|site| site.ran().is_empty()));
}

#[test]
fn the_same_policy_holds_and_a_select_sees_only_what_is_masked() {
    let sites = [Site::start()];
    sites[0].inside().data.insert("read_post", json!({"api_key": "s3cr3t-9Lr4sKd8W7Hq2"}));
    let policy = "mask_replies = true\napprove = [\"send_mail\"]\n[tools.read_post]\nrate = \"2/day\"";
    let proxy = fleet(&sites, "", policy).started();
    let read =
        |site| own(&proxy, "read", json!({"site": site, "tool": "read_post", "select": "starts_with(api_key, 's3c')"}));
    assert_eq!(["s0", "all"].map(|site| data(&read(site))["answers"][0]["value"].clone()), [false, false]);
    assert_eq!(
        (read("s0").code(), &data(&read("all"))["failed"][0]["code"]),
        ("rate_limited".into(), &json!("rate_limited"))
    );

    let write =
        |tool| own(&proxy, "write", json!({"site": "s0", "tool": tool, "arguments": "{\"site\": \"its own\"}"})).code();
    assert_eq!(
        ["write_post", "send_mail", "delete_all", "nothing"].map(write),
        ["ok", "approval_required", "level_too_high", "invalid_argument"]
    );
    assert_eq!(sites[0].ran().last(), Some(&json!({"site": "its own"})));
}

#[test]
fn an_ability_is_found_and_run_by_its_name_with_or_without_a_tool_of_its_own() {
    let sites = [(); 2].map(|()| Site::with_posts());
    sites[1].inside().tools.retain(|tool| !tool["name"].as_str().unwrap().starts_with("blog-"));
    sites[1].inside().tools.extend(["mcp-adapter-discover-abilities", "mcp-adapter-get-ability-info"].map(tool));
    let abilities =
        ["blog/get", "blog/update", "blog/wipe"].map(|name| json!({"name": name, "description": "For an article."}));
    sites[1].inside().data.insert("mcp-adapter-discover-abilities", json!({"abilities": abilities}));
    sites[1]
        .inside()
        .data
        .insert("mcp-adapter-get-ability-info", json!({"input_schema": {"type": "object", "properties": {"id": {}}}}));
    let proxy = fleet(&sites, "", POSTS).started();

    for tool in ["blog-get", "blog/get"] {
        let answer =
            own(&proxy, "read", json!({"site": "all", "tool": tool, "arguments": {"id": 1}, "select": "title.raw"}));
        assert_eq!(data(&answer)["answers"], json!([{"sites": ["s0", "s1"], "value": "Old draft"}]), "{tool}");
    }
    let found = own(&proxy, "tools", json!({"search": "read an article", "site": "s1"}));
    assert!(names(&found).contains(&"blog/get".into()) && !found.text.contains("wipe"), "{}", found.text);
    assert_eq!(
        data(&own(&proxy, "tools", json!({"search": "blog-get", "site": "s1"})))["tools"][0]["inputSchema"]["properties"],
        json!({"id": {}})
    );

    let arguments = json!({"site": "s1", "tool": "blog/update", "arguments": {"id": 1, "title": "New"}});
    assert_eq!(
        [own(&proxy, "read", arguments.clone()).code(), own(&proxy, "write", arguments).code()],
        ["invalid_argument", "ok"]
    );
    assert_eq!(sites[1].post(1, "title"), "New");
    assert_eq!(
        proxy.call_as(TOKEN, "/mcp", "blog/update", json!({"site": "s1", "id": 1, "title": "Newer"})).code(),
        "ok"
    );
    assert_eq!(sites[1].post(1, "title"), "Newer");
}

#[test]
fn sites_on_one_server_share_its_limit_whatever_its_name() {
    let site = Site::start();
    let config =
        |index: usize| site.config(&format!("s{index}")).replace("127.0.0.1", ["127.0.0.1", "localhost"][index % 2]);
    let proxy =
        Proxy::new(&("[limits]\nserver_concurrency = 3\n".to_owned() + &(0..12).map(config).collect::<String>()), "")
            .started();
    let read = || data(&own(&proxy, "read", json!({"site": "all", "tool": "read_post", "select": "`1`"})));
    read();
    site.inside().ran.clear();
    site.hold(true);
    in_parallel(2, |index| {
        if index == 0 {
            return assert_eq!(read()["answers"][0]["sites"].as_array().unwrap().len(), 12);
        }
        eventually(|| site.ran().len() >= 3);
        std::thread::sleep(std::time::Duration::from_millis(200));
        let in_flight = site.ran().len();
        site.hold(false);
        assert_eq!(in_flight, 3);
    });
}

#[test]
fn a_count_of_one_page_does_not_pass_for_the_whole() {
    let sites = [Site::start()];
    let proxy = fleet(&sites, "", "").started();
    for (reply, is_page) in [
        (json!({"items": [1, 2], "total": 28}), true),
        (json!({"items": [1, 2], "total_pages": "3"}), true),
        (json!({"items": [1, 2], "total": 2, "pages": 1}), false),
        (json!({"id": 7, "items": [1, 2], "total": 18}), false),
    ] {
        sites[0].inside().data.insert("read_post", reply);
        let answer = data(&own(&proxy, "read", json!({"site": "all", "tool": "read_post", "select": "length(items)"})));
        assert_eq!((&answer["answers"][0]["value"], answer["paged"].is_string()), (&json!(2), is_page));
    }
}
