//! The fleet endpoint's routing: which of a caller's sites a call names.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::fan_out::Targets;
use crate::call::{ClientCall, Outcome, RequestContext, text_result};
use crate::config::SiteFilter;
use crate::gateway::{CompiledTool, Site};
use crate::json::{self, Json};
use crate::refusal::{Code, Refusal};
use crate::text::{nearest, shorten};

pub(super) const SITE: &str = "site";
/// Stands in for [`SITE`] where a tool has an argument of that name itself.
pub(super) const TARGET_SITE: &str = "target_site";
pub(super) const LIST_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) enum Route {
    One(Arc<Site>),
    Several(Targets),
}

/// Waits until these sites have catalogs, but not for one that is known to be down or slow.
pub(super) async fn load(context: &RequestContext, sites: impl IntoIterator<Item = &Arc<Site>>, max_wait: Duration) {
    let controls = context.gateway.controls().clone();
    let wanted = sites.into_iter().filter(|site| !site.is_ready() && !site.is_overdue(LIST_TIMEOUT));
    let loads: Vec<_> = wanted.map(|site| site.load_all(&controls, max_wait)).collect();
    futures_util::future::join_all(loads).await;
}

/// Which argument routes depends on the tool's own, so the site's catalog has to be there first.
pub(super) async fn route_after_loading(ask: &ClientCall) -> Result<(Route, Json), Refusal> {
    let context = &ask.context;
    let named = ask
        .arguments
        .value()
        .str_at(SITE)
        .and_then(|id| context.snapshot.site_for(&context.principal.caller, id.trim()));
    if let Some(site) = named.filter(|site| !site.is_ready()) {
        load(context, [site], LIST_TIMEOUT).await;
    }
    route(context, &ask.name, &ask.arguments)
}

/// The sites that a call names, and its arguments without the one that names them.
pub(super) fn route(context: &RequestContext, tool: &str, arguments: &Json) -> Result<(Route, Json), Refusal> {
    let find = |id: &str| context.snapshot.site_for(&context.principal.caller, &id.trim().to_ascii_lowercase());
    let takes = |route: &Route, argument: fn(&CompiledTool) -> bool| {
        let sites = match route {
            Route::One(site) => std::slice::from_ref(site),
            Route::Several(targets) => &targets.sites,
        };
        sites.iter().any(|site| context.view(site).offer(tool).is_some_and(|(_, offer)| argument(offer)))
    };
    let by = |key: &str| {
        let missing =
            || Refusal::invalid_argument(key, "must be a string that names a site; sitewarden_sites lists them");
        let named = arguments.value().str_at(key).filter(|named| !named.trim().is_empty()).ok_or_else(missing)?;
        let mut targets = Targets { sites: Vec::new(), named: Vec::new() };
        let terms: std::collections::BTreeSet<_> =
            named.split(',').map(str::trim).filter(|term| !term.is_empty()).collect();
        for term in &terms {
            if term.eq_ignore_ascii_case("all") || term.starts_with("tag:") {
                let before = targets.sites.len();
                let is_meant = |site: &&Arc<Site>| !term.starts_with("tag:") || SiteFilter::matches(term, &site.config);
                targets.sites.extend(context.snapshot.sites_for(&context.principal.caller).filter(is_meant).cloned());
                (targets.sites.len() > before).then_some(()).ok_or_else(|| unknown_site(context, term))?;
            } else {
                let site = find(term).ok_or_else(|| unknown_site(context, term))?;
                if terms.len() == 1 {
                    return Ok(Route::One(site.clone()));
                }
                targets.named.push(site.id().into());
                targets.sites.push(site.clone());
            }
        }
        targets.sites.sort_by(|a, b| a.id().cmp(b.id()));
        targets.sites.dedup_by(|a, b| a.id() == b.id());
        if targets.sites.is_empty() { Err(missing()) } else { Ok(Route::Several(targets)) }
    };
    let by_site = by(SITE);
    let owns_target = |route: &Route| takes(route, |offer| offer.takes_target_site && !offer.takes_site);
    let (key, route) = match by_site {
        Ok(route) if arguments.get(TARGET_SITE).is_some() && owns_target(&route) => (SITE, route),
        _ if arguments.get(TARGET_SITE).is_some() => (TARGET_SITE, by(TARGET_SITE)?),
        Ok(route) if takes(&route, |offer| offer.takes_site) => {
            return Err(Refusal::invalid_argument(
                TARGET_SITE,
                "must name the site, because `site` is this tool's own argument",
            ));
        }
        by_site => (SITE, by_site?),
    };
    Ok((route, Json::own(arguments.value().retain(|own| own != key))))
}

/// Suggests only among the sites that the caller may reach.
fn unknown_site(context: &RequestContext, term: &str) -> Refusal {
    let sites: Vec<_> = context.snapshot.sites_for(&context.principal.caller).map(|site| &site.config).collect();
    let mut close: Vec<String> = Vec::new();
    if let Some(tag) = term.strip_prefix("tag:") {
        close.extend(
            nearest(tag, sites.iter().flat_map(|site| &site.tags).map(String::as_str))
                .iter()
                .map(|tag| format!("tag:{tag}")),
        );
    } else {
        let aliases =
            || sites.iter().flat_map(|site| [&site.id, &site.name, &site.url].map(|alias| (alias.as_str(), &site.id)));
        let near = nearest(term, aliases().map(|(alias, _)| alias));
        close.extend(
            near.iter().take(9).filter_map(|near| aliases().find(|(alias, _)| alias == near)).map(|(_, id)| id.clone()),
        );
    }
    let mut seen = std::collections::HashSet::new();
    let close: Vec<_> =
        close.into_iter().filter(|one| seen.insert(one.clone())).take(3).map(|one| format!("`{one}`")).collect();
    let hint = if close.is_empty() { String::new() } else { format!(" Did you mean {}?", close.join(" or ")) };
    let text =
        format!("You have no site `{}`.{hint} Nothing was run. sitewarden_sites lists your sites.", shorten(term, 80));
    Refusal::new(Code::UnknownSite, text)
}

/// `sitewarden_sites`.
pub(super) async fn list_sites(ask: &ClientCall) -> Outcome {
    let (context, arguments) = (&ask.context, ask.arguments.value());
    let search = arguments.str_at("search").or_else(|| arguments.str_at("query")).unwrap_or_default();
    let search = shorten(&search, 200);
    let mut sites: Vec<_> =
        context.snapshot.sites_for(&context.principal.caller).filter(|site| site.config.is_found_by(&search)).collect();
    load(context, sites.iter().copied(), LIST_TIMEOUT).await;
    if let Some(tool) = arguments.str_at("tool") {
        sites.retain(|site| context.view(site).offer(&tool).is_some_and(|(_, offer)| offer.is_listed()));
    }
    let describe = |site: &Arc<Site>| {
        let config = &site.config;
        json!({"id": config.id, "name": config.name, "url": config.url, "tags": config.tags, "status": site.status()})
    };
    let data = json::to_bytes(&json!({"sites": sites.into_iter().map(describe).collect::<Vec<_>>()}));
    let mut result = text_result(&String::from_utf8_lossy(&data), false);
    Ok(Json::shallow(result.set("structuredContent", data).to_bytes()).into())
}
