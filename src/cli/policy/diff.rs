//! `policy diff`: what each caller gains and loses on each site.

use std::collections::{BTreeMap, HashMap};

use serde_json::json;

use super::evaluator::Evaluator;
use crate::cli::context::OfflineContext;
use crate::cli::output::{self, outln, plain, some_of};
use crate::cli::{CommandResult, Exit, Global};
use crate::config::Config;
use crate::policy::{Difference, TargetKind};
use crate::resolve::Compiler;
use crate::text::count;

/// A tool, prompt or resource, and one thing that changes about it.
type SubjectChange = (Difference, String);

pub fn run(context: &OfflineContext, other: &Config, global: &Global) -> CommandResult {
    let config = context.config();
    let compilers = [(config, Compiler::default()), (other, Compiler::default())];
    // The evaluators are kept, so that the sites that share them are compiled and compared once.
    let mut compared = HashMap::new();
    // For each change and caller, the sites where it holds.
    let mut found: BTreeMap<SubjectChange, BTreeMap<&str, Vec<&str>>> = BTreeMap::new();
    for site in context.snapshot.sites() {
        let callers: Vec<_> = config
            .callers
            .values()
            .filter(|caller| caller.account.sites.includes(&site.config))
            .map(|caller| Some(&**caller))
            .collect();
        for caller in if callers.is_empty() { vec![None] } else { callers } {
            let [old, new] = compilers.each_ref().map(|(config, compiler)| {
                Evaluator::of_policies(site.compile_with(
                    compiler,
                    |mount| config.layers(&site.config, mount, caller),
                    &context.controls,
                ))
            });
            let (changes, ..) = compared
                .entry((old.catalog.digest, new.catalog.digest))
                .or_insert_with(|| (compare(&old, &new), old, new));
            for change in changes.iter() {
                let callers = if let Some(callers) = found.get_mut(change) {
                    callers
                } else {
                    found.entry(change.clone()).or_default()
                };
                callers
                    .entry(caller.map_or("(any future caller)", |caller| &caller.account.name))
                    .or_default()
                    .push(site.id());
            }
        }
    }

    // Changes that hold for the same callers on the same sites stand together, loosenings first.
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for ((difference, subject), callers) in &found {
        let mut by_sites: BTreeMap<_, Vec<_>> = BTreeMap::new();
        callers.iter().for_each(|(caller, sites)| by_sites.entry(sites).or_default().push(*caller));
        let (is_tighter, text) = match difference {
            Difference::Looser(text) => (false, text),
            Difference::Tighter(text) => (true, text),
        };
        by_sites
            .into_iter()
            .for_each(|(sites, callers)| groups.entry((is_tighter, callers, sites)).or_default().push((subject, text)));
    }
    groups.values_mut().for_each(|changes| changes.sort());

    if global.json {
        let all = groups.iter().flat_map(|((is_tighter, callers, sites), changes)| {
            let direction = if *is_tighter { "tighter" } else { "looser" };
            changes.iter().map(move |(tool, change)| json!({"direction": direction, "callers": callers, "sites": sites, "tool": tool, "change": change}))
        });
        output::json(&all.collect::<Vec<_>>())?;
    } else if groups.is_empty() {
        outln!("No caller gains or loses anything.");
    }
    let mut heading = None;
    for ((is_tighter, callers, sites), changes) in groups.iter().filter(|_| !global.json) {
        if heading.replace(is_tighter) != Some(is_tighter) {
            outln!("## {}\n", if *is_tighter { "Tighter" } else { "Looser" });
        }
        let on = if sites.len() == 1 {
            some_of(sites, 1)
        } else {
            format!("{} ({})", count(sites.len(), "site"), some_of(sites, 8))
        };
        outln!("**{}** on {on}:\n", some_of(callers, 12));
        for (subject, text) in changes {
            outln!("- `{}` {}", plain(subject).replace('`', "'"), plain(text));
        }
        outln!("");
    }
    Ok(Exit::finding_if(!groups.is_empty()))
}

fn compare(old: &Evaluator, new: &Evaluator) -> Vec<SubjectChange> {
    let changes = |(kind, name): &(TargetKind, String)| {
        let rules = |evaluator: &Evaluator| evaluator.rules(*kind, name);
        let subject = match kind {
            TargetKind::Tool => name.clone(),
            TargetKind::Prompt => format!("prompt:{name}"),
            TargetKind::Resource => format!("resource:{name}"),
        };
        rules(old)
            .zip(rules(new))
            .into_iter()
            .flat_map(|(old, new)| old.differences(&new))
            .map(move |difference| (difference, subject.clone()))
    };
    old.subjects().union(&new.subjects()).flat_map(changes).collect()
}
