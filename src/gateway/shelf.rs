//! All that a site offers under one set of policies, with its lists as ready bytes.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde_json::Value as Schema;

use super::CompiledTool;
use super::OwnTool;
use crate::catalog::{Catalog, Listed};
use crate::intern::{self, Interner};
use crate::json::{self, Json, Rope};
use crate::mcp::definition::OWN_PREFIX;
use crate::mcp::{List, Method, schema};
use crate::policy::{Layers, Role, Rules, Target, TargetKind};
use crate::store::controls::Controls;
use crate::upstream::ServerInfo;

/// What the sites of one configuration share.
#[derive(Default)]
pub(super) struct Shared {
    offers: Interner<CompiledTool>,
    pub shelves: Interner<CompiledCatalog>,
}

/// One upstream under one caller's policies.
pub struct CompiledUpstream {
    /// Its place among the site's upstreams.
    pub index: usize,
    pub layers: Layers,
    pub prefix: String,
    pub catalog: Option<Arc<Catalog>>,
}

impl CompiledUpstream {
    pub fn hello(&self) -> Option<&ServerInfo> {
        self.catalog.as_ref().map(|catalog| &catalog.hello)
    }

    fn listed(&self, list: fn(&Catalog) -> &Vec<Listed>) -> &[Listed] {
        self.catalog.as_deref().map_or(&[], |catalog| list(catalog))
    }

    pub fn target(&self, kind: TargetKind, key: &str) -> Target {
        if kind == TargetKind::Resource { Target::resource(key) } else { Target::named(kind, &self.prefix, key) }
    }
}

pub struct CompiledCatalog {
    pub digest: blake3::Hash,
    pub mounts: Vec<CompiledUpstream>,
    /// Each with the index of its upstream.
    offers: Vec<(usize, Arc<CompiledTool>)>,
    by_name: HashMap<String, usize, foldhash::fast::RandomState>,
    /// `tools/list` for the session revisions and for the stateless one.
    tools: [OnceLock<Json>; 2],
    /// Prompts, resources and templates.
    others: [OnceLock<Json>; 3],
    digests: [OnceLock<blake3::Hash>; 3],
}

impl CompiledCatalog {
    pub(super) fn new(
        digest: blake3::Hash,
        mounts: Vec<CompiledUpstream>,
        controls: &Controls,
        shared: &Shared,
    ) -> Self {
        let (mut offers, mut by_name) = (Vec::new(), HashMap::default());
        for (index, mount) in mounts.iter().enumerate() {
            let policies = intern::digest([&mount.layers.identity(), &mount.prefix]);
            for tool in mount.catalog.iter().flat_map(|catalog| &catalog.tools) {
                let name = format!("{}{}", mount.prefix, tool.definition.name);
                if by_name.contains_key(&name) || name.starts_with(OWN_PREFIX) {
                    continue;
                }
                let recorded = tool.unaccepted(controls);
                let key = intern::digest(
                    [policies, tool.definition.digest]
                        .iter()
                        .chain(recorded.map(|old| &old.digest))
                        .map(blake3::Hash::as_bytes),
                );
                by_name.insert(name, offers.len());
                offers.push((
                    index,
                    shared.offers.get(key, || CompiledTool::new(tool, recorded, &mount.layers, &mount.prefix)),
                ));
            }
        }
        Self {
            digest,
            mounts,
            offers,
            by_name,
            tools: Default::default(),
            others: Default::default(),
            digests: Default::default(),
        }
    }

    /// Every tool that is served, whether it is on or off.
    pub fn offers(&self) -> impl Iterator<Item = &Arc<CompiledTool>> {
        self.offers.iter().map(|(_, offer)| offer)
    }

    pub fn offers_of(&self, mount: usize) -> impl Iterator<Item = &Arc<CompiledTool>> {
        self.offers.iter().filter(move |(own, _)| *own == mount).map(|(_, offer)| offer)
    }

    /// A tool, with the index of its upstream.
    pub fn offer(&self, name: &str) -> Option<(usize, &Arc<CompiledTool>)> {
        self.offers.get(*self.by_name.get(name)?).map(|(mount, offer)| (*mount, offer))
    }

    /// Whether any upstream has never been read, so that a tool that is not here may yet exist.
    pub fn is_partial(&self) -> bool {
        self.mounts.iter().any(|mount| mount.catalog.is_none())
    }

    pub fn is_unknown(&self) -> bool {
        self.mounts.iter().all(|mount| mount.catalog.is_none())
    }

    /// Changes when what the caller would be listed does.
    pub fn list_digest(&self, list: List) -> blake3::Hash {
        let ([tools, prompts, resources], of) = (&self.digests, |method| self.list(method, false).raw());
        *match list {
            List::Tools => tools.get_or_init(|| blake3::hash(of(Method::ListTools))),
            List::Prompts => prompts.get_or_init(|| blake3::hash(of(Method::ListPrompts))),
            List::Resources => {
                resources.get_or_init(|| intern::digest([of(Method::ListResources), of(Method::ListTemplates)]))
            }
        }
    }

    pub fn needs_approvals(&self) -> bool {
        self.mounts.iter().any(|mount| mount.layers.need_approvals())
    }

    pub fn guidelines(&self) -> Vec<&str> {
        let mut all = Vec::new();
        for text in self.mounts.iter().flat_map(|mount| mount.layers.guidelines()) {
            if !all.contains(&text) {
                all.push(text);
            }
        }
        all
    }

