//! One read across several sites. Each leg is a sub-call, through the whole stack.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::Instant;

use super::fleet::{self, LIST_TIMEOUT, Targets};
use super::gather::{Leg, gather};
use crate::call::{self, Call, CallError, CallResult, ClientCall, Purpose};
use crate::gateway::Site;
use crate::json::Json;
use crate::mcp::RpcError;
use crate::policy::{Level, TargetKind};
use crate::refusal::{Code, Refusal};
use crate::resolve::Description;
use crate::text::{count, shorten};
use crate::upstream::Interim;

const MAX_CONCURRENT_LEGS: usize = 4096;

/// Runs the legs, and records the whole as their parent.
pub(super) async fn run(call: &ClientCall, targets: Targets) -> CallResult {
    let started = Instant::now();
    let deadline = started + call.context.snapshot.config.limits.fanout_timeout.0;
    let (legs, result) = match choose_sites(call, &targets).await {
        Ok(sites) => (Some(sites.len()), run_legs(call, sites, &targets, deadline).await),
        Err(error) => (None, Err(error)),
    };
    call::record_fleet_call(call, &result, legs, started.elapsed());
    result
}

async fn choose_sites(call: &ClientCall, targets: &Targets) -> Result<Vec<Arc<Site>>, CallError> {
    let max_wait = LIST_TIMEOUT.min(call.context.snapshot.config.limits.fanout_timeout.0 / 4);
    fleet::load(&call.context, &targets.sites, max_wait).await;
    let off = check_is_read(call, &targets.sites)?;
    let mut sites: Vec<_> =
        targets.sites.iter().filter(|site| targets.names(site) || may_offer(call, site)).cloned().collect();
    if sites.is_empty() {
        let unknown = format!("Unknown tool: none of these sites has a tool `{}`.", shorten(&call.name, 128));
        return Err(off.map_or_else(|| RpcError::invalid_params(unknown).into(), CallError::Refused));
    }
    // Sites that may hang go last, so that they hold up no healthy one.
    sites.sort_by_cached_key(|site| !site.is_ready() || site.caches().any(|cache| cache.upstream.health.is_doubtful()));
    Ok(sites)
}

/// Each leg needs a connection, and must leave descriptors for everyone else.
fn concurrent_legs() -> usize {
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    files.map_or(MAX_CONCURRENT_LEGS, |files| (files as usize / 4).clamp(1, MAX_CONCURRENT_LEGS))
}

async fn run_legs(call: &ClientCall, sites: Vec<Arc<Site>>, targets: &Targets, deadline: Instant) -> CallResult {
    let total = sites.len();
    let start = |site: Arc<Site>| {
        let leg = call.sub_call(&site, call.arguments.clone(), Purpose::Leg, Some(deadline));
        let (id, running) = (leg.id, call.gateway().calls().spawn(run_leg(leg, targets.names(&site), deadline)));
        let interrupted =
            |_| Some(Err(Refusal::new(Code::SiteUnavailable, "The read of this site was interrupted.").into()));
        async move { running.await.unwrap_or_else(interrupted).map(|result| (site, id, result)) }
    };
    let mut running = stream::iter(sites).map(start).buffer_unordered(concurrent_legs()).enumerate();
    let (mut legs, mut room) = (Vec::new(), call.context.snapshot.config.limits.reply_bytes);
    loop {
        let ended = tokio::select! {
            ended = running.next() => ended,
            () = call.peer.interim.closed() => return Err(CallError::Cancelled),
        };
        let Some((index, ended)) = ended else { break };
        legs.extend(ended.map(|(site, id, result)| Leg::new(site, id, result, &mut room)));
        if call.peer.wants_progress {
            let message = format!("{} of {} answered", index + 1, count(total, "site"));
            let progress = json!({"progress": index + 1, "total": total, "message": message});
            // A client that is behind misses a step, and no more.
            let _ = call.peer.interim.try_send(Interim::Progress(Json::of(&progress)));
        }
    }
    legs.sort_by(|a, b| a.site.id().cmp(b.site.id()));
    Ok(gather(&legs).into())
}

/// `None` for a site that turns out not to offer the tool.
async fn run_leg(leg: Call, is_named: bool, deadline: Instant) -> Option<CallResult> {
    if !is_named && !leg.site.is_ready() {
        let controls = leg.gateway().controls().clone();
        let loaded = leg.site.load(&controls, deadline.saturating_duration_since(Instant::now())).await;
        if loaded.is_ok() && !may_offer(&leg, &leg.site) {
            return None;
        }
    }
    Some(call::run(leg).await)
}

/// Whether a site lists the tool for this caller, or has not said yet.
fn may_offer(call: &ClientCall, site: &Site) -> bool {
    let catalog = call.context.compiled(site);
    catalog.tool(&call.name).map_or(catalog.is_partial(), |tool| tool.is_listed())
}

/// Refuses a call that is a write on any site where it is on, or wherever it is classified if it is on
/// nowhere. Returns why the tool is off, if it is so somewhere.
fn check_is_read(call: &ClientCall, sites: &[Arc<Site>]) -> Result<Option<Refusal>, Refusal> {
    let (mut seen, mut off, mut where_off, mut where_on) = (HashSet::new(), None, None, None);
    for catalog in sites.iter().map(|site| call.context.compiled(site)).filter(|catalog| seen.insert(catalog.digest)) {
        let Some(resolved) = catalog.resolve(TargetKind::Tool, &call.name) else { continue };
        // Arguments that name no proper ability are refused by each leg.
        let resolved =
            catalog.with_ability(resolved.clone(), &call.arguments, &Description::NotAsked).unwrap_or(resolved);
        let rules = resolved.judging_rules();
        let level = rules.apparent_level(call.arguments.value(), &call.context.facts(&[])).map(|(level, _)| level);
        match rules.refusal_if_off() {
            Some(refusal) => (off, where_off) = (Some(refusal), level.max(where_off)),
            None => where_on = level.or(Some(Level::UNCLASSIFIED)).max(where_on),
        }
    }
    if where_on.or(where_off).is_some_and(Level::is_write) {
        return Err(Refusal::write_on_several_sites());
    }
    Ok(off)
}
