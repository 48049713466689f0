//! Sending an approved rollout's parts: one alone until it has worked, and then a few at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until, timeout};

use super::progress::{advice, ending_of, outcome_of, report};
use crate::call::{self, CallError, CallResult, ClientCall, Purpose, RolloutPart};
use crate::edge::fan_out::tally_progress;
use crate::edge::fleet::{self, LIST_TIMEOUT};
use crate::json::Json;
use crate::refusal::{Code, Refusal};
use crate::store::approvals::{ApprovalStatus, LIFETIME};
use crate::store::rollouts::{Part, PartStatus, RESUMABLE, Rollout, RolloutCall, RolloutState, Terms};
use crate::store::waiting_call::PlannedPart;
use crate::store::{self};
use crate::upstream::Peer;

pub(super) const PARTS_AT_A_TIME: usize = 4;
/// After this long a request starts no more parts, and asks to be repeated. Its last parts take their time
/// too, and some clients give up soon.
pub(super) const TURN: Duration = Duration::from_secs(10);
/// A part waits for a rate or a queue if that is no longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Begins the rollout that has this approval, or goes on with it.
pub(in crate::edge) async fn resume(request: &ClientCall, id: &str) -> CallResult {
    let (started, mut sent) = (Instant::now(), 0);
    let result = take_turn(request, id, &mut sent).await;
    call::record_fleet_call(request, &result, (sent > 0).then_some(sent), started.elapsed());
    result
}

async fn take_turn(request: &ClientCall, id: &str, sent: &mut usize) -> CallResult {
    let (gateway, store, ends) = (request.gateway(), request.gateway().store(), Instant::now() + TURN);
    // Whoever does not get the lock only looks on.
    if let Ok(lock) = timeout(TURN, gateway.locks().acquire(store, Rollout::lock_key(id), gateway.calls())).await {
        let _lock = lock?;
        let rollout = match store.rollout(id).await? {
            Some(rollout) => rollout,
            None => begin(request, id).await?,
        };
        if rollout.is_running() {
            Driver { request, rollout: &rollout, ends, is_stopping: false.into() }.drive(sent).await?;
        }
    }
    let rollout = store.rollout(id).await?.ok_or_else(Refusal::nothing_to_resume)?;
    let parts = store.parts(&rollout).await?;
    let note = advice(&rollout, &parts);
    Ok(report(!rollout.is_running(), parts, &note))
}

/// Turns an approval into a rollout.
async fn begin(request: &ClientCall, id: &str) -> Result<Rollout, CallError> {
    let (gateway, store, now) = (request.gateway(), request.gateway().store(), Timestamp::now());
    let approval = store.approval(id).await?.filter(|approval| approval.status == ApprovalStatus::Approved);
    let planned = approval.zip(store.waiting_call(id).await?).filter(|_| !gateway.controls().is_revoked(id));
    let (approval, waiting) = planned.ok_or_else(Refusal::nothing_to_resume)?;
    let rollout = Rollout {
        id: approval.id,
        caller: approval.caller,
        subject: approval.subject,
        tool: approval.tool,
        level: approval.level,
        approved_by: approval.decided_by.unwrap_or_default(),
        can_be_undone: waiting.parts.iter().filter_map(PlannedPart::write).any(|write| write.can_be_undone),
        started: now,
        expires: now + RESUMABLE + request.context.snapshot.config.audit.undo.0,
        sites: approval.sites,
        state: RolloutState::Running,
    };
    let terms = |part: &PlannedPart| Some((part.site().to_owned(), part.write()?.terms.clone()));
    let refused: Vec<_> = waiting.parts.iter().filter_map(PlannedPart::refusal).cloned().collect();
    let call = RolloutCall { terms: waiting.parts.iter().filter_map(terms).collect(), arguments: waiting.arguments };
    // First, so that a crash in between loses no approval, and a denial from now on finds a rollout to stop.
    store.begin_rollout(&rollout, &call, &refused).await?;
    if !store.take_approval(id).await? {
        store.end_rollout(id, RolloutState::Stopped("Its approval was withdrawn.".into())).await?;
    }
    // A shared store that fails over may come back with the approval unused.
    if store.is_shared {
        gateway.revoke_eventually(id, LIFETIME).await;
    }
    store.forget_call(id).await?;
    Ok(rollout)
}

struct Driver<'a> {
    request: &'a ClientCall,
    rollout: &'a Rollout,
    ends: Instant,
    /// Tells the parts that still wait.
    is_stopping: AtomicBool,
}

/// Why a part keeps the others from being sent.
fn stop_for(part: &Part, has_worked: bool) -> Option<String> {
    let site = &part.site;
    match part.status {
        // A crash of ours says nothing against the change, once that has worked elsewhere.
        PartStatus::Unknown if part.is_open() && has_worked => None,
        PartStatus::Unknown => Some(format!("What came of it on {site} is not known.")),
        PartStatus::Failed => Some(format!("It has failed on {site}.")),
        // A part that its plan has left out has no request.
        PartStatus::Refused if part.code == Some(Code::Frozen) && part.request_id.is_some() => {
            Some(format!("{site} was frozen."))
        }
        PartStatus::Ok | PartStatus::Refused | PartStatus::NotStarted => None,
    }
}