    /// An ability's rules: through `tool` if that is a dispatcher, and else through this upstream's own.
    /// Where the site cannot say, the schema is that of the ability's own tool. With neither, a live call
    /// trusts no dry run, and any other takes the policy's word.
    pub fn compile_ability(
        &self,
        mounted: &CompiledUpstream,
        tool: &Rules,
        ability: &str,
        schema: Option<&Schema>,
        is_live: bool,
    ) -> Rules {
        let twin = self.offers().find(|offer| offer.rules.target.answers_to(ability));
        let mut ability = mounted.target(TargetKind::Tool, ability);
        // A rule on the listed name of its own tool, which may have another upstream's prefix, holds for it too.
        twin.into_iter().for_each(|twin| ability.add_name(&twin.rules.target.name));
        let is_dispatcher = |rules: &&Rules| matches!(rules.role, Some(Role::Dispatcher(_)));
        let dispatcher = Some(tool)
            .filter(is_dispatcher)
            .or_else(|| self.offers_of(mounted.index).map(|offer| &*offer.rules).find(is_dispatcher));
        let twin = twin.map(|offer| offer.definition.tree());
        let unknown = is_live.then_some(&Schema::Null);
        let schema = schema.or(twin.as_ref().and_then(|twin| twin.get("inputSchema"))).or(unknown);
        mounted.layers.ability_rules(dispatcher.unwrap_or(tool), &ability, schema)
    }

    /// The upstream that a prompt belongs to, and the prompt's name there.
    pub fn prompt<'a>(&self, name: &'a str) -> Option<(usize, &'a str)> {
        self.mounts.iter().enumerate().find_map(|(index, mount)| {
            let own = name.strip_prefix(&mount.prefix)?;
            mount.listed(|catalog| &catalog.prompts).iter().any(|prompt| prompt.key == own).then_some((index, own))
        })
    }

    /// The upstream that lists a resource, or has a template for it, or else the first with any resources.
    pub fn resource(&self, uri: &str) -> Option<usize> {
        let fits = |template: &Listed| template.key.split('{').next().is_some_and(|start| uri.starts_with(start));
        let first = |has: &dyn Fn(&CompiledUpstream) -> bool| self.mounts.iter().position(has);
        first(&|mount| mount.listed(|catalog| &catalog.resources).iter().any(|resource| resource.key == uri))
            .or_else(|| first(&|mount| mount.listed(|catalog| &catalog.templates).iter().any(fits)))
            .or_else(|| first(&|mount| mount.hello().is_some_and(|hello| hello.has_resources)))
    }

    /// The result of a list, with only what the caller can use.
    pub fn list(&self, method: Method, is_stateless: bool) -> &Json {
        let ([old_tools, new_tools], [prompts, resources, templates]) = (&self.tools, &self.others);
        let others = |kind, list| list_result(method, self.entries(kind, list));
        match method {
            Method::ListPrompts => prompts.get_or_init(|| others(TargetKind::Prompt, |catalog| &catalog.prompts)),
            Method::ListResources => {
                resources.get_or_init(|| others(TargetKind::Resource, |catalog| &catalog.resources))
            }
            Method::ListTemplates => {
                templates.get_or_init(|| others(TargetKind::Resource, |catalog| &catalog.templates))
            }
            _ if is_stateless => new_tools.get_or_init(|| list_result(method, self.tool_entries(true))),
            _ => old_tools.get_or_init(|| list_result(method, self.tool_entries(false))),
        }
    }

    fn tool_entries(&self, is_stateless: bool) -> impl Iterator<Item = Bytes> {
        let listed = self.offers().filter(|offer| offer.is_listed()).map(move |offer| {
            let mut definition = offer.listing().definition;
            // Before 2026-07-28, one output schema of another type makes clients drop the whole list.
            if let Some(tool) = definition.as_object_mut().filter(|_| !is_stateless) {
                tool.retain(|key, value| {
                    key != "outputSchema" || value.get("type").is_some_and(|kind| kind == "object")
                });
                tool.get_mut("inputSchema").map(schema::spell_out_booleans);
            }
            definition
        });
        listed.chain(OwnTool::definitions(false, self.needs_approvals())).map(|definition| json::to_bytes(&definition))
    }

    fn entries(&self, kind: TargetKind, list: fn(&Catalog) -> &Vec<Listed>) -> impl Iterator<Item = Bytes> {
        let mut names = std::collections::HashSet::new();
        let all =
            self.mounts.iter().flat_map(move |mount| mount.listed(list).iter().map(move |listed| (mount, listed)));
        all.filter_map(move |(mount, listed)| {
            let target = mount.target(kind, &listed.key);
            (names.insert(target.name.clone()) && mount.layers.rules(&target, None).is_on()).then(|| match kind {
                TargetKind::Prompt => {
                    Json::own(listed.text.clone()).value().with("name", &json::to_bytes(&target.name))
                }
                _ => listed.text.clone(),
            })
        })
    }
}

pub fn list_result(method: Method, entries: impl Iterator<Item = Bytes>) -> Json {
    let mut out = Rope::new();
    out.push("{").key(method.list_key().unwrap_or_default()).push("[");
    entries.for_each(|entry| _ = out.comma().push(entry));
    out.push("]}");
    Json::shallow(out.into_bytes())
}
