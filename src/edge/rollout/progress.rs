//! What an agent is told of a rollout's parts.

use serde_json::json;

use crate::call::{CallError, CallResult, Reply, data_result};
use crate::refusal::Code;
use crate::store::rollouts::{Part, PartStatus, Rollout, tally};
use crate::text::shorten;

const MAX_MESSAGE_LEN: usize = 300;
/// Past so many parts with a message, the others have only their code.
const MAX_MESSAGES: usize = 20;

/// A part whose call has ended without a result.
pub(super) fn ending_of(site: &str, error: &CallError) -> Part {
    let (status, code, message) = match error {
        CallError::Refused(refusal) => {
            let status = match refusal.code {
                code if code == Code::OutcomeUnknown || refusal.is_sent => PartStatus::Unknown,
                code if code.is_site_failure() => PartStatus::Failed,
                _ => PartStatus::Refused,
            };
            (status, Some(refusal.code), refusal.text.clone())
        }
        CallError::Rpc(error) => (PartStatus::Failed, None, error.message.clone()),
        CallError::Cancelled => (PartStatus::Unknown, Some(Code::OutcomeUnknown), "It was cut off.".into()),
    };
    Part { code, message: Some(shorten(&message, MAX_MESSAGE_LEN).into()), ..Part::new(site, status) }
}

pub(super) fn outcome_of(site: &str, request_id: &str, result: &CallResult, is_dispatched: bool) -> Part {
    let failed = |message: &str| Part {
        message: Some(shorten(message, MAX_MESSAGE_LEN).into()),
        ..Part::new(site, PartStatus::Failed)
    };
    let part = match result {
        Ok(reply) if reply.pause.is_some() => failed("The site asks for input, so call it on its own."),
        Ok(reply) if reply.has_failed(is_dispatched) => failed(&reply.text()),
        Ok(_) => Part::new(site, PartStatus::Ok),
        Err(error) => ending_of(site, error),
    };
    Part { request_id: Some(request_id.into()), ..part }
}

pub(super) fn advice(rollout: &Rollout, parts: &[Part]) -> String {
    let (has, tally) = (|status| parts.iter().any(|part| part.status == status), tally(parts, false));
    let state = match rollout.stop_reason() {
        None if rollout.is_running() => return "Call sitewarden_resume again to go on.".into(),
        None if parts.iter().all(|part| part.status == PartStatus::Ok) => "Every site has the change.".into(),
        None => format!("It has ended with {tally}. Tell the user."),
        Some(reason) => format!("It has stopped for good, with {tally}. {reason} Tell the user."),
    };
    let unknown = has(PartStatus::Unknown)
        .then_some("A site that is `unknown` may have the change: read it before you send it again.");
    let undo = (rollout.can_be_undone && has(PartStatus::Ok)).then_some("sitewarden_undo takes this approval's id.");
    [&*state].into_iter().chain(unknown).chain(undo).collect::<Vec<_>>().join(" ")
}

/// `note` says what to do next.
pub(super) fn report(is_done: bool, mut parts: Vec<Part>, note: &str) -> Reply {
    parts.iter_mut().filter(|part| part.message.is_some()).skip(MAX_MESSAGES).for_each(|part| part.message = None);
    // Two hundred request ids would cost a model more than all the rest.
    parts.iter_mut().filter(|part| part.status == PartStatus::Ok).for_each(|part| part.request_id = None);
    data_result(&json!({"done": is_done, "note": note, "results": parts})).into()
}
