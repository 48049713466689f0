//! Mistakes that show only between the parts of a configuration.

use std::collections::HashMap;

use super::access::SiteFilter;
use super::floors::check_floors;
use super::issuers::Issuer;
use super::settings::Config;
use crate::text::{nearest, suggestion};
use crate::toml_schema::{Problems, Spanned};

pub(super) fn check_across_files<'a>(config: &'a Config, problems: &mut Problems) {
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
        let named = |names: &'a [Spanned<String>]| names.iter().map(|name| (name.as_str(), &name.span));
        for (name, span) in
            named(&except.callers).chain(policy.callers_named()).filter(|(name, _)| !config.callers.contains_key(*name))
        {
            let help = suggestion(name, config.callers.keys().map(String::as_str));
            problems.warning(&policy.source, span.clone(), format!("there is no caller `{name}`")).help(help);
        }
        for (name, span) in
            named(&except.sites).chain(policy.sites_named()).filter(|(name, _)| *name == "*" || !is_known(name))
        {
            problems
                .warning(&policy.source, span.clone(), format!("`{name}` matches no site"))
                .help(suggestion(name, ids()));
        }
    }
    check_floors(config, problems);
    check_issuers(config, problems);
}

fn check_issuers(config: &Config, problems: &mut Problems) {
    let names = || config.providers().filter_map(|issuer| issuer.name.as_deref());
    for (index, issuer) in config.providers().enumerate() {
        let is_twin = |other: &Issuer| other.name.is_some() && other.name == issuer.name && other.id() != issuer.id();
        if config.providers().take(index).any(is_twin) {
            problems.error(&issuer.source, issuer.span.clone(), "another issuer has the same `name`");
        }
        let is_named =
            |name: &String| config.providers().any(|own| own.id() == issuer.id() && own.name.as_ref() == Some(name));
        if config.is_outside(issuer)
            && !config.people_admitted().any(|people| people.issuer.as_ref().is_some_and(is_named))
        {
            let help = format!(
                "with several issuers, an entry matches only [login]'s people unless it starts with an issuer's `name`, as in \"{}/group:editors\". \
                 That holds for `@caller` in policies too",
                issuer.name.as_deref().unwrap_or("NAME")
            );
            problems
                .warning(&issuer.source, issuer.span.clone(), "no entry of `people` admits this issuer's people")
                .help(help);
        }
    }
    let in_accounts = config.accounts().flat_map(|account| {
        account
            .people
            .iter()
            .map(|people| (people, &account.source, account.offset..account.offset + account.name.len()))
    });
    let in_rules = config
        .library
        .policies()
        .flat_map(|policy| policy.people_named().map(|(people, span)| (people, &policy.source, span.clone())));
    for (people, source, span) in in_accounts.chain(in_rules) {
        if let Some(name) = people.issuer.as_ref().filter(|name| names().all(|own| own != *name)) {
            problems
                .warning(source, span, format!("`{people}` matches nobody: no issuer has the name `{name}`"))
                .help(suggestion(name, names()));
        }
    }
}
