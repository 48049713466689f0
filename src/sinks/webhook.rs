//! Webhooks: signed as the Standard Webhooks specification says, and delivered at least once.

use std::sync::{Arc, Weak};
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD as BASE64, STANDARD_PAD_INDIFFERENT};
use bytes::Bytes;
use futures_util::future::join_all;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use secrecy::ExposeSecret;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::{Reader, slack};
use crate::audit::{Event, Line};
use crate::config::{Webhook, WebhookEvent, WebhookFormat};
use crate::disk::{self, Access};
use crate::gateway::Gateway;
use crate::json::{Json, Rope};
use crate::net::{Client, retry_after};

const CONCURRENCY: usize = 8;
/// So many records may be summed up at once.
const SLACK_BATCH: usize = 2000;
const SLACK_INTERVAL: Duration = Duration::from_secs(1);
const SAVE_EVERY: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// A receiver that rejects one event for what it is must not hold up all the later ones for good.
const MAX_REJECTIONS: u32 = 8;

struct Delivery {
    id: String,
    body: Bytes,
}

impl Delivery {
    fn about(record: &Json, body: Bytes) -> Option<Self> {
        Some(Self { id: format!("msg_{}", record.value().str_at("hash")?.get(..32)?), body })
    }
}

/// The receiver has said that the webhook is no more.
struct Gone;

/// The webhooks' names, in order. A name is keyed, because the URL may be a secret, and it outlives
/// changes to everything but the URL.
pub fn names(gateway: &Gateway, hooks: &[Webhook]) -> Vec<String> {
    let name = |(index, hook): (usize, &Webhook)| {
        let twins = hooks.iter().take(index).filter(|earlier| earlier.url == hook.url).count();
        gateway.store().keys.name(&[hook.url.as_str(), &twins.to_string()])
    };
    hooks.iter().enumerate().map(name).collect()
}

/// The webhook as it is configured now, with its label in metrics and logs.
fn current(gateway: &Gateway, wanted: &str) -> Option<(String, Webhook)> {
    let snapshot = gateway.snapshot();
    let index = names(gateway, &snapshot.config.webhooks).iter().position(|name| name == wanted)?;
    Some((format!("webhook-{}", index + 1), snapshot.config.webhooks.get(index)?.clone()))
}

/// A webhook that is new starts after the record `newest`.
pub async fn run(gateway: Arc<Gateway>, name: String, newest: u64) {
    // A place in this node's log is kept beside that log, not in a store that other nodes share.
    let path = gateway.snapshot().config.data_dir.join("webhooks").join(&name);
    let save = async |seq: u64| {
        let path = path.clone();
        spawn_blocking(move || disk::replace(&path, seq.to_string().as_bytes(), Access::Private)).await?
    };
    let saved = std::fs::read_to_string(&path).ok().and_then(|saved| saved.parse().ok());
    let start = saved.filter(|saved| *saved <= newest).unwrap_or(newest);
    let (mut reader, mut saved_at) = (Reader::after(&gateway, start), Instant::now());
    let _ = save(start).await;
    // The configuration under which it answered 410. Its events are dropped until the next reload.
    let mut gone_under = Weak::new();
    loop {
        reader.wait().await;
        let Some((label, hook)) = current(&gateway, &name) else { return };
        let (format, snapshot) = (hook.format, Arc::downgrade(&gateway.snapshot()));
        let size = if format == WebhookFormat::Slack { SLACK_BATCH } else { CONCURRENCY };
        let batch = reader.read(size, move |line| pick(&hook, line)).await;
        let has_caught_up = !batch.is_empty() && batch.len() < size;
        if gone_under.ptr_eq(&snapshot) {
            gateway.metrics().deliveries.with_label_values(&[&label, "dropped"]).inc_by(batch.len() as u64);
        } else if let Err(Gone) = deliver(&gateway, &name, format, batch, reader.follower.seq).await {
            tracing::error!(sink = label, "a webhook is gone (HTTP 410), and gets nothing more until the next reload");
            gone_under = snapshot;
        }
        if has_caught_up || saved_at.elapsed() > SAVE_EVERY {
            saved_at = save(reader.follower.seq).await.map_or(saved_at, |()| Instant::now());
        }
        note_backlog(&gateway, &name, reader.follower.seq);
    }
}

async fn deliver(
    gateway: &Gateway,
    name: &str,
    format: WebhookFormat,
    batch: Vec<(WebhookEvent, Json)>,
    seq: u64,
) -> Result<(), Gone> {
    if format == WebhookFormat::Json {
        let deliveries: Vec<_> = batch.iter().filter_map(|(event, record)| as_json(*event, record)).collect();
        return join_all(deliveries.iter().map(|delivery| send_until_taken(gateway, name, delivery, seq)))
            .await
            .into_iter()
            .collect();
    }
    let records: Vec<_> = batch.into_iter().map(|(_, record)| record).collect();
    for delivery in
        Vec::from_iter(slack::messages(&records).into_iter().filter_map(|(first, body)| Delivery::about(first, body)))
    {
        send_until_taken(gateway, name, &delivery, seq).await?;
        sleep(SLACK_INTERVAL).await;
    }
    Ok(())
}

