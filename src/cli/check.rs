//! `check`: every mistake in the files, and the rules that cannot do what they say.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::json;

use super::context::{OfflineContext, load_stored};
use super::load::show_problems;
use super::output::{self, outln};
use super::{CommandResult, Exit, GOOD, Global};
use crate::config::{self, Config};
use crate::policy::{Policy, Selector, Target, TargetKind};
use crate::text::{count, nearest, suggestion};
use crate::toml_schema::{Problems, Severity};

#[derive(clap::Args)]
pub struct Check {
    /// Do not mind secrets and certificates that are missing here, as in a repository's own checks
    #[arg(long)]
    without_secrets: bool,
    /// Count warnings as findings too
    #[arg(long)]
    strict: bool,
}

impl Check {
    pub async fn run(self, global: &Global) -> CommandResult {
        let mut loaded = config::load(&global.config)?;
        if self.without_secrets {
            loaded.problems.forget(Severity::MissingSecret);
        }
        warn_of_uncountable_caps(&loaded.config, &mut loaded.problems);
        if !loaded.problems.has_at_least(Severity::Error) {
            let context = OfflineContext::new(loaded.config.clone()).await?;
            load_stored(&context.snapshot).await?;
            warn_of_unmatched_rules(&context, &mut loaded.problems).await?;
            warn_of_unknown_arguments(&context, &mut loaded.problems);
        }
        let (config, problems) = (&loaded.config, loaded.problems.sorted());
        let warnings = problems.iter().filter(|problem| problem.severity == Severity::Warning).count();
        let mistakes = problems.len() - warnings;
        if global.json {
            output::json(
                &json!({"ok": mistakes == 0, "problems": problems.iter().map(|problem| problem.to_json(&config.masker)).collect::<Vec<_>>()}),
            )?;
        } else {
            show_problems(&loaded, Severity::Warning);
            let files = config.library.policies().filter(|policy| !policy.is_preset()).count();
            let read = format!(
                "{}, {}, {}",
                count(config.sites.len(), "site"),
                count(config.callers.len(), "caller"),
                count(files, "policy file")
            );
            match (mistakes, warnings) {
                (0, 0) => outln!("{GOOD}No mistakes{GOOD:#}: {read}."),
                _ => outln!("{} and {}: {read}.", count(mistakes, "mistake"), count(warnings, "warning")),
            }
        }
        Ok(Exit::finding_if(mistakes > 0 || (self.strict && warnings > 0)))
    }
}

/// A cap that counts on one site is sound: the others may well lack the tool.
fn warn_of_uncountable_caps(config: &Config, problems: &mut Problems) {
    let (mut seen, mut caps) = (HashSet::new(), BTreeMap::new());
    for site in config.sites.values() {
        let callers =
            config.callers.values().filter(|caller| caller.account.sites.includes(site)).map(|caller| Some(&**caller));
        for (mount, caller) in
            callers.chain([None]).flat_map(|caller| site.upstreams.iter().map(move |mount| (mount, caller)))
        {
            if seen.insert((&mount.policies, &site.policies, caller.map(|caller| &caller.policies))) {
                for (policy, span, tool, can_count) in config.layers(site, mount, caller).named_caps() {
                    caps.entry((policy.name.clone(), span.start))
                        .or_insert_with(|| (policy.clone(), span, tool.to_owned(), false))
                        .3 |= can_count;
                }
            }
        }
    }
    for (policy, span, tool, _) in caps.into_values().filter(|(.., can_count)| !can_count) {
        let message = format!("`max_per_call` has nothing to count, so every call of `{tool}` is refused");
        problems.warning(&policy.source, span, message).help("say which arguments hold the items: items = [\"ids\"]");
    }
}

