//! Files that would lower what a preset says of a tool, in the layers where the configuration puts them.

use std::collections::{BTreeSet, HashSet};

use super::settings::Config;
use crate::policy::{LayerSpec, Layers, Library, Overreach, Policy, Selector, Target, TargetKind};
use crate::toml_schema::Problems;

pub(super) fn check_floors(config: &Config, problems: &mut Problems) {
    let suspects = suspects(config);
    if suspects.is_empty() {
        return;
    }
    let caller_lists: BTreeSet<&[String]> =
        config.callers.values().map(|caller| &*caller.policies).chain([&[][..]]).collect();
    let is_suspect = |policy: &Policy| suspects.iter().any(|(name, _)| *name == policy.name);
    let has_suspect = |names: &[String]| {
        config.library.expand(names.iter().map(String::as_str)).iter().any(|policy| is_suspect(policy))
    };
    let caller_lists: Vec<_> =
        caller_lists.into_iter().filter(|names| names.is_empty() || has_suspect(names)).collect();
    let mut seen = HashSet::new();
    for (site, mount) in config.sites.values().flat_map(|site| site.upstreams.iter().map(move |mount| (site, mount))) {
        if !seen.insert((&site.policies, &mount.policies, &mount.prefix)) {
            continue;
        }
        for caller_policies in &caller_lists {
            // Without the site's id and tags, so that no `except` hides a file.
            let spec = LayerSpec {
                site: "",
                tags: &[],
                caller_policies,
                enforces_watching: true,
                ..config.layer_spec(site, mount, None)
            };
            let layers = Layers::new(&config.library, spec);
            for (_, name) in suspects.iter().filter(|(own, _)| layers.policies().any(|policy| policy.name == *own)) {
                let target = Target::named(
                    TargetKind::Tool,
                    &mount.prefix,
                    name.strip_prefix(&mount.prefix.to_lowercase()).unwrap_or(name),
                );
                layers.overreach(&target).iter().for_each(|found| report(found, &target, &config.library, problems));
            }
        }
    }
}

/// The names that a preset knows, each with a file in use that says something of the kind that could lower it.
fn suspects(config: &Config) -> BTreeSet<(String, String)> {
    let in_use = config.policies_in_use();
    let presets: Vec<_> = in_use.iter().filter(|policy| policy.is_preset()).map(|policy| policy.name.clone()).collect();
    let presets = Layers::new(&config.library, LayerSpec { site_policies: &presets, ..LayerSpec::default() });
    let prefixes: BTreeSet<_> =
        config.sites.values().flat_map(|site| &site.upstreams).map(|mount| mount.prefix.to_lowercase()).collect();
    let is_known = |name: &&str| {
        prefixes
            .iter()
            .map(|prefix| name.strip_prefix(prefix).unwrap_or(name))
            .any(|name| presets.is_known_to_presets(&Target::tool(name)))
    };
    let mut suspects = BTreeSet::new();
    for policy in in_use.iter().filter(|policy| !policy.is_preset()) {
        for (selector, entry) in policy.file.tools.iter() {
            let names: Vec<_> = match &selector.value {
                Selector::Name(name) if entry.level.is_some() || entry.may_lower() => [name]
                    .into_iter()
                    .chain(entry.aliases.iter().flat_map(|aliases| &aliases.value))
                    .map(String::as_str)
                    .filter(is_known)
                    .map(String::from)
                    .collect(),
                _ if entry.may_lower() => {
                    let named = presets.policies().flat_map(|preset| preset.tool_names());
                    named.flat_map(|name| prefixes.iter().map(move |prefix| format!("{prefix}{name}"))).collect()
                }
                _ => Vec::new(),
            };
            suspects.extend(names.into_iter().map(|name| (policy.name.clone(), name)));
        }
    }
    suspects
}

fn report(
    Overreach { policy, span, what, preset, is_of_baseline }: &Overreach,
    target: &Target,
    library: &Library,
    problems: &mut Problems,
) {
    let (tool, preset) = (&target.name, &preset.name);
    if problems.has_any_at(&policy.source, span) {
        return;
    }
    if !is_of_baseline {
        let help = "what a preset says of a tool is a floor: take this out, or move it to a file of the baseline";
        problems.error(&policy.source, span.clone(), format!("this gives `{tool}` of {preset} {what}")).help(help);
    } else if library.expand([policy.name.as_str()]).iter().all(|parent| parent.name != *preset) {
        let help = format!("if that is meant, add \"{preset}\" to `extends`; if it was meant as a floor, take it out");
        problems
            .warning(&policy.source, span.clone(), format!("on every site, this gives `{tool}` of {preset} {what}"))
            .help(help);
    }
}
