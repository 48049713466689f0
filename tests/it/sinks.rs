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
    receiver_failing_with(StatusCode::BAD_GATEWAY, failures)
}

fn receiver_failing_with(status: StatusCode, failures: usize) -> (String, Received) {
    let received = Received::default();
    let theirs = received.clone();
    let take = async move |headers: HeaderMap, body: String| {
        theirs.lock().push((headers, body));
        if theirs.lock().len() > failures { StatusCode::OK } else { status }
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

#[test]
fn spans_outlast_a_busy_collector_and_name_a_tools_error() {
    let (site, (url, received)) = (Site::start(), receiver_failing_with(StatusCode::SERVICE_UNAVAILABLE, 1));
    let mut proxy = Proxy::new(&site.config("acme"), "");
    proxy.env.push(("OTEL_EXPORTER_OTLP_ENDPOINT", url));
    proxy.start();
    site.result_once(json!({"content": [], "isError": true}));
    proxy.code("read_post");
    eventually(|| !received.lock().is_empty());
    proxy.code("write_post");
    eventually(|| received.lock().len() == 3);
    let received = received.lock();
    assert!(received[1].1.contains(r#"{"key":"error.type","value":{"stringValue":"tool_error"}}"#));
    assert!(received[2].1.contains("write_post") && !received[2].1.contains("error.type"));
}

#[test]
fn slack_gets_a_burst_of_refusals_summed_up_and_an_outage_at_once() {
    let (site, (url, received)) = (Site::start(), receiver(0));
    let hook = format!("[[webhooks]]\nurl = \"{url}\"\nformat = \"slack\"\n");
    let proxy = Proxy::new(&(site.config("acme") + &hook), "").started();
    in_parallel(4, |_| (0..25).for_each(|_| _ = proxy.code("delete_all")));
    site.inside().password = "another".into();
    proxy.code("read_post");
    let text = || {
        String::from_iter(
            received
                .lock()
                .iter()
                .map(|(_, body)| body.parse::<Value>().unwrap()["text"].as_str().unwrap().to_owned() + "\n"),
        )
    };
    let times =
        |line: &str| line.split_once('(').map_or(1, |(_, rest)| rest.split(' ').next().unwrap().parse().unwrap());
    eventually(|| {
        text().contains("is down")
            && text().lines().filter(|line| line.contains("delete_all")).map(times).sum::<usize>() == 100
    });
    assert!(received.lock().len() < 30);
}

#[test]
fn a_webhook_that_is_gone_gets_nothing_more_until_a_reload() {
    let (url, received) = receiver_failing_with(StatusCode::GONE, 1);
    let hook = format!("[[webhooks]]\nurl = \"{url}\"\nevents = [\"refusal\"]\n");
    let proxy = Proxy::new(&(Site::start().config("acme") + &hook), "").started();
    for dropped in [1.0, 2.0] {
        proxy.code("delete_all");
        eventually(|| proxy.metric("sitewarden_deliveries_total{result=\"dropped\"") == dropped);
    }
    assert_eq!(received.lock().len(), 1);
    proxy.reload();
    proxy.code("delete_all");
    eventually(|| received.lock().len() == 2);
}

#[test]
fn a_webhook_can_carry_every_event() {
    let (url, received) = receiver(0);
    let hook = format!("[[webhooks]]\nurl = \"{url}\"\nevents = [\"all\"]\n");
    let proxy = Proxy::new(&(Site::start().config("acme") + &hook), "").started();
    proxy.call("write_post", json!({}));
    proxy.status_for("not-a-token", "acme");
    proxy.ok("freeze");
    proxy.ok("audit erase --person ada@mail.example");
    proxy.reload();
    let has =
        |event: &str| received.lock().iter().any(|(_, body)| body.starts_with(&format!("{{\"type\":\"{event}\"")));
    eventually(|| ["intent", "call", "auth_failure", "command", "erasure", "reload"].into_iter().all(has));
}
