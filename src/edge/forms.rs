//! The forms that each tool has among several sites.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::call::RequestContext;
use crate::gateway::Site;
use crate::resolve::{CompiledCatalog, CompiledTool};

/// The distinct catalogs of these sites, each with the number of sites that have it.
pub(super) fn distinct_catalogs<'a>(
    context: &RequestContext,
    sites: impl IntoIterator<Item = &'a Arc<Site>>,
) -> Vec<(Arc<CompiledCatalog>, usize)> {
    let (mut catalogs, mut indices) = (Vec::new(), HashMap::new());
    for catalog in sites.into_iter().map(|site| context.compiled(site)) {
        let index = *indices.entry(catalog.digest).or_insert(catalogs.len());
        match catalogs.get_mut(index) {
            Some((_, sites)) => *sites += 1,
            None => catalogs.push((catalog, 1)),
        }
    }
    catalogs
}

/// The forms that one tool has, each with the number of sites that have it.
pub(super) type Forms<'a> = Vec<(&'a Arc<CompiledTool>, usize)>;

/// By name, for the tools that the caller may use.
pub(super) fn listed_forms(catalogs: &[(Arc<CompiledCatalog>, usize)]) -> BTreeMap<&str, Forms<'_>> {
    let mut forms = BTreeMap::<_, Forms<'_>>::new();
    for (catalog, sites) in catalogs {
        for tool in catalog.tools().filter(|tool| tool.is_listed()) {
            let known = forms.entry(tool.listed_name()).or_default();
            match known.iter_mut().rev().take(16).find(|(own, _)| Arc::ptr_eq(own, tool)) {
                Some((_, count)) => *count += sites,
                None => known.push((tool, *sites)),
            }
        }
    }
    forms
}

/// The form that most sites have, and whether others differ from it.
pub(super) fn commonest<'a>(forms: &Forms<'a>) -> Option<(&'a Arc<CompiledTool>, bool)> {
    if let [(only, _)] = &**forms {
        return Some((only, false));
    }
    // Sites that differ only in a policy's name are compiled apart, but list the same.
    let mut shares = HashMap::new();
    let form_of = |tool: &CompiledTool| (tool.definition.digest, tool.rules.limits());
    forms.iter().for_each(|(tool, sites)| *shares.entry(form_of(tool)).or_insert(0) += sites);
    let (commonest, _) = forms.iter().rev().max_by_key(|(tool, sites)| (shares.get(&form_of(tool)), sites))?;
    Some((commonest, shares.len() > 1))
}
