//! `sitewarden_read`: one read on any number of sites, answered in few words.

mod fold;
mod reduce;

use std::sync::Arc;

use fold::Fold;
use reduce::{Reduced, reduce};
use tokio::time::Instant;

use super::abilities::by_widest_name;
use super::fan_out::{self, EndedLeg};
use super::fleet::Targets;
use crate::call::{self, CallError, CallResult, ClientCall};
use crate::json::Kind;
use crate::refusal::Refusal;
use crate::select::{Select, SelectError};

/// A `select` that explodes on so many sites would on the others too.
const MAX_EXPLOSIONS: usize = 3;

/// `call` is the read, and `request` what the client has sent.
pub(super) async fn run(request: &ClientCall, call: &ClientCall, targets: &Targets) -> CallResult {
    let (started, mut legs) = (Instant::now(), None);
    let result = ask(request, call, targets, &mut legs).await.map_err(in_own_words);
    call::record_fleet_call(request, &result, legs, started.elapsed());
    result
}

async fn ask(request: &ClientCall, call: &ClientCall, targets: &Targets, legs: &mut Option<usize>) -> CallResult {
    let (select, limits) = (Arc::new(select_of(request)?), &call.context.snapshot.config.limits);
    let (deadline, limit) = (Instant::now() + limits.fanout_timeout.0, limits.answer_bytes);
    fan_out::load(call, targets).await;
    let call = &by_widest_name(call.clone(), &targets.sites).await;
    fan_out::check_is_read(call, targets)?;
    fan_out::check_is_known(call, targets)?;
    let sites = fan_out::choose_sites(call, targets)?;
    let (total, mut fold, mut explosions) = (sites.len(), Fold::new(limit), 0);
    *legs = Some(total);

    let wanted = Arc::downgrade(&select);
    let reduce = move |leg: EndedLeg| reduce(leg, wanted.clone(), limit);
    let take = |(site, reduced): (String, Reduced)| {
        explosions += usize::from(matches!(reduced, Reduced::Exploded));
        match reduced {
            _ if explosions >= MAX_EXPLOSIONS.min(total) => return Err(bad_select(&SelectError::Exploded).into()),
            // What a policy says to a read of one site is the answer, as it would be to the tool itself.
            Reduced::Refused(refusal) if targets.one().is_some() && !refusal.code.is_site_failure() => {
                return Err(refusal.into());
            }
            reduced => fold.add(site, reduced),
        }
        Ok(())
    };
    fan_out::run_legs(call, sites, targets, deadline, reduce, take).await?;
    Ok(fold.answer(targets.sites.len()).into())
}

fn select_of(request: &ClientCall) -> Result<Select, Refusal> {
    let Some(given) = request.arguments.get("select").filter(|given| given.kind() != Kind::Null) else {
        return Ok(Select::ALL);
    };
    match given.as_str().ok_or_else(|| Refusal::invalid_argument("select", "must be a string"))?.trim() {
        "" => Ok(Select::ALL),
        text => Select::parse(text).map_err(|error| bad_select(&error)),
    }
}

fn bad_select(error: &SelectError) -> Refusal {
    Refusal::invalid_argument("select", &error.to_string())
}

fn in_own_words(error: CallError) -> CallError {
    match error {
        CallError::Refused(refusal) if refusal == Refusal::write_on_several_sites() => {
            Refusal::invalid_argument("tool", "changes data with these arguments, so use sitewarden_write").into()
        }
        error => error,
    }
}
