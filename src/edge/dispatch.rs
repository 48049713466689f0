//! Deciding which site a call is for, and whether Sitewarden answers it itself.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::abilities::by_widest_name;
use super::endpoint::Endpoint;
use super::fleet::{self, LIST_TIMEOUT, Targets};
use super::{fan_out, find_tools, read, rollout, wrapped};
use crate::audit::RequestId;
use crate::call::{self, Call, CallError, CallResult, ClientCall, Undoing};
use crate::gateway::Site;
use crate::json::Json;
use crate::mcp::{Method, RpcError};
use crate::refusal::Refusal;
use crate::resolve::OwnTool;
use crate::store::approvals::{Approval, ApprovalStatus};
use crate::store::rollouts::Rollout;
use crate::store::undo::Undoable;

pub(super) struct Finished {
    pub id: RequestId,
    pub site: Option<Arc<Site>>,
    pub result: CallResult,
}

enum Plan {
    Run(Call),
    Describe(Call),
    /// A read or a write, which the sites' catalogs will tell.
    Spread {
        request: ClientCall,
        call: ClientCall,
        targets: Targets,
    },
    Read {
        request: ClientCall,
        call: ClientCall,
        targets: Targets,
    },
    /// With the id of its approval.
    Rollout(ClientCall, String),
    UndoRollout(ClientCall, Box<Rollout>),
    /// Ended without reaching the call stack.
    Answered(ClientCall, Option<Arc<Site>>, CallResult),
}

pub(super) async fn dispatch(endpoint: &Endpoint, call: ClientCall) -> Finished {
    let id = call.id;
    match (endpoint, own_tool(&call)) {
        (Endpoint::Site(site), None) => {
            Finished { id, site: Some(site.clone()), result: call::run(call.on(site)).await }
        }
        _ => Box::pin(async { execute(plan(endpoint, call).await, id).await }).await,
    }
}

/// Judges a held call again. `Some` is its refusal, already recorded.
pub(super) async fn reauthorize(endpoint: &Endpoint, mut call: ClientCall) -> Option<Finished> {
    let id = call.id;
    call.continuation.is_paid = true;
    match plan(endpoint, call).await {
        Plan::Run(call) => {
            let site = Some(call.site.clone());
            call::reauthorize(call).await.err().map(|error| Finished { id, site, result: Err(error) })
        }
        plan => Some(execute(plan, id).await),
    }
}

fn own_tool(call: &ClientCall) -> Option<OwnTool> {
    OwnTool::ALL.iter().copied().find(|tool| call.method == Method::CallTool && tool.as_str() == &*call.name)
}

async fn plan(endpoint: &Endpoint, mut call: ClientCall) -> Plan {
    if own_tool(&call).is_some() {
        call.arguments = Json::own(call.arguments.value().retain_members(|_, value| !fleet::is_left_out(value)));
    }
    let refuse = |call, error: CallError| Plan::Answered(call, None, Err(error));
    match (endpoint, own_tool(&call)) {
        (_, Some(OwnTool::Resume)) => match resume(endpoint, &call).await {
            Ok(plan) => plan,
            Err(error) => Plan::Answered(call, endpoint.site().cloned(), Err(error)),
        },
        (_, Some(OwnTool::Undo)) => match undo(endpoint, &call).await {
            Ok(plan) => plan,
            Err(error) => Plan::Answered(call, endpoint.site().cloned(), Err(error)),
        },
        (Endpoint::Site(site), Some(OwnTool::Context)) => Plan::Describe(call.on(site)),
        (Endpoint::Site(site), _) => Plan::Run(call.on(site)),
        (Endpoint::Fleet, _) if call.method != Method::CallTool => refuse(call, RpcError::method_not_found().into()),
        (Endpoint::Fleet, Some(OwnTool::Sites)) => {
            let sites = fleet::list_sites(&call).await;
            Plan::Answered(call, None, Ok(sites.into()))
        }
        (Endpoint::Fleet, Some(OwnTool::Tools)) => {
            let found = find_tools::find_tools(&call).await;
            Plan::Answered(call, None, found)
        }
        (Endpoint::Fleet, Some(OwnTool::Read)) => match wrapped::unwrap(&call, &["select"]) {
            Ok((inner, targets)) => Plan::Read { request: call, call: inner, targets },
            Err(refusal) => refuse(call, refusal.into()),
        },
        (Endpoint::Fleet, Some(OwnTool::Write)) => write(&call).await.unwrap_or_else(|error| refuse(call, error)),
        (Endpoint::Fleet, own) => match fleet::route_after_loading(&call).await {
            Ok((targets, arguments)) => {
                // The fleet's list has no `x-mcp-header`, so its clients mirror nothing.
                let call = ClientCall { arguments, headers: None, ..call };
                match (targets.one(), own) {
                    (Some(site), Some(_)) => Plan::Describe(call.on(site)),
                    (Some(site), None) => Plan::Run(call.routed(site).on(site)),
                    (None, Some(_)) => refuse(call, Refusal::invalid_argument("site", "must name one site").into()),
                    (None, None) => Plan::Spread { request: call.clone(), call, targets },
                }
            }
            Err(refusal) => refuse(call, refusal.into()),
        },
    }
}

