//! Webhooks and traces.

use std::sync::Arc;

use aws_lc_rs::hmac;
use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use parking_lot::Mutex;

use crate::support::*;

type Received = Arc<Mutex<Vec<(HeaderMap, String)>>>;

/// Turns away the first `failures` requests.
fn receiver(failures: usize) -> (String, Received) {
    let received = Received::default();
    let theirs = received.clone();
    let take = async move |headers: HeaderMap, body: String| {
        theirs.lock().push((headers, body));
        if theirs.lock().len() > failures { StatusCode::OK } else { StatusCode::BAD_GATEWAY }
    };
    (serve(axum::Router::new().fallback(take)), received)
}

#[test]
fn a_webhook_is_signed_masked_and_sent_until_it_is_taken() {
    let ((url, received), key) = (receiver(1), [7; 32]);
    let hook =
        format!("[[webhooks]]\nurl = \"{url}\"\nsecret = \"whsec_{}\"\nevents = [\"refusal\"]\n", BASE64.encode(key));
    let proxy = Proxy::new(&(Site::start().config("acme") + &hook), "").started();
    proxy.call("read_post", json!({}));
    proxy.call("delete_all", json!({"password": "hunter2hunter2"}));
    eventually(|| received.lock().len() == 2);

    let [(first, _), (headers, body)] = &received.lock().clone()[..] else { panic!() };
    let [id, time, signature] =
        ["id", "timestamp", "signature"].map(|name| headers[format!("webhook-{name}")].to_str().unwrap());
    let expected = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), format!("{id}.{time}.{body}").as_bytes());
    assert_eq!(signature, format!("v1,{}", BASE64.encode(expected)));
    assert_eq!(first["webhook-id"], id);
    assert!(body.contains("level_too_high") && !body.contains("hunter2"));
}

#[test]
fn a_trace_goes_on_to_the_site_and_its_span_holds_no_payload() {
    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    let (site, (url, received)) = (Site::start(), receiver(0));
    let mut proxy = Proxy::new(&site.config("acme"), "");
    proxy.env.push(("OTEL_EXPORTER_OTLP_ENDPOINT", url));
    proxy.start();
    let request = proxy.request(
        TOKEN,
        "/sites/acme/mcp",
        "tools/call",
        json!({"name": "read_post", "arguments": {"text": "private"}}),
    );
    send(request.header("traceparent", format!("00-{TRACE}-00f067aa0ba902b7-01"))).unwrap();
    eventually(|| !received.lock().is_empty());

    let body = received.lock()[0].1.clone();
    let span = body.parse::<Value>().unwrap()["resourceSpans"][0]["scopeSpans"][0]["spans"][0].take();
    assert_eq!((&span["traceId"], &span["name"]), (&json!(TRACE), &json!("tools/call read_post")));
    assert_eq!(site.inside().ran[0].1["traceparent"], format!("00-{TRACE}-{}-01", span["spanId"].as_str().unwrap()));
    assert!(!body.contains("private"));
}
