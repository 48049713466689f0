//! `site snapshot`.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use serde_json::json;

use crate::catalog::{CatalogFile, Offer};
use crate::cli::context::{CommandContext, select_sites, visit};
use crate::cli::output::{self, outln};
use crate::cli::{CommandResult, Exit, Global};
use crate::disk::{self, Access};
use crate::gateway::Site;
use crate::text::{count, some_of};

pub async fn run(context: &CommandContext, global: &Global) -> CommandResult {
    let (config, sites) = (context.config(), select_sites(&context.snapshot, None)?);
    let (mut earlier, mut offers, mut silent) = (CatalogFile::read(config.dir())?, BTreeMap::new(), Vec::new());
    for (site, asked) in sites.iter().zip(visit(&sites, async |site| ask(context, site).await).await) {
        silent.extend(asked.iter().any(|(_, has_answered)| !has_answered).then(|| site.id()));
        for (index, (offer, _)) in asked.into_iter().enumerate() {
            let key = CatalogFile::key(site.id(), index);
            let earlier = earlier.remove(&key).unwrap_or_default();
            offers.insert(
                key,
                Offer { catalog: offer.catalog.or(earlier.catalog), abilities: offer.abilities.or(earlier.abilities) },
            );
        }
    }
    let (path, text) =
        (CatalogFile::path(config.dir()), serde_json::to_string_pretty(&CatalogFile::new(&offers, &config.masker))?);
    disk::replace(&path, format!("{text}\n").as_bytes(), Access::Shared)
        .with_context(|| format!("cannot write {}", path.display()))?;
    let (path, known) =
        (path.strip_prefix(".").unwrap_or(&path), offers.values().filter(|offer| offer.catalog.is_some()).count());
    if global.json {
        output::json(&json!({"file": path, "upstreams": known, "unreachable": silent}))?;
    } else {
        outln!("Wrote {}, with the lists of {}.", path.display(), count(known, "upstream"));
        if !silent.is_empty() {
            outln!(
                "Not reached, so it has only what was known of them before: {}. See `sitewarden doctor`.",
                some_of(&silent, 10)
            );
        }
    }
    Ok(Exit::finding_if(!silent.is_empty()))
}

/// What each upstream offers, and whether it has said so just now.
async fn ask(context: &CommandContext, site: &Arc<Site>) -> Vec<(Offer, bool)> {
    let (controls, mut asked) = (context.controls(), Vec::new());
    for index in 0..site.config.upstreams.len() {
        let Some(cache) = site.cache(index) else {
            asked.push((Offer::default(), false));
            continue;
        };
        let has_answered = cache.refresh(&controls).await.is_ok();
        let compiled = site.compiled(context.config(), None, &controls);
        let listed = match compiled.lister(index) {
            Some(_) if has_answered => Some(context.lookup(site).abilities(&compiled, index).await),
            _ => None,
        };
        let has_answered = has_answered && listed.as_ref().is_none_or(Result::is_ok);
        let abilities =
            listed.and_then(Result::ok).map(|listed| listed.iter().map(|ability| ability.name.clone()).collect());
        asked.push((Offer { catalog: cache.current(), abilities }, has_answered));
    }
    asked
}
