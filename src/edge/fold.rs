//! The fleet's list: each tool once, in the form that most of the caller's sites share.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use dashmap::DashMap;
use serde_json::{Value, json};

use super::Edge;
use super::fleet::{SITE, TARGET_SITE};
use crate::call::RequestContext;
use crate::gateway::{CompiledTool, OwnTool, View, list_result};
use crate::json::{self, Json, Patched};
use crate::mcp::header::MIRROR_KEYWORD;
use crate::mcp::{Method, schema};
use crate::policy::Level;
use crate::text::count;

/// By caller: the list, and what it was made from.
pub(super) type Folds = DashMap<String, Fold>;

pub(super) struct Fold {
    snapshot: std::sync::Weak<crate::gateway::Snapshot>,
    changes: u64,
    list: Json,
    digest: blake3::Hash,
}

impl Edge {
    pub(super) fn folded_list(&self, context: &RequestContext) -> Json {
        self.fold(context).0
    }

    pub(super) fn folded_digest(&self, context: &RequestContext) -> blake3::Hash {
        self.fold(context).1
    }

    fn fold(&self, context: &RequestContext) -> (Json, blake3::Hash) {
        let changes = self.gateway.commons.changes();
        let is_current = |fold: &Fold| {
            fold.changes == changes && std::ptr::eq(fold.snapshot.as_ptr(), Arc::as_ptr(&context.snapshot))
        };
        if let Some(fold) = self.folds.get(context.principal.name()).filter(|fold| is_current(fold)) {
            return (fold.list.clone(), fold.digest);
        }
        let list = fold(context);
        let digest = blake3::hash(list.raw());
        self.folds.insert(
            context.principal.name().into(),
            Fold { snapshot: Arc::downgrade(&context.snapshot), changes, list: list.clone(), digest },
        );
        (list, digest)
    }
}

/// The distinct views of the caller's sites, each with the number of sites that have it.
pub(super) fn distinct_views(context: &RequestContext) -> Vec<(Arc<View>, usize)> {
    let (mut views, mut places) = (Vec::new(), HashMap::new());
    for view in context.snapshot.sites_for(&context.principal.caller).map(|site| context.view(site)) {
        let place = *places.entry(view.digest).or_insert(views.len());
        match views.get_mut(place) {
            Some((_, sites)) => *sites += 1,
            None => views.push((view, 1)),
        }
    }
    views
}

fn fold(context: &RequestContext) -> Json {
    let views = distinct_views(context);
    let total = views.iter().map(|(_, sites)| sites).sum();
    let mut forms: BTreeMap<&str, Vec<(&Arc<CompiledTool>, usize)>> = BTreeMap::new();
    for (view, sites) in &views {
        for offer in view.offers() {
            let known = forms.entry(offer.rules.name()).or_default();
            match known.iter_mut().rev().take(16).find(|(own, _)| Arc::ptr_eq(own, offer)) {
                Some((_, count)) => *count += sites,
                None => known.push((offer, *sites)),
            }
        }
    }
    let tools = forms.into_values().filter_map(|mut forms| {
        forms.retain(|(offer, _)| offer.is_listed());
        definition(&forms, total)
    });

    // A site that has never answered adds no tools, and must not go missing without a word.
    let silent: Vec<_> = context
        .snapshot
        .sites_for(&context.principal.caller)
        .filter(|site| context.view(site).is_partial())
        .map(|site| site.id())
        .collect();
    let own = OwnTool::definitions(true, views.iter().any(|(view, _)| view.needs_approvals())).map(|mut tool| {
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
    let mut list = Patched::new(list_result(Method::ListTools, tools.chain(own).map(|tool| json::to_bytes(&tool))));
    if !silent.is_empty() {
        list.set("_meta", json::to_bytes(&json!({"sitewarden/unavailable": silent})));
    }
    Json::shallow(list.to_bytes())
}

fn definition(forms: &[(&Arc<CompiledTool>, usize)], total: usize) -> Option<Value> {
    // Sites that differ only in a policy's name have offers of their own, but list the same.
    let mut shares = HashMap::new();
    let form_of = |offer: &CompiledTool| (offer.definition.digest, offer.rules.limits());
    forms.iter().for_each(|(offer, sites)| *shares.entry(form_of(offer)).or_insert(0) += sites);
    let (commonest, _) = forms.iter().rev().max_by_key(|(offer, sites)| (shares.get(&form_of(offer)), sites))?;
    let levels = || forms.iter().flat_map(|(offer, _)| offer.rules.callable_levels());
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
    let key = if forms.iter().any(|(offer, _)| offer.takes_site) { TARGET_SITE } else { SITE };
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
    schema::object_at(input, "properties").map(|properties| {
        properties.shift_insert(0, key.into(), json!({"type": "string", "description": description}))
    });
    let required =
        input.get("required").and_then(Value::as_array).into_iter().flatten().filter(|name| *name != key).cloned();
    let required: Vec<_> = [json!(key)].into_iter().chain(required).collect();
    input.insert("required".into(), required.into());
}
