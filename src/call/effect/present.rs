//! What an approver is shown of a call's target, and what their yes is bound to.

use crate::call::authorize::Target;
use crate::call::outcome::CallError;
use crate::call::request::Continuation;
use crate::json::Json;
use crate::policy::{Path, Permit, TargetState};
use crate::refusal::{Code, Refusal};
use crate::store;
use crate::store::approvals::Binding;
use crate::store::waiting_call::{Present, PresentValue};

/// The state to show, in at most `room` bytes, and what must stay as it is. `None` for a call with no target.
pub(in crate::call) async fn present_for_approval(
    target: &Target,
    permit: &Permit,
    mut room: usize,
) -> store::Result<Option<(Present, Binding)>> {
    let (rules, store, arguments) = (&permit.rules, target.call.gateway().store(), permit.arguments.value());
    let Some((before, effect)) = rules.before.as_ref().zip(target.effect.as_deref()) else { return Ok(None) };
    let fields: Vec<_> = before.fields_shown_for(arguments).collect();
    let mut others: Vec<&Path> = Vec::new();
    for path in before.show.iter().chain(rules.paths_judged(arguments, &target.facts())) {
        if !others.contains(&path) && fields.iter().all(|field| field.present != *path) {
            others.push(path);
        }
    }
    let mut digests = Vec::new();
    let mut value_at = |name: &Path, path: &Path| {
        let value = effect.reply().and_then(|reply| path.select(reply.value()));
        digests.push(format!("{path} {:?}", value.as_ref().map(|value| value.value().digest())));
        let shown = value.map(|value| match room.checked_sub(value.raw().len()) {
            Some(left) => {
                room = left;
                value
            }
            None => Json::of(&format!("[{} bytes: too long to show]", value.raw().len())),
        });
        PresentValue { name: name.to_string(), json: shown.map(|shown| String::from_utf8_lossy(shown.raw()).into()) }
    };
    let present = Present {
        is_read: matches!(effect.state(), TargetState::Read(_)),
        fields: fields.iter().map(|field| value_at(field.name(), &field.present)).collect(),
        others: others.into_iter().map(|path| value_at(path, path)).collect(),
    };
    digests.extend(target.call.undoing.iter().map(|undoing| undoing.request_id.clone()));
    let state = store.keys.name(&Vec::from_iter(digests.iter().map(String::as_str)));
    Ok(Some((present, Binding { state, last_write: store.last_unapproved_write(&effect.key).await? })))
}

/// What a call with a target is admitted for. Its later rounds pay nothing, and so must find the same.
pub(in crate::call) async fn terms_of(target: &Target, permit: &Permit) -> Result<Option<String>, CallError> {
    if target.effect.is_none() {
        return Ok(None);
    }
    let binding = match permit.approval {
        Some(_) => present_for_approval(target, permit, 0).await?.map(|(_, binding)| binding),
        None => None,
    };
    let terms = format!("{} {} {} {binding:?}", permit.level, permit.items, permit.approvers());
    let Continuation { is_paid, round, .. } = &target.call.continuation;
    if *is_paid && round.terms.as_ref() != Some(&terms) {
        let text =
            "The target has changed while the site was waiting for input, so the call did not go on. Make it anew.";
        return Err(Refusal::new(Code::ChangedSince, text).into());
    }
    Ok(Some(terms))
}