async fn write(request: &ClientCall) -> Result<Plan, CallError> {
    let (call, targets) = wrapped::unwrap(request, &[])?;
    let Some(site) = targets.one() else { return Ok(Plan::Spread { request: request.clone(), call, targets }) };
    fleet::load(&call.context, [site], LIST_TIMEOUT).await;
    let call = by_widest_name(call, &targets.sites).await;
    fan_out::check_is_known(&call, &targets)?;
    Ok(Plan::Run(call.routed(site).on(site)))
}

async fn spread(request: &ClientCall, call: &ClientCall, targets: &Targets) -> CallResult {
    let started = Instant::now();
    fan_out::load(call, targets).await;
    let call = &if targets.is_wrapped { by_widest_name(call.clone(), &targets.sites).await } else { call.clone() };
    let error = match fan_out::check_is_read(call, targets) {
        Ok(()) if !targets.is_wrapped => return fan_out::run(call, targets, started).await,
        Ok(()) => match fan_out::choose_sites(call, targets) {
            Ok(_) => {
                Refusal::invalid_argument("tool", "changes nothing with these arguments, so use sitewarden_read").into()
            }
            Err(error) => error,
        },
        Err(_) if rollout::is_allowed(call, targets) => return rollout::plan(request, call, targets).await,
        Err(refusal) => refusal.into(),
    };
    let result = Err(error);
    call::record_fleet_call(request, &result, None, started.elapsed());
    result
}

async fn execute(plan: Plan, id: RequestId) -> Finished {
    let (site, result) = match plan {
        Plan::Run(call) => (Some(call.site.clone()), call::run(call).await),
        Plan::Describe(call) => {
            let described = call::describe_site(&call).await;
            (Some(call.site.clone()), call::answer(call, described))
        }
        Plan::Spread { request, call, targets } => (None, spread(&request, &call, &targets).await),
        Plan::Read { request, call, targets } => (None, read::run(&request, &call, &targets).await),
        Plan::Rollout(call, id) => (None, rollout::resume(&call, &id).await),
        Plan::UndoRollout(call, rollout) => (None, rollout::undo(&call, &rollout).await),
        Plan::Answered(call, Some(site), result) => (Some(site.clone()), call::answer(call.on(&site), result)),
        Plan::Answered(call, None, result) => {
            call::record_fleet_call(&call, &result, None, Duration::ZERO);
            (None, result)
        }
    };
    Finished { id, site, result }
}

