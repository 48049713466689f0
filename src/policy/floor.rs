//! What a preset says of a tool is a floor, which only a file of the baseline may lower.

use std::ops::Range;
use std::sync::Arc;

use super::entries::{EntryChain, EntryPart};
use super::file::ToolEntry;
use super::grading::base_of;
use super::lineage::has;
use super::{LayerKind, Layers, Level, Policy, Target};

/// What the presets of a site's layer say of one tool.
pub(super) struct Floor<'a> {
    /// For each preset, its entries that match.
    pub presets: Vec<EntryChain<'a>>,
    /// For each chain of the baseline that lowers the tool's level by name, its entries.
    pub amendments: Vec<Vec<EntryPart<'a>>>,
}

/// Something that a file says of a preset's tool, and that would lower it.
pub struct Overreach {
    pub policy: Arc<Policy>,
    pub span: Range<usize>,
    /// Such as "a dry run".
    pub what: String,
    pub preset: Arc<Policy>,
    pub is_of_baseline: bool,
}

fn describes(entry: &ToolEntry) -> bool {
    entry.grades() || entry.dispatch.is_some()
}

fn lowers(entry: &ToolEntry, level: Level) -> impl Iterator<Item = (&Range<usize>, Level)> {
    let levels = entry
        .level
        .iter()
        .map(|own| (&own.span, own.value))
        .chain(entry.cases.iter().map(|case| (&case.span, case.level)));
    levels.filter(move |(_, own)| *own < level)
}

impl<'a> Floor<'a> {
    /// `None` for a tool that no preset of the site's layer knows.
    pub fn of(chains: &[EntryChain<'a>]) -> Option<Self> {
        let mut presets = Vec::new();
        for chain in chains.iter().filter(|chain| chain.layer == LayerKind::Site) {
            let parts = chain.parts.iter().filter(|part| part.policy.is_preset()).copied().collect();
            presets.push(EntryChain { parts, ..chain.clone() });
        }
        presets.retain(|chain| chain.parts.iter().any(|part| describes(part.entry)));
        let mut floor = Self { presets, amendments: Vec::new() };
        if let Some(level) = floor.level() {
            for chain in chains.iter().filter(|chain| chain.layer == LayerKind::Baseline) {
                let own: Vec<_> =
                    chain.parts.iter().filter(|part| part.is_exact() && !part.policy.is_preset()).copied().collect();
                if own.iter().any(|part| lowers(part.entry, level).next().is_some()) {
                    floor.amendments.push(own);
                }
            }
        }
        (!floor.presets.is_empty()).then_some(floor)
    }

    /// A chain as it is with each amendment between its presets and its other files.
    pub fn amended(&self, parts: &[EntryPart<'a>]) -> Vec<Vec<EntryPart<'a>>> {
        let (presets, own): (Vec<_>, Vec<_>) = parts.iter().partition(|part| part.policy.is_preset());
        if self.amendments.is_empty() || presets.is_empty() {
            return vec![parts.to_vec()];
        }
        self.amendments.iter().map(|amendment| [&*presets, amendment, &*own].concat()).collect()
    }

    fn level(&self) -> Option<Level> {
        let chains = self.presets.iter().flat_map(|chain| self.amended(&chain.parts));
        chains.filter_map(|parts| Some(base_of(&parts)?.0.value)).max()
    }
}

impl Layers {
    pub fn is_known_to_presets(&self, target: &Target) -> bool {
        Floor::of(&self.entry_chains(&self.site, target)).is_some()
    }

    /// All that the files say of this tool against its preset.
    pub fn overreach(&self, target: &Target) -> Vec<Overreach> {
        let layers = self.watching.as_deref().unwrap_or(self);
        let target = layers.with_aliases_from(&layers.all(), target);
        let chains: Vec<_> = layers.all().into_iter().flat_map(|layer| layers.entry_chains(layer, &target)).collect();
        let Some(floor) = Floor::of(&chains) else { return Vec::new() };
        let Some(preset) = floor.presets.iter().flat_map(|chain| &chain.parts).find(|part| describes(part.entry))
        else {
            return Vec::new();
        };
        let (amended, unamended) =
            (floor.level(), Floor { presets: floor.presets.clone(), amendments: Vec::new() }.level());
        let cases = floor.presets.iter().flat_map(|chain| &chain.parts).flat_map(|part| &part.entry.cases);
        let lowest = cases.map(|case| case.level).chain(unamended).min().unwrap_or(Level::LOWEST);
        let has_before = floor.presets.iter().flat_map(|chain| &chain.parts).any(|part| part.entry.before.is_some());
        let mut found = Vec::new();
        for part in chains.iter().flat_map(|chain| &chain.parts).filter(|part| !part.policy.is_preset()) {
            let (entry, is_of_baseline) = (part.entry, has(&layers.baseline.policies, part.policy));
            let level = if is_of_baseline { unamended } else { amended }.unwrap_or(Level::LOWEST);
            let is_meant = |(span, own): &(&Range<usize>, Level)| match entry.level.as_ref() {
                // A pattern's level is for the tools that have no other.
                Some(base) if base.span == **span => part.is_exact(),
                // A case may be there to raise one of the preset's cases, or other tools that its pattern names.
                _ if part.is_exact() => *own <= lowest || is_of_baseline,
                base => !own.is_write() || base.is_some_and(|base| *own < base.value),
            };
            let levels = lowers(entry, level)
                .filter(is_meant)
                .map(|(span, own)| (span, format!("the level {own}, below {level}")));
            let facts = [
                (entry.dry_run.as_ref().map(|at| &at.span), "a dry run"),
                (entry.before.as_ref().filter(|_| has_before).map(|at| &at.span), "another `before`"),
                (entry.aliases.as_ref().map(|at| &at.span), "an alias"),
                (entry.dispatch.as_ref().map(|at| &at.span), "a `dispatch`"),
                (entry.lists.as_ref().map(|at| &at.span), "a `lists`"),
                (entry.describes.as_ref().map(|at| &at.span), "a `describes`"),
            ];
            let facts = facts.into_iter().filter_map(|(span, what)| Some((span?, what.to_owned())));
            for (span, what) in levels.chain(facts).filter(|_| part.is_exact() || !is_of_baseline) {
                let (policy, preset) = (part.policy.clone(), preset.policy.clone());
                found.push(Overreach { policy, span: span.clone(), what, preset, is_of_baseline });
            }
        }
        found
    }
}
