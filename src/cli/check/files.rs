//! What the files cannot bring about in the layers where they stand, whatever the sites offer.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::cli::setup::EDITORS;
use crate::config::Config;
use crate::policy::{LayerKind, LayerSpec, Layers, Library, Selector, Target};
use crate::toml_schema::Problems;

pub fn warn(config: &Config, problems: &mut Problems) {
    let (library, in_use, now) = (&config.library, config.policies_in_use(), jiff::Timestamp::now());
    for policy in library.policies().filter(|policy| !policy.is_preset()) {
        policy.warn_of_dead_lines(now, problems);
        // A file with [plugin] waits for `site add`, and so does every file while there is no site. The one that `init`
        // offers waits until it is edited.
        let is_waiting = policy.file.plugin.is_some() || config.sites.is_empty() || policy.source.text() == EDITORS;
        if !is_waiting && in_use.iter().all(|used| used.name != policy.name) && !Library::lends_group(policy, &in_use) {
            let help = format!(
                "name \"{}\" in `baseline`, or in a site's or a caller's `policies`; or remove the file",
                policy.name
            );
            problems.warning(&policy.source, 0..0, "nothing uses this policy").help(help);
        }
    }
    let of_sites = config
        .sites
        .values()
        .flat_map(|site| site.upstreams.iter().map(|mount| [&*mount.policies, &*site.policies].concat()));
    let of_callers = config.callers.values().map(|caller| caller.policies.clone());
    for listed in of_sites.chain(of_callers).chain([config.baseline.clone()]).collect::<BTreeSet<_>>() {
        library.warn_of_outdone_values(&listed, problems);
    }
    warn_of_other_layers(config, problems);
    warn_of_watched_parents(config, problems);
    warn_of_uncountable_caps(config, problems);
}

fn warn_of_other_layers(config: &Config, problems: &mut Problems) {
    let (library, of_sites) = (&config.library, config.library.expand(config.listed_in(LayerKind::Site)));
    // Also those that no site has so far: a baseline may be ready for them.
    let presets: Vec<_> =
        library.policies().filter(|policy| policy.is_preset()).map(|policy| policy.name.clone()).collect();
    let presets = Layers::new(library, LayerSpec { site_policies: &presets, ..LayerSpec::default() });
    for layer in [LayerKind::Baseline, LayerKind::Caller] {
        let is_amendment = |selector: &Selector| {
            layer == LayerKind::Baseline
                && matches!(selector, Selector::Name(name) if presets.is_known_to_presets(&Target::tool(name)))
        };
        for listed in config.listed_in(layer) {
            library.warn_of_idle_permissions(listed, &of_sites, problems);
        }
        for policy in library.expand(config.listed_in(layer)) {
            if !policy.is_preset() && of_sites.iter().all(|other| other.name != policy.name) {
                policy.warn_of_site_facts(is_amendment, problems);
            }
        }
    }
}

/// Putting a watching file in the place of one that it extends takes that one out of force.
fn warn_of_watched_parents(config: &Config, problems: &mut Problems) {
    let listed: Vec<_> = LayerKind::ALL.iter().flat_map(|layer| config.listed_in(*layer)).map(String::from).collect();
    let in_force = Layers::new(&config.library, LayerSpec { baseline: &listed, ..LayerSpec::default() });
    for policy in config.policies_in_use().iter().filter(|policy| policy.file.watch) {
        let is_idle = |name: &str| {
            config.library.find(name).is_ok_and(|parent| !parent.is_preset() && !parent.file.watch)
                && in_force.policies().all(|own| own.name != name)
        };
        for parent in policy.file.extends.iter().filter(|parent| is_idle(parent)) {
            let message = format!("`{}` is only watched, because this file is", parent.value);
            problems
                .warning(&policy.source, parent.span.clone(), message)
                .help("to keep it in force, list it beside this file");
        }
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
