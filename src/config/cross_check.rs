//! Mistakes that show only between the parts of a configuration.

use std::collections::{BTreeSet, HashMap};

use super::access::SiteFilter;
use super::settings::Config;
use crate::text::{nearest, suggestion};
use crate::toml_schema::Problems;

pub(super) fn check_across_files(config: &Config, problems: &mut Problems) {
    let ids = || config.sites.keys().map(String::as_str);
    let is_known = |entry: &str| {
        entry == "*"
            || config.sites.contains_key(entry)
            || config.sites.values().any(|site| SiteFilter::matches(entry, site))
    };
    let mut holders = HashMap::new();
    for account in config.accounts() {
        for token in &account.tokens {
            if let Some(other) = holders.insert(token.digest, account).filter(|other| !std::ptr::eq(*other, account)) {
                let message = format!("`{}` has the same token", other.name);
                problems
                    .error(&account.source, token.span.clone(), message)
                    .help("each caller and operator needs its own");
            }
        }
        // Only a warning, so that removing a site always works.
        for entry in &account.sites.0 {
            let name = entry.trim_start_matches('!').trim();
            if !is_known(name) {
                let problem =
                    problems.warning(&account.source, entry.span.clone(), format!("`{name}` matches no site"));
                if let Some(id) = nearest(name, ids()).first() {
                    problem.help(format!("did you mean `{id}`?"));
                }
            }
        }
    }

    let library = &config.library;
    for policy in library.policies() {
        let except = &policy.file.except;
        for name in except.callers.iter().filter(|name| !config.callers.contains_key(&name.value)) {
            let help = suggestion(name, config.callers.keys().map(String::as_str));
            problems
                .warning(&policy.source, name.span.clone(), format!("there is no caller `{}`", name.value))
                .help(help);
        }
        for name in except.sites.iter().filter(|name| !is_known(name)) {
            problems
                .warning(&policy.source, name.span.clone(), format!("`{}` matches no site", name.value))
                .help(suggestion(name, ids()));
        }
    }
    let of_sites = config
        .sites
        .values()
        .flat_map(|site| site.upstreams.iter().flat_map(|mount| &mount.policies).chain(&site.policies));
    let of_sites = library.expand(of_sites.map(String::as_str).collect::<BTreeSet<_>>());
    let elsewhere = config.callers.values().flat_map(|caller| &caller.policies).chain(&config.baseline);
    for policy in library.expand(elsewhere.map(String::as_str)) {
        if !policy.is_preset() && !of_sites.iter().any(|other| other.name == policy.name) {
            policy.warn_of_site_facts(problems);
        }
    }
}
