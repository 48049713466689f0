//! The `[tools.SELECTOR]` entries that are about one tool.

use std::sync::Arc;

use super::file::ToolEntry;
use super::layers::Layer;
use super::lineage::Effect;
use super::{LayerKind, Layers, Level, Policy, Selector, Target, TargetKind};
use crate::refusal::Rule;
use crate::toml_schema::Spanned;

/// One entry of one file.
#[derive(Clone, Copy)]
pub(super) struct EntryPart<'a> {
    pub policy: &'a Arc<Policy>,
    pub selector: &'a Spanned<Selector>,
    pub entry: &'a ToolEntry,
    /// It binds calls of this level and above.
    pub from: Level,
}

impl EntryPart<'_> {
    pub fn is_exact(&self) -> bool {
        matches!(self.selector.value, Selector::Name(_))
    }
}

impl PartialEq for EntryPart<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.entry, other.entry)
    }
}

/// The entries along one chain of `extends`, the earliest file's first.
#[derive(Clone, PartialEq)]
pub(super) struct EntryChain<'a> {
    pub layer: LayerKind,
    /// Which of the layer's listed files it starts from.
    pub lineage: usize,
    pub parts: Vec<EntryPart<'a>>,
}

/// The entries of one chain that have the same selector. A later file's value replaces an earlier one's.
#[derive(Clone)]
pub(super) struct MergedEntry<'a> {
    pub layer: LayerKind,
    pub lineage: usize,
    pub is_exact: bool,
    pub from: Level,
    pub parts: Vec<EntryPart<'a>>,
}

impl Layers {
    pub(super) fn entry_chains<'a>(&'a self, layer: &'a Layer, target: &Target) -> Vec<EntryChain<'a>> {
        let mut chains = Vec::new();
        for (lineage, matcher) in self.matchers(layer).enumerate() {
            let mut matching = Vec::new();
            for policy in &matcher.lineage.policies {
                for (selector, entry) in policy.file.tools.iter() {
                    // An entry is written with tools' arguments in mind, so its `*` leaves resources and prompts out.
                    if target.kind != TargetKind::Tool && matches!(selector.value, Selector::Glob(_)) {
                        continue;
                    }
                    let can_permit = layer.kind == LayerKind::Site && (entry.grades() || entry.dry_run.is_some());
                    let effect = if can_permit { Effect::Permits } else { Effect::Restricts };
                    let from = matcher.lowest_match(selector, policy, target, effect);
                    matching.extend(from.map(|from| EntryPart { policy, selector, entry, from }));
                }
            }
            for chain in matcher.lineage.chains.iter().filter(|_| !matching.is_empty()) {
                let of_file =
                    |policy: &'a Arc<Policy>| matching.iter().filter(move |part| Arc::ptr_eq(part.policy, policy));
                let chain =
                    EntryChain { layer: layer.kind, lineage, parts: chain.iter().flat_map(of_file).copied().collect() };
                if !chain.parts.is_empty() && !chains.contains(&chain) {
                    chains.push(chain);
                }
            }
        }
        chains
    }

    /// The target, with the names that `aliases` gives it.
    pub(super) fn with_aliases(&self, target: &Target) -> Target {
        self.with_aliases_from(&[&self.site, &self.baseline], target)
    }

    pub(super) fn with_aliases_from(&self, layers: &[&Layer], target: &Target) -> Target {
        let mut known = target.clone();
        for layer in layers.iter().filter(|_| target.kind == TargetKind::Tool) {
            for (selector, entry) in layer.policies.iter().flat_map(|policy| policy.file.tools.iter()) {
                let (Selector::Name(name), Some(aliases)) = (&selector.value, &entry.aliases) else { continue };
                let names = || aliases.iter().chain([name]);
                let is_of_preset = |name: &String| self.is_known_to_presets(&Target::tool(name));
                if names().any(|name| target.answers_to(name))
                    && (layer.kind == LayerKind::Site || names().any(is_of_preset))
                {
                    names().for_each(|name| known.add_name(name));
                }
            }
        }
        known
    }
}

/// Within a chain, entries with the same selector are one, and so are all that give the tool's name in any spelling.
pub(super) fn merge<'a>(chains: &[EntryChain<'a>]) -> Vec<MergedEntry<'a>> {
    let mut all = Vec::new();
    for EntryChain { layer, lineage, parts } in chains {
        let mut merged: Vec<MergedEntry> = Vec::new();
        for part in parts {
            let is_same = |other: &EntryPart| {
                (part.is_exact() && other.is_exact()) || other.selector.value == part.selector.value
            };
            match merged.iter_mut().find(|entry| entry.parts.iter().any(is_same)) {
                Some(same) => same.parts.push(*part),
                None => merged.push(MergedEntry {
                    layer: *layer,
                    lineage: *lineage,
                    is_exact: part.is_exact(),
                    from: part.from,
                    parts: vec![*part],
                }),
            }
        }
        all.append(&mut merged);
    }
    all
}

impl<'a> MergedEntry<'a> {
    pub fn last<T>(&self, value: impl Fn(&'a ToolEntry) -> Option<T>) -> Option<(T, EntryPart<'a>)> {
        self.parts.iter().rev().find_map(|part| Some((value(part.entry)?, *part)))
    }

    pub fn value<T>(&self, value: impl Fn(&'a ToolEntry) -> Option<T>) -> Option<T> {
        self.last(value).map(|(value, _)| value)
    }

    pub fn ruled<T: 'a>(&self, value: impl Fn(&'a ToolEntry) -> Option<&'a Spanned<T>>) -> Option<(&'a T, Rule)> {
        self.last(value).map(|(at, part)| (&at.value, part.policy.rule(&at.span)))
    }
}
