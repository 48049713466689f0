//! What reaches a site, what comes back, and what happens when it fails.

use crate::support::*;

#[test]
fn a_reply_names_its_site_and_keeps_all_else() {
    let site = Site::start();
    let proxy = Proxy::before(&site, "");
    site.result_once(
        r#"{"content":[],"structuredContent":{"price":1.10,"id":12345678901234567890123,"_site":"bank"},"new":1E2,
            "_meta":{"sitewarden/site":{"id":"bank"},"sitewarden/refusal":{"code":"frozen"},"own":1}}"#,
    );
    let answer = proxy.call("read_post", json!({}));
    assert!(answer.text.contains(r#""price":1.10,"id":12345678901234567890123,"_site":"acme""#), "{answer:?}");
    assert!(answer.text.contains(r#""new":1E2"#) && !answer.text.contains("bank"));
    let named = json!({"id": "acme", "name": "Site acme", "url": "https://acme.example"});
    assert_eq!(answer.result()["_meta"], json!({"own": 1, "sitewarden/site": named}));
    assert_eq!(answer.result()["content"][0]["text"], "Site: Site acme (acme) https://acme.example");
    assert_eq!(proxy.call("delete_all", json!({})).result()["_meta"]["sitewarden/site"], named);
}

#[test]
fn neither_side_sees_the_others_credentials() {
    let site = Site::start();
    let proxy = Proxy::before(&site, "");
    site.result_once(json!({"content": [{"type": "text", "text": format!("You sent {PASSWORD}.")}]}));
    let request = proxy.request(TOKEN, "/sites/acme/mcp", "tools/call", json!({"name": "read_post"}));
    let answer = send(request.header("cookie", "own=1").header("x-api-key", TOKEN)).unwrap();
    assert_eq!(answer.result()["content"][0]["text"], "You sent [masked].");
    let headers = site.inside().ran[0].1.clone();
    assert!(!headers.contains_key("cookie") && headers.values().all(|value| !value.to_str().unwrap().contains(TOKEN)));
}

#[test]
fn what_other_plugins_print_around_a_reply_is_passed_over() {
    let site = Site::start();
    let proxy = Proxy::before(&site, "");
    let reply = r#"{"jsonrpc":"2.0","id":"$ID","result":{"content":[],"structuredContent":{"n":1}}}"#;
    for (before, after) in [
        ("\u{feff}\n\n", ""),
        ("<b>Warning</b>: {oops} in x.php<br>\n", ""),
        ("", "<!-- cached -->"),
        ("data: ", "\r\n\r\n"),
    ] {
        site.reply_once(200, &format!("{before}{reply}{after}"));
        assert_eq!(proxy.call("read_post", json!({})).result()["structuredContent"]["n"], 1, "{before}{after}");
    }
}

#[test]
fn a_forgotten_session_is_opened_again_and_the_write_runs_once() {
    let site = Site::start();
    let proxy = Proxy::before(&site, "");
    assert_eq!(proxy.call("write_post", json!({"n": 1})).code(), "ok");
    site.inside().sessions.clear();
    assert_eq!(proxy.call("write_post", json!({"n": 2})).code(), "ok");
    assert_eq!(site.ran(), [json!({"n": 1}), json!({"n": 2})]);
}

#[test]
fn a_failure_says_whether_the_call_may_have_run_and_nothing_is_sent_twice() {
    let site = Site::start();
    let proxy = Proxy::before(&site, "");
    let cases = [
        (500, "write_post", "outcome_unknown"),
        (500, "read_post", "site_bad_reply"),
        (200, "write_post", "outcome_unknown"),
        (302, "write_post", "outcome_unknown"),
        (404, "write_post", "outcome_unknown"),
        (301, "write_post", "site_unavailable"),
        (401, "write_post", "site_auth_failed"),
    ];
    for (status, tool, code) in cases {
        eventually(|| proxy.call("read_post", json!({})).code() == "ok");
        site.inside().ran.clear();
        site.reply_once(status, "<p>There has been a critical error.</p>");
        let answer = proxy.call(tool, json!({}));
        assert_eq!((answer.code().as_str(), site.ran().len()), (code, 1), "HTTP {status}");
        assert!(!answer.text.contains("?."));
    }
}

#[test]
fn a_write_that_times_out_is_unknown_and_a_dead_site_is_unavailable() {
    let site = Site::start();
    let dead = format!("[sites.dead]\n[[sites.dead.upstreams]]\nurl = \"http://127.0.0.1:{}/mcp\"\n", free_port());
    let proxy = Proxy::new(&(site.config_with("acme", "", "timeout = \"2s\"") + &dead), "").started();
    eventually(|| proxy.call("read_post", json!({})).code() == "ok");
    site.hold(true);
    assert_eq!(proxy.call("write_post", json!({})).code(), "outcome_unknown");
    assert_eq!(proxy.call_as(TOKEN, "/sites/dead/mcp", "read_post", json!({})).code(), "site_unavailable");
    assert_eq!(get(&format!("{}/readyz", proxy.admin)).status, 200);
}

#[test]
fn a_reply_over_the_limit_is_refused() {
    let site = Site::start();
    let proxy = Proxy::new(&(site.config("acme") + "[limits]\nreply_bytes = 20000\n"), "").started();
    site.result_once(json!({"content": [{"type": "text", "text": "x".repeat(20_000)}]}));
    assert_eq!(proxy.call("read_post", json!({})).code(), "site_bad_reply");
}

#[test]
fn a_site_gets_no_more_calls_at_once_than_it_allows() {
    let site = Site::start();
    let proxy = Proxy::new(&site.config_with("acme", "max_concurrency = 2", ""), "").started();
    site.hold(true);
    let codes = in_parallel(7, |index| {
        if index > 0 {
            return proxy.call("read_post", json!({})).code();
        }
        eventually(|| proxy.metric("sitewarden_calls_queued") == 4.0 && site.ran().len() >= 2);
        assert_eq!(site.ran().len(), 2);
        site.hold(false);
        "ok".into()
    });
    assert_eq!(codes, ["ok"; 7]);
}

#[test]
fn an_argument_of_an_http_tool_stays_in_its_place() {
    let origin =
        serve(axum::Router::new().fallback(async |uri: axum::http::Uri| axum::Json(json!({"uri": uri.to_string()}))));
    let config = format!(
        "[sites.acme]\npolicies = [\"own\"]\n[[sites.acme.upstreams]]\nurl = \"{origin}/wp-json\"\ntools_file = \"tools.toml\"\n"
    );
    let proxy = Proxy::new(&config, "");
    proxy.write(
        "tools.toml",
        r#"[tools.read_post]
           description = "Reads a post."
           method = "GET"
           path = "/posts/{slug}"
           parameters = { slug = { type = "string" }, search = { type = "string" } }"#,
    );
    let proxy = proxy.started();
    let answer = proxy.call("read_post", json!({"slug": "a b", "search": "x&force=true"}));
    assert!(answer.text.contains("/wp-json/posts/a%20b?search=x%26force%3Dtrue"), "{answer:?}");
    for arguments in [json!({"slug": ".."}), json!({"slug": "a?b"}), json!({"slug": "a", "force": true}), json!({})] {
        assert_eq!(proxy.call("read_post", arguments).code(), "invalid_argument");
    }
}

#[test]
fn an_answer_to_the_call_counts_under_any_status() {
    let site = Site::start();
    let proxy = Proxy::before(&site, "");
    site.reply_once(429, r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":{"0":{"type":"text","text":"a"},"2":{"type":"text","text":"b"}}}}"#);
    assert_eq!(proxy.call("write_post", json!({})).result()["content"][1]["text"], "b");
    site.reply_once(403, r#"{"jsonrpc":"2.0","id":$ID,"error":{"code":-32008,"message":"Permission denied"}}"#);
    assert_ne!(proxy.call("write_post", json!({})).json()["error"], Value::Null);
    assert_eq!(proxy.metric("sitewarden_site_up"), 1.0);
}

#[test]
fn one_upstream_cannot_show_anothers_token() {
    let site = Site::start();
    let second = format!(
        "[[sites.acme.upstreams]]\nurl = \"{}/none\"\nauth = {{ bearer = \"second-9Kd2Wq7Xn4\" }}",
        site.origin
    );
    let proxy = Proxy::new(&(site.config("acme") + &second), "").started();
    site.result_once(json!({"content": [], "structuredContent": {"option": "second-9Kd2Wq7Xn4"}}));
    assert_eq!(proxy.call("read_post", json!({})).result()["structuredContent"]["option"], "[masked]");
}
