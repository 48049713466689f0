//! Judging calls without a server: the same rules and the same decision, with stored catalogs in place of sites.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Context;
use serde_json::Value as Schema;

use crate::catalog::Catalog;
use crate::config::Mount;
use crate::gateway::Site;
use crate::json::Json;
use crate::policy::{self, Layers, Permit, Role, Rules, Selector, Target, TargetKind};
use crate::refusal::Refusal;

struct Upstream {
    layers: Layers,
    prefix: String,
    catalog: Option<Arc<Catalog>>,
}

type ToolAndAbility = (String, Option<String>);

pub struct Bench {
    upstreams: Vec<Upstream>,
    compiled: RefCell<HashMap<ToolAndAbility, Arc<Rules>>>,
}

pub struct Trial {
    /// Those that judged: for a dispatched call, the ability's.
    pub rules: Arc<Rules>,
    pub outcome: Result<Permit, Refusal>,
    /// Whether a dry run's count was needed and none was given.
    pub is_count_assumed: bool,
}

impl Trial {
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

impl Upstream {
    fn target(&self, name: &str) -> Target {
        Target::named(TargetKind::Tool, &self.prefix, name.strip_prefix(&self.prefix).unwrap_or(name))
    }

    fn schema(&self, target: &Target) -> Option<Schema> {
        let tool = self.catalog.as_ref()?.tools.iter().find(|tool| target.answers_to(&tool.definition.name))?;
        tool.definition.tree().get_mut("inputSchema").map(Schema::take)
    }
}

impl Bench {
    pub fn of_site(site: &Site, layers: impl Fn(&Mount) -> Layers) -> Self {
        let upstream =
            |(mount, catalog): (&Mount, _)| Upstream { layers: layers(mount), prefix: mount.prefix.clone(), catalog };
        Self { upstreams: site.catalogs().map(upstream).collect(), compiled: RefCell::default() }
    }

    pub fn of_layers(layers: Layers) -> Self {
        Self {
            upstreams: vec![Upstream { layers, prefix: String::new(), catalog: None }],
            compiled: RefCell::default(),
        }
    }

    /// Equal for benches that judge alike, within one library.
    pub fn identity(&self) -> String {
        self.upstreams
            .iter()
            .map(|one| {
                format!("{}\0{}\0{:?}\0", one.layers.identity(), one.prefix, one.catalog.as_ref().map(Arc::as_ptr))
            })
            .collect()
    }

    pub fn is_known(&self) -> bool {
        self.upstreams.iter().all(|upstream| upstream.catalog.is_some())
    }

    pub fn offers(&self, tool: &str) -> bool {
        self.upstreams.iter().any(|upstream| upstream.schema(&upstream.target(tool)).is_some())
    }

    /// The upstream that lists the tool; or else, of those whose prefix fits best, one whose policies know it.
    fn upstream(&self, tool: &str) -> Option<&Upstream> {
        let fit = |upstream: &&Upstream| {
            let (target, has_prefix) = (upstream.target(tool), tool.starts_with(&upstream.prefix));
            let prefix = has_prefix.then_some(upstream.prefix.len());
            (
                has_prefix && upstream.schema(&target).is_some(),
                prefix,
                upstream.layers.rules(&target, None).level.is_some(),
            )
        };
        if self.upstreams.len() == 1 { self.upstreams.first() } else { self.upstreams.iter().rev().max_by_key(fit) }
    }

    /// A tool's rules, or those of an ability that is called through it.
    pub fn rules(&self, tool: &str, ability: Option<&str>) -> Option<Arc<Rules>> {
        let key = (tool.to_owned(), ability.map(String::from));
        if let Some(rules) = self.compiled.borrow().get(&key) {
            return Some(rules.clone());
        }
        let upstream = self.upstream(tool)?;
        let target = upstream.target(ability.unwrap_or(tool));
        let schema = [upstream]
            .into_iter()
            .chain(self.upstreams.iter().filter(|_| ability.is_some()))
            .find_map(|upstream| upstream.schema(&target));
        let rules = Arc::new(match ability {
            Some(_) => upstream.layers.ability_rules(&*self.rules(tool, None)?, &target, schema.as_ref()),
            None => upstream.layers.rules(&target, schema.as_ref()),
        });
        self.compiled.borrow_mut().insert(key, rules.clone());
        Some(rules)
    }

