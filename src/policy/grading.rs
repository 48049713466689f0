//! A call's level. Each chain of files gives it one, and the highest holds.

use std::sync::Arc;

use super::condition::{Condition, Evidence, State};
use super::entries::{EntryChain, EntryPart};
use super::floor::Floor;
use super::when::When;
use super::{LayerKind, Level};
use crate::refusal::{Refusal, Rule};
use crate::toml_schema::Spanned;

#[derive(Debug, Default)]
pub(super) struct Grading(Vec<Scale>);

/// The levels that one chain gives.
#[derive(Debug)]
struct Scale {
    base: Option<(Level, Rule)>,
    /// The highest that matches takes the place of `base`.
    cases: Vec<Case>,
    /// Only the site's layer can make a tool classified.
    classifies: bool,
}

#[derive(Debug)]
pub(super) struct Case {
    pub when: Condition,
    pub level: Level,
    pub rule: Rule,
}

/// A chain's own level: that of the last entry that names the tool, or else the highest of its patterns'.
pub(super) fn base_of<'a>(parts: &[EntryPart<'a>]) -> Option<(&'a Spanned<Level>, usize)> {
    let levels =
        || parts.iter().enumerate().filter_map(|(index, part)| Some((part.entry.level.as_ref()?, index, part)));
    let is_replaced = |index, part: &EntryPart| {
        levels().any(|(_, later, other)| {
            later > index
                && !Arc::ptr_eq(other.policy, part.policy)
                && (other.is_exact() || other.selector.value == part.selector.value)
        })
    };
    let standing = levels().filter(|(_, index, part)| !is_replaced(*index, part));
    standing.max_by_key(|(level, _, part)| (part.is_exact(), level.value)).map(|(level, index, _)| (level, index))
}

impl Scale {
    /// `has_level` says that the site's layer gives the tool a level, which a case without one beside it can only raise.
    fn new(
        parts: &[EntryPart<'_>],
        classifies: bool,
        has_level: bool,
        condition: &impl Fn(&When, bool) -> Condition,
    ) -> Self {
        let base = base_of(parts).and_then(|(level, index)| Some((level, index, parts.get(index)?)));
        let mut cases = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            // A level in an extending file is a floor for the cases that it inherits.
            let later = base.filter(|(_, own, giver)| *own > index && !Arc::ptr_eq(giver.policy, part.policy));
            for case in &part.entry.cases {
                let level = later.map_or(case.level, |(base, ..)| case.level.max(base.value));
                let restricts = base.map_or(has_level || !classifies, |(base, ..)| level > base.value);
                cases.push(Case { when: condition(&case.when, restricts), level, rule: part.policy.rule(&case.span) });
            }
        }
        cases.retain(|case| case.when.constant() != Some(false));
        Self { base: base.map(|(level, _, part)| (level.value, part.policy.rule(&level.span))), cases, classifies }
    }

    fn level_of(&self, evidence: &Evidence<'_>) -> Result<Option<(Level, &Rule)>, Refusal> {
        let (mut matched, mut open) = (None::<&Case>, Vec::new());
        for case in &self.cases {
            let holds = case.when.holds(evidence).map_err(|refusal| refusal.by(&case.rule))?;
            if !case.when.restricts && case.when.is_open(evidence) {
                open.push((case.level, &case.rule));
            } else if holds && matched.is_none_or(|matched| case.level > matched.level) {
                matched = Some(case);
            }
        }
        let base = self.base.as_ref().map(|(level, rule)| (*level, rule));
        let certain = matched.map(|case| (case.level, &case.rule)).or(base);
        // A case below the base may still lie above another that matches.
        Ok(match evidence.state {
            State::Pending if matched.is_some() => certain,
            State::Pending => open.into_iter().chain(certain).min_by_key(|(level, _)| *level),
            _ => certain.and_then(|certain| open.into_iter().chain([certain]).max_by_key(|(level, _)| *level)),
        })
    }

    fn base_level(&self) -> Level {
        self.base.as_ref().map_or(Level::LOWEST, |(level, _)| *level)
    }

    fn levels(&self) -> impl Iterator<Item = Level> {
        self.cases.iter().map(|case| case.level).chain([self.base_level()])
    }

    fn lowest(&self) -> Level {
        self.levels().fold(self.base_level(), Ord::min)
    }

    /// Whether it is certain to give no call a lower level than `other` does, or else one of at least `floor`.
    fn dominates(&self, other: &Self, floor: Level) -> bool {
        let has_twin = |case: &Case, scale: &Self, fits: fn(&Level, &Level) -> bool| {
            scale.cases.iter().any(|twin| twin.when == case.when && fits(&twin.level, &case.level))
        };
        let is_widened = |case: &Case| {
            let covers = |own: &Case| own.when.restricts && own.level >= case.level && case.when.implies(&own.when);
            self.cases.iter().any(covers)
        };
        let is_kept =
            |case: &Case| case.level <= floor.max(self.lowest()) || has_twin(case, self, Level::ge) || is_widened(case);
        let is_harmless = |case: &Case| case.level.max(floor) >= other.base_level() || has_twin(case, other, Level::le);
        self.base_level().max(floor) >= other.base_level()
            && other.cases.iter().all(is_kept)
            && self.cases.iter().all(is_harmless)
    }
}

