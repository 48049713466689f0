//! A site as one caller sees it: each tool with its compiled rules, and the lists as ready bytes.
//!
//! A view is compiled before the call. Sites with the same policies and catalogs share one [`CompiledCatalog`],
//! and those that differ only in some tools still share the [`CompiledTool`]s of the rest.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value as Schema;

use super::shelf::{CompiledCatalog, Shared};
use super::{CompiledTool, CompiledUpstream, Site};
use crate::catalog::CatalogCache;
use crate::config::{Caller, Config, Mount};
use crate::intern::{self};
use crate::json::Json;
use crate::policy::{Role, Rules};
use crate::refusal::Refusal;
use crate::store::controls::Controls;

const MAX_ABILITIES: usize = 512;

/// An ability's rules, with the schema that they were compiled for.
type Compiled = (Option<Arc<Schema>>, Arc<Rules>);

pub struct View {
    pub(super) stamp: u64,
    shelf: Arc<CompiledCatalog>,
    feeds: Vec<Arc<CatalogCache>>,
    /// By dispatcher and ability.
    abilities: Mutex<HashMap<(String, String), Compiled>>,
}

impl std::ops::Deref for View {
    type Target = CompiledCatalog;

    fn deref(&self) -> &CompiledCatalog {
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
        let mounted = |(index, (mount, feed)): (usize, (&Mount, &Arc<CatalogCache>))| CompiledUpstream {
            index,
            layers: config.layers(&site.config, mount, caller),
            prefix: mount.prefix.clone(),
            catalog: feed.current(),
        };
        let mounts: Vec<_> = site.mounts().enumerate().map(mounted).collect();
        // A shelf keeps its catalogs alive, so while it lives their addresses tell them apart.
        let identity = |mount: &CompiledUpstream| {
            format!("{}\0{}\0{:?}", mount.layers.identity(), mount.prefix, mount.catalog.as_ref().map(Arc::as_ptr))
        };
        let digest = intern::digest(mounts.iter().map(identity).chain([controls.acceptances().to_string()]));
        let shelf = shared.shelves.get(digest, || CompiledCatalog::new(digest, mounts, controls, shared));
        Self { stamp, shelf, feeds: site.feeds().cloned().collect(), abilities: Mutex::default() }
    }

    pub fn feed(&self, mount: usize) -> Option<&Arc<CatalogCache>> {
        self.feeds.get(mount)
    }

    /// The rules and descriptions of the abilities that can only be called through a dispatcher. The site is asked for them.
    pub async fn abilities_without_tools(&self) -> Vec<(Rules, String)> {
        let is_dispatcher =
            |offer: &Arc<CompiledTool>| matches!(offer.rules.role, Some(Role::Dispatcher(_))) && offer.rules.is_on();
        let mut all = Vec::new();
        for mounted in self.mounts.iter().filter(|mounted| self.offers_of(mounted.index).any(is_dispatcher)) {
            all.extend(self.abilities(mounted).await);
        }
        all.retain(|(ability, _)| !self.offers().any(|offer| offer.rules.target.answers_to(ability.name())));
        all
    }

    async fn abilities(&self, mounted: &CompiledUpstream) -> Vec<(Rules, String)> {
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
            if known.len() >= MAX_ABILITIES {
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
