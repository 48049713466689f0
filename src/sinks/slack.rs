//! Records as Slack messages. Slack takes one a second, so a burst becomes a few, with the urgent ones first.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::json;

use crate::json::{self, Json};

const MAX_LINES: usize = 10;

/// Each with the first record that it is about.
pub(super) fn messages(records: &[Json]) -> Vec<(&Json, Bytes)> {
    let (calls, events): (Vec<_>, Vec<_>) = records
        .iter()
        .partition(|record| record.get("event").is_some_and(|event| event.is("call") || event.is("intent")));
    let events =
        events.chunks(MAX_LINES).map(|some| (some, Vec::from_iter(some.iter().map(|record| sentence(record)))));
    let message = |(records, lines): (&[_], Vec<String>)| {
        Some((
            *records.first()?,
            json::to_bytes(&json!({"text": lines.join("\n"), "mrkdwn": false, "unfurl_links": false})),
        ))
    };
    events.chain([(&*calls, summary(&calls))]).filter_map(message).collect()
}

/// Equal calls share a line, and the commonest come first.
fn summary(calls: &[&Json]) -> Vec<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    calls.iter().for_each(|call| *counts.entry(sentence(call)).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, times)| std::cmp::Reverse(*times));
    let others: usize = counts.iter().skip(MAX_LINES).map(|(_, times)| times).sum();
    let line = |(sentence, times)| if times == 1 { sentence } else { format!("{sentence} ({times} times)") };
    let rest = (others > 0).then(|| format!("And {}.", crate::text::count(others, "more call")));
    counts.into_iter().take(MAX_LINES).map(line).chain(rest).collect()
}

/// `<` and `&` would let an agent's text mention people or hide a link.
fn sentence(record: &Json) -> String {
    let at = |key| record.value().str_at(key);
    let text = match (at("event").as_deref(), at("detail")) {
        (Some("call" | "intent"), _) => {
            let actor = at("subject").or(at("caller")).unwrap_or_default();
            let result = at("code").or(at("outcome")).unwrap_or("about to be sent".into());
            format!(
                "{actor} called {} on {}: {result}",
                at("tool").unwrap_or_default(),
                at("site").unwrap_or("the fleet".into())
            )
        }
        (event, None) => format!("The audit log has a `{}` record.", event.unwrap_or_default()),
        (Some("command" | "erasure" | "sign_in"), Some(detail)) => {
            format!("{}: {detail}", at("subject").or(at("caller")).unwrap_or_default())
        }
        (_, Some(detail)) => {
            at("approval_url").map_or_else(|| detail.to_string(), |url| format!("{detail} Decide at {url}"))
        }
    };
    crate::text::visible(&text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
