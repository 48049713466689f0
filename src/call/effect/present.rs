//! What an approver is shown of a call's target, and what their yes is bound to.

use crate::call::authorize::Target;
use crate::json::Json;
use crate::policy::{Path, Permit, TargetState};
use crate::store::approvals::{Present, PresentValue};

/// For all the values of one request together.
const MAX_SHOWN_BYTES: usize = 2 << 20;

/// The state to show, and a digest of all that is shown or judged.
pub(in crate::call) fn present_for_approval(target: &Target, permit: &Permit) -> (Option<Present>, Option<String>) {
    let (rules, effect) = (&permit.rules, target.effect.as_deref());
    let Some((before, effect)) = rules.before.as_ref().zip(effect) else { return (None, None) };
    let mut others: Vec<&Path> = Vec::new();
    for path in before.show.iter().chain(rules.state_paths().map(|(path, _)| path)) {
        if !others.contains(&path) && before.fields.iter().all(|field| field.present != *path) {
            others.push(path);
        }
    }
    let (mut digests, mut room) = (Vec::new(), MAX_SHOWN_BYTES);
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
        fields: before.fields.iter().map(|field| value_at(field.name(), &field.present)).collect(),
        others: others.into_iter().map(|path| value_at(path, path)).collect(),
    };
    digests.extend(target.call.undoing.iter().map(|undoing| undoing.request_id.clone()));
    let binding = target.call.gateway().store().keys.name(&Vec::from_iter(digests.iter().map(String::as_str)));
    (Some(present), Some(binding))
}
