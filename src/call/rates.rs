//! Spending rates, and finding the counters that a call shares.

use std::time::Duration;

use super::{Attempt, CallError, Judged, Outcome, Reply};
use crate::policy::{Counter, Per};
use crate::refusal::{Code, Refusal};
use crate::stack::Next;
use crate::store::budgets::Budget;
use crate::toml_schema::Period;

pub(super) async fn spend(judged: Judged, next: impl Next<Judged, Reply, CallError>) -> Outcome {
    let attempt = &judged.attempt;
    for rate in judged.permit.rates().filter(|_| !attempt.is_paid()) {
        let key = key(rate, attempt.site().id(), &attempt.context.principal.owner);
        let shared = match attempt.gateway().state.is_shared {
            true => Box::pin(spend_shared(attempt, key.join("\0"), rate)).await,
            false => None,
        };
        if let Err(wait) = shared.unwrap_or_else(|| attempt.gateway().rates.spend(key, rate.quota)) {
            let (name, quota) = (judged.permit.rules().name(), rate.quota);
            let text = format!(
                "`{name}` may be called {quota}, and that is used up. Nothing was run. Try again in {}.",
                Period(wait)
            );
            return Err(Refusal::new(Code::RateLimited, text).by(&rate.rule).retry_after(wait).into());
        }
    }
    next.run(judged).await
}

/// `None` while the store is away, when each node keeps the rate on its own.
async fn spend_shared(attempt: &Attempt, key: String, rate: &Counter) -> Option<Result<(), Duration>> {
    let (gateway, quota) = (attempt.gateway(), rate.quota);
    gateway.is_store_up().then_some(())?;
    let wait = gateway.state.run(move |state| state.backend.throttle(&key, quota)).await.ok()?;
    Some(wait.map_or(Ok(()), Err))
}

fn key<'a>(counter: &'a Counter, site: &'a str, owner: &'a str) -> [&'a str; 3] {
    [
        &counter.name,
        if counter.per == Per::Caller { "" } else { site },
        if counter.per == Per::Site { "" } else { owner },
    ]
}

/// The store's budgets for these counters, on one site and for one caller or person.
pub fn budgets_of<'a>(counters: impl IntoIterator<Item = &'a Counter>, site: &str, owner: &str) -> Vec<Budget> {
    counters
        .into_iter()
        .map(|counter| Budget { key: key(counter, site, owner).join(" | "), quota: counter.quota })
        .collect()
}
