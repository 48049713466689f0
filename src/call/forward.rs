//! Sending what was admitted.

use std::sync::OnceLock;

use bytes::Bytes;
use serde_json::json;
use tokio::time::Instant;
use tower::BoxError;

use super::admit::{Admitted, Delivery};
use super::conceal::Screen;
use super::effect::{Effect, Ending};
use super::memory::note_reply;
use super::outcome::{CallError, CallResult, Outcome, Pause, Reply, Round};
use super::rewrite::{mark_failure, rewrite_reply};
use crate::json::{self, Json};
use crate::mcp::{Method, Revision, RpcError};
use crate::net::Gate;
use crate::policy::TargetKind;
use crate::store::locks::Lock;
use crate::upstream::{CallOptions, Failure};

pub(super) async fn forward(admitted: Admitted) -> Result<Outcome, BoxError> {
    let (call, started) = (admitted.target.call.clone(), Instant::now());
    let (mut result, delivery) = match call.method {
        Method::Subscribe => (Box::pin(subscribe(&admitted)).await, Delivery::NotSent),
        Method::Complete if !has_completions(&admitted) => {
            (Err(RpcError::method_not_found().into()), Delivery::NotSent)
        }
        _ => send(&admitted).await,
    };
    let at_site = started.elapsed();
    // Rewriting a reply can take another call to the same site, which needs a place too.
    admitted.ticket.release_place();
    let has_reply = delivery != Delivery::NotSent && matches!(result, Ok(_) | Err(CallError::Rpc(_)));
    if has_reply
        && !admitted.ticket.permit().rules.remembered.is_empty()
        && !call.is_auxiliary()
        && let Err(refusal) = Box::pin(note_reply(&call, admitted.ticket.permit())).await
    {
        result = Err(refusal.into());
    }
    if admitted.ticket.permit().rules.role.is_some()
        && !call.is_auxiliary()
        && let Ok(Reply { result: reply, pause: None, .. }) = &result
    {
        result = Box::pin(rewrite_reply(&admitted.target, admitted.ticket.permit(), reply.base().clone())).await;
    }
    if let Ok(reply) = &mut result
        && admitted.ticket.permit().rules.reads_reply()
    {
        mark_failure(reply, &admitted.ticket.permit().rules);
    }
    if admitted.keeping.is_some() && delivery == Delivery::Sent {
        Box::pin(conclude(&admitted, &mut result)).await;
    }
    if let Err(CallError::Refused(refusal)) = &mut result {
        refusal.is_sent = delivery != Delivery::NotSent;
    }
    let mut report = admitted.settle(delivery).await;
    report.waited += at_site;
    Ok(Outcome { call, result, report })
}

/// Notes what a call has done to its target, while that is still locked.
async fn conclude(admitted: &Admitted, result: &mut CallResult) {
    let (Admitted { target, keeping, .. }, is_dispatched) = (admitted, admitted.ticket.permit().rules.via.is_some());
    let ending = match &*result {
        Ok(reply) if !reply.has_failed(is_dispatched) => Ending::Succeeded(reply.data(is_dispatched)),
        Ok(_) | Err(CallError::Rpc(_)) => Ending::Failed,
        // The site may still be at work.
        Err(_) => return target.effect.iter().flat_map(|effect| &effect.lock).for_each(Lock::leave_to_lapse),
    };
    let Some(keeping) = keeping else { return };
    match (keeping.conclude(target, &ending).await, result) {
        (Ok(note), Ok(reply)) => reply.undo = note.map(Box::new),
        (Ok(_), Err(_)) => {}
        (Err(error), _) => tracing::warn!(%error, "a write stays noted as one that may or may not have run"),
    }
}

/// Revalidates a call at the last moment, and keeps the reason if it may not go.
struct LastCheck<'a> {
    admitted: &'a Admitted,
    refused: OnceLock<CallError>,
}

#[async_trait::async_trait]
impl Gate for LastCheck<'_> {
    async fn is_open(&self) -> bool {
        let Err(error) = self.admitted.revalidate().await else { return true };
        self.refused.get_or_init(|| error);
        false
    }
}

