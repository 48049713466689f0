//! The three layers that judge one caller's calls on one site.

use std::ops::Range;
use std::sync::Arc;

use super::file::ToolEntry;
use super::{Level, Library, Policy, PolicyFile, Selector, Target, TargetKind};
use crate::refusal::Rule;
use crate::string_enum::string_enum;
use crate::text::has_tag;
use crate::toml_schema::Spanned;

string_enum! {
    pub enum LayerKind {
        Baseline = "baseline",
        Site = "site",
        Caller = "caller",
    }
}

/// The policies that a configuration puts between a caller and one upstream of a site.
#[derive(Clone, Copy, Debug, Default)]
pub struct LayerSpec<'a> {
    pub baseline: &'a [String],
    pub upstream_policies: &'a [String],
    pub site_policies: &'a [String],
    pub caller_policies: &'a [String],
    pub site: &'a str,
    pub tags: &'a [String],
    pub caller: &'a str,
}

impl LayerSpec<'_> {
    fn is_excepted_by(&self, policy: &Policy) -> bool {
        let is_site = |name: &Spanned<String>| match name.strip_prefix("tag:") {
            Some(tag) => has_tag(self.tags, tag),
            None => name.value == self.site,
        };
        let except = &policy.file.except;
        except.callers.iter().any(|name| name.value == self.caller) || except.sites.iter().any(is_site)
    }
}

#[derive(Debug)]
pub struct Layers {
    pub(super) baseline: Layer,
    pub(super) site: Layer,
    pub(super) caller: Layer,
    /// Newer layers that cannot take over yet. Their restrictions hold already.
    pub(super) pending: Option<Box<Self>>,
}

#[derive(Debug)]
pub(super) struct Layer {
    pub kind: LayerKind,
    /// In merging order, without those that `except` takes out.
    pub policies: Vec<Arc<Policy>>,
    /// Those of the site's layer, whose groups every layer may allow.
    of_site: Vec<Arc<Policy>>,
    library: Arc<Library>,
}

/// What a selector is used for, which decides where the members of a group may come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Restricts,
    Permits,
}

impl Layers {
    pub fn new(library: &Arc<Library>, spec: LayerSpec<'_>) -> Self {
        let policies = |kind, names: &[&[String]]| {
            let always = (kind == LayerKind::Site).then_some(Library::WORDPRESS);
            let mut policies =
                library.expand(always.into_iter().chain(names.iter().copied().flatten().map(String::as_str)));
            policies.retain(|policy| !spec.is_excepted_by(policy));
            policies
        };
        let of_site = policies(LayerKind::Site, &[spec.upstream_policies, spec.site_policies]);
        let layer = |kind, policies| Layer { kind, policies, of_site: of_site.clone(), library: library.clone() };
        Self {
            baseline: layer(LayerKind::Baseline, policies(LayerKind::Baseline, &[spec.baseline])),
            site: layer(LayerKind::Site, of_site.clone()),
            caller: layer(LayerKind::Caller, policies(LayerKind::Caller, &[spec.caller_policies])),
            pending: None,
        }
    }

    /// Layers that allow only what `pending` allows too.
    pub fn restricted_by(self, pending: Self) -> Self {
        Self { pending: Some(Box::new(pending)), ..self }
    }

    pub(super) fn all(&self) -> [&Layer; 3] {
        [&self.baseline, &self.site, &self.caller]
    }

    pub fn policies(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.all().into_iter().flat_map(|layer| &layer.policies)
    }

    /// Equal for layers that judge alike, within one library.
    pub fn identity(&self) -> String {
        let names =
            |layer: &Layer| layer.policies.iter().map(|policy| policy.name.as_str()).collect::<Vec<_>>().join("\n");
        self.all()
            .map(names)
            .into_iter()
            .chain(self.pending.as_ref().map(|pending| pending.identity()))
            .collect::<Vec<_>>()
            .join("\0")
    }

    pub fn guidelines(&self) -> impl Iterator<Item = &str> {
        self.policies().filter_map(|policy| Some(policy.file.guidelines.as_ref()?.trim()))
    }

    pub fn need_approvals(&self) -> bool {
        self.policies().any(|policy| !policy.file.approve.is_empty())
            || self.pending.as_ref().is_some_and(|pending| pending.need_approvals())
    }

    /// Each `max_per_call` that names a tool, with that name, and whether it has something to count here.
    pub fn named_caps(&self) -> Vec<(&Arc<Policy>, Range<usize>, &str, bool)> {
        let mut caps = Vec::new();
        for policy in self.policies() {
            for (selector, entry) in policy.file.tools.iter() {
                if let (Selector::Name(name), Some(cap)) = (&selector.value, &entry.max_per_call) {
                    let can_count =
                        self.rules(&Target::tool(name), None).uncountable_cap() != Some(&policy.rule(&cap.span));
                    caps.push((policy, cap.span.clone(), &**name, can_count));
                }
            }
        }
        caps
    }

    /// Whether a selector names the target, with groups read as the site's layer has them.
    pub fn selects(&self, selector: &Selector, target: &Target, level: Level) -> bool {
        self.site.lowest_match(selector, target, Effect::Permits).is_some_and(|from| level >= from)
    }
}

impl Layer {
    /// The value of the last file that has one.
    pub fn last<'a, T>(&'a self, value: impl Fn(&'a PolicyFile) -> Option<T>) -> Option<(T, &'a Policy)> {
        self.policies.iter().rev().find_map(|policy| Some((value(&policy.file)?, &**policy)))
    }

