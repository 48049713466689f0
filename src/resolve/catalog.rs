//! All that a site offers under one caller's policies.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::resolved::Resolved;
use super::tool::CompiledTool;
use crate::catalog::{Catalog, ListEntry, Tool};
use crate::json::Json;
use crate::policy::{Layers, Policy, Role, Rules, Target, TargetKind};
use crate::upstream::ServerInfo;

/// One upstream under one caller's policies.
pub struct CompiledUpstream {
    pub layers: Layers,
    pub prefix: String,
    /// `None` while it has never been read.
    pub catalog: Option<Arc<Catalog>>,
}

impl CompiledUpstream {
    pub fn server(&self) -> Option<&ServerInfo> {
        self.catalog.as_ref().map(|catalog| &catalog.server)
    }

    pub(super) fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.catalog.iter().flat_map(|catalog| &catalog.tools)
    }

    pub(super) fn entries(&self, list: fn(&Catalog) -> &Vec<ListEntry>) -> &[ListEntry] {
        self.catalog.as_deref().map_or(&[], |catalog| list(catalog))
    }

    /// `key` is the upstream's own name or URI for it.
    pub fn target(&self, kind: TargetKind, key: &str) -> Target {
        if kind == TargetKind::Resource { Target::resource(key) } else { Target::named(kind, &self.prefix, key) }
    }

    /// Its prompts, or its resources and their templates.
    pub fn listed(&self, kind: TargetKind) -> impl Iterator<Item = Target> {
        let lists = match kind {
            TargetKind::Tool => [&[][..], &[]],
            TargetKind::Prompt => [self.entries(|catalog| &catalog.prompts), &[]],
            TargetKind::Resource => {
                [self.entries(|catalog| &catalog.resources), self.entries(|catalog| &catalog.templates)]
            }
        };
        lists.into_iter().flatten().map(move |entry| self.target(kind, &entry.key))
    }

    /// The upstream's own name for what callers know as `name`.
    pub fn own_name<'a>(&self, kind: TargetKind, name: &'a str) -> &'a str {
        name.strip_prefix(&self.prefix).filter(|_| kind != TargetKind::Resource).unwrap_or(name)
    }

    /// The rules that it would have for this name, whether or not it lists it.
    pub fn rules_without_schema(&self, kind: TargetKind, name: &str) -> Rules {
        self.layers.rules(&self.target(kind, self.own_name(kind, name)), None)
    }
}

/// The tool that an ability is reached through, the ability, and what is known of its schema.
pub(super) type AbilityKey = (String, String, Option<blake3::Hash>);

pub struct CompiledCatalog {
    /// Equal for catalogs that resolve alike, among those of one compiler.
    pub digest: blake3::Hash,
    pub upstreams: Vec<CompiledUpstream>,
    /// The periods over which rules count the caller's refusals, each once.
    pub refusal_windows: Vec<Duration>,
    /// Whether the caller can run abilities through some tool.
    pub has_dispatcher: bool,
    /// Each with the place of its upstream.
    tools: Vec<(usize, Arc<CompiledTool>)>,
    by_name: HashMap<String, usize, foldhash::fast::RandomState>,
    pub(super) abilities: Mutex<HashMap<AbilityKey, Arc<Rules>>>,
    pub(super) lists: ListCache,
}

#[derive(Default)]
pub(super) struct ListCache {
    pub tools: OnceLock<Json>,
    pub stateless_tools: OnceLock<Json>,
    pub prompts: OnceLock<Json>,
    pub resources: OnceLock<Json>,
    pub templates: OnceLock<Json>,
    /// Of tools, prompts and resources.
    pub digests: [OnceLock<blake3::Hash>; 3],
}

impl CompiledCatalog {
    /// Of two tools with one name, the first is served.
    pub(super) fn new(
        digest: blake3::Hash,
        upstreams: Vec<CompiledUpstream>,
        mut tools: Vec<(usize, Arc<CompiledTool>)>,
    ) -> Self {
        let mut by_name = HashMap::default();
        tools.retain(|(_, tool)| {
            let next = by_name.len();
            *by_name.entry(tool.name().to_owned()).or_insert(next) == next
        });
        for (index, (_, tool)) in tools.iter().enumerate().filter(|(_, (_, tool))| tool.listed_name() != tool.name()) {
            by_name.entry(tool.listed_name().into()).or_insert(index);
        }
        let refusal_windows: BTreeSet<_> =
            upstreams.iter().flat_map(|upstream| upstream.layers.refusal_windows()).collect();
        let dispatches = |(_, tool): &(_, Arc<CompiledTool>)| {
            matches!(tool.rules.role, Some(Role::Dispatcher(_))) && tool.rules.is_on()
        };
        Self {
            digest,
            has_dispatcher: tools.iter().any(dispatches),
            refusal_windows: refusal_windows.into_iter().collect(),
            upstreams,
            tools,
            by_name,
            abilities: Mutex::default(),
            lists: ListCache::default(),
        }
    }

