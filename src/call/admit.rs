//! All that stands between a permit and the site: the count, approval, the queue, budgets and the intent.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Call, CallError, ClientCall, Judged, Outcome, Part, Reply, Round, approval, budgets_of, judge, record};
use crate::audit::RequestId;
use crate::catalog::data_of;
use crate::gateway::Place;
use crate::json::Value;
use crate::mcp::RpcError;
use crate::policy::{Path, Permit};
use crate::refusal::{Code, Refusal};
use crate::stack::Next;
use crate::store::approvals::Approval;
use crate::store::budgets::{Budget, Receipt, Shortfall};
use crate::store::now_ms;
use crate::toml_schema::Period;

const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

/// What a call has taken, and gets back if it provably does not run.
#[derive(Default)]
struct Charges {
    approval: Option<Approval>,
    receipt: Option<Receipt>,
}

pub(super) async fn admit(mut judged: Judged, next: impl Next<Judged, Reply, CallError>) -> Outcome {
    let attempt = judged.attempt.clone();
    let is_charged =
        !attempt.is_paid() && (judged.permit.approval().is_some() || judged.permit.budgets().next().is_some());
    if !attempt.is_paid()
        && let Some((dry_run, count_at)) = judged.permit.count_by()
    {
        let matched = Box::pin(count(&judged, dry_run, count_at)).await?;
        judged.permit = judged.permit.clone().counted(matched)?;
        judge::note(&attempt, &judged.permit);
    }
    let approval = if is_charged { Box::pin(check_charges(&judged)).await? } else { None };
    judged.feed.upstream.check().map_err(|failure| failure.refusal(&attempt.site().label.title, false))?;

    let place = match attempt.site().enter_at_once() {
        Some(place) => place,
        None => Box::pin(wait_for_place(&judged)).await?,
    };
    *judged.place.lock() = Some(place);
    look_again(&judged, is_charged)?;

    let mut charges = Charges::default();
    let send = async {
        if is_charged {
            Box::pin(charge(&judged, approval, &mut charges)).await?;
        }
        if judged.is_write() {
            record::intent(&attempt).await.map_err(|_| audit_unavailable())?;
        }
        next.run(judged).await
    };
    let outcome = send.await;
    if is_charged {
        Box::pin(settle(&attempt, charges, &outcome)).await;
    }
    outcome
}