/// `sitewarden_resume` makes the waiting call again, which then finds its approval like any repeated call.
async fn resume(endpoint: &Endpoint, call: &ClientCall) -> Result<Plan, CallError> {
    let (context, store) = (&call.context, call.gateway().store());
    let unknown = Refusal::nothing_to_resume;
    let id = call.arguments.value().str_at("approval_id").ok_or_else(unknown)?;
    let site = |id: &str| site_here(endpoint, call, id);
    let is_own = |approval: &Approval| context.requester.is(&approval.caller, approval.subject.as_deref());
    match store.approval(&id).await? {
        Some(approval) if approval.status != ApprovalStatus::Approved && is_own(&approval) => {
            let site = site(&approval.site).filter(|_| !approval.is_rollout()).or(endpoint.site()).cloned();
            return Ok(Plan::Answered(call.clone(), site, Err(approval.refusal(&context.snapshot.config).into())));
        }
        Some(approval) if approval.is_rollout() => {
            let is_here = is_own(&approval) && endpoint.site().is_none();
            return if is_here { Ok(Plan::Rollout(call.clone(), approval.id)) } else { Err(unknown().into()) };
        }
        None if own_rollout(endpoint, call, &id).await?.is_some() => return Ok(Plan::Rollout(call.clone(), id.into())),
        // A later round of the call finds its approval used up.
        None if !call.continuation.is_paid => return Err(unknown().into()),
        _ => {}
    }
    let waiting = store.waiting_call(&id).await?;
    let waiting = waiting
        .filter(|waiting| {
            *waiting.owner == **call.owner() && waiting.method == Method::CallTool && waiting.parts.is_empty()
        })
        .ok_or_else(unknown)?;
    let site = site(&waiting.site).ok_or_else(unknown)?;
    let (name, arguments) = (waiting.tool.into(), Json::own(waiting.arguments));
    let undoing = waiting.undoes.map(|request_id| Arc::new(Undoing::by_agent(request_id)));
    Ok(Plan::Run(ClientCall { name, arguments, headers: None, undoing, is_resumed: true, ..call.clone() }.on(site)))
}

/// `sitewarden_undo` makes the call that reverses a write, which is then judged like any other.
async fn undo(endpoint: &Endpoint, call: &ClientCall) -> Result<Plan, CallError> {
    let (requester, store) = (&call.context.requester, call.gateway().store());
    let id = call.arguments.value().str_at("request_id").ok_or_else(Refusal::nothing_to_undo)?;
    let is_own =
        |head: &Undoable| head.caller.as_ref().is_some_and(|caller| requester.is(caller, head.subject.as_deref()));
    if let Some(rollout) = own_rollout(endpoint, call, id.trim()).await? {
        return Ok(Plan::UndoRollout(call.clone(), Box::new(rollout)));
    }
    let head = store.undoable(id.trim(), call.context.snapshot.config.audit.undo.0).await?;
    let head = head.filter(is_own).ok_or_else(Refusal::nothing_to_undo)?;
    let site = site_here(endpoint, call, &head.site).ok_or_else(Refusal::nothing_to_undo)?;
    let Some(reversal) = store.undo_call(&head.request_id).await?.filter(|_| head.end().is_none()) else {
        let refusal = head.end().map_or_else(Refusal::nothing_to_undo, |obstacle| obstacle.refusal());
        return Ok(Plan::Answered(call.clone(), Some(site.clone()), Err(refusal.into())));
    };
    let (name, arguments) = (reversal.tool.into(), Json::own(reversal.arguments));
    let undoing = Some(Arc::new(Undoing::by_agent(head.request_id)));
    Ok(Plan::Run(ClientCall { name, arguments, headers: None, undoing, ..call.clone() }.on(site)))
}

async fn own_rollout(endpoint: &Endpoint, call: &ClientCall, id: &str) -> Result<Option<Rollout>, CallError> {
    if endpoint.site().is_some() {
        return Ok(None);
    }
    let rollout = call.gateway().store().rollout(id).await?;
    Ok(rollout.filter(|rollout| call.context.requester.is(&rollout.caller, rollout.subject.as_deref())))
}

/// One of the caller's sites, if this endpoint serves it.
fn site_here<'a>(endpoint: &Endpoint, call: &'a ClientCall, id: &str) -> Option<&'a Arc<Site>> {
    call.context.site(id).filter(|_| endpoint.site_id().is_none_or(|own| own == id))
}
