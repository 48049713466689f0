//! Checking again, after each wait, that a call may still go.

use std::sync::Arc;

use super::outcome::CallError;
use super::request::{Call, Purpose};
use crate::gateway::Requester;
use crate::mcp::RpcError;
use crate::policy::{Decision, Permit, Question, Ruling, Selector};
use crate::refusal::{Code, Refusal};
use crate::resolve::{CompiledCatalog, Description, Resolved};

pub(super) fn check_freezes(
    call: &Call,
    catalog: &CompiledCatalog,
    resolved: &Resolved,
    ruling: &Ruling,
) -> Result<(), Refusal> {
    // An ability that stays on may need its schema.
    let rules = match call.purpose() {
        Some(Purpose::Lookup { about: Some(ability) }) => ability,
        _ => &ruling.rules,
    };
    let is_excepted = |selector: &String| {
        let upstream = catalog.upstreams.get(resolved.upstream);
        let selects =
            |selector: Selector| upstream.is_some_and(|one| one.layers.selects(&selector, &rules.target, ruling.level));
        selector.parse().is_ok_and(selects)
    };
    let controls = call.gateway().controls();
    let freeze = controls.freezes().find(|freeze| {
        (freeze.all_calls || ruling.level.is_write())
            && freeze.scope.covers(&call.site.config, call.owner())
            && !freeze.except.iter().any(is_excepted)
    });
    let Some(freeze) = freeze else { return Ok(()) };
    let what = if freeze.all_calls { "all calls" } else { "all changes" };
    let reason = freeze.reason.as_ref().map_or(String::new(), |reason| format!(" ({reason})"));
    let until = freeze.until.map_or(String::new(), |until| format!(" until {until:.0}"));
    let by = if freeze.is_by_rule() { "A rule" } else { "An administrator" };
    let text = format!("{by} has frozen {what} here{until}{reason}. Nothing was run. Do not retry; tell the user.");
    Err(Refusal::new(Code::Frozen, text))
}

/// A call, and all that it was judged by.
pub(super) struct Judged<'a> {
    pub call: &'a Call,
    pub catalog: &'a Arc<CompiledCatalog>,
    pub resolved: &'a Resolved,
    pub description: &'a Description,
    pub permit: &'a Permit,
    pub answers: &'a [(Question, u64)],
}

impl Judged<'_> {
    pub async fn revalidate(&self) -> Result<(), CallError> {
        let (call, gateway) = (self.call, self.call.gateway());
        let needs_store = self.permit.level.is_write() && !call.is_lookup();
        let is_store_current = !needs_store || (gateway.is_store_up() && gateway.has_fresh_controls().await);
        check_freezes(call, self.catalog, self.resolved, self.permit)?;
        self.check_access()?;
        if call.peer.interim.is_closed() {
            return Err(CallError::Cancelled);
        }
        if !gateway.audit().is_available() {
            return Err(Refusal::audit_unavailable().into());
        }
        if is_store_current { Ok(()) } else { Err(Refusal::store_unavailable().into()) }
    }

    fn check_access(&self) -> Result<(), CallError> {
        let Requester::Caller(principal) = &self.call.context.requester else { return Ok(()) };
        let (snapshot, controls) = (self.call.gateway().snapshot(), self.call.gateway().controls());
        let withdrawn =
            || RpcError::new(RpcError::UNAUTHORIZED, "Access to this site has been withdrawn. The call did not run.");
        let principal = principal.renewed(&snapshot, &controls).ok_or_else(withdrawn)?;
        let site = snapshot.site_for(&principal.caller, self.call.site.id()).ok_or_else(withdrawn)?;
        let catalog = site.compiled(&snapshot.config, Some(&principal.caller), &controls);
        if Arc::ptr_eq(&catalog, self.catalog) || self.call.is_auxiliary() {
            return Ok(());
        }
        Ok(self.check_under(&catalog)?)
    }

    /// Decides anew, under policies or a catalog that have come meanwhile.
    fn check_under(&self, catalog: &CompiledCatalog) -> Result<(), Refusal> {
        let Self { call, permit, .. } = self;
        let resolved = match catalog.resolve(call.kind(), &call.name) {
            Some(resolved) => resolved,
            // A reload has changed an upstream's address, and its list has not been read yet.
            None => catalog.resolve_or_assume(call.kind(), &call.name).ok_or_else(Refusal::policy_changed)?,
        };
        let is_listed_as_before = resolved.tool.is_some() == self.resolved.tool.is_some();
        let resolved = catalog.with_ability(resolved, &call.arguments, self.description)?;
        let lacks_schema =
            matches!(self.description, Description::NotAsked) && catalog.describer_to_ask(&resolved).is_some();
        let facts = call.context.facts(self.answers);
        if resolved.judging_rules().questions.iter().any(|question| facts.answer(question).is_none()) {
            return Err(Refusal::policy_changed());
        }
        let newer = match resolved.decide(call.arguments.clone(), &facts)? {
            Decision::Permit(newer) => newer,
            Decision::NeedsCount(uncounted) if permit.is_counted => uncounted.counted(Some(permit.items), &facts)?,
            Decision::NeedsCount(_) => return Err(Refusal::policy_changed()),
        };
        resolved.check_pin()?;
        if is_listed_as_before && !lacks_schema && permit.satisfies(&newer) {
            Ok(())
        } else {
            Err(Refusal::policy_changed())
        }
    }
}
