//! An agent's undo of its own rollout. Each part's undo is judged like any other.

use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::time::{Instant, timeout_at};

use super::progress::{ending_of, outcome_of, report};
use super::run::{PARTS_AT_A_TIME, TURN};
use crate::call::{self, CallError, CallResult, ClientCall, Purpose, UndoNote, Undoing};
use crate::json::Json;
use crate::refusal::{Code, Refusal};
use crate::store::rollouts::{Part, PartStatus, Rollout, RolloutState};
use crate::store::undo::Obstacle;
use crate::store::{self};

pub(in crate::edge) async fn undo(request: &ClientCall, rollout: &Rollout) -> CallResult {
    let started = Instant::now();
    let result = take_turn(request, rollout, started + TURN).await;
    call::record_fleet_call(request, &result, result.is_ok().then_some(rollout.sites.len()), started.elapsed());
    result
}

async fn take_turn(request: &ClientCall, rollout: &Rollout, ends: Instant) -> CallResult {
    let (gateway, store) = (request.gateway(), request.gateway().store());
    store.end_rollout(&rollout.id, RolloutState::Stopped("It is being taken back.".into())).await?;
    // Parts may be under way for another request.
    let locking = gateway.locks().acquire(store, Rollout::lock_key(&rollout.id), gateway.calls());
    let busy = |_| Refusal::overloaded("Some of the rollout's parts are still under way.");
    let _lock = timeout_at(ends, locking).await.map_err(busy)??;
    let mut sent = store.parts(rollout).await?;
    sent.retain(Part::may_have_run);

    let (mut results, mut rest) = (Vec::<Part>::new(), &*sent);
    let asks = |part: &Part| part.code == Some(Code::ApprovalRequired);
    while !rest.is_empty() && Instant::now() < ends && !results.iter().any(asks) && !request.peer.interim.is_closed() {
        let some;
        (some, rest) = rest.split_at(rest.len().min(if results.is_empty() { 1 } else { PARTS_AT_A_TIME }));
        results.extend(try_join_all(some.iter().map(|part| undo_part(request, part))).await?);
    }
    let note = match (results.iter().any(asks), rest.is_empty()) {
        (true, _) => format!(
            "An undo needs approval on each site, so call this again after each. An administrator can take back all at once: sitewarden undo {}",
            rollout.id
        ),
        (false, true) => "Each site that is `ok` has its old values, but for what a `message` names.".into(),
        (false, false) => "Call sitewarden_undo again to go on.".into(),
    };
    let is_done = rest.is_empty() && !results.iter().any(asks);
    results.extend(rest.iter().map(|part| Part::new(&part.site, PartStatus::NotStarted)));
    Ok(report(is_done, results, &note))
}

async fn undo_part(request: &ClientCall, part: &Part) -> store::Result<Part> {
    let (store, id) = (request.gateway().store(), part.request_id.as_deref().unwrap_or_default());
    let head = store.undoable(id, request.context.snapshot.config.audit.undo.0).await?;
    let said = |sentences: Vec<String>| Some(sentences.join(" ")).filter(|text| !text.is_empty());
    if let Some(head) = head.as_ref().filter(|head| head.end() == Some(Obstacle::Undone)) {
        return Ok(Part { message: said(head.remainder()), ..Part::new(&part.site, PartStatus::Ok) });
    }
    // A write that has failed and kept nothing has changed nothing that could be restored.
    if head.is_none() && part.status == PartStatus::Failed {
        return Ok(Part::new(&part.site, PartStatus::NotStarted));
    }
    let Some((site, reversal)) = request.context.site(&part.site).zip(store.undo_call(id).await?) else {
        let refusal = Refusal::new(Code::InvalidArgument, "No old values are kept of this site's part.");
        return Ok(ending_of(&part.site, &CallError::from(refusal)));
    };
    let write = ClientCall { name: reversal.tool.into(), ..request.clone() };
    let mut call = write.sub_call(site, Json::own(reversal.arguments), Purpose::Undo, None);
    call.request.undoing = Some(Arc::new(Undoing::by_agent(id.into())));
    let (id, is_dispatched) = (call.id, call.is_dispatched());
    let result = call::run(call).await;
    let part = outcome_of(site.id(), id.as_str(), &result, is_dispatched);
    Ok(match result.as_ref().map(|reply| reply.undo.as_deref()) {
        Ok(Some(note @ UndoNote::Undone { stayed, is_read, .. })) => {
            let status = match (is_read, stayed.is_empty()) {
                (true, true) => PartStatus::Ok,
                (true, false) => PartStatus::Failed,
                (false, _) => PartStatus::Unknown,
            };
            Part { status, message: said(note.sentences()), ..part }
        }
        // Its link must not be cut.
        Err(CallError::Refused(refusal)) if refusal.approval_url.is_some() => {
            Part { message: Some(refusal.text.clone()), ..part }
        }
        _ => part,
    })
}
