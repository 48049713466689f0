//! One read across several sites. Each leg is a sub-call, through the whole stack.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::fleet::{self, LIST_TIMEOUT, Targets};
use super::gather::{Leg, gather};
use crate::audit::RequestId;
use crate::buffers::Share;
use crate::call::{self, CallError, CallResult, ClientCall, Purpose};
use crate::gateway::Site;
use crate::json::Json;
use crate::policy::{Level, Rules};
use crate::refusal::{Code, Refusal};
use crate::text::count;
use crate::upstream::Interim;

const MAX_CONCURRENT_LEGS: usize = 4096;
/// Replies that come at once are in memory at once, so only so many legs begin together. One that is slow makes way.
const FRESH_LEGS: usize = 256;
const FRESH_FOR: Duration = Duration::from_millis(500);

pub(super) struct EndedLeg {
    pub site: Arc<Site>,
    pub id: RequestId,
    pub result: CallResult,
    /// Whether it went to a dispatcher.
    pub is_dispatched: bool,
    /// Whether the site has another name for the tool.
    pub is_routed: bool,
    pub buffers: Arc<Share>,
}

/// Runs the legs, keeps each site's whole result, and records the whole as their parent.
pub(super) async fn run(call: &ClientCall, targets: &Targets, started: Instant) -> CallResult {
    let (limits, mut total) = (&call.context.snapshot.config.limits, None);
    let gathering = async {
        let sites = choose_sites(call, targets)?;
        total = Some(sites.len());
        let (mut legs, mut room) = (Vec::new(), limits.reply_bytes);
        let take = |ended: EndedLeg| {
            legs.push(Leg::new(ended.site, ended.id, ended.result, &mut room));
            Ok(())
        };
        run_legs(call, sites, targets, started + limits.fanout_timeout.0, std::future::ready, take).await?;
        legs.sort_by(|a, b| a.site.id().cmp(b.site.id()));
        Ok(gather(&legs).into())
    };
    let result = gathering.await;
    call::record_fleet_call(call, &result, total, started.elapsed());
    result
}

/// Leaves most of the time to the legs.
pub(super) async fn load(call: &ClientCall, targets: &Targets) {
    let max_wait = LIST_TIMEOUT.min(call.context.snapshot.config.limits.fanout_timeout.0 / 4);
    fleet::load(&call.context, &targets.sites, max_wait).await;
}

/// Those that were named by their ids, and the others that may offer the tool.
pub(super) fn choose_sites(call: &ClientCall, targets: &Targets) -> Result<Vec<Arc<Site>>, CallError> {
    let mut sites: Vec<_> =
        targets.sites.iter().filter(|site| targets.names(site) || may_offer(call, site)).cloned().collect();
    if sites.is_empty() {
        let off = distinct_rules(call, targets).find_map(|rules| rules.refusal_if_off());
        return Err(off.map_or_else(|| targets.unknown_tool(call), CallError::Refused));
    }
    // Sites that may hang go last, so that they hold up no healthy one.
    sites.sort_by_cached_key(|site| !site.is_ready() || site.caches().any(|cache| cache.upstream.health.is_doubtful()));
    Ok(sites)
}

/// Refuses a name that is in none of the sites' lists, once those are known.
pub(super) fn check_is_known(call: &ClientCall, targets: &Targets) -> Result<(), CallError> {
    let may_have_it = |site: &Arc<Site>| call.context.compiled(site).is_partial();
    if distinct_rules(call, targets).next().is_some() || targets.sites.iter().any(may_have_it) {
        Ok(())
    } else {
        Err(targets.unknown_tool(call))
    }
}

/// Each leg needs a connection, and must leave descriptors for everyone else.
fn concurrent_legs() -> usize {
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    files.map_or(MAX_CONCURRENT_LEGS, |files| (files as usize / 4).clamp(1, MAX_CONCURRENT_LEGS))
}

