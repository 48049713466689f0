//! Showing changed definitions, one entry for each update.

use std::collections::{BTreeMap, BTreeSet};

use crate::catalog;
use crate::cli::output::{BAD, outln, plain};
use crate::cli::{BOLD, GOOD, QUIET, WARN};
use crate::gateway::ChangedDefinition;
use crate::mcp::schema::declared_properties;
use crate::text::{count, some_of};

/// An update whose differences are longer than this is summed up.
const MAX_DIFF_LINES: usize = 40;
const MAX_TOOLS_SHOWN: usize = 10;

/// The changes that the same sites have are taken for one update.
pub fn show(changes: &[(ChangedDefinition, Vec<String>)], wants_diffs: bool) -> anyhow::Result<()> {
    let mut updates: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (changed, sites) in changes {
        updates.entry(sites).or_default().push((changed, catalog::diff(&changed.old, &changed.new)));
    }
    for (sites, tools) in updates {
        let (site, on) = (sites.first().map_or("", String::as_str), some_of(sites, 8));
        if wants_diffs || tools.iter().map(|(_, diff)| diff.len()).sum::<usize>() <= MAX_DIFF_LINES {
            for (changed, diff) in &tools {
                outln!("{WARN}Changed{WARN:#} {BOLD}{}{BOLD:#} on {on}", plain(&changed.tool));
                for line in diff {
                    let style = [('+', GOOD), ('-', BAD)]
                        .into_iter()
                        .find(|(sign, _)| line.starts_with(*sign))
                        .map_or(QUIET, |(_, style)| style);
                    outln!("  {style}{}{style:#}", plain(line));
                }
                outln!("  To accept it everywhere: sitewarden site accept {site} --tool {}\n", plain(&changed.tool));
            }
            continue;
        }
        outln!("{WARN}Changed{WARN:#} {BOLD}{}{BOLD:#} on {on}", count(tools.len(), "tool"));
        let mut by_summary: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (changed, _) in &tools {
            by_summary.entry(summary(changed)).or_default().push(&changed.tool);
        }
        for (summary, names) in by_summary.iter().take(MAX_TOOLS_SHOWN) {
            outln!("  {}: {}", plain(&some_of(names, 3)), plain(summary));
        }
        if let more @ 1.. = by_summary.values().skip(MAX_TOOLS_SHOWN).map(Vec::len).sum::<usize>() {
            outln!("  and {more} more");
        }
        outln!(
            "  To read it all: sitewarden site review {site} --diff\n  To accept it everywhere: sitewarden site accept {site}\n"
        );
    }
    Ok(())
}

fn summary(ChangedDefinition { old, new, .. }: &ChangedDefinition) -> String {
    let (old, new) = (old.tree(), new.tree());
    let [before, after] = [&old, &new]
        .map(|tool| BTreeSet::from_iter(tool.get("inputSchema").map_or_else(Vec::new, declared_properties)));
    let listed = |verb, names: Vec<&String>| {
        (!names.is_empty()).then(|| format!("{verb} {}", crate::text::shorten(&some_of(&names, 4), 100)))
    };
    let differs = |key| old.get(key) != new.get(key);
    let parts = [
        listed("gains", after.difference(&before).collect()),
        listed("loses", before.difference(&after).collect()),
        (before == after && differs("inputSchema")).then(|| "other rules or words for its arguments".into()),
        (differs("description") || differs("title")).then(|| "a new description".into()),
        differs("annotations").then(|| "other annotations".into()),
        differs("outputSchema").then(|| "another output".into()),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if parts.is_empty() { "other details".into() } else { parts.join("; ") }
}