fn note_backlog(gateway: &Gateway, name: &str, done: u64) {
    if let Some((label, _)) = current(gateway, name) {
        gateway
            .metrics()
            .webhook_backlog
            .with_label_values(&[&label])
            .set(gateway.audit().head().seq.saturating_sub(done).cast_signed());
    }
}

/// A record that this webhook wants, and the event that it is to it.
fn pick(hook: &Webhook, line: Line<'_>) -> Option<(WebhookEvent, Json)> {
    let event = match line.event()? {
        Event::Call if line.word("decision") == Some("refused") || line.word("code").is_some() => WebhookEvent::Refusal,
        other => WebhookEvent::Record(other),
    };
    // A call that was allowed and then failed is both a call and a refusal.
    let also = (line.word("decision") == Some("allowed") && event == WebhookEvent::Refusal)
        .then_some(WebhookEvent::Record(Event::Call));
    let is_asked_for = |event: &_| hook.events.contains(event) || hook.events.contains(&WebhookEvent::All);
    let event = [Some(event), also].into_iter().flatten().find(is_asked_for)?;
    let record = Json::shallow(line.text.to_vec());
    // Slack is shown no arguments or output, and many of its records are held at once.
    let is_wanted = |key: &str| !["arguments", "output", "before", "people"].contains(&key);
    Some((
        event,
        if hook.format == WebhookFormat::Slack { Json::shallow(record.value().retain(is_wanted)) } else { record },
    ))
}

fn as_json(event: WebhookEvent, record: &Json) -> Option<Delivery> {
    let mut body = Rope::new();
    body.push("{").key("type").quote(event.as_str()).key("timestamp").value(record.get("time")?);
    body.key("data")
        .push(record.value().retain(|key| !["salt", "digest", "erased", "people"].contains(&key)))
        .push("}");
    Delivery::about(record, body.into_bytes())
}

async fn send_until_taken(gateway: &Gateway, name: &str, delivery: &Delivery, seq: u64) -> Result<(), Gone> {
    let (mut pause, mut rejections) = (Duration::from_secs(1), 0);
    while let Some((label, hook)) = current(gateway, name) {
        let outcome = send(&hook, delivery).await;
        let is_taken = outcome.as_ref().is_ok_and(|reply| reply.status().is_success());
        rejections +=
            u32::from(outcome.as_ref().is_ok_and(|reply| matches!(reply.status().as_u16(), 400 | 413 | 415 | 422)));
        let is_gone = outcome.as_ref().is_ok_and(|reply| reply.status() == StatusCode::GONE);
        let result = if is_taken {
            "ok"
        } else if is_gone || rejections >= MAX_REJECTIONS {
            "dropped"
        } else {
            "error"
        };
        gateway.metrics().deliveries.with_label_values(&[&label, result]).inc();
        if !is_taken {
            let cause = outcome
                .as_ref()
                .map_or_else(|error| format!("{error:#}"), |reply| format!("it answered HTTP {}", reply.status()));
            tracing::warn!(sink = label, cause, result, "a webhook was not delivered");
        }
        if result != "error" {
            return if is_gone { Err(Gone) } else { Ok(()) };
        }
        note_backlog(gateway, name, seq.saturating_sub(1));
        let asked = outcome.ok().and_then(|reply| retry_after(reply.headers()));
        sleep(asked.unwrap_or_default().max(pause).min(MAX_RETRY_AFTER)).await;
        pause = MAX_BACKOFF.min(pause * 2);
    }
    Ok(())
}

async fn send(hook: &Webhook, Delivery { id, body }: &Delivery) -> anyhow::Result<crate::net::Fetched> {
    let timestamp = jiff::Timestamp::now().as_second();
    let mut request = http::Request::post(hook.url.as_str()).header(CONTENT_TYPE, "application/json");
    request = request.header("webhook-id", id).header("webhook-timestamp", timestamp);
    if let Some(secret) = &hook.secret {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &signing_key(secret.expose_secret()));
        let signature = hmac::sign(&key, &[format!("{id}.{timestamp}.").as_bytes(), body].concat());
        request = request.header("webhook-signature", format!("v1,{}", BASE64.encode(signature)));
    }
    Client::trusting(&hook.roots).fetch(request.body(body.clone())?, 1 << 20, TIMEOUT).await
}

/// The specification's secrets are `whsec_` and Base64. Any other text is used as it is.
fn signing_key(secret: &str) -> Vec<u8> {
    secret
        .strip_prefix("whsec_")
        .and_then(|encoded| STANDARD_PAD_INDIFFERENT.decode(encoded).ok())
        .unwrap_or_else(|| secret.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_record_can_be_asked_for() {
        Event::ALL.iter().for_each(|event| assert!(event.as_str().parse::<WebhookEvent>().is_ok(), "{event}"));
    }
}
