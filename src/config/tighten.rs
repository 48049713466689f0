//! What a reload changes while some file has a mistake: all that takes access away, and nothing else.
//!
//! Offboarding must not wait for a typo elsewhere to be mended. But a typo must not lock anybody out
//! either, so an entry that is missing or damaged in a broken file stays as it runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::access::{Account, Caller, Operator};
use super::load::Loaded;
use super::services::Tls;
use super::settings::{Config, PendingPolicies, PendingSite};
use super::site::SiteConfig;
use crate::toml_schema::{Source, Spanned};

/// `running`, with every restriction that can be read in `broken`, and with a renewed certificate.
pub fn tighten(running: &Config, broken: &Loaded) -> Config {
    let proposed = &broken.config;
    let sites: BTreeMap<_, _> =
        running.sites.iter().filter_map(|(id, site)| Some((id.clone(), tighten_site(site, broken)?))).collect();
    let tighten = |account, next| tighten_account(account, next, &sites, broken);
    let callers = running.callers.iter().filter_map(|(name, caller)| {
        let account = tighten(&caller.account, proposed.callers.get(name).map(|next| &next.account))?;
        Some((name.clone(), Arc::new(Caller { account, ..Caller::clone(caller) })))
    });
    let operators = running.operators.iter().filter_map(|(name, operator)| {
        let next = proposed.operators.get(name);
        let account = tighten(&operator.account, next.map(|next| &next.account))?;
        let role = next.map_or(operator.role, |next| next.role.min(operator.role));
        Some((name.clone(), Arc::new(Operator { account, role })))
    });
    let renewed = proposed.tls.clone().filter(|tls| matches!(tls, Tls::Files(Some(_))));
    Config {
        callers: callers.collect(),
        operators: operators.collect(),
        tls: renewed.or(running.tls.clone()),
        pending: Some(Arc::new(pending_policies(running, broken))),
        digests: Arc::new(running.digests.restricted_by(&proposed.digests)),
        sites,
        ..running.clone()
    }
}

/// Whether an entry has really been taken out of its file, and is not just unreadable.
fn is_removed(name: &str, source: &Source, broken: &Loaded) -> bool {
    let Some(now) = broken.sources.get(&source.name) else {
        // The file is no longer included, unless that is the mistake.
        return broken.is_main_sound || broken.config.dir().join(&source.name).try_exists().is_ok_and(|exists| !exists);
    };
    let is_absent = |file: toml::Table| {
        let mut names = file.values().filter_map(toml::Value::as_table).flat_map(toml::Table::keys);
        !names.any(|other| other.trim().eq_ignore_ascii_case(name))
    };
    broken.is_sound(now) || (broken.is_complete(now) && now.text().parse().is_ok_and(is_absent))
}

/// Whether an entry that starts at `offset` has no mistake of its own, and none of it is still to be written.
fn is_intact(source: &Source, offset: usize, broken: &Loaded) -> bool {
    let extent = source.extent_of_table(offset, |_| false);
    broken.is_complete(source) && !broken.problems.has_error_in(source, extent)
}

fn tighten_site(running: &Arc<SiteConfig>, broken: &Loaded) -> Option<Arc<SiteConfig>> {
    let Some(next) = broken.config.sites.get(&running.id) else {
        return (!is_removed(&running.id, &running.source, broken)).then(|| running.clone());
    };
    // With as many upstreams as before, one whose URL is gone has been changed, not removed.
    let may_have_lost = next.upstreams.len() < running.upstreams.len() && broken.is_sound(&next.source);
    if !may_have_lost || next.upstreams.iter().any(|mount| mount.url().is_none()) {
        return Some(running.clone());
    }
    let mut site = SiteConfig::clone(running);
    site.upstreams.retain(|mount| next.upstreams.iter().any(|kept| kept.url() == mount.url()));
    Some(Arc::new(site))
}

fn tighten_account(
    running: &Account,
    next: Option<&Account>,
    sites: &BTreeMap<String, Arc<SiteConfig>>,
    broken: &Loaded,
) -> Option<Account> {
    let mut account = running.clone();
    let next = match next {
        None if is_removed(&running.name, &running.source, broken) => return None,
        Some(next) if is_intact(&next.source, next.offset, broken) => next,
        _ => running,
    };
    account.tokens.retain_mut(|token| {
        let Some(kept) = next.tokens.iter().find(|kept| kept.digest == token.digest) else { return false };
        token.value.expires = token.expires.into_iter().chain(kept.expires).min();
        true
    });
    account.people.retain(|entry| next.people.contains(entry));
    account.expires = account.expires.into_iter().chain(next.expires).min();

    // A site is also lost by a change to its own tags.
    let is_kept = |site: &SiteConfig| {
        let changed = broken.config.sites.get(&site.id).filter(|next| is_intact(&next.source, next.offset, broken));
        next.sites.includes(changed.map_or(site, |changed| changed))
    };
    let lost = sites.values().filter(|site| running.sites.includes(site) && !is_kept(site));
    let mut exclusions: Vec<_> = lost.map(|site| format!("!{}", site.id)).collect();
    if running.sites.is_everything() && !next.sites.is_everything() {
        // What belongs to no one site is only for those without any exclusion.
        exclusions.push("!".into());
    }
    account.sites.0.extend(exclusions.into_iter().map(|value| Spanned { value, span: 0..0 }));
    Some(account)
}

/// The policies that the files ask for. Where a file is broken, what was asked for before stays beside them.
fn pending_policies(running: &Config, broken: &Loaded) -> PendingPolicies {
    let mut pending = running.pending.as_deref().cloned().unwrap_or_else(|| PendingPolicies::of(running));
    let proposed = &broken.config;
    let update = |names: &mut Vec<String>, next: &[String], is_sound: bool| {
        names.retain(|name| !is_sound && !next.contains(name));
        names.extend_from_slice(next);
    };
    pending.library =
        Arc::new(proposed.library.or_else_from(&pending.library, |source| match broken.is_sound(source) {
            true => crate::policy::Soundness::Sound,
            false if broken.is_complete(source) => crate::policy::Soundness::Partial,
            false => crate::policy::Soundness::Unusable,
        }));
    update(&mut pending.remembering, &proposed.remembering, false);
    update(&mut pending.baseline, &proposed.baseline, broken.is_main_sound);
    for (name, policies) in &mut pending.callers {
        if let Some(next) = proposed.callers.get(name) {
            update(policies, &next.policies, broken.is_sound(&next.account.source));
        }
    }
    for (id, PendingSite { tags, policies, upstream_policies }) in &mut pending.sites {
        let Some(next) = proposed.sites.get(id) else { continue };
        let is_sound = broken.is_sound(&next.source);
        if is_intact(&next.source, next.offset, broken) {
            tags.clone_from(&next.tags);
        }
        update(policies, &next.policies, is_sound);
        for mount in &next.upstreams {
            if let Some(policies) = mount.url().and_then(|url| upstream_policies.get_mut(url)) {
                update(policies, &mount.policies, is_sound);
            }
        }
    }
    pending
}
