//! Sending what was judged, and taking out of the reply what the policy hides.

use bytes::Bytes;
use serde_json::json;
use tokio::time::Instant;

use super::{CallError, Judged, Outcome, Pause, Reply, admit, context, text_result};
use crate::catalog::data_of;
use crate::json::{self, Edit, Json, Value};
use crate::mcp::{Method, RpcError};
use crate::policy::{LIMITS_PROPERTY, Path, Role, TargetKind};
use crate::upstream::{Failure, FailureKind, Request};

pub(super) async fn forward(judged: Judged) -> Outcome {
    let (attempt, upstream) = (&judged.attempt, &judged.feed.upstream);
    if matches!(attempt.method, Method::Subscribe | Method::Complete)
        && let Some(outcome) = Box::pin(without_sending(&judged)).await
    {
        return outcome;
    }
    let mut more = completion_params(&judged);
    more.extend(attempt.round.responses.clone().map(|responses| ("inputResponses", responses)));
    more.extend(attempt.round.state.clone().map(|state| ("requestState", state)));
    let trace = attempt.context.trace.as_ref();
    let traceparent = trace.and_then(|trace| trace.header(attempt.span));
    let request = Request {
        method: attempt.method,
        name: attempt.method.name_key().map(|_| judged.upstream_name()),
        arguments: matches!(attempt.method, Method::CallTool | Method::GetPrompt).then(|| judged.permit.arguments()),
        more: &more,
        mirrors: judged.offer.as_ref().map_or(&[], |offer| &offer.mirrors),
        trace: [traceparent.as_deref(), trace.and_then(|trace| trace.state.as_deref())],
        peer: Some(&attempt.peer),
        masker: judged.permit.rules().mask_replies.as_ref().map(|_| &attempt.context.snapshot.reply_masker),
        is_write: judged.is_write(),
        deadline: attempt.deadline(),
        may_still_go: Some(&|| admit::look_again(&judged, false).is_ok()),
        on_ask: Some(&|| drop(judged.place.lock().take())),
    };

    let sent = Instant::now();
    let answer = upstream.send(&request).await;
    {
        let mut facts = attempt.facts.lock();
        facts.waited += sent.elapsed();
        facts.is_sent = answer.as_ref().err().is_none_or(|failure| failure.kind.may_have_run());
    }
    let result = answer.map_err(|failure| stop(&judged, &failure))??;

    if result.get("resultType").is_some_and(|kind| kind.is("input_required")) {
        return Ok(Reply { pause: Some(Pause::Site(result.get("requestState").map(Value::bytes))), ..result.into() });
    }
    match judged.permit.rules().role {
        Some(_) => Box::pin(retell(&judged, result)).await,
        None => Ok(result.into()),
    }
}

fn stop(judged: &Judged, failure: &Failure) -> CallError {
    let refused = || failure.refusal(&judged.attempt.site().label.title, judged.is_write()).into();
    match failure.kind {
        FailureKind::Cancelled => CallError::Cancelled,
        FailureKind::Withheld => admit::look_again(judged, false).err().unwrap_or_else(refused),
        _ => refused(),
    }
}

/// Subscriptions are shared among clients, and a server without completions has none to give.
async fn without_sending(judged: &Judged) -> Option<Outcome> {
    let hello = judged.view.mounts.get(judged.mount)?.hello()?;
    match judged.attempt.method {
        Method::Subscribe => Some(match judged.feed.upstream.watch(Some(judged.upstream_name())) {
            Ok(watch) => {
                judged.place.lock().take();
                watch.established().await;
                Ok(Reply { watch: Some(watch), ..Json::empty_object().into() })
            }
            Err(failure) => Err(stop(judged, &failure)),
        }),
        // Completions were not declared before 2025-03-26.
        _ if !hello.has_completions && hello.revision > Some(crate::mcp::Revision::V2024_11_05) => {
            Some(Err(RpcError::method_not_found().into()))
        }
        _ => None,
    }
}

fn completion_params(judged: &Judged) -> Vec<(&'static str, Bytes)> {
    if judged.attempt.method != Method::Complete {
        return Vec::new();
    }
    let about = match judged.permit.rules().target.kind {
        TargetKind::Prompt => json!({"type": "ref/prompt", "name": judged.upstream_name()}),
        _ => json!({"type": "ref/resource", "uri": judged.upstream_name()}),
    };
    let given =
        ["argument", "context"].into_iter().filter_map(|key| Some((key, judged.permit.arguments().get(key)?.bytes())));
    [("ref", json::to_bytes(&about))].into_iter().chain(given).collect()
}

/// Some tools tell an agent what it may do. They must tell it what holds here.
async fn retell(judged: &Judged, result: Json) -> Outcome {
    if result.get("isError").and_then(Value::as_bool) == Some(true) {
        return Ok(result.into());
    }
    let data = data_of(result.value());
    let rewritten = match (&judged.permit.rules().role, &judged.ability) {
        (Some(Role::Lister(at)), _) => {
            let unreadable =
                || stop(judged, &Failure::new(FailureKind::BadReply, "its list of abilities could not be read"));
            data.and_then(|data| without_abilities_off(judged, &data, &at.abilities, &at.name))
                .ok_or_else(unreadable)?
        }
        (Some(Role::Describer(at)), Some(ability)) => {
            let Some((mut schema, data)) =
                data.and_then(|data| Some((at.schema.find(data.value())?.deserialize()?, data)))
            else {
                return Ok(result.into());
            };
            ability.narrow(&mut schema);
            at.schema.replace(data.value(), &json::to_bytes(&schema))
        }
        (Some(Role::StatesLimits), _) => return Ok(with_our_limits(judged, result).await),
        _ => return Ok(result.into()),
    };
    let mut retold = text_result(&String::from_utf8_lossy(&rewritten), false);
    if result.get("structuredContent").is_some() {
        retold.set("structuredContent", rewritten);
    }
    Ok(Json::shallow(retold.to_bytes()).into())
}

fn without_abilities_off(judged: &Judged, data: &Json, list_at: &Path, name_at: &Path) -> Option<Bytes> {
    let (list, mounted) = (
        list_at.find(data.value()).filter(|list| list.kind() == json::Kind::Array)?,
        judged.view.mounts.get(judged.mount)?,
    );
    let is_on = |ability: &Value<'_>| {
        let name = name_at.find(*ability).and_then(Value::as_str);
        name.is_some_and(|name| {
            judged.view.compile_ability(mounted, judged.permit.rules(), &name, None, true).is_dispatchable()
        })
    };
    Some(list_at.replace(data.value(), &list.map_elements(|ability| Some(ability).filter(is_on).map(Value::bytes))))
}

async fn with_our_limits(judged: &Judged, result: Json) -> Reply {
    let limits = json::to_bytes(&context::limits(&judged.attempt.context, judged.attempt.site(), &judged.view).await);
    let text = format!(
        "Sitewarden enforces the following here. It holds wherever the site's own levels and limits above are looser, \
         and tools that it does not name are off: {}",
        String::from_utf8_lossy(&limits)
    );
    let has_room = judged.offer.as_ref().is_none_or(|offer| offer.names_site())
        && result.get("structuredContent").is_some_and(Value::is_object);
    let mut reply = Reply::from(result);
    reply.result.edit("content", Edit::Extend(json::to_bytes(&json!([{"type": "text", "text": text}]))));
    if has_room {
        reply
            .result
            .edit("structuredContent", Edit::Extend(Json::empty_object().value().with(LIMITS_PROPERTY, &limits)));
    }
    Json::shallow(reply.result.to_bytes()).into()
}
