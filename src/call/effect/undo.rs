//! Seeing whether a write can still be taken back.

use std::sync::Arc;

use super::state::Effect;
use crate::call::authorize::{Target, decide};
use crate::call::outcome::CallError;
use crate::call::request::Call;
use crate::json::Json;
use crate::policy::{Facts, Field, Level, Path, Permit, Rules, TargetState};
use crate::refusal::{Code, Refusal};
use crate::store::Keys;
use crate::store::undo::{Fingerprint, Obstacle, Undoable};

/// Each field of `head` as today's rules know it.
fn fields_of<'a>(head: &'a Undoable, rules: &'a Rules) -> impl Iterator<Item = Option<&'a Field>> {
    let all = || rules.before.iter().flat_map(|before| &before.fields);
    head.fields.iter().map(move |kept| all().find(|field| field.name().to_string() == kept.name))
}

/// What a reply has for each field of `head`.
pub(super) fn values_in(reply: Option<&Json>, head: &Undoable, rules: &Rules) -> Vec<Option<Json>> {
    fields_of(head, rules).map(|field| rules.value_of(field?, reply?.value())).collect()
}

/// Whether a write's own reply has each field, and all that is judged, where the read's has it.
pub(super) fn is_whole_in(reply: &Json, head: &Undoable, rules: &Rules) -> bool {
    let has = |path: &Path| path.find_all(reply.value()).is_some();
    fields_of(head, rules).all(|field| field.is_some_and(|field| has(&field.present)))
        && rules.state_paths().all(|(path, _)| has(path))
}

pub(super) fn fingerprints(values: &[Option<Json>], keys: &Keys) -> Vec<Option<Fingerprint>> {
    values.iter().map(|value| Some(Fingerprint::of(value.as_ref()?, keys))).collect()
}

/// The write that this call takes back, if it takes one back and nothing stands in the way.
pub(in crate::call) async fn check_undo(target: &Target, level: Level) -> Result<Option<Undoable>, CallError> {
    let (call, store) = (&target.call, target.call.gateway().store());
    let Some(undoing) = &call.undoing else { return Ok(None) };
    let period = call.context.snapshot.config.audit.undo.0;
    let head = store.undoable(&undoing.request_id, period).await?.ok_or_else(Refusal::nothing_to_undo)?;
    let reply = target.effect.as_deref().and_then(Effect::reply);
    let present = fingerprints(&values_in(reply, &head, target.resolved.judging_rules()), &store.keys);
    let graver = || head.graver(level, undoing.is_forced).filter(|_| call.is_operators_undo());
    let Some(obstacle) = head.obstacle(&present, undoing.is_forced).or_else(graver) else { return Ok(Some(head)) };
    if obstacle == Obstacle::AsBefore {
        store.finish_undo(&head, head.status).await?;
    }
    Err(obstacle.refusal().into())
}

impl Obstacle {
    pub fn refusal(&self) -> Refusal {
        match self {
            Self::Changed(_) | Self::Graver(_) | Self::AsBefore | Self::Unreadable => Refusal::new(
                Code::ChangedSince,
                format!("That call was not undone, because {self}. Nothing was sent. Tell the user."),
            ),
            Self::Undone | Self::Erased | Self::Pending | Self::Interrupted => {
                Refusal::invalid_argument("request_id", &format!("names a call that cannot be undone: {self}"))
            }
        }
    }
}

/// What an undo would meet.
pub struct Preview {
    /// The same for all writes to one target.
    pub target: String,
    pub rules: Arc<Rules>,
    pub level: Level,
    /// What tells a person which target it is: the arguments that pick it, and what approvers are shown.
    pub labels: Vec<(String, Json)>,
    /// For each field that is kept: its value now, and what the undo would send.
    pub present: Vec<Option<Json>>,
    pub restored: Vec<Option<Json>>,
}

/// Reads the target of an undo, and sends nothing else.
pub async fn preview(call: Call, head: &Undoable) -> Result<Preview, CallError> {
    let target = decide(Arc::new(call)).await.map_err(|stopped| stopped.into_error())?.target;
    let (rules, arguments) = (target.resolved.judging_rules().clone(), target.call.arguments.value());
    let (mut key, mut reply, mut labels) = (head.request_id.clone(), None, Vec::new());
    if let Some(before) = &rules.before
        && let Some(picked) = before.target(arguments)?
    {
        let effect = Effect::new(&target, before, picked);
        reply = effect.read(&target, before).await?;
        labels.extend(
            effect.target.value().members().filter_map(|(name, value)| Some((name.as_str()?.into(), value.to_json()))),
        );
        labels.extend(
            before.show.iter().filter_map(|path| Some((path.to_string(), path.select(reply.as_ref()?.value())?))),
        );
        key = effect.key;
    }
    let restored = fields_of(head, &rules).map(|field| Some(field?.given(arguments)?.to_json())).collect();
    let facts = Facts { target: reply.as_ref().map_or(TargetState::Unknown, TargetState::Read), ..target.facts() };
    let level = Permit::for_operators_undo(&rules, target.call.arguments.clone(), &facts).level;
    Ok(Preview { target: key, level, present: values_in(reply.as_ref(), head, &rules), restored, labels, rules })
}