    /// The members of a group, for this layer:
    ///
    /// 1. If a file of the layer defines it, that definition alone, unless it names the group itself to add to it.
    /// 2. If only presets do, all the presets' definitions, so that `personal-data` spans them.
    /// 3. If the layer has none, every definition when restricting, so that no other layer can empty a denied
    ///    group; and only the presets' and the site's when permitting.
    fn group<'a>(&'a self, name: &'a str, effect: Effect) -> Vec<&'a Spanned<Selector>> {
        let own = self.policies.iter().rev().find(|policy| policy.group(name).is_some());
        let names_itself = |own: &Policy| {
            own.group(name)
                .into_iter()
                .flatten()
                .any(|member| matches!(&member.value, Selector::Group(group) if group == name))
        };
        let counts = |policy: &&Arc<Policy>| match own {
            Some(own) if own.is_preset() => policy.is_preset(),
            Some(own) if names_itself(own) => {
                policy.is_preset() || self.policies.iter().any(|other| other.name == policy.name)
            }
            Some(own) => own.name == policy.name,
            None => {
                effect == Effect::Restricts
                    || policy.is_preset()
                    || self.of_site.iter().any(|own| own.name == policy.name)
            }
        };
        self.library.policies().filter(counts).filter_map(|policy| policy.group(name)).flatten().collect()
    }

    /// The lowest level of call at which the selector names the target.
    fn lowest_match(&self, selector: &Selector, target: &Target, effect: Effect) -> Option<Level> {
        match selector {
            Selector::Level(level) => Some(*level),
            selector => self.names(selector, target, effect, &mut Vec::new()).then_some(Level::LOWEST),
        }
    }

    fn names<'a>(&'a self, selector: &'a Selector, target: &Target, effect: Effect, seen: &mut Vec<&'a str>) -> bool {
        match selector {
            Selector::Group(name) if seen.contains(&name.as_str()) => false,
            Selector::Group(name) => {
                seen.push(name);
                self.group(name, effect).into_iter().any(|member| self.names(member, target, effect, seen))
            }
            selector => target.is_named_by(selector),
        }
    }

    /// Of the selectors in a list that adds up over files, the one that names a target from the lowest level on.
    pub fn widest_match(
        &self,
        list: fn(&PolicyFile) -> &[Spanned<Selector>],
        targets: &[&Target],
        effect: Effect,
    ) -> Option<(Level, Rule)> {
        let selectors = self.policies.iter().flat_map(|policy| list(&policy.file).iter().map(move |one| (policy, one)));
        let matches = selectors.filter_map(|(policy, selector)| {
            Some((
                targets.iter().filter_map(|target| self.lowest_match(selector, target, effect)).min()?,
                policy,
                selector,
            ))
        });
        matches.min_by_key(|(from, ..)| *from).map(|(from, policy, selector)| (from, policy.rule(&selector.span)))
    }

    /// The entries that match a target. Those with the same key are one entry, and so are all that
    /// give the target's own name in any spelling.
    pub fn entries(&self, target: &Target) -> Vec<MergedEntry<'_>> {
        let mut merged: Vec<MergedEntry> = Vec::new();
        for (position, policy) in self.policies.iter().enumerate() {
            for (selector, entry) in policy.file.tools.iter() {
                let can_permit = entry.level.is_some() || !entry.cases.is_empty() || entry.dry_run.is_some();
                let effect =
                    if can_permit && self.kind == LayerKind::Site { Effect::Permits } else { Effect::Restricts };
                let Some(from) = self.lowest_match(selector, target, effect) else { continue };
                let is_exact = matches!(selector.value, Selector::Name(_));
                let part = EntryPart { position, policy, selector, entry };
                let is_same =
                    |other: &&mut MergedEntry| (is_exact && other.is_exact) || other.selector == &selector.value;
                match merged.iter_mut().find(is_same) {
                    Some(same) => same.parts.push(part),
                    None => merged.push(MergedEntry { layer: self.kind, selector, is_exact, from, parts: vec![part] }),
                }
            }
        }
        merged
    }

    /// The target, with the names that `aliases` gives it.
    pub fn with_aliases(&self, target: &Target) -> Target {
        let mut known = target.clone();
        let entries = self.policies.iter().flat_map(|policy| policy.file.tools.iter());
        for (selector, entry) in entries.filter(|_| target.kind == TargetKind::Tool) {
            if let (Selector::Name(name), Some(aliases)) = (&selector.value, &entry.aliases)
                && aliases.iter().chain([name]).any(|name| target.answers_to(name))
            {
                aliases.iter().chain([name]).for_each(|name| known.add_name(name));
            }
        }
        known
    }
}

/// One `[tools.KEY]` entry, as all the files of a layer have written it.
pub(super) struct MergedEntry<'a> {
    pub layer: LayerKind,
    selector: &'a Selector,
    pub is_exact: bool,
    /// It binds calls of this level and above.
    pub from: Level,
    pub parts: Vec<EntryPart<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct EntryPart<'a> {
    /// The file's place in its layer.
    pub position: usize,
    pub policy: &'a Policy,
    pub selector: &'a Selector,
    pub entry: &'a ToolEntry,
}

impl<'a> MergedEntry<'a> {
    /// A later file's value replaces an earlier one's.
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