/// `reduce` runs in each leg's own task, as soon as its reply has come.
pub(super) async fn run_legs<T: Send + 'static, Reducing: Future<Output = T> + Send + 'static>(
    call: &ClientCall,
    sites: Vec<Arc<Site>>,
    targets: &Targets,
    deadline: Instant,
    reduce: impl Fn(EndedLeg) -> Reducing + Clone + Send + 'static,
    mut take: impl FnMut(T) -> Result<(), CallError>,
) -> Result<(), CallError> {
    let total = sites.len();
    let turns = Arc::new(Semaphore::new(if targets.is_wrapped { FRESH_LEGS } else { total }));
    let start = move |site: Arc<Site>| {
        let (leg, own) = (run_leg(call.clone(), site.clone(), targets.names(&site), deadline), reduce.clone());
        let reducing = async move {
            let ended = leg.await?;
            Some(own(ended).await)
        };
        let running = call.gateway().calls().spawn(in_turn(turns.clone(), Box::pin(reducing)));
        let reduce = reduce.clone();
        async move {
            if let Ok(reduced) = running.await {
                return reduced;
            }
            let result = Err(Refusal::new(Code::SiteUnavailable, "The read of this site was interrupted.").into());
            let (id, buffers) = (RequestId::random(), call.peer.buffers.clone());
            Some(reduce(EndedLeg { site, id, result, is_dispatched: false, is_routed: false, buffers }).await)
        }
    };
    let mut running = stream::iter(sites).map(start).buffer_unordered(concurrent_legs()).enumerate();
    loop {
        let ended = tokio::select! {
            ended = running.next() => ended,
            () = call.peer.interim.closed() => return Err(CallError::Cancelled),
        };
        let Some((index, ended)) = ended else { return Ok(()) };
        ended.map_or(Ok(()), &mut take)?;
        tally_progress(call, index + 1, total, "answered");
    }
}

async fn in_turn<T>(turns: Arc<Semaphore>, mut work: impl Future<Output = T> + Unpin) -> T {
    let turn = turns.acquire().await;
    if let Ok(done) = timeout(FRESH_FOR, &mut work).await {
        return done;
    }
    drop(turn);
    work.await
}

pub(super) fn tally_progress(call: &ClientCall, sites: usize, total: usize, verb: &str) {
    if call.peer.wants_progress {
        let message = format!("{sites} of {} {verb}", count(total, "site"));
        // A client that is behind misses a step, and no more.
        let _ = call
            .peer
            .interim
            .try_send(Interim::Progress(Json::of(&json!({"progress": sites, "total": total, "message": message}))));
    }
}

/// `None` for a site that turns out not to offer the tool.
async fn run_leg(call: ClientCall, site: Arc<Site>, is_named: bool, deadline: Instant) -> Option<EndedLeg> {
    if !is_named && !site.is_ready() {
        let controls = call.gateway().controls().clone();
        let loaded = site.load(&controls, deadline.saturating_duration_since(Instant::now())).await;
        if loaded.is_ok() && !may_offer(&call, &site) {
            return None;
        }
    }
    let routed = call.routed(&site);
    let leg = routed.sub_call(&site, routed.arguments.clone(), Purpose::Leg, Some(deadline));
    let (id, is_dispatched, is_routed) = (leg.id, leg.is_dispatched(), routed.name != call.name);
    let result = call::run(leg).await;
    Some(EndedLeg { site, id, result, is_dispatched, is_routed, buffers: call.peer.buffers.clone() })
}

/// Whether a site lists the tool for this caller, or has not said yet.
fn may_offer(call: &ClientCall, site: &Site) -> bool {
    let catalog = call.context.compiled(site);
    match (catalog.tool(&call.name), catalog.route(&call.name, &call.arguments)) {
        (Some(tool), _) => tool.is_listed(),
        (None, Some(_)) => {
            site.may_have_ability(&catalog, &call.name)
                && catalog.rules_of_call(&call.name, &call.arguments).is_some_and(|rules| rules.is_on())
        }
        (None, None) => catalog.is_partial(),
    }
}

fn distinct_rules(call: &ClientCall, targets: &Targets) -> impl Iterator<Item = Arc<Rules>> {
    let mut seen = HashSet::new();
    let catalogs =
        targets.sites.iter().map(|site| call.context.compiled(site)).filter(move |catalog| seen.insert(catalog.digest));
    catalogs.filter_map(|catalog| catalog.rules_of_call(&call.name, &call.arguments))
}

/// Refuses a call that is a write on any site where it is on, or wherever it is classified if it is on nowhere.
pub(super) fn check_is_read(call: &ClientCall, targets: &Targets) -> Result<(), Refusal> {
    let (mut where_off, mut where_on) = (None, None);
    for rules in distinct_rules(call, targets) {
        let level = rules.apparent_level(call.arguments.value(), &call.context.facts(&[])).map(|(level, _)| level);
        match rules.refusal_if_off() {
            Some(_) => where_off = level.max(where_off),
            None => where_on = level.or(Some(Level::UNCLASSIFIED)).max(where_on),
        }
    }
    if where_on.or(where_off).is_some_and(Level::is_write) { Err(Refusal::write_on_several_sites()) } else { Ok(()) }
}
