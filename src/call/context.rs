//! `sitewarden_context`: what a caller may do on a site.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{Outcome, RequestContext, budgets_of, text_result};
use crate::gateway::{Site, View};
use crate::json::{self, Json};
use crate::refusal::Refusal;

pub async fn describe_site(context: &RequestContext, site: &Site, tool: Option<json::Value<'_>>) -> Outcome {
    let controls = context.gateway.controls().clone();
    let loaded = site.load_all(&controls, std::time::Duration::from_secs(25)).await;
    let view = context.view(site);
    if let Err(failure) = loaded
        && view.is_unknown()
    {
        return Err(failure.refusal(&site.label.title, false).into());
    }
    let mut described = limits(context, site, &view).await;
    let has = |offers: fn(&crate::upstream::ServerInfo) -> bool| {
        view.mounts.iter().filter_map(|mount| mount.hello()).any(offers)
    };
    let freeze = controls
        .freezes
        .iter()
        .filter(|freeze| freeze.scope.covers(site.id(), context.principal.name()))
        .map(|freeze| freeze.all_calls)
        .max();
    let capabilities = json!({
        "tools": true,
        "prompts": has(|hello| hello.has_prompts),
        "resources": has(|hello| hello.has_resources),
        "approvals": view.needs_approvals(),
        "writes": view.offers().any(|offer| offer.rules.callable_levels().iter().any(|level| level.is_write())) && freeze.is_none(),
        "frozen": freeze.is_some(),
    });
    described.insert("capabilities".into(), capabilities);
    if let Some(tool) = tool.filter(|tool| tool.kind() != json::Kind::Null) {
        let offer = tool.as_str().and_then(|name| view.offer(&name)).filter(|(_, offer)| offer.is_listed());
        let (_, offer) =
            offer.ok_or_else(|| Refusal::invalid_argument("tool", "names no tool that you can call on this site"))?;
        described.insert("definition".into(), offer.rules.full_listing(offer.trusted_definition()).definition);
    }
    let described = json::to_bytes(&described);
    let mut result = text_result(&String::from_utf8_lossy(&described), false);
    Ok(Json::shallow(result.set("structuredContent", described).to_bytes()).into())
}

/// The levels, hints and guidelines of all that the caller can call, a dispatcher's abilities included.
pub(super) async fn limits(context: &RequestContext, site: &Site, view: &View) -> Map<String, Value> {
    let mut all: Vec<_> = view.offers().filter(|offer| offer.is_listed()).map(|offer| offer.rules.clone()).collect();
    all.extend(
        view.abilities_without_tools()
            .await
            .into_iter()
            .map(|(rules, _)| Arc::new(rules))
            .filter(|rules| rules.is_dispatchable()),
    );

    let budgets: Vec<_> =
        all.iter().map(|rules| budgets_of(rules.applicable_budgets(), site.id(), &context.principal.owner)).collect();
    let left =
        context.gateway.state.run(move |state| budgets.iter().map(|budgets| state.budget_left(budgets)).collect());
    let left: Vec<Option<u64>> = left.await.unwrap_or_default();

    let (mut levels, mut hints) = (Map::new(), Map::new());
    for (index, rules) in all.iter().enumerate() {
        levels.insert(rules.name().into(), json!(rules.shown_level()));
        let own = crate::policy::Hints { budget_left: left.get(index).copied().flatten(), ..rules.hints() };
        if own != crate::policy::Hints::default() {
            hints.insert(rules.name().into(), json!(own));
        }
    }
    let members = [
        ("safety_levels", levels.into()),
        ("rate_hints", hints.into()),
        ("guidelines", view.guidelines().join("\n\n").into()),
    ];
    members.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}