impl Grading {
    pub fn new(
        chains: &[EntryChain<'_>],
        floor: Option<&Floor<'_>>,
        condition: impl Fn(&When, bool) -> Condition,
    ) -> Self {
        let mut distinct: Vec<(Vec<EntryPart>, bool)> = Vec::new();
        for chain in floor.iter().flat_map(|floor| &floor.presets).chain(chains) {
            let graded: Vec<_> = chain.parts.iter().filter(|part| part.entry.grades()).copied().collect();
            for parts in floor.map_or_else(|| vec![graded.clone()], |floor| floor.amended(&graded)) {
                match distinct.iter_mut().find(|(own, _)| *own == parts) {
                    Some((_, classifies)) => *classifies |= chain.layer == LayerKind::Site,
                    None => distinct.push((parts, chain.layer == LayerKind::Site)),
                }
            }
        }
        let has_level = distinct.iter().any(|(parts, classifies)| *classifies && base_of(parts).is_some());
        let scales = distinct.iter().map(|(parts, classifies)| Scale::new(parts, *classifies, has_level, &condition));
        Self(scales.filter(|scale| scale.base.is_some() || !scale.cases.is_empty()).collect())
    }

    /// Gives a level to a target that the site's layer allows without classifying it.
    pub fn assume(&mut self, level: Level, rule: &Rule) {
        self.0.push(Scale { base: Some((level, rule.clone())), cases: Vec::new(), classifies: true });
    }

    /// The level of a call that no case matches. `None` is unclassified.
    pub fn base(&self) -> Option<&(Level, Rule)> {
        let is_classified = self.0.iter().any(|scale| scale.classifies && scale.base.is_some());
        self.0
            .iter()
            .rev()
            .filter_map(|scale| scale.base.as_ref())
            .max_by_key(|(level, _)| *level)
            .filter(|_| is_classified)
    }

    pub fn level_of(&self, evidence: &Evidence<'_>) -> Result<Option<(Level, &Rule)>, Refusal> {
        let (mut highest, mut is_classified) = (None::<(Level, &Rule)>, false);
        for scale in &self.0 {
            let Some(found) = scale.level_of(evidence)? else { continue };
            is_classified |= scale.classifies;
            highest = highest.filter(|(level, _)| *level >= found.0).or(Some(found));
        }
        Ok(highest.filter(|_| is_classified))
    }

    pub fn cases(&self) -> impl Iterator<Item = &Case> {
        self.0.iter().flat_map(|scale| &scale.cases)
    }

    /// No call has a lower level.
    pub fn lowest(&self) -> Level {
        self.0.iter().map(Scale::lowest).fold(Level::LOWEST, Ord::max)
    }

    /// No file gives a higher level.
    pub fn highest(&self) -> Level {
        self.0.iter().flat_map(Scale::levels).fold(Level::LOWEST, Ord::max)
    }

    /// Every level that a call can have. `None` is unclassified.
    pub fn possible_levels(&self) -> Vec<Option<Level>> {
        let (base, lowest) = (self.base().map(|(level, _)| *level), self.lowest());
        let may_classify = self.0.iter().any(|scale| scale.classifies);
        let own = self.0.iter().filter(|_| may_classify).flat_map(|scale| {
            scale.cases.iter().map(|case| case.level).chain(scale.base.as_ref().map(|(level, _)| *level))
        });
        let mut levels: Vec<_> = own.map(|level| Some(level.max(lowest))).chain([base]).collect();
        levels.sort_unstable();
        levels.dedup();
        levels
    }

    /// Whether it is certain to give no call a lower level than `other` does.
    pub fn dominates(&self, other: &Self) -> bool {
        if self.base().is_none() || other.base().is_none() {
            let shape = |grading: &'_ Self| -> Vec<_> {
                let cases =
                    |scale: &Scale| Vec::from_iter(scale.cases.iter().map(|case| (case.when.clone(), case.level)));
                grading
                    .0
                    .iter()
                    .filter(|scale| scale.classifies)
                    .map(|scale| (scale.base.as_ref().map(|(level, _)| *level), cases(scale)))
                    .collect()
            };
            let is_as_classified = shape(self) == shape(other);
            let is_above_unclassified =
                other.0.iter().all(|scale| !scale.classifies) && self.lowest() >= Level::UNCLASSIFIED;
            if !is_as_classified && !is_above_unclassified {
                return false;
            }
        }
        let floor = self.lowest();
        let is_dominated = |scale: &Scale| {
            scale.levels().all(|level| level <= floor) || self.0.iter().any(|own| own.dominates(scale, floor))
        };
        other.0.iter().all(is_dominated)
    }

    /// Each case in a few words.
    pub fn case_words(&self) -> Vec<String> {
        self.cases().map(|case| format!("{} when {:#}", case.level, case.when)).collect()
    }
}
