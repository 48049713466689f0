//! A site as one caller sees it: each tool with its compiled rules, and the lists as ready bytes.
//!
//! A view is compiled before the call. Sites with the same policies and catalogs share one [`Shelf`],
//! and those that differ only in some tools still share the [`Offer`]s of the rest.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::Value as Schema;

use super::{OwnTool, Site};
use crate::catalog::{Catalog, Feed, Listed, Tool};
use crate::config::{Caller, Config, Mount};
use crate::intern::{self, Interner};
use crate::json::{self, Json, Rope};
use crate::mcp::definition::{Definition, OWN_PREFIX};
use crate::mcp::header::Mirror;
use crate::mcp::{List, Method, schema};
use crate::policy::{Definitions, Layers, Listing, Role, Rules, Target, TargetKind};
use crate::refusal::Refusal;
use crate::store::controls::Controls;
use crate::upstream::Hello;

const MOST_ABILITIES: usize = 512;

/// What the sites of one configuration share.
#[derive(Default)]
pub(super) struct Shared {
    offers: Interner<Offer>,
    shelves: Interner<Shelf>,
}

/// One tool under one caller's policies.
pub struct Offer {
    pub rules: Arc<Rules>,
    pub definition: Arc<Definition>,
    /// The recorded definition, while a change from it waits to be accepted.
    pub recorded: Option<Arc<Definition>>,
    pub mirrors: Vec<Mirror>,
    /// Whether it has arguments of its own with the names that route a call on the fleet endpoint.
    pub takes_site: bool,
    pub takes_target_site: bool,
    /// `None` for a tool without an output schema, and else whether that has room for the site's name.
    output: OnceLock<Option<bool>>,
}

impl Offer {
    fn new(tool: &Tool, recorded: Option<&Arc<Definition>>, layers: &Layers, prefix: &str) -> Self {
        let tree = tool.definition.tree();
        let input = tree.get("inputSchema").unwrap_or(&Schema::Null);
        Self {
            rules: Arc::new(layers.rules(&Target::named(TargetKind::Tool, prefix, &tool.definition.name), Some(input))),
            definition: tool.definition.clone(),
            recorded: recorded.cloned(),
            mirrors: Mirror::all_of(input).unwrap_or_default(),
            takes_site: input.pointer("/properties/site").is_some(),
            takes_target_site: input.pointer("/properties/target_site").is_some(),
            output: OnceLock::new(),
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.recorded.is_some() && self.rules.definitions == Definitions::Block
    }

    pub fn is_listed(&self) -> bool {
        self.rules.is_on() && !self.is_blocked()
    }

    /// The site's definition, less any wording that has not been accepted.
    pub fn trusted_definition(&self) -> Schema {
        match self.recorded.as_ref().filter(|_| self.rules.definitions != Definitions::Accept) {
            Some(recorded) => self.definition.worded_as(recorded),
            None => self.definition.tree(),
        }
    }

    pub fn listing(&self) -> Listing {
        self.rules.listing(self.trusted_definition())
    }

    fn output(&self) -> Option<bool> {
        *self.output.get_or_init(|| {
            let listing = self.listing();
            listing.definition.get("outputSchema").map(|_| listing.names_site)
        })
    }

    /// Whether `structuredContent` may gain the site's name.
    pub fn names_site(&self) -> bool {
        self.output() != Some(false)
    }

    /// Whether the output schema says that `structuredContent` is an object.
    pub fn promises_object(&self) -> bool {
        self.output() == Some(true)
    }
}

/// One upstream under one caller's policies.
pub struct Mounted {
    /// Its place among the site's upstreams.
    pub index: usize,
    pub layers: Layers,
    pub prefix: String,
    pub catalog: Option<Arc<Catalog>>,
}

impl Mounted {
    pub fn hello(&self) -> Option<&Hello> {
        self.catalog.as_ref().map(|catalog| &catalog.hello)
    }

    fn listed(&self, list: fn(&Catalog) -> &Vec<Listed>) -> &[Listed] {
        self.catalog.as_deref().map_or(&[], |catalog| list(catalog))
    }

    pub fn target(&self, kind: TargetKind, key: &str) -> Target {
        if kind == TargetKind::Resource { Target::resource(key) } else { Target::named(kind, &self.prefix, key) }
    }
}

pub struct Shelf {
    pub digest: blake3::Hash,
    pub mounts: Vec<Mounted>,
    /// Each with the index of its upstream.
    offers: Vec<(usize, Arc<Offer>)>,
    by_name: HashMap<String, usize, foldhash::fast::RandomState>,
    /// `tools/list` for the session revisions and for the stateless one.
    tools: [OnceLock<Json>; 2],
    /// Prompts, resources and templates.
    others: [OnceLock<Json>; 3],
    digests: [OnceLock<blake3::Hash>; 3],
}

/// An ability's rules, with the schema that they were compiled for.
type Compiled = (Option<Arc<Schema>>, Arc<Rules>);

pub struct View {
    pub(super) stamp: u64,
    shelf: Arc<Shelf>,
    feeds: Vec<Arc<Feed>>,
    /// By dispatcher and ability.
    abilities: Mutex<HashMap<(String, String), Compiled>>,
}

impl std::ops::Deref for View {
    type Target = Shelf;

