//! `policy diff`: what each caller gains and loses on each site.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::json;

use super::evaluator::Evaluator;
use super::setup_diff;
use crate::catalog::{CatalogFile, Offer};
use crate::cli::offline::OfflineContext;
use crate::cli::output::{self, outln, plain};
use crate::cli::{CommandResult, Exit, Global};
use crate::config::{Caller, Config, Loaded, SiteConfig};
use crate::policy::{Difference, TargetKind};
use crate::resolve::Compiler;
use crate::text::{count, some_of};

/// A tool, prompt or resource, and one thing that changes about it.
type SubjectChange = (Difference, String);

/// For each change and caller, the sites where it holds.
type Changes<'a> = BTreeMap<SubjectChange, BTreeMap<&'a str, Vec<&'a str>>>;

const FUTURE_CALLER: &str = "(any future caller)";

/// One of the two configurations.
struct Side<'a> {
    config: &'a Config,
    compiler: Compiler,
}

impl Side<'_> {
    /// `None` where the site does not exist, or the caller cannot reach it.
    fn evaluator(&self, context: &OfflineContext, site: &str, caller: &str) -> Option<Evaluator> {
        let site = self.config.sites.get(site)?;
        let caller = if caller == FUTURE_CALLER {
            None
        } else {
            Some(self.callers_of(site).find(|own| own.account.name == caller)?)
        };
        Some(Evaluator::of_policies(
            context.compile(site, &self.compiler, |mount| self.config.layers(site, mount, caller)),
        ))
    }

    fn callers_of(&self, site: &SiteConfig) -> impl Iterator<Item = &Caller> {
        self.config.callers.values().filter(|caller| caller.account.sites.includes(site)).map(|caller| &**caller)
    }
}