async fn send(admitted: &Admitted) -> (CallResult, Delivery) {
    let (Admitted { target, ticket, .. }, call) = (admitted, &admitted.target.call);
    let mut params = if call.method == Method::Complete { completion_params(admitted) } else { Vec::new() };
    params.extend(call.continuation.responses.clone().map(|responses| ("inputResponses", responses)));
    params.extend(call.continuation.round.state.clone().map(|state| ("requestState", state.into())));
    let trace = call.context.trace.as_ref();
    let traceparent = trace.and_then(|trace| trace.header(call.span));
    let gate = LastCheck { admitted, refused: OnceLock::new() };
    let conceal = |params: Json| {
        let state = target.effect.as_deref().and_then(Effect::reply);
        let screen = Screen::new(call, &ticket.permit().rules, Some(&ticket.permit().arguments), state);
        screen.and_then(|screen| screen.message(params.raw())).map_or(params, Json::own)
    };
    let options = CallOptions {
        params: &params,
        tool: target.resolved.tool.as_ref().map(|tool| &*tool.definition),
        mirrors: target.resolved.tool.as_ref().map_or(&[], |tool| &tool.mirrors),
        trace: [traceparent.as_deref(), trace.and_then(|trace| trace.state.as_deref())],
        peer: &call.peer,
        conceal: &conceal,
        deadline: call.deadline(),
        answer_by: call.answer_by,
        gate: &gate,
    };
    match target.cache.upstream.call(ticket, &options).await {
        Ok(Ok(result)) if result.get("resultType").is_some_and(|kind| kind.is("input_required")) => {
            let state = result.get("requestState").map(|state| String::from_utf8_lossy(state.raw()).into());
            let pause = Some(Pause::Site(Round {
                state,
                terms: target.effect.as_ref().and_then(|effect| effect.terms.clone()),
            }));
            (Ok(Reply { pause, ..result.into() }), Delivery::Paused)
        }
        Ok(answer) => (answer.map(Reply::from).map_err(CallError::Rpc), Delivery::Sent),
        Err(failure) => {
            let error = gate.refused.into_inner().unwrap_or_else(|| error_of(admitted, &failure));
            (Err(error), if failure.kind.may_have_run() { Delivery::Sent } else { Delivery::NotSent })
        }
    }
}

fn error_of(admitted: &Admitted, failure: &Failure) -> CallError {
    if failure.kind == crate::upstream::FailureKind::Cancelled {
        return CallError::Cancelled;
    }
    failure.refusal(&admitted.target.call.site.label.title, admitted.ticket.permit().level.is_write()).into()
}

/// Clients share one subscription at the site.
async fn subscribe(admitted: &Admitted) -> CallResult {
    admitted.revalidate().await?;
    let watch = admitted
        .target
        .cache
        .upstream
        .watch(Some(admitted.ticket.name()))
        .map_err(|failure| error_of(admitted, &failure))?;
    admitted.ticket.release_place();
    watch.established().await;
    Ok(Reply { watch: Some(watch), ..Json::empty_object().into() })
}

/// Servers did not declare completions before 2025-03-26.
fn has_completions(admitted: &Admitted) -> bool {
    let catalog = admitted.target.cache.current();
    catalog
        .is_none_or(|catalog| catalog.server.has_completions || catalog.server.revision <= Some(Revision::V2024_11_05))
}

fn completion_params(admitted: &Admitted) -> Vec<(&'static str, Bytes)> {
    let (name, permit) = (admitted.ticket.name(), admitted.ticket.permit());
    let about = match permit.rules.target.kind {
        TargetKind::Prompt => json!({"type": "ref/prompt", "name": name}),
        _ => json!({"type": "ref/resource", "uri": name}),
    };
    let given = ["argument", "context"].into_iter().filter_map(|key| Some((key, permit.arguments.get(key)?.bytes())));
    [("ref", json::to_bytes(&about))].into_iter().chain(given).collect()
}