/// Makes the dry run that says how many items a selection matches.
async fn count(judged: &Judged, permit: Permit, count_at: &Path) -> Result<Option<u64>, CallError> {
    let attempt = &judged.attempt;
    let peer = crate::upstream::Peer { wants_progress: false, ..attempt.peer.clone() };
    let ask = ClientCall {
        id: RequestId::random(),
        arguments: permit.arguments().clone(),
        headers: None,
        round: Round::default(),
        peer,
        ..ClientCall::clone(attempt)
    };
    let reply = match super::run(Call {
        part: Some(Part::Count { of: attempt.id, permit }),
        ..ask.on(&attempt.call.site)
    })
    .await
    {
        Ok(reply) => reply,
        Err(CallError::Refused(refusal)) if refusal.code == Code::OutcomeUnknown => {
            let text = format!(
                "{} gave no usable reply when asked how many items this call covers, so the call did not run. Try again later.",
                attempt.site().label.title
            );
            return Err(Refusal::new(Code::SiteUnavailable, text).into());
        }
        Err(CallError::Error(_)) => return Ok(None),
        Err(stop) => return Err(stop),
    };
    let Some(data) = data_of(reply.result.base().value()) else { return Ok(None) };
    // A dispatcher wraps the ability's reply.
    let found =
        count_at.find(data.value()).or_else(|| count_at.find(data.get("data").filter(|_| judged.ability.is_some())?));
    Ok(found.and_then(|count: Value<'_>| count.as_number().or_else(|| count.as_str()?.parse().ok())))
}

fn budgets(judged: &Judged) -> Vec<Budget> {
    budgets_of(judged.permit.budgets(), judged.attempt.site().id(), &judged.attempt.context.principal.owner)
}

/// Looks at budgets and approval without taking either, so that nobody is asked about a call that cannot run.
async fn check_charges(judged: &Judged) -> Result<Option<Approval>, CallError> {
    let (gateway, budgets, items) = (judged.attempt.gateway(), budgets(judged), judged.permit.items());
    let is_refused_later = judged.permit.approval().is_some() || judged.feed.upstream.check().is_err();
    if is_refused_later
        && !budgets.is_empty()
        && let Some(shortfall) = gateway.state.run(move |state| state.shortfall(&budgets, items, now_ms())).await?
    {
        return Err(budget_spent(judged, &shortfall).into());
    }
    if judged.permit.approval().is_some() { approval::find_or_ask(judged).await.map(Some) } else { Ok(None) }
}

async fn wait_for_place(judged: &Judged) -> Result<Place, CallError> {
    let (attempt, arrived) = (&judged.attempt, Instant::now());
    let max_wait = attempt
        .deadline()
        .map_or(judged.feed.upstream.config.timeout.min(QUEUE_TIMEOUT), |deadline| deadline - arrived);
    let place = tokio::select! {
        biased;
        place = attempt.site().enter(max_wait) => place,
        () = attempt.peer.interim.closed() => return Err(CallError::Cancelled),
    };
    attempt.facts.lock().waited += arrived.elapsed();
    let busy = || {
        Refusal::overloaded(&format!(
            "{} has too many calls waiting, so this one did not run.",
            attempt.site().label.title
        ))
    };
    Ok(place.ok_or_else(busy)?)
}

/// A call may have waited long, and the world may have changed meanwhile.
pub(super) fn look_again(judged: &Judged, is_charged: bool) -> Result<(), CallError> {
    let (attempt, gateway) = (&judged.attempt, judged.attempt.gateway());
    judged.check_freezes()?;
    let snapshot = gateway.snapshot();
    let principal = attempt.context.principal.renewed(&snapshot, &gateway.controls());
    let withdrawn =
        || RpcError::new(RpcError::UNAUTHORIZED, "Access to this site has been withdrawn. The call did not run.");
    let (site, principal) = principal
        .and_then(|principal| Some((snapshot.site_for(&principal.caller, attempt.site().id())?, principal)))
        .ok_or_else(withdrawn)?;
    if !Arc::ptr_eq(&snapshot, &attempt.context.snapshot) {
        judged.check_under(&site.view(&snapshot.config, Some(&principal.caller), &gateway.controls()))?;
    }
    if attempt.peer.interim.is_closed() {
        Err(CallError::Cancelled)
    } else if !gateway.audit.is_available() {
        Err(audit_unavailable().into())
    } else if (judged.is_write() || is_charged) && !gateway.is_store_up() {
        Err(store_unavailable().into())
    } else {
        Ok(())
    }
}

async fn charge(judged: &Judged, approval: Option<Approval>, charges: &mut Charges) -> Result<(), CallError> {
    if let Some(approval) = approval {
        charges.approval = Some(approval::take(judged, approval).await?);
    }
    let (budgets, items) = (budgets(judged), judged.permit.items());
    if !budgets.is_empty() {
        let spent = judged.attempt.gateway().state.run(move |state| state.spend(&budgets, items, now_ms())).await?;
        charges.receipt = Some(spent.map_err(|shortfall| budget_spent(judged, &shortfall))?);
    }
    Ok(())
}

async fn settle(attempt: &super::Attempt, charges: Charges, outcome: &Outcome) {
    let (has_run, is_paused) =
        (attempt.facts.lock().is_sent, outcome.as_ref().is_ok_and(|reply| reply.pause.is_some()));
    if has_run && charges.approval.is_none() {
        return;
    }
    let settled = attempt.gateway().state.run(move |state| match (has_run, &charges.approval) {
        // `sitewarden_resume` needs the call again for its next round.
        (true, approval) => {
            approval.iter().filter(|_| !is_paused).try_for_each(|approval| state.forget_call(&approval.id))
        }
        (false, approval) => {
            charges.receipt.iter().try_for_each(|receipt| state.refund(receipt))?;
            approval.iter().try_for_each(|approval| state.restore_approval(approval))
        }
    });
    if let Err(error) = settled.await {
        tracing::warn!(%error, "a call's budget or approval could not be settled");
    }
}

fn budget_spent(judged: &Judged, shortfall: &Shortfall) -> Refusal {
    let Some(budget) = judged.permit.budgets().nth(shortfall.index) else { return store_unavailable() };
    let (name, items, left, quota) =
        (judged.permit.rules().name(), judged.permit.items(), shortfall.left, budget.quota);
    let advice = match shortfall.wait {
        Some(wait) if left > 0 => format!("Send at most {left} now, or try again in {}.", Period(wait)),
        Some(wait) => format!("Try again in {}, or tell the user.", Period(wait)),
        None => "This call is larger than the whole budget, so waiting will not help. Tell the user.".into(),
    };
    let text = format!(
        "`{name}` has a budget of {quota}, counted in items, with {left} left, and this call covers {items}. Nothing was run. {advice}"
    );
    Refusal::new(Code::BudgetSpent, text).by(&budget.rule).retry_after(shortfall.wait.unwrap_or(quota.window.0))
}

fn audit_unavailable() -> Refusal {
    Refusal::new(
        Code::AuditUnavailable,
        "Sitewarden cannot write its audit log, so the call did not run. Try again later, or tell the user.",
    )
}

pub(super) fn store_unavailable() -> Refusal {
    Refusal::new(
        Code::StoreUnavailable,
        "Sitewarden cannot reach its store, so the call did not run. Plain reads still work. Try again later.",
    )
}