/// `proposed` are the lists in the other set-up's own snapshot.
fn changes<'a>(context: &OfflineContext, sides: &'a [Side<'_>; 2], proposed: &HashMap<String, Offer>) -> Changes<'a> {
    // The evaluators are kept, so that the sites that share them are compiled and compared once.
    let (mut compared, mut found) = (HashMap::new(), Changes::new());
    for id in sides.iter().flat_map(|side| side.config.sites.keys()).collect::<BTreeSet<_>>() {
        let sites = sides.iter().filter_map(|side| Some((side, side.config.sites.get(id)?)));
        let mut callers: BTreeSet<_> = sites
            .clone()
            .flat_map(|(side, site)| side.callers_of(site))
            .map(|caller| caller.account.name.as_str())
            .collect();
        if callers.is_empty() {
            callers.insert(FUTURE_CALLER);
        }
        let mut unlisted = BTreeSet::new();
        for (index, (mount, offer)) in sites.flat_map(|(_, site)| context.offers(site).enumerate()) {
            let known: HashSet<_> = offer.into_iter().flat_map(tool_names).collect();
            let proposed = proposed.get(&CatalogFile::key(id, index));
            let abilities = offer.into_iter().chain(proposed).flat_map(|offer| &offer.abilities).flatten();
            let new_tools = proposed.into_iter().flat_map(tool_names).filter(|name| !known.contains(name));
            let names = abilities.map(|name| name.to_lowercase().replace('/', "-")).chain(new_tools.cloned());
            unlisted.extend(names.map(|name| format!("{}{name}", mount.prefix)));
        }
        let digest = crate::intern::digest(&unlisted);
        for caller in callers {
            let [old, new] = sides.each_ref().map(|side| side.evaluator(context, id, caller));
            let key = ([&old, &new].map(|side| side.as_ref().map(|evaluator| evaluator.catalog.digest)), digest);
            let (changes, ..) =
                compared.entry(key).or_insert_with(|| (compare(old.as_ref(), new.as_ref(), &unlisted), old, new));
            for change in changes.iter() {
                let callers = if let Some(callers) = found.get_mut(change) {
                    callers
                } else {
                    found.entry(change.clone()).or_default()
                };
                callers.entry(caller).or_default().push(id);
            }
        }
    }
    found
}

fn tool_names(offer: &Offer) -> impl Iterator<Item = &String> {
    offer.catalog.iter().flat_map(|catalog| &catalog.tools).map(|tool| &tool.definition.name)
}

/// A tag explains a change at its site, and is no change by itself.
fn retagged(found: &Changes<'_>, [old, new]: [&Config; 2]) -> Vec<(Difference, String)> {
    let retagged = old
        .sites
        .values()
        .filter_map(|site| Some((site, new.sites.get(&site.id).filter(|new| new.tags != site.tags)?)));
    let describe = |(old, new): (&Arc<SiteConfig>, &Arc<SiteConfig>)| {
        let ((first, _), _) = found.iter().find(|(_, callers)| callers.values().flatten().any(|id| *id == old.id))?;
        let text = format!("[{}] → [{}]", old.tags.join(", "), new.tags.join(", "));
        Some((
            if parts(first).0 { Difference::Tighter(text) } else { Difference::Looser(text) },
            format!("sites.{}.tags", old.id),
        ))
    };
    retagged.filter_map(describe).collect()
}

pub fn run(context: &OfflineContext, own: &Loaded, other: &Loaded, global: &Global) -> CommandResult {
    let sides = [context.config(), &other.config].map(|config| Side { config, compiler: Compiler::default() });
    let found = changes(context, &sides, &CatalogFile::read(other.config.dir())?);
    let of_setup = [setup_diff::differences(own, other)?, retagged(&found, [context.config(), &other.config])].concat();

    // Changes that hold for the same callers on the same sites stand together, loosenings first.
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for ((difference, subject), callers) in &found {
        let mut by_sites: BTreeMap<_, Vec<_>> = BTreeMap::new();
        callers.iter().for_each(|(caller, sites)| by_sites.entry(sites).or_default().push(*caller));
        let (is_tighter, text) = parts(difference);
        by_sites
            .into_iter()
            .for_each(|(sites, callers)| groups.entry((is_tighter, callers, sites)).or_default().push((subject, text)));
    }
    let no_sites = Vec::new();
    for (difference, subject) in &of_setup {
        let (is_tighter, text) = parts(difference);
        groups.entry((is_tighter, Vec::new(), &no_sites)).or_default().push((subject, text));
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
        match callers.is_empty() {
            true => outln!("**The set-up:**\n"),
            false => outln!("**{}** on {on}:\n", some_of(callers, 12)),
        }
        // A change that many tools share is told once.
        let mut lines: Vec<(&String, Vec<String>)> = Vec::new();
        for (subject, text) in changes {
            let subject = format!("`{}`", plain(subject).replace('`', "'"));
            match lines.iter_mut().find(|(own, _)| own == text) {
                Some((_, subjects)) => subjects.push(subject),
                None => lines.push((text, vec![subject])),
            }
        }
        for (text, subjects) in lines {
            match &*subjects {
                [subject] => outln!("- {subject} {}", markdown(text)),
                _ => outln!(
                    "- Each of {}: {}\n  - {}",
                    count(subjects.len(), "name"),
                    markdown(text),
                    subjects.join(", ")
                ),
            }
        }
        outln!("");
    }
    Ok(Exit::finding_if(!groups.is_empty()))
}

/// Whether it is tighter, and its words.
fn parts(difference: &Difference) -> (bool, &String) {
    match difference {
        Difference::Looser(text) => (false, text),
        Difference::Tighter(text) => (true, text),
    }
}

/// A proposal's text must not be able to hide the lines after it from a reviewer.
fn markdown(text: &str) -> String {
    plain(text).replace('<', "\\<").replace('\n', " ")
}

fn compare(old: Option<&Evaluator>, new: Option<&Evaluator>, unlisted: &BTreeSet<String>) -> Vec<SubjectChange> {
    let (old, new) = match (old, new) {
        (Some(old), Some(new)) => (old, new),
        (None, Some(new)) => {
            let on: Vec<_> =
                new.catalog.tools().filter_map(|tool| tool.rules.callable_levels().into_iter().max()).collect();
            let tools = on
                .iter()
                .max()
                .map_or(String::new(), |level| format!(", with {} up to {level}", count(on.len(), "tool")));
            return vec![(Difference::Looser(format!("can now be reached{tools}")), "the site".into())];
        }
        (_, None) => return vec![(Difference::Tighter("can no longer be reached".into()), "the site".into())],
    };
    let [before, after] = [old, new].map(|side| BTreeSet::from_iter(side.catalog.guidelines()));
    let told = after.difference(&before).map(|text| format!("now say {text:?}"));
    let guidelines = told.chain(before.difference(&after).map(|text| format!("no longer say {text:?}")));
    let guidelines = guidelines.map(|text| (Difference::Looser(text), "guidelines".to_owned()));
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
    let mut subjects = old.subjects();
    subjects.extend(new.subjects().into_iter().chain(unlisted.iter().map(|name| (TargetKind::Tool, name.clone()))));
    subjects.iter().flat_map(changes).chain(guidelines).collect()
}
