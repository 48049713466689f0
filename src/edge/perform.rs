//! Deciding which site a call is for, and whether Sitewarden answers it itself.

use std::sync::Arc;

use super::fleet::{self, Route};
use super::rounds::Binding;
use super::{Endpoint, fan_out};
use crate::audit::RequestId;
use crate::call::{self, Call, CallError, ClientCall, Outcome};
use crate::gateway::{OwnTool, Site};
use crate::json::Json;
use crate::mcp::{Method, RpcError};
use crate::refusal::Refusal;
use crate::store::approvals::Status;

pub(super) struct Finished {
    pub id: RequestId,
    pub site: Option<Arc<Site>>,
    pub outcome: Outcome,
}

#[expect(clippy::large_enum_variant, reason = "one is made per call, and used at once")]
enum Plan {
    Run(Call),
    Describe(Call),
    FanOut(ClientCall, fan_out::Targets),
    /// Ended without reaching the call stack.
    CommandResult(ClientCall, Option<Arc<Site>>, Outcome),
}

pub(super) async fn perform(endpoint: &Endpoint, ask: ClientCall) -> Finished {
    let id = ask.id;
    match (endpoint, own_tool(&ask)) {
        (Endpoint::Site(site), None) => {
            Finished { id, site: Some(site.clone()), outcome: call::run(ask.on(site)).await }
        }
        _ => Box::pin(async { execute(plan(endpoint, ask).await, id).await }).await,
    }
}

/// Judges a held call again. `Some` is its refusal, already recorded.
pub(super) async fn recheck(endpoint: &Endpoint, mut ask: ClientCall) -> Option<Finished> {
    let id = ask.id;
    ask.round.is_paid = true;
    match plan(endpoint, ask).await {
        Plan::Run(call) => {
            let site = Some(call.site.clone());
            Some(Finished { id, site, outcome: Err(call::rejudge(call).await?) })
        }
        plan => Some(execute(plan, id).await),
    }
}

/// The one site that a request names, if it names one.
pub(super) fn site_of(endpoint: &Endpoint, request: &Binding) -> Option<Arc<Site>> {
    let named = || match fleet::route(&request.context, &request.name, &request.arguments) {
        Ok((Route::One(site), _)) => Some(site),
        _ => None,
    };
    endpoint.site().cloned().or_else(named)
}

fn own_tool(ask: &ClientCall) -> Option<OwnTool> {
    OwnTool::ALL.iter().copied().find(|tool| ask.method == Method::CallTool && tool.as_str() == ask.name)
}

async fn plan(endpoint: &Endpoint, ask: ClientCall) -> Plan {
    match (endpoint, own_tool(&ask)) {
        (_, Some(OwnTool::Resume)) => resume(endpoint, ask).await,
        (Endpoint::Site(site), Some(OwnTool::Context)) => Plan::Describe(ask.on(site)),
        (Endpoint::Site(site), _) => Plan::Run(ask.on(site)),
        (Endpoint::Fleet, _) if ask.method != Method::CallTool => {
            Plan::CommandResult(ask, None, Err(RpcError::method_not_found().into()))
        }
        (Endpoint::Fleet, Some(OwnTool::Sites)) => {
            let sites = fleet::list_sites(&ask).await;
            Plan::CommandResult(ask, None, sites)
        }
        (Endpoint::Fleet, own) => match fleet::route_after_loading(&ask).await {
            Ok((route, arguments)) => {
                // The fleet's list has no `x-mcp-header`, so its clients mirror nothing.
                let ask = ClientCall { arguments, headers: None, ..ask };
                match (route, own) {
                    (Route::One(site), Some(_)) => Plan::Describe(ask.on(&site)),
                    (Route::One(site), None) => Plan::Run(ask.on(&site)),
                    (Route::Several(_), Some(_)) => Plan::CommandResult(
                        ask,
                        None,
                        Err(Refusal::invalid_argument("site", "must name one site").into()),
                    ),
                    (Route::Several(targets), None) => Plan::FanOut(ask, targets),
                }
            }
            Err(refusal) => Plan::CommandResult(ask, None, Err(refusal.into())),
        },
    }
}

async fn execute(plan: Plan, id: RequestId) -> Finished {
    let (site, outcome) = match plan {
        Plan::Run(call) => (Some(call.site.clone()), call::run(call).await),
        Plan::Describe(call) => {
            let Call { ask, site, .. } = call.clone();
            (
                Some(site.clone()),
                call::run_own(call, call::describe_site(&ask.context, &site, ask.arguments.get("tool"))).await,
            )
        }
        Plan::FanOut(ask, targets) => {
            (None, fan_out::run(&ask, targets).await.or_else(|stop| unrouted(&ask, Err(stop))))
        }
        Plan::CommandResult(ask, Some(site), outcome) => {
            (Some(site.clone()), call::run_own(ask.on(&site), async { outcome }).await)
        }
        Plan::CommandResult(ask, None, outcome) => (None, unrouted(&ask, outcome)),
    };
    Finished { id, site, outcome }
}

fn unrouted(ask: &ClientCall, outcome: Outcome) -> Outcome {
    call::record_unrouted(ask, &outcome);
    outcome
}

/// `sitewarden_resume` makes the waiting call again, which then finds its approval like any repeated call.
async fn resume(endpoint: &Endpoint, ask: ClientCall) -> Plan {
    let context = ask.context.clone();
    let id = ask.arguments.value().str_at("approval_id").unwrap_or_default().into_owned();
    let found = context.gateway.state.run(move |state| Ok((state.approval(&id)?, state.waiting_call(&id)?))).await;
    let site = |id: &str| {
        context
            .snapshot
            .site_for(&context.principal.caller, id)
            .filter(|_| endpoint.site_id().is_none_or(|own| own == id))
    };
    let stop: CallError = match found {
        Err(error) => error.into(),
        Ok((Some(approval), _))
            if approval.status != Status::Approved
                && (approval.caller.as_str(), approval.subject.as_deref())
                    == (context.principal.name(), context.principal.subject()) =>
        {
            let site = site(&approval.site).or(endpoint.site()).cloned();
            return Plan::CommandResult(ask, site, Err(approval.refusal(&context.snapshot.config).into()));
        }
        Ok((approval, call)) => {
            let is_open = approval.is_some() || ask.round.is_paid;
            let call = call
                .filter(|call| is_open && *call.owner == *context.principal.owner && call.method == Method::CallTool);
            if let Some((site, call)) = call.and_then(|call| Some((site(&call.site)?, call))) {
                return Plan::Run(
                    ClientCall { name: call.tool, arguments: Json::own(call.arguments), headers: None, ..ask }.on(site),
                );
            }
            Refusal::invalid_argument(
                "approval_id",
                "is not that of a call of yours that waits here: it may have run already, or expired",
            )
            .into()
        }
    };
    Plan::CommandResult(ask, endpoint.site().cloned(), Err(stop))
}
