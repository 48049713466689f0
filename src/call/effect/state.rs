//! Locking a call's target, and reading its state.

use std::time::Duration;

use tokio::time::timeout_at;

use crate::call::authorize::Target;
use crate::call::lookup::Lookup;
use crate::call::outcome::CallError;
use crate::call::request::Purpose;
use crate::json::Json;
use crate::policy::{self, Before, Decision, Ruling, TargetState};
use crate::refusal::Refusal;
use crate::store::locks::Lock;

const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// What is held and known of the thing that a call is about.
pub(in crate::call) struct Effect {
    /// The arguments by which the read picks it.
    pub(super) target: Json,
    pub(super) key: String,
    /// Held by a write from before the read until after the reply.
    pub lock: Option<Lock>,
    /// `None` while it has not been read, and `Some(None)` where the read gave nothing.
    pub(super) state: Option<Option<Json>>,
    /// What the call is admitted for.
    pub terms: Option<String>,
}

impl Effect {
    pub(super) fn new(target: &Target, before: &Before, picked: Json) -> Self {
        Self { key: target_key(target, before, &picked), target: picked, lock: None, state: None, terms: None }
    }

    pub fn state(&self) -> TargetState<'_> {
        match &self.state {
            None => TargetState::Unread,
            Some(None) => TargetState::Unknown,
            Some(Some(reply)) => TargetState::Read(reply),
        }
    }

    pub fn reply(&self) -> Option<&Json> {
        self.state.as_ref()?.as_ref()
    }

    pub(super) async fn read(&self, target: &Target, before: &Before) -> Result<Option<Json>, Refusal> {
        Lookup::for_call(&target.call).state(&target.resolved, before, &self.target).await
    }
}

/// `None` for a call that has no target. A write takes the lock even if nothing depends on the state, because
/// another's decision may.
pub(in crate::call) async fn examine(target: &Target, decision: &Decision) -> Result<Option<Effect>, CallError> {
    let (call, ruling) = (&target.call, decision.ruling());
    let Some(before) = ruling.rules.before.as_ref().filter(|_| !call.is_auxiliary()) else { return Ok(None) };
    let Some(picked) = before.target(ruling.arguments.value())? else { return Ok(None) };
    let is_needed = matches!(decision, Decision::NeedsState(_)) || call.undoing.is_some();
    let may_write = ruling.changes_data() || (is_needed && !ruling.is_dry_run && ruling.rules.can_write());
    let may_write = may_write && !matches!(call.purpose(), Some(Purpose::Plan));
    let mut effect = Effect::new(target, before, picked);
    if may_write {
        effect.lock = Some(lock(target, effect.key.clone()).await?);
    }
    if is_needed {
        effect.state = Some(effect.read(target, before).await?);
    } else if is_watched(target, ruling) {
        // A watching file stops nothing, not even by a read that fails.
        effect.state = effect.read(target, before).await.ok();
    }
    Ok(Some(effect))
}

fn is_watched(target: &Target, ruling: &Ruling) -> bool {
    let decide = |watched| policy::decide(watched, ruling.arguments.clone(), &target.facts());
    matches!(ruling.rules.watched.as_ref().map(decide), Some(Ok(Decision::NeedsState(unread))) if unread.decides)
}

async fn lock(target: &Target, key: String) -> Result<Lock, CallError> {
    let (call, gateway) = (&target.call, target.call.gateway());
    if !gateway.is_store_up() {
        return Err(Refusal::store_unavailable().into());
    }
    let deadline = call.wait_until(target.cache.upstream.config.timeout.min(LOCK_TIMEOUT));
    let locking = gateway.locks().acquire(gateway.store(), key, gateway.calls());
    tokio::select! {
        locked = timeout_at(deadline, locking) => match locked {
            Ok(lock) => Ok(lock?),
            Err(_) => Err(Refusal::overloaded("Other changes to the same target are under way, so this one did not run.").into()),
        },
        () = call.peer.interim.closed() => Err(CallError::Cancelled),
    }
}

/// The same for all calls with one target, however they spell it. Two targets that share one only wait longer.
fn target_key(target: &Target, before: &Before, picked: &Json) -> String {
    let mut parts = vec![target.call.site.id().to_owned(), before.tool.to_lowercase().replace('/', "-")];
    parts.extend(before.spelling_of(picked));
    target.call.gateway().store().keys.name(&Vec::from_iter(parts.iter().map(String::as_str)))
}
