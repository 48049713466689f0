//! Mistakes that show only between the parts of a configuration.

use std::collections::HashMap;

use super::access::SiteFilter;
use super::floors::check_floors;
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
}