    /// Every tool that is served, whether it is on or off.
    pub fn tools(&self) -> impl Iterator<Item = &Arc<CompiledTool>> {
        self.tools.iter().map(|(_, tool)| tool)
    }

    pub fn tools_of(&self, upstream: usize) -> impl Iterator<Item = &Arc<CompiledTool>> {
        self.tools.iter().filter(move |(own, _)| *own == upstream).map(|(_, tool)| tool)
    }

    pub fn tool(&self, name: &str) -> Option<&Arc<CompiledTool>> {
        self.tools.get(*self.by_name.get(name)?).map(|(_, tool)| tool)
    }

    /// What the site would serve under this name.
    pub fn resolve(&self, kind: TargetKind, name: &str) -> Option<Resolved> {
        let upstream = match kind {
            TargetKind::Tool => return self.tools.get(*self.by_name.get(name)?).map(resolved_tool),
            TargetKind::Prompt => self.upstream_of_prompt(name)?,
            TargetKind::Resource => self.upstream_of_resource(name)?,
        };
        self.without_schema(upstream, kind, name)
    }

    /// For trying policies: like [`Self::resolve`], but a name that the site does not serve is taken for
    /// another spelling of a tool's, or else for one that the likeliest upstream might list.
    pub fn resolve_or_assume(&self, kind: TargetKind, name: &str) -> Option<Resolved> {
        let respelled = || {
            let tool =
                self.tools.iter().find(|(_, tool)| kind == TargetKind::Tool && tool.rules.target.answers_to(name));
            tool.map(resolved_tool)
        };
        let likelihood = |(_, upstream): &(usize, &CompiledUpstream)| {
            let prefix_len = name.starts_with(&upstream.prefix).then_some(upstream.prefix.len());
            (prefix_len, upstream.catalog.is_none(), upstream.rules_without_schema(kind, name).base_level().is_some())
        };
        self.resolve(kind, name).or_else(respelled).or_else(|| {
            let (upstream, _) = self.upstreams.iter().enumerate().rev().max_by_key(likelihood)?;
            self.without_schema(upstream, kind, name)
        })
    }

    fn without_schema(&self, upstream: usize, kind: TargetKind, name: &str) -> Option<Resolved> {
        let rules = Arc::new(self.upstreams.get(upstream)?.rules_without_schema(kind, name));
        Some(Resolved { upstream, tool: None, rules, ability: None })
    }

    fn upstream_of_prompt(&self, name: &str) -> Option<usize> {
        self.upstreams.iter().position(|upstream| {
            let lists = |own: &str| upstream.entries(|catalog| &catalog.prompts).iter().any(|prompt| prompt.key == own);
            name.strip_prefix(&upstream.prefix).is_some_and(lists)
        })
    }

    /// The upstream that lists a resource, or has a template for it, or else the first with any resources.
    fn upstream_of_resource(&self, uri: &str) -> Option<usize> {
        let fits = |template: &ListEntry| template.key.split('{').next().is_some_and(|start| uri.starts_with(start));
        let first = |has: &dyn Fn(&CompiledUpstream) -> bool| self.upstreams.iter().position(has);
        first(&|upstream| upstream.entries(|catalog| &catalog.resources).iter().any(|resource| resource.key == uri))
            .or_else(|| first(&|upstream| upstream.entries(|catalog| &catalog.templates).iter().any(fits)))
            .or_else(|| first(&|upstream| upstream.server().is_some_and(|server| server.has_resources)))
    }

    /// Whether any upstream has never been read, so that a tool that is not here may yet exist.
    pub fn is_partial(&self) -> bool {
        self.upstreams.iter().any(|upstream| upstream.catalog.is_none())
    }

    pub fn is_unknown(&self) -> bool {
        self.upstreams.iter().all(|upstream| upstream.catalog.is_none())
    }

    pub fn needs_approvals(&self) -> bool {
        self.upstreams.iter().any(|upstream| upstream.layers.need_approvals())
    }

    /// Whether the caller may be able to make a write that can be undone. A dispatcher's abilities are not all known.
    pub fn can_undo(&self) -> bool {
        let by_dispatch = |(index, upstream): (usize, &CompiledUpstream)| {
            let says_undo = |policy: &Arc<Policy>| policy.file.tools.iter().any(|(_, entry)| entry.undo.is_some());
            self.can_dispatch(index) && upstream.layers.policies().any(says_undo)
        };
        self.tools().any(|tool| tool.rules.undo.is_some() && tool.is_listed())
            || self.upstreams.iter().enumerate().any(by_dispatch)
    }

    pub fn guidelines(&self) -> Vec<&str> {
        let mut all = Vec::new();
        for text in self.upstreams.iter().flat_map(|upstream| upstream.layers.guidelines()) {
            if !all.contains(&text) {
                all.push(text);
            }
        }
        all
    }
}

fn resolved_tool((upstream, tool): &(usize, Arc<CompiledTool>)) -> Resolved {
    Resolved { upstream: *upstream, tool: Some(tool.clone()), rules: tool.rules.clone(), ability: None }
}
