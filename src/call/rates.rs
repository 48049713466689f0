//! Spending rates, and finding the counters that a call shares.

use std::time::Duration;

use tower::BoxError;

use super::authorize::Authorized;
use super::request::Call;
use crate::policy::{Counter, Per};
use crate::refusal::{Code, Refusal};
use crate::store::Table;
use crate::store::budgets::Budget;
use crate::toml_schema::Period;

pub(super) async fn spend_rates(authorized: Authorized) -> Result<Authorized, BoxError> {
    let (call, ruling) = (&authorized.target.call, authorized.decision.ruling());
    for rate in ruling.rates().filter(|_| call.is_charged()) {
        if let Err(wait) = spend(call, rate).await {
            let (name, quota) = (ruling.rules.name(), rate.quota);
            let text = format!(
                "`{name}` may be called {quota}, and that is used up. Nothing was run. Try again in {}.",
                Period(wait)
            );
            return Err(
                authorized.stop(Refusal::new(Code::RateLimited, text).by(&rate.rule).retry_after(wait)) as BoxError
            );
        }
    }
    Ok(authorized)
}

/// Fails with the time until a call is free. While a shared store is away, each node keeps the rate on its own.
async fn spend(call: &Call, rate: &Counter) -> Result<(), Duration> {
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
    }
}

/// The store's budgets for these counters, on one site and for one caller or person.
pub fn budgets_of<'a>(counters: impl IntoIterator<Item = &'a Counter>, site: &str, owner: &str) -> Vec<Budget> {
    counters
        .into_iter()
        .map(|counter| Budget { key: key(counter, site, owner).join(" | "), quota: counter.quota })
        .collect()
}
