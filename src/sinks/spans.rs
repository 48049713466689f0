//! A span for each call, sent as OTLP over HTTP in its JSON encoding.

use std::sync::Arc;
use std::time::{Duration, Instant};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::Reader;
use crate::audit::{Event, Line};
use crate::gateway::Gateway;
use crate::json;
use crate::net::{Client, Fetched, retry_after};

const BATCH: usize = 512;
/// Spans are for looking into the present, so those that cannot be sent for this long are dropped.
const MAX_DELAY: Duration = Duration::from_secs(300);
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// The collector that the standard `OTEL_` variables name.
pub struct Collector {
    url: url::Url,
    headers: Vec<(String, String)>,
    resource: Vec<(String, String)>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A list such as `a=1,b=2`.
fn pairs(name: &str) -> Vec<(String, String)> {
    let pair = |text: &str| {
        text.split_once('=')
            .map(|(key, value)| (key.trim().into(), percent_decode_str(value.trim()).decode_utf8_lossy().into()))
    };
    variable(name).unwrap_or_default().split(',').filter_map(pair).collect()
}

fn attributes<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<Value> {
    pairs.into_iter().map(|(key, value)| json!({"key": key, "value": {"stringValue": value}})).collect()
}

impl Collector {
    pub fn from_env() -> Option<Self> {
        let is = |name, value| variable(name).is_some_and(|own| own.eq_ignore_ascii_case(value));
        let base = || Some(format!("{}/v1/traces", variable("OTEL_EXPORTER_OTLP_ENDPOINT")?.trim_end_matches('/')));
        let url = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or_else(base);
        let url =
            url.filter(|_| !is("OTEL_SDK_DISABLED", "true") && !is("OTEL_TRACES_EXPORTER", "none"))?.parse().ok()?;
        let mut resource = pairs("OTEL_RESOURCE_ATTRIBUTES");
        let named = resource.extract_if(.., |(key, _)| key == "service.name").last().map(|(_, name)| name);
        resource.push(("service.name".into(), variable("OTEL_SERVICE_NAME").or(named).unwrap_or("sitewarden".into())));
        Some(Self {
            url,
            headers: [pairs("OTEL_EXPORTER_OTLP_HEADERS"), pairs("OTEL_EXPORTER_OTLP_TRACES_HEADERS")].concat(),
            resource,
        })
    }

    pub async fn run(self, gateway: Arc<Gateway>) {
        if variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
            .or(variable("OTEL_EXPORTER_OTLP_PROTOCOL"))
            .is_some_and(|protocol| protocol == "grpc")
        {
            tracing::warn!("spans are sent over HTTP, not gRPC: name the collector's HTTP port, usually 4318");
        }
        let (mut reader, client) = (Reader::after(&gateway, gateway.audit().head().seq), Client::trusting(&None));
        loop {
            reader.wait().await;
            let spans = reader.read(BATCH, span).await;
            if spans.is_empty() {
                continue;
            }
            let started = Instant::now();
            let result = self.send_until_taken(&client, &spans, &gateway).await;
            gateway
                .metrics()
                .deliveries
                .with_label_values(&["traces", if result.is_ok() { "ok" } else { "dropped" }])
                .inc();
            if let Err(error) = result {
                tracing::warn!(error = format!("{error:#}"), "spans were dropped");
                if started.elapsed() >= MAX_DELAY {
                    reader = Reader::after(&gateway, gateway.audit().head().seq);
                }
            }
        }
    }

    /// Tries again after the failures for which OTLP says so.
    async fn send_until_taken(&self, client: &Client, spans: &[Value], gateway: &Gateway) -> anyhow::Result<()> {
        let (started, mut pause) = (Instant::now(), Duration::from_secs(1));
        loop {
            let (error, may_pass, asked) = match self.send(client, spans).await {
                Ok(reply) if reply.status().is_success() => return Ok(()),
                Ok(reply) => {
                    let may_pass = matches!(reply.status().as_u16(), 429 | 502..=504);
                    (
                        anyhow::anyhow!("the collector answered HTTP {}", reply.status()),
                        may_pass,
                        retry_after(reply.headers()),
                    )
                }
                Err(error) => (error, true, None),
            };
            if !may_pass || started.elapsed() >= MAX_DELAY {
                return Err(error);
            }
            tracing::warn!(error = format!("{error:#}"), "spans could not be sent yet");
            gateway.metrics().deliveries.with_label_values(&["traces", "error"]).inc();
            tokio::time::sleep(asked.map_or(pause, |asked| asked.clamp(pause, MAX_DELAY))).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }

    async fn send(&self, client: &Client, spans: &[Value]) -> anyhow::Result<Fetched> {
        let resource = attributes(self.resource.iter().map(|(key, value)| (&**key, &**value)));
        let scope = json!({"name": "sitewarden", "version": env!("CARGO_PKG_VERSION")});
        let body = json!({"resourceSpans": [{"resource": {"attributes": resource}, "scopeSpans": [{"scope": scope, "spans": spans}]}]});
        let request = http::Request::post(self.url.as_str()).header(http::header::CONTENT_TYPE, "application/json");
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        client.fetch(request.body(json::to_bytes(&body))?, 1 << 20, Duration::from_secs(10)).await
    }
}

/// Only a record's head is used: no argument or output reaches a trace.
fn span(line: Line<'_>) -> Option<Value> {
    let span_id = line.word("span_id").filter(|_| line.event() == Some(Event::Call))?;
    let record = line.metadata()?;
    let text = |key: &str| record.get(key).and_then(Value::as_str);
    let end = text("time")?.parse::<jiff::Timestamp>().ok()?.as_nanosecond();
    let start = end - (record.get("duration_ms").and_then(Value::as_f64).unwrap_or(0.0) * 1e6) as i128;
    let method = text("method")?;
    let tool = text("tool").filter(|_| method == "tools/call" && text("level").is_some());
    let error = text("code").or(text("outcome").filter(|outcome| *outcome != "ok"));
    let named = [("mcp.method.name", Some(method)), ("gen_ai.tool.name", tool), ("error.type", error)];
    let own = ["site", "caller", "level", "decision", "outcome", "rule", "request_id"]
        .map(|key| (format!("sitewarden.{key}"), text(key)));
    let all = named.into_iter().chain(own.iter().map(|(key, value)| (&**key, *value)));
    Some(json!({
        "traceId": text("trace_id")?,
        "spanId": span_id,
        "parentSpanId": text("parent_span_id").unwrap_or_default(),
        "name": tool.map_or(method.into(), |tool| format!("{method} {tool}")),
        "kind": 2,
        "startTimeUnixNano": start.to_string(),
        "endTimeUnixNano": end.to_string(),
        "attributes": attributes(all.filter_map(|(key, value)| Some((key, value?)))),
        "status": {"code": if text("outcome") == Some("ok") { 0 } else { 2 }},
    }))
}
