//! Judging calls without a server: the same resolver and the same decision, with stored catalogs in place of sites.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Context;

use crate::gateway::Site;
use crate::json::Json;
use crate::policy::{Decision, Library, Permit, Role, Rules, Selector, TargetKind};
use crate::refusal::Refusal;
use crate::resolve::{CompiledCatalog, CompiledUpstream, Description, Resolved};

pub struct Evaluator {
    pub catalog: Arc<CompiledCatalog>,
    /// Set where what the site's own state would refuse counts too, such as a changed definition.
    site: Option<Arc<Site>>,
}

pub struct Evaluation {
    /// Those that judged: for a dispatched call, the ability's.
    pub rules: Arc<Rules>,
    pub outcome: Result<Permit, Refusal>,
    /// Whether a dry run's count was needed and none was given.
    pub is_count_assumed: bool,
}

impl Evaluation {
    /// `matched` stands in for the count of a dry run.
    pub fn new(rules: Arc<Rules>, decision: Result<Decision, Refusal>, matched: Option<u64>) -> Self {
        let is_count_assumed = matches!(decision, Ok(Decision::NeedsCount(_))) && matched.is_none();
        let outcome = decision.and_then(|decision| match decision {
            Decision::Permit(permit) => Ok(permit),
            Decision::NeedsCount(uncounted) => uncounted.counted(matched.or(Some(0))),
        });
        Self { rules, outcome, is_count_assumed }
    }

    pub fn decision(&self) -> &'static str {
        match &self.outcome {
            Ok(permit) if permit.approval().is_some() => "approval_required",
            Ok(_) => "allow",
            Err(refusal) => refusal.code.as_str(),
        }
    }

    pub fn rule(&self) -> Option<&str> {
        self.outcome
            .as_ref()
            .map_or_else(|refusal| refusal.rule.as_ref(), |permit| permit.approval().or(permit.rule()))
            .map(|rule| &**rule)
    }
}

impl Evaluator {
    pub fn of_policies(catalog: Arc<CompiledCatalog>) -> Self {
        Self { catalog, site: None }
    }

    pub fn as_served(catalog: Arc<CompiledCatalog>, site: &Arc<Site>) -> Self {
        Self { catalog, site: Some(site.clone()) }
    }

    pub fn rules(&self, kind: TargetKind, name: &str) -> Option<Arc<Rules>> {
        self.catalog.resolve_or_assume(kind, name).map(|resolved| resolved.rules)
    }

    pub fn ability_rules(&self, dispatcher: &str, ability: &str) -> Option<Arc<Rules>> {
        let via = self.catalog.resolve_or_assume(TargetKind::Tool, dispatcher)?;
        self.catalog.ability_rules(&via, ability, &Description::NotAsked)
    }

    pub fn evaluate(&self, tool: &str, arguments: Json, matched: Option<u64>) -> anyhow::Result<Evaluation> {
        let resolved = self.catalog.resolve_or_assume(TargetKind::Tool, tool).context("the site has no upstream")?;
        let resolved = match self.catalog.with_ability(resolved.clone(), &arguments, &Description::NotAsked) {
            Ok(resolved) => resolved,
            Err(refusal) => return Ok(Evaluation::new(resolved.rules, Err(refusal), matched)),
        };
        Ok(Evaluation::new(resolved.judging_rules().clone(), self.decide(&resolved, arguments), matched))
    }

    fn decide(&self, resolved: &Resolved, arguments: Json) -> Result<Decision, Refusal> {
        let decision = resolved.decide(arguments)?;
        if let Some((cache, tool)) =
            self.site.as_ref().and_then(|site| site.cache(resolved.upstream)).zip(resolved.tool.as_ref())
        {
            cache.upstream.check_arguments(&tool.definition, &decision.ruling().arguments)?;
            resolved.check_pin()?;
        }
        Ok(decision)
    }

    /// Everything worth asking about: what the catalogs list and, where they cannot say, what the policies name.
    /// A glob stands for the tools that it matches.
    pub fn subjects(&self) -> BTreeSet<(TargetKind, String)> {
        let mut subjects: BTreeSet<_> =
            self.catalog.tools().map(|tool| (TargetKind::Tool, tool.name().to_owned())).collect();
        for (index, upstream) in self.catalog.upstreams.iter().enumerate() {
            let CompiledUpstream { layers, catalog, .. } = upstream;
            let mut add = |kind, name: &str| {
                _ = subjects.insert((kind, upstream.target(kind, upstream.own_name(kind, name)).name))
            };
            if let Some(catalog) = catalog {
                catalog.prompts.iter().for_each(|prompt| add(TargetKind::Prompt, &prompt.key));
                catalog
                    .resources
                    .iter()
                    .chain(&catalog.templates)
                    .for_each(|resource| add(TargetKind::Resource, &resource.key));
                if !self.catalog.tools_of(index).any(|tool| matches!(tool.rules.role, Some(Role::Dispatcher(_)))) {
                    continue;
                }
            }
            for policy in layers.policies().filter(|policy| catalog.is_some() || policy.name != Library::WORDPRESS) {
                for selector in policy.selectors() {
                    match &selector.value {
                        Selector::Name(name) => add(TargetKind::Tool, name),
                        Selector::Glob(glob) if !policy.is_preset() => add(TargetKind::Tool, glob.as_str()),
                        Selector::Prompt(glob) => add(TargetKind::Prompt, glob.as_str()),
                        Selector::Resource(glob) => add(TargetKind::Resource, glob.as_str()),
                        _ => {}
                    }
                }
            }
        }
        subjects
    }
}
