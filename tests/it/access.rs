//! Who gets in, and what a request may be.

use crate::support::*;

const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
const OTHER: &str = "other-Jx4Tn8Qw2Ls6Vb9K";

#[test]
fn a_token_counts_in_four_headers_and_never_in_the_url() {
    let proxy = Proxy::before(&Site::start(), "");
    let status = |request| send(request).unwrap().status;
    for header in ["x-sitewarden-token", "x-api-key", "x-flowmattic-mcp-token"] {
        assert_eq!(status(proxy.post("/mcp", PING).header(header, TOKEN)), 200);
        assert_eq!(status(proxy.post("/mcp", PING).header(header, OTHER)), 401);
    }
    assert_eq!(status(proxy.post("/mcp/", PING).bearer_auth(TOKEN)), 200);
    assert_eq!(status(proxy.post(&format!("/mcp?access_token={TOKEN}&token={TOKEN}"), PING)), 401);
    assert_eq!(proxy.metric("sitewarden_auth_failures_total"), 4.0);
}

#[test]
fn a_site_out_of_reach_answers_like_one_that_does_not_exist() {
    let site = Site::start();
    let other = format!("[callers.other]\ntokens = [\"{OTHER}\"]\nsites = [\"*\", \"!tag:bank\"]\n");
    let proxy =
        Proxy::new(&(site.config("acme") + &site.config_with("vault", "tags = [\"Bank\"]", "") + &other), "").started();
    let [hidden, missing] =
        ["vault", "none"].map(|id| proxy.call_as(OTHER, &format!("/sites/{id}/mcp"), "read_post", json!({})));
    assert_eq!((hidden.status, hidden.text), (404, missing.text));
    assert!(!proxy.call_as(OTHER, "/mcp", "sitewarden_sites", json!({})).text.contains("vault"));
    assert_eq!(proxy.call_as(OTHER, "/mcp", "read_post", json!({"site": "vault"})).code(), "unknown_site");
    assert_eq!(proxy.status_for(OTHER, "acme"), 200);
}

#[test]
fn a_session_is_good_only_for_its_caller_and_endpoint() {
    let other = format!("[callers.other]\ntokens = [\"{OTHER}\"]\nsites = [\"*\"]\n");
    let proxy = Proxy::new(&(Site::start().config("acme") + &other), "").started();
    let hello =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    let opened = send(proxy.request(TOKEN, "/sites/acme/mcp", "initialize", hello)).unwrap();
    let status = |token, path| {
        send(proxy.post(path, PING).bearer_auth(token).header("mcp-session-id", opened.header("mcp-session-id")))
            .unwrap()
            .status
    };
    assert_eq!(
        [status(TOKEN, "/sites/acme/mcp"), status(OTHER, "/sites/acme/mcp"), status(TOKEN, "/mcp")],
        [200, 404, 404]
    );
}

#[test]
fn a_foreign_origin_or_host_is_turned_away() {
    let proxy = Proxy::before(&Site::start(), "");
    let status = |name, value| send(proxy.post("/mcp", PING).bearer_auth(TOKEN).header(name, value)).unwrap().status;
    assert_eq!(status("origin", "https://elsewhere.example"), 403);
    assert_eq!(status("host", "elsewhere.example"), 403);
    assert_eq!(status("origin", "http://localhost:6274"), 200);
}

#[test]
fn requests_that_could_be_read_two_ways_or_pass_a_limit_reach_no_site() {
    let site = Site::start();
    let proxy = Proxy::new(&(site.config("acme") + "[limits]\nrequest_bytes = 4096\n"), "").started();
    let call = |arguments: &str| {
        format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"read_post","arguments":{arguments}}}}}"#
        )
    };
    for (body, status) in [
        (call(r#"{"status":"draft","st\u0061tus":"trash"}"#), 400),
        (format!("[{}]", call("{}")), 400),
        (call(&format!(r#"{{"a":{}{}}}"#, "[".repeat(64), "]".repeat(64))), 400),
        (call("{"), 400),
        (call(&json!({"text": "x".repeat(4096)}).to_string()), 413),
    ] {
        assert_eq!(send(proxy.post("/sites/acme/mcp", &body).bearer_auth(TOKEN)).unwrap().status, status, "{body}");
    }
    assert!(site.ran().is_empty());
}

#[test]
fn a_new_token_works_until_it_is_revoked_and_only_its_digest_is_kept() {
    let proxy = Proxy::before(&Site::start(), "");
    let token = proxy.ok("token new helper --sites acme").trim().to_owned();
    assert!(!proxy.read("sitewarden.toml").contains(&token));
    eventually(|| proxy.status_for(&token, "acme") == 200);
    assert!(proxy.run("token new helpr").err.contains("did you mean `helper`"));

    proxy.write("policies/broken.toml", "max_level = 3");
    proxy.ok("token revoke helper");
    eventually(|| proxy.status_for(&token, "acme") == 401);
}

#[test]
fn an_expired_caller_is_refused() {
    let other = format!("[callers.other]\ntokens = [\"{OTHER}\"]\nsites = [\"*\"]\nexpires = 2020-01-01\n");
    assert_eq!(Proxy::new(&(Site::start().config("acme") + &other), "").started().status_for(OTHER, "acme"), 401);
}