impl Driver<'_> {
    async fn drive(&self, sent: &mut usize) -> store::Result<()> {
        let (Self { request, rollout, .. }, store) = (self, self.request.gateway().store());
        let Some(RolloutCall { arguments, terms }) = store.rollout_call(&rollout.id).await? else { return Ok(()) };
        let (arguments, parts) = (Json::own(arguments), store.parts(rollout).await?);
        if self.note_losses(&parts).await? {
            let reason = "Sitewarden's store has lost a part of its record.".into();
            return store.end_rollout(&rollout.id, RolloutState::Stopped(reason)).await.map(drop);
        }
        let mut has_worked = parts.iter().any(|part| part.status == PartStatus::Ok);
        let mut stop = parts.iter().find_map(|part| stop_for(part, has_worked));
        let due = parts.iter().filter(|part| part.status == PartStatus::NotStarted);
        let mut due = due.filter_map(|part| terms.get_key_value(&part.site));
        let mut ended = parts.len() - due.clone().count();

        let (mut running, mut is_paused, mut error) = (FuturesUnordered::new(), false, None);
        loop {
            // Only when all before have ended: a part that has failed may take a while to say so.
            if running.is_empty() && stop.is_none() && !is_paused {
                let next = due.by_ref().take(if has_worked { PARTS_AT_A_TIME } else { 1 });
                next.for_each(|(site, terms)| running.push(self.send(site, terms, &arguments)));
            }
            match running.next().await {
                Some(Ok(Some(part))) => {
                    has_worked |= part.status == PartStatus::Ok;
                    (stop, ended, *sent) = (stop.or_else(|| stop_for(&part, has_worked)), ended + 1, *sent + 1);
                    self.is_stopping.store(stop.is_some(), Ordering::Relaxed);
                    tally_progress(request, ended, parts.len(), "done");
                }
                Some(Ok(None)) => is_paused = true,
                // The parts that are under way are seen to their ends.
                Some(Err(failure)) => (is_paused, error) = (true, Some(failure)),
                None => break,
            }
        }
        if store.is_shared {
            request.gateway().revoke_eventually(&rollout.progress_mark(ended), RESUMABLE).await;
        }
        error.map_or(Ok(()), Err)?;
        match stop {
            Some(reason) => store.end_rollout(&rollout.id, RolloutState::Stopped(reason)).await.map(drop),
            None if is_paused => Ok(()),
            None => store.end_rollout(&rollout.id, RolloutState::Finished).await.map(drop),
        }
    }

    /// Whether the store knows less of the rollout than this node does. The parts that it may have lost become unknown.
    async fn note_losses(&self, parts: &[Part]) -> store::Result<bool> {
        let (gateway, rollout) = (self.request.gateway(), self.rollout);
        gateway.poll_controls().await;
        let controls = gateway.controls().clone();
        let due: Vec<_> = parts.iter().filter(|part| part.status == PartStatus::NotStarted).collect();
        let is_marked = |lost: &usize| controls.is_revoked(&rollout.progress_mark(parts.len() - due.len() + lost));
        let lost = (1..=due.len()).rev().find(is_marked).unwrap_or(0);
        for part in due.iter().take(lost) {
            let unknown = Part { code: Some(Code::OutcomeUnknown), ..Part::new(&part.site, PartStatus::Unknown) };
            gateway.store().note_part(rollout, &unknown).await?;
        }
        Ok(lost > 0 || controls.is_revoked(&Rollout::end_mark(&rollout.id)))
    }

    /// `None` where the part has not been sent, and is left to a later turn.
    async fn send(&self, site: &str, terms: &Terms, arguments: &Json) -> store::Result<Option<Part>> {
        let (Self { request, rollout, .. }, gateway) = (self, self.request.gateway());
        let store = gateway.store();
        let Some(site) = request.context.site(site) else {
            let gone = Refusal::new(Code::UnknownSite, "This site is no longer one of yours.");
            let part = ending_of(site, &gone.into());
            return store.note_part(rollout, &part).await.map(|()| Some(part));
        };
        // A client that leaves cuts off no part.
        let (peer, _presence) = Peer::silent(request.owner().clone(), request.peer.buffers.clone());
        let write =
            ClientCall { name: rollout.tool.as_str().into(), arguments: arguments.clone(), peer, ..(*request).clone() };
        let approved = Arc::new(RolloutPart {
            rollout: rollout.id.clone(),
            approved_by: rollout.approved_by.clone(),
            terms: terms.clone(),
        });
        fleet::load(&request.context, [site], LIST_TIMEOUT).await;
        loop {
            let is_over = self.is_stopping.load(Ordering::Relaxed)
                || Instant::now() >= self.ends
                || request.peer.interim.is_closed()
                || gateway.stopping().is_cancelled();
            if is_over || !store.rollout(&rollout.id).await?.is_some_and(|now| now.is_running()) {
                return Ok(None);
            }
            // In the second that a freeze may take to reach a node, a rollout could reach many sites.
            gateway.poll_controls().await;
            let call = write.routed(site).sub_call_as_approved(site, Purpose::Part(approved.clone()), None);
            let (id, is_dispatched) = (call.id, call.is_dispatched());
            if !store.claim_part(rollout, site.id(), id.as_str()).await? {
                return Ok(None);
            }
            let result = call::run(call).await;
            let Some(wait) = passing_obstacle(&result) else {
                let mut part = outcome_of(site.id(), id.as_str(), &result, is_dispatched);
                part.message = part.message.map(|message| request.context.snapshot.config.masker.text(&message).into());
                return store.note_part(rollout, &part).await.map(|()| Some(part));
            };
            store.release_part(rollout, site.id()).await?;
            sleep_until(self.ends.min(Instant::now() + wait)).await;
        }
    }
}

/// How long to wait, for a call that was not sent and may well be in a moment.
fn passing_obstacle(result: &CallResult) -> Option<Duration> {
    let Err(CallError::Refused(refusal)) = result else { return None };
    let wait = match refusal.code {
        Code::RateLimited | Code::Overloaded => Duration::from_millis(refusal.retry_after_ms?),
        Code::StoreUnavailable | Code::AuditUnavailable => Duration::from_secs(2),
        _ => return None,
    };
    (!refusal.is_sent && wait <= LONGEST_WAIT).then_some(wait)
}
