//! The corners of MCP that the SDK does not reach.

use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use futures_util::StreamExt;

use crate::support::*;

fn stateless(proxy: &Proxy, method: &str, mut params: Value) -> reqwest::RequestBuilder {
    params["_meta"] = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    proxy
        .request(TOKEN, "/sites/acme/mcp", method, params)
        .header("mcp-protocol-version", "2026-07-28")
        .header("mcp-method", method)
}

/// Reads a stream until it has said this, and returns all that it has said.
fn read_until(stream: &mut reqwest::Response, wanted: &str) -> String {
    let mut text = String::new();
    eventually(|| {
        text += str::from_utf8(&RUNTIME.block_on(stream.chunk()).unwrap().unwrap()).unwrap();
        text.contains(wanted)
    });
    text
}

#[test]
fn each_old_revision_is_agreed_to() {
    let proxy = Proxy::before(&Site::start(), "guidelines = \"Tag what you edit.\"");
    for (asked, agreed) in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"]
        .map(|one| (one, one))
        .into_iter()
        .chain([("2019-01-01", "2025-11-25")])
    {
        let hello =
            json!({"protocolVersion": asked, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        let result = send(proxy.request(TOKEN, "/sites/acme/mcp", "initialize", hello)).unwrap().result();
        assert_eq!(result["protocolVersion"], agreed);
        assert!(result["instructions"].as_str().unwrap().contains("Tag what you edit."));
    }
}

#[test]
fn a_header_that_disagrees_with_the_body_or_a_forged_state_reaches_no_site() {
    let site = Site::start();
    let proxy = Proxy::before(&site, "");
    let call = |params, name| send(stateless(&proxy, "tools/call", params).header("mcp-name", name)).unwrap();
    assert_eq!(call(json!({"name": "write_post"}), "read_post").status, 400);
    assert_eq!(call(json!({"name": "write_post", "requestState": "made up"}), "write_post").code(), "-32602");
    assert!(site.ran().is_empty());
    assert_eq!(call(json!({"name": "write_post"}), "write_post").result()["resultType"], "complete");
}

#[test]
fn progress_comes_with_the_clients_own_token() {
    let site = Site::start();
    let proxy = Proxy::before(&site, "");
    let progress = r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":$ID,"progress":1}}"#;
    site.reply_once(
        200,
        &format!("data: {progress}\n\ndata: {}\n\n", r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[]}}"#),
    );
    let params = json!({"name": "read_post", "_meta": {"progressToken": "mine"}});
    let answer = send(proxy.request(TOKEN, "/sites/acme/mcp", "tools/call", params)).unwrap();
    assert_eq!(answer.messages()[0]["params"], json!({"progressToken": "mine", "progress": 1}));
    assert_eq!(answer.result()["_meta"]["sitewarden/site"]["id"], "acme");
}

#[test]
fn the_old_sse_transport_answers_on_its_stream() {
    let proxy = Proxy::before(&Site::start(), "");
    let open = client()
        .get(format!("{}/sites/acme/mcp/sse", proxy.url))
        .bearer_auth(TOKEN)
        .header("accept", "text/event-stream");
    let mut stream = RUNTIME.block_on(async { open.send().await }).unwrap();
    let endpoint = between(&read_until(&mut stream, "\n\n"), "data: ", "\n").trim_start_matches(&proxy.url).to_owned();
    assert_eq!(proxy.call_as(TOKEN, &endpoint, "read_post", json!({})).status, 202);
    assert!(read_until(&mut stream, "sitewarden/site").contains(r#""id":1"#));
}

#[test]
fn a_listener_hears_of_a_policy_change_and_loses_its_stream_with_its_token() {
    let proxy = Proxy::before(&Site::start(), "");
    proxy.tools("/sites/acme/mcp");
    let listen = stateless(&proxy, "subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    let mut stream = RUNTIME.block_on(async { listen.send().await }).unwrap();
    read_until(&mut stream, "acknowledged");
    proxy.write("policies/own.toml", "extends = [\"base\"]\ndeny = [\"write_post\"]");
    read_until(&mut stream, "notifications/tools/list_changed");
    proxy.ok("token revoke agent");
    eventually(|| !matches!(RUNTIME.block_on(stream.chunk()), Ok(Some(_))));
}

#[test]
fn a_change_that_a_site_announces_in_one_callers_session_is_seen() {
    // Only the second session, which is the caller's, is told.
    let sessions = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let (added, is_added) = tokio::sync::watch::channel(false);
    let stream = async move |headers: axum::http::HeaderMap| {
        let mut is_added = is_added.clone();
        let notice = async move {
            is_added.wait_for(|is_added| *is_added && headers["mcp-session-id"] == "1").await.unwrap();
            Event::default().json_data(json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}))
        };
        Sse::new(futures_util::stream::once(notice).chain(futures_util::stream::pending()))
    };
    let answer = async move |axum::Json(message): axum::Json<Value>| {
        let (mut session, name) = (0, if *added.borrow() { "read_new" } else { "read_post" });
        let result = match message["method"].as_str().unwrap() {
            "initialize" => {
                session = sessions.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
                json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {"listChanged": true}}})
            }
            "tools/list" => json!({"tools": [{"name": name, "inputSchema": {"type": "object"}}]}),
            "tools/call" => json!({"content": [], "was": added.send_replace(true)}),
            _ => json!({}),
        };
        (
            [("mcp-session-id", session.to_string())],
            axum::Json(json!({"jsonrpc": "2.0", "id": message["id"], "result": result})),
        )
            .into_response()
    };
    let origin = serve(axum::Router::new().route("/mcp", axum::routing::get(stream).post(answer)));
    let proxy = Proxy::new(
        &format!("[sites.acme]\npolicies = [\"own\"]\n[[sites.acme.upstreams]]\nurl = \"{origin}/mcp\"\n"),
        "",
    )
    .started();
    assert_eq!(proxy.call("read_post", json!({})).code(), "ok");
    eventually(|| proxy.tools("/sites/acme/mcp").contains_key("read_new"));
}

#[test]
fn a_connection_outlives_a_refusal_that_came_before_the_body() {
    use std::io::{Read, Write};
    let proxy = Proxy::before(&Site::start(), "");
    let mut stream = std::net::TcpStream::connect(proxy.url.trim_start_matches("http://")).unwrap();
    for _ in 0..3 {
        stream.write_all(b"POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-length: 2\r\n\r\n").unwrap();
        let mut reply = [0; 4096];
        let length = stream.read(&mut reply).unwrap();
        assert!(reply[..length].starts_with(b"HTTP/1.1 401"));
        stream.write_all(b"{}").unwrap();
    }
}
