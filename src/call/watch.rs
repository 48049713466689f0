//! What the watching files would have done to a call that runs. Nothing here can stop it.

use std::sync::Arc;

use serde::Serialize;

use super::authorize::Target;
use super::memory::answers;
use super::rates::{charges_of, spend_rate};
use crate::clock::now_ms;
use crate::policy::{self, Counter, Decision, Facts, Permit, Rules, TargetState};
use crate::refusal::{Code, Refusal, Rule};

#[derive(Debug, Serialize)]
pub(super) struct Watched {
    pub code: Code,
    rule: Option<Rule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule_name: Option<Arc<str>>,
}

pub(super) async fn watch(target: &Target, permit: &Permit, rules: &Arc<Rules>) -> Option<Box<Watched>> {
    let refusal = judge(target, permit, rules).await.err()?;
    Some(Box::new(Watched { code: refusal.code, rule: refusal.rule.clone(), rule_name: refusal.rule_name.clone() }))
}

/// Where the store, a count or the target's state would be needed and is not at hand, there is no finding.
async fn judge(target: &Target, permit: &Permit, rules: &Arc<Rules>) -> Result<(), Refusal> {
    let call = &target.call;
    let answers = match rules.questions.is_empty() {
        true => Vec::new(),
        false => match answers(call, &rules.questions).await {
            Ok(answers) => answers,
            Err(_) => return Ok(()),
        },
    };
    let mut facts = Facts { answers: &answers, ..target.facts() };
    let mut decision = policy::decide(rules, permit.arguments.clone(), &facts)?;
    if matches!(&decision, Decision::NeedsState(unread) if !unread.decides) {
        facts.target = TargetState::Unknown;
        decision = policy::decide(rules, permit.arguments.clone(), &facts)?;
    }
    let watched = match decision {
        Decision::Permit(watched) => watched,
        Decision::NeedsCount(uncounted) if permit.is_counted => uncounted.counted(Some(permit.items), &facts)?,
        Decision::NeedsCount(_) | Decision::NeedsState(_) => return Ok(()),
    };
    let is_further = |counter: &&Counter, in_force: &[Counter]| in_force.iter().all(|other| other.name != counter.name);
    for rate in watched.rates().filter(|rate| is_further(rate, &permit.rules.rates)) {
        spend_rate(call, rate).await.map_err(|_| Refusal::new(Code::RateLimited, "").by(&rate.rule))?;
    }
    let counters: Vec<_> = watched.budgets().filter(|budget| is_further(budget, &permit.rules.budgets)).collect();
    if !counters.is_empty() && call.gateway().is_store_up() {
        let budgets = charges_of(&watched, counters.iter().copied(), call)?;
        if let Ok(Err(shortfall)) = call.gateway().store().spend(&budgets, now_ms()).await
            && let Some(counter) = counters.get(shortfall.index)
        {
            return Err(Refusal::new(Code::BudgetSpent, "").by(&counter.rule));
        }
    }
    match &watched.approval {
        Some(need) if need.approvers > permit.approvers() => Err(need.sign(Refusal::new(Code::ApprovalRequired, ""))),
        _ => Ok(()),
    }
}
