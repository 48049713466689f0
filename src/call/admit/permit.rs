//! Finding out what a decision still needs: the target's state, and the count of a dry run.

use super::count::count;
use super::part::hold_to;
use crate::call::authorize::{Target, ask_policy, check_beyond_policy};
use crate::call::effect::{check_undo, examine, terms_of};
use crate::call::outcome::{CallError, Report, Stopped};
use crate::call::rates::spend_rates_of;
use crate::policy::{Decision, Permit, Ruling, TargetState};
use crate::refusal::Refusal;
use crate::store::undo::Undoable;

/// The permit, and the write that the call takes back.
pub(super) async fn complete(
    target: &mut Target,
    mut decision: Decision,
) -> Result<(Permit, Option<Undoable>), Box<Stopped>> {
    let first = decision.ruling().clone();
    let stop = |target: &Target, error: CallError, ruling: Option<&Ruling>| {
        Stopped::new(error, Report { ruling: ruling.cloned(), ..target.report() })
    };
    let allowed = (!matches!(decision, Decision::NeedsState(_))).then_some(&first);
    target.effect = examine(target, &decision).await.map_err(|error| stop(target, error, allowed))?.map(Box::new);
    if !matches!(target.facts().target, TargetState::Unread) {
        decision = ask_policy(target).map_err(|refusal| stop(target, refusal.into(), None))?;
    }

    let rest = async {
        let undone = check_undo(target, decision.ruling().level).await?;
        let permit = match &decision {
            Decision::Permit(permit) => permit.clone(),
            Decision::NeedsCount(uncounted) => count(target, uncounted).await?,
            Decision::NeedsState(_) => return Err(Refusal::policy_changed().into()),
        };
        if permit.level > first.level {
            check_beyond_policy(target, &permit)?;
            spend_rates_of(&target.call, &permit, permit.rates().filter(|rate| rate.from > first.level)).await?;
        }
        if let Some(part) = target.call.part() {
            hold_to(&part.terms, target, &permit).await?;
        }
        let terms = terms_of(target, &permit).await?;
        Ok((permit, undone, terms))
    };
    let (permit, undone, terms) = rest.await.map_err(|error| stop(target, error, Some(decision.ruling())))?;
    if let Some(effect) = &mut target.effect {
        effect.terms = terms;
    }
    Ok((permit, undone))
}
