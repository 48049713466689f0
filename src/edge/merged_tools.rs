//! The fleet's list: each tool once, in the form that most of the caller's sites share.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use dashmap::DashMap;
use serde_json::{Value, json};

use super::fleet::{SITE, TARGET_SITE};
use crate::call::RequestContext;
use crate::config::Config;
use crate::gateway::Snapshot;
use crate::json::{self, Json, Patched};
use crate::mcp::header::MIRROR_KEYWORD;
use crate::mcp::{ListKind, schema};
use crate::policy::Level;
use crate::resolve::{CompiledCatalog, CompiledTool, OwnTool, list_result};
use crate::text::count;

/// By caller.
#[derive(Default)]
pub(super) struct MergedTools(DashMap<String, MergedList>);

#[derive(Clone)]
pub(super) struct MergedList {
    pub list: Json,
    pub digest: blake3::Hash,
    snapshot: Weak<Snapshot>,
    catalog_version: u64,
}

impl MergedTools {
    pub fn of(&self, context: &RequestContext) -> MergedList {
        let (caller, snapshot) = (context.requester.caller_name(), Arc::downgrade(&context.snapshot));
        let catalog_version = context.gateway.catalog_version();
        if let Some(merged) = self
            .0
            .get(caller)
            .filter(|merged| merged.catalog_version == catalog_version && merged.snapshot.ptr_eq(&snapshot))
        {
            return merged.clone();
        }
        let list = merge(context);
        let merged = MergedList { digest: blake3::hash(list.raw()), list, snapshot, catalog_version };
        self.0.insert(caller.into(), merged.clone());
        merged
    }

    pub fn sweep(&self, config: &Config) {
        self.0.retain(|caller, _| config.callers.contains_key(caller));
    }
}

/// The distinct catalogs of the caller's sites, each with the number of sites that have it.
pub(super) fn distinct_catalogs(context: &RequestContext) -> Vec<(Arc<CompiledCatalog>, usize)> {
    let (mut catalogs, mut indices) = (Vec::new(), HashMap::new());
    for catalog in context.sites().map(|site| context.compiled(site)) {
        let index = *indices.entry(catalog.digest).or_insert(catalogs.len());
        match catalogs.get_mut(index) {
            Some((_, sites)) => *sites += 1,
            None => catalogs.push((catalog, 1)),
        }
    }
    catalogs
}

fn merge(context: &RequestContext) -> Json {
    let catalogs = distinct_catalogs(context);
    let total = catalogs.iter().map(|(_, sites)| sites).sum();
    let mut forms: BTreeMap<&str, Vec<(&Arc<CompiledTool>, usize)>> = BTreeMap::new();
    for (catalog, sites) in &catalogs {
        for tool in catalog.tools() {
            let known = forms.entry(tool.rules.name()).or_default();
            match known.iter_mut().rev().take(16).find(|(own, _)| Arc::ptr_eq(own, tool)) {
                Some((_, count)) => *count += sites,
                None => known.push((tool, *sites)),
            }
        }
    }
    let tools = forms.into_values().filter_map(|mut forms| {
        forms.retain(|(tool, _)| tool.is_listed());
        definition(&forms, total)
    });

    // A site that has never answered adds no tools, and must not go missing without a word.
    let silent: Vec<_> =
        context.sites().filter(|site| context.compiled(site).is_partial()).map(|site| site.id()).collect();
    let catalogs: Vec<_> = catalogs.iter().map(|(catalog, _)| &**catalog).collect();
    let own = OwnTool::definitions(true, &catalogs).map(|mut tool| {
        if let (true, false, Some(Value::String(text))) =
            (tool.get("name") == Some(&json!(OwnTool::Sites)), silent.is_empty(), tool.get_mut("description"))
        {
            let some = silent.iter().take(5).copied().collect::<Vec<_>>().join(", ");
            *text += &format!(
                " {} could not be reached, and any tools that only they have are missing here: {some}.",
                count(silent.len(), "site")
            );
        }
        tool
    });
    let mut list = Patched::new(list_result(ListKind::Tools, tools.chain(own).map(|tool| json::to_bytes(&tool))));
    if !silent.is_empty() {
        list.set("_meta", json::to_bytes(&json!({"sitewarden/unavailable": silent})));
    }
    Json::shallow(list.to_bytes())
}

fn definition(forms: &[(&Arc<CompiledTool>, usize)], total: usize) -> Option<Value> {
    // Sites that differ only in a policy's name are compiled apart, but list the same.
    let mut shares = HashMap::new();
    let form_of = |tool: &CompiledTool| (tool.definition.digest, tool.rules.limits());
    forms.iter().for_each(|(tool, sites)| *shares.entry(form_of(tool)).or_insert(0) += sites);
    let (commonest, _) = forms.iter().rev().max_by_key(|(tool, sites)| (shares.get(&form_of(tool)), sites))?;
    let levels = || forms.iter().flat_map(|(tool, _)| tool.rules.callable_levels());
    let (lowest, highest) = levels().min().zip(levels().max())?;

    let mut tool = commonest.listing().definition;
    let members = tool.as_object_mut()?;
    // Sites answer in different shapes, and a fan-out in yet another, so no one schema could be promised.
    members.shift_remove("outputSchema");
    crate::policy::annotate(members, highest);

    let sites: usize = forms.iter().map(|(_, sites)| sites).sum();
    let mut advice = String::from(match lowest > Level::Readonly {
        true => "One site's id.",
        false => "A site's id. To read several at once: \"all\", \"tag:NAME\" or \"id1,id2\".",
    });
    if sites < total {
        advice += " Not every site offers this tool.";
    }
    if shares.len() > 1 {
        advice += " It differs between sites: sitewarden_context gives a site's own form.";
    }
    let key = if forms.iter().any(|(tool, _)| tool.takes_site) { TARGET_SITE } else { SITE };
    let input = members.get_mut("inputSchema")?;
    schema::visit(input, &mut |keywords, _| drop(keywords.shift_remove(MIRROR_KEYWORD)));
    schema::spell_out_booleans(input);
    add_argument(input.as_object_mut()?, key, &advice);
    Some(tool)
}

fn add_argument(input: &mut schema::Keywords, key: &str, description: &str) {
    // Model APIs refuse these at the root, and any of them could forbid our argument. What they say of
    // single properties is kept.
    for part in
        ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|keyword| input.shift_remove(keyword)).collect::<Vec<_>>()
    {
        let found =
            part.as_array().into_iter().flatten().filter_map(|form| form.get("properties")?.as_object()).flatten();
        if let Some(properties) = schema::object_at(input, "properties") {
            found.for_each(|(name, one)| _ = properties.entry(name).or_insert(one.clone()));
        }
    }
    input.retain(|keyword, _| {
        !["not", "enum", "const", "$ref", "maxProperties", "propertyNames"].contains(&keyword.as_str())
    });
    if let Some(properties) = schema::object_at(input, "properties") {
        properties.shift_insert(0, key.into(), json!({"type": "string", "description": description}));
    }
    let required =
        input.get("required").and_then(Value::as_array).into_iter().flatten().filter(|name| *name != key).cloned();
    let required: Vec<_> = [json!(key)].into_iter().chain(required).collect();
    input.insert("required".into(), required.into());
}