    /// A prompt's or a resource's rules.
    pub fn other_rules(&self, kind: TargetKind, name: &str) -> Option<Arc<Rules>> {
        let upstream = self
            .upstreams
            .iter()
            .rev()
            .filter(|upstream| name.starts_with(&upstream.prefix))
            .max_by_key(|upstream| upstream.prefix.len());
        let upstream = upstream.or(self.upstreams.first())?;
        let target = if kind == TargetKind::Resource {
            Target::resource(name)
        } else {
            Target::named(kind, &upstream.prefix, name.strip_prefix(&upstream.prefix).unwrap_or(name))
        };
        Some(Arc::new(upstream.layers.rules(&target, None)))
    }

    pub fn judge(&self, tool: &str, arguments: Json, matched: Option<u64>) -> anyhow::Result<Trial> {
        let rules = self.rules(tool, None).context("the site has no upstream")?;
        let ability = match rules.ability_in(arguments.value()) {
            Ok(name) => name.and_then(|name| self.rules(tool, Some(&name))),
            Err(refusal) => return Ok(Trial { rules, outcome: Err(refusal), is_count_assumed: false }),
        };
        let outcome = policy::decide_call(&rules, ability.as_ref(), arguments);
        let needs_count = outcome.as_ref().is_ok_and(|permit| permit.count_by().is_some());
        let outcome =
            outcome.and_then(|permit| if needs_count { permit.counted(matched.or(Some(0))) } else { Ok(permit) });
        Ok(Trial {
            rules: rules.judging(ability.as_ref()).clone(),
            outcome,
            is_count_assumed: needs_count && matched.is_none(),
        })
    }

    /// Everything worth asking about: what the catalogs list and, where they cannot say, what the policies name.
    /// A glob stands for the tools that it matches.
    pub fn subjects(&self) -> BTreeSet<(TargetKind, String)> {
        let mut subjects = BTreeSet::new();
        for Upstream { layers, prefix, catalog } in &self.upstreams {
            let mut add = |kind, name: &str| {
                subjects.insert((
                    kind,
                    if kind == TargetKind::Resource || name.starts_with(prefix) {
                        name.into()
                    } else {
                        format!("{prefix}{name}")
                    },
                ))
            };
            let mut is_open_ended = catalog.is_none();
            for catalog in catalog.iter() {
                for name in catalog.tools.iter().map(|tool| &tool.definition.name) {
                    is_open_ended |= matches!(
                        self.rules(&format!("{prefix}{name}"), None).and_then(|rules| rules.role.clone()),
                        Some(Role::Dispatcher(_))
                    );
                    add(TargetKind::Tool, name);
                }
                catalog.prompts.iter().for_each(|prompt| _ = add(TargetKind::Prompt, &prompt.key));
                catalog
                    .resources
                    .iter()
                    .chain(&catalog.templates)
                    .for_each(|resource| _ = add(TargetKind::Resource, &resource.key));
            }
            let policies = layers
                .policies()
                .filter(|policy| is_open_ended && (catalog.is_some() || policy.name != policy::Library::WORDPRESS));
            for (is_preset, selector) in
                policies.flat_map(|policy| policy.selectors().map(|selector| (policy.is_preset(), &selector.value)))
            {
                match selector {
                    Selector::Name(name) => add(TargetKind::Tool, name),
                    Selector::Glob(glob) if !is_preset => add(TargetKind::Tool, glob.as_str()),
                    Selector::Prompt(glob) => add(TargetKind::Prompt, glob.as_str()),
                    Selector::Resource(glob) => add(TargetKind::Resource, glob.as_str()),
                    _ => false,
                };
            }
        }
        subjects
    }
}