    fn deref(&self) -> &Shelf {
        &self.shelf
    }
}

impl View {
    pub(super) fn new(
        site: &Site,
        config: &Config,
        caller: Option<&Caller>,
        controls: &Controls,
        shared: &Shared,
        stamp: u64,
    ) -> Self {
        let mounted = |(index, (mount, feed)): (usize, (&Mount, &Arc<Feed>))| Mounted {
            index,
            layers: config.layers(&site.config, mount, caller),
            prefix: mount.prefix.clone(),
            catalog: feed.current(),
        };
        let mounts: Vec<_> = site.mounts().enumerate().map(mounted).collect();
        // A shelf keeps its catalogs alive, so while it lives their addresses tell them apart.
        let identity = |mount: &Mounted| {
            format!("{}\0{}\0{:?}", mount.layers.identity(), mount.prefix, mount.catalog.as_ref().map(Arc::as_ptr))
        };
        let digest = intern::digest(mounts.iter().map(identity).chain([controls.acceptances().to_string()]));
        let shelf = shared.shelves.get(digest, || Shelf::new(digest, mounts, controls, shared));
        Self { stamp, shelf, feeds: site.feeds().cloned().collect(), abilities: Mutex::default() }
    }

    pub fn feed(&self, mount: usize) -> Option<&Arc<Feed>> {
        self.feeds.get(mount)
    }

    /// The rules and descriptions of the abilities that can only be called through a dispatcher. The site is asked for them.
    pub async fn abilities_without_tools(&self) -> Vec<(Rules, String)> {
        let is_dispatcher =
            |offer: &Arc<Offer>| matches!(offer.rules.role, Some(Role::Dispatcher(_))) && offer.rules.is_on();
        let mut all = Vec::new();
        for mounted in self.mounts.iter().filter(|mounted| self.offers_of(mounted.index).any(is_dispatcher)) {
            all.extend(self.abilities(mounted).await);
        }
        all.retain(|(ability, _)| !self.offers().any(|offer| offer.rules.target.answers_to(ability.name())));
        all
    }

    async fn abilities(&self, mounted: &Mounted) -> Vec<(Rules, String)> {
        let lister = self
            .offers_of(mounted.index)
            .find_map(|offer| if let Some(Role::Lister(at)) = &offer.rules.role { Some((offer, at)) } else { None });
        let Some(((lister, at), feed)) = lister.zip(self.feed(mounted.index)) else { return Vec::new() };
        let listed = feed.abilities(&lister.definition.name, &at.abilities, &at.name).await;
        listed
            .into_iter()
            .map(|(name, description)| (self.compile_ability(mounted, &lister.rules, &name, None, true), description))
            .collect()
    }

    /// The rules of the ability that a call of a dispatcher or describer names, or `None` for any
    /// other tool. With `may_ask`, a schema that the rules need is asked of the site.
    pub async fn ability_rules(
        &self,
        mount: usize,
        tool: &Rules,
        arguments: &Json,
        may_ask: bool,
    ) -> Result<Option<Arc<Rules>>, Refusal> {
        let Some(ability) = tool.ability_in(arguments.value())? else { return Ok(None) };
        let Some((mounted, feed)) = self.mounts.get(mount).zip(self.feed(mount)) else { return Ok(None) };
        let key = (tool.name().to_owned(), ability);
        let compile = |schema: Option<Arc<Schema>>| {
            let mut known = self.abilities.lock();
            if let Some((_, rules)) =
                known.get(&key).filter(|(own, _)| own.as_ref().map(Arc::as_ptr) == schema.as_ref().map(Arc::as_ptr))
            {
                return rules.clone();
            }
            let rules = Arc::new(self.compile_ability(mounted, tool, &key.1, schema.as_deref(), may_ask));
            if known.len() >= MOST_ABILITIES {
                known.clear();
            }
            known.insert(key.clone(), (schema, rules.clone()));
            rules
        };
        let known = self.abilities.lock().get(&key).map(|(_, rules)| rules.clone());
        let rules = known.unwrap_or_else(|| compile(None));
        let describer = self.offers_of(mount).find_map(|offer| match &offer.rules.role {
            Some(Role::Describer(at)) if may_ask && rules.via.is_some() && rules.is_on() && rules.reads_arguments() => {
                Some((offer, at))
            }
            _ => None,
        });
        let Some((describer, at)) = describer else { return Ok(Some(rules)) };
        match feed.ability_schema(&key.1, &describer.definition.name, &at.tool, &at.schema).await {
            // Without the schema's defaults, the rules cannot be evaluated.
            Err(failure) if !self.offers().any(|twin| twin.rules.target.answers_to(&key.1)) => {
                Err(failure.before_call().refusal(&feed.upstream.site, false))
            }
            schema => Ok(Some(compile(schema.ok().flatten()))),
        }
    }
}

impl Shelf {
    fn new(digest: blake3::Hash, mounts: Vec<Mounted>, controls: &Controls, shared: &Shared) -> Self {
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
                offers
                    .push((index, shared.offers.get(key, || Offer::new(tool, recorded, &mount.layers, &mount.prefix))));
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
    pub fn offers(&self) -> impl Iterator<Item = &Arc<Offer>> {
        self.offers.iter().map(|(_, offer)| offer)
    }

    pub fn offers_of(&self, mount: usize) -> impl Iterator<Item = &Arc<Offer>> {
        self.offers.iter().filter(move |(own, _)| *own == mount).map(|(_, offer)| offer)
    }

    /// A tool, with the index of its upstream.
    pub fn offer(&self, name: &str) -> Option<(usize, &Arc<Offer>)> {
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
        mounted: &Mounted,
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
        let first = |has: &dyn Fn(&Mounted) -> bool| self.mounts.iter().position(has);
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
