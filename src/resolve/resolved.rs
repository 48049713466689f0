//! What a name stands for on a site.

use std::sync::Arc;

use super::tool::CompiledTool;
use crate::json::Json;
use crate::policy::{self, Decision, Facts, Rules};
use crate::refusal::Refusal;

#[derive(Clone)]
pub struct Resolved {
    /// Its place among the site's upstreams.
    pub upstream: usize,
    /// `None` for a prompt, a resource, and a tool that no catalog lists.
    pub tool: Option<Arc<CompiledTool>>,
    pub rules: Arc<Rules>,
    /// The ability that a call of a dispatcher or describer names.
    pub ability: Option<Arc<Rules>>,
}

impl Resolved {
    /// The rules that judge the call: for a dispatcher, its ability's.
    pub fn judging_rules(&self) -> &Arc<Rules> {
        self.rules.judging(self.ability.as_ref())
    }

    pub fn decide(&self, arguments: Json, facts: &Facts<'_>) -> Result<Decision, Refusal> {
        policy::decide_call(&self.rules, self.ability.as_ref(), arguments, facts)
    }

    /// Refuses a tool whose definition may not be the one that was pinned, where the policy blocks those.
    pub fn check_pin(&self) -> Result<(), Refusal> {
        self.tool.as_ref().map_or(Ok(()), |tool| tool.check_pin())
    }
}
