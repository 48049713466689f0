//! Spending rates, and finding the counters that a call shares.

use std::time::Duration;

use tower::BoxError;

use super::authorize::Authorized;
use super::request::Call;
use crate::policy::{Counter, Measure, Per, Ruling};
use crate::refusal::{Code, Refusal};
use crate::store::Table;
use crate::store::budgets::Budget;
use crate::toml_schema::Period;

pub(super) async fn spend_rates(authorized: Authorized) -> Result<Authorized, BoxError> {
    let (call, ruling) = (&authorized.target.call, authorized.decision.ruling());
    match spend_rates_of(call, ruling, ruling.rates()).await {
        Ok(()) => Ok(authorized),
        Err(refusal) => Err(authorized.stop(refusal) as BoxError),
    }
}

pub(super) async fn spend_rates_of(
    call: &Call,
    ruling: &Ruling,
    rates: impl Iterator<Item = &Counter>,
) -> Result<(), Refusal> {
    if !call.is_charged() {
        return Ok(());
    }
    for rate in rates {
        if let Err(wait) = spend_rate(call, rate).await {
            let (name, quota) = (ruling.rules.name(), rate.quota);
            let text = format!(
                "`{name}` may be called {quota}, and that is used up. Nothing was run. Try again in {}.",
                Period(wait)
            );
            return Err(Refusal::new(Code::RateLimited, text).by(&rate.rule).retry_after(wait));
        }
    }
    Ok(())
}

/// Fails with the time until a call is free. While a shared store is away, each node keeps the rate on its own.
pub(super) async fn spend_rate(call: &Call, rate: &Counter) -> Result<(), Duration> {
    let (gateway, key) = (call.gateway(), key(rate, call.site.id(), call.owner()));
    if gateway.store().is_shared
        && gateway.is_store_up()
        && let Ok(wait) = gateway.store().backend(Table::Rates).throttle(&key.join("\0"), rate.quota).await
    {
        return wait.map_or(Ok(()), Err);
    }
    gateway.rates().spend(key, rate.quota)
}

fn key<'a>(counter: &'a Counter, site: &'a str, owner: &'a str) -> [&'a str; 3] {
    match counter.per {
        Per::SiteAndCaller => [&counter.name, site, owner],
        Per::Caller => [&counter.name, "", owner],
        Per::Site => [&counter.name, site, ""],
        Per::Fleet => [&counter.name, "", ""],
    }
}

/// The store's budgets for these counters, on one site and for one caller or person.
pub fn budgets_of<'a>(counters: impl IntoIterator<Item = &'a Counter>, site: &str, owner: &str) -> Vec<Budget> {
    let budget = |counter: &Counter| Budget {
        scale: counter.measure.scale(),
        site: (counter.measure == Measure::Sites).then(|| site.into()),
        ..Budget::new(key(counter, site, owner).join(" | "), counter.quota)
    };
    counters.into_iter().map(budget).collect()
}

/// The same, each with what a call takes from it.
pub(super) fn charges_of<'a>(
    ruling: &Ruling,
    counters: impl Iterator<Item = &'a Counter> + Clone,
    call: &Call,
) -> Result<Vec<Budget>, Refusal> {
    let budgets = budgets_of(counters.clone(), call.site.id(), call.owner());
    budgets
        .into_iter()
        .zip(counters)
        .map(|(budget, counter)| Ok(Budget { amount: ruling.amount(counter)?, ..budget }))
        .collect()
}