/// A misspelt name in `items` counts nothing, and one in `args` guards nothing.
fn warn_of_unknown_arguments(context: &OfflineContext, problems: &mut Problems) {
    let (mut seen, mut tools) = (HashSet::new(), Vec::new());
    for (mount, catalog) in context.snapshot.sites().flat_map(|site| site.catalogs()) {
        for tool in catalog
            .iter()
            .flat_map(|catalog| &catalog.tools)
            .filter(|tool| seen.insert((&mount.prefix, tool.definition.digest)))
        {
            let properties =
                tool.definition.tree().pointer("/inputSchema/properties").and_then(|all| all.as_object().cloned());
            tools.push((
                Target::named(TargetKind::Tool, &mount.prefix, &tool.definition.name),
                properties.unwrap_or_default(),
            ));
        }
    }
    for policy in context.config().library.policies().filter(|policy| !policy.is_preset()) {
        for (selector, entry) in policy.file.tools.iter() {
            let named = tools.iter().filter(|(target, _)| target.is_named_by(selector));
            let known: BTreeSet<_> = named.flat_map(|(_, properties)| properties.keys().map(String::as_str)).collect();
            for path in entry.argument_paths().map(ToString::to_string).filter(|_| !known.is_empty()) {
                let name = path.split('.').next().unwrap_or_default();
                if !known.contains(name) {
                    problems
                        .warning(
                            &policy.source,
                            selector.span.clone(),
                            format!("no tool that this names has an argument `{name}`"),
                        )
                        .help(suggestion(name, known.iter().copied()));
                }
            }
        }
    }
}

fn names_in(policy: &Policy) -> impl Iterator<Item = &str> {
    policy
        .selectors()
        .filter_map(|selector| if let Selector::Name(name) = &selector.value { Some(name.as_str()) } else { None })
}

/// With every site's catalog at hand, a rule that matches nothing is reported. With fewer, only one
/// that is a slip away from a known name is.
async fn warn_of_unmatched_rules(context: &OfflineContext, problems: &mut Problems) -> anyhow::Result<()> {
    let (library, mut knows_abilities) = (&context.config().library, true);
    let (mut listed, mut is_complete) = (BTreeSet::new(), !context.config().sites.is_empty());
    for (mount, catalog) in context.snapshot.sites().flat_map(|site| site.catalogs()) {
        is_complete &= catalog.is_some();
        for catalog in catalog.iter() {
            let names = catalog
                .tools
                .iter()
                .map(|tool| &tool.definition.name)
                .chain(catalog.prompts.iter().map(|prompt| &prompt.key));
            listed.extend(names.map(|name| (mount.prefix.as_str(), name.clone())));
        }
    }
    for site in context.snapshot.sites() {
        let compiled = site.compiled(context.config(), None, &context.controls);
        for (index, mount) in
            site.config.upstreams.iter().enumerate().filter(|(index, _)| compiled.can_dispatch(*index))
        {
            let Some(cache) = site.cache(index) else { continue };
            let abilities = cache.stored_abilities().await?;
            knows_abilities &= abilities.is_some();
            listed.extend(abilities.into_iter().flatten().map(|name| (mount.prefix.as_str(), name)));
        }
    }
    let prefixes: BTreeSet<_> =
        context.config().sites.values().flat_map(|site| &site.upstreams).map(|mount| mount.prefix.as_str()).collect();
    let classifies = |policy: &Policy, name: &str| {
        policy.file.tools.iter().any(|(key, entry)| entry.level.is_some() && key.to_string() == name)
    };
    for policy in library.policies() {
        let names = names_in(policy)
            .filter(|name| policy.is_preset() || (!(is_complete && knows_abilities) && classifies(policy, name)));
        listed.extend(names.flat_map(|name| prefixes.iter().chain([&""]).map(|prefix| (*prefix, name.to_owned()))));
    }
    let known: Vec<_> = listed.iter().map(|(prefix, name)| Target::named(TargetKind::Tool, prefix, name)).collect();

    for policy in library.policies().filter(|policy| !policy.is_preset()) {
        for selector in
            policy.selectors().filter(|selector| matches!(selector.value, Selector::Name(_) | Selector::Glob(_)))
        {
            let text = selector.to_string();
            if text == "*" || known.iter().any(|target| target.is_named_by(selector)) {
                continue;
            }
            let close = nearest(&text, known.iter().map(|target| target.name.as_str())).first().copied();
            // Where a dispatcher's abilities have not been listed, a name that is near another may well be one of them.
            let is_slip = close
                .is_some_and(|close| knows_abilities || strsim::osa_distance(&text, &close.replace('/', "-")) <= 2);
            if (is_complete && knows_abilities) || is_slip {
                let problem =
                    problems.warning(&policy.source, selector.span.clone(), format!("`{text}` matches no known tool"));
                if let Some(close) = close {
                    problem.help(format!("did you mean `{close}`?"));
                }
            }
        }
    }
    Ok(())
}
