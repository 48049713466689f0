//! A policy in its working form: everything that binds one tool, with nothing left to look up.

use std::sync::Arc;

use bytes::Bytes;

use super::argument::ArgumentCheck;
use super::condition::Condition;
use super::file::{Describes, Dispatch, Lists};
use super::path::Argument;
use super::{Definitions, LayerKind, Level, MaxLevel, Path, Per, Quota, RecordMode, Target};
use crate::refusal::{Code, Refusal, Rule};

#[derive(Debug)]
pub struct Rules {
    pub target: Target,
    /// The dispatcher through which this ability is called.
    pub via: Option<String>,
    /// Where the tool's own arguments lie within the call's.
    pub(super) within: Path,
    /// `None` for an unclassified tool.
    pub level: Option<(Level, Rule)>,
    pub(super) cases: Vec<Case>,
    /// The level and cases of rules that these were intersected with. A call has the higher of its two levels.
    pub(super) other_levels: Option<(Option<Level>, Vec<Case>)>,
    pub switches: [Switch; 3],
    /// Calls of this level and above need approval.
    pub approval: Option<(Level, Rule)>,
    pub(super) defaults: Vec<(Path, Bytes)>,
    pub(super) checks: Vec<ArgumentCheck>,
    pub(super) strict: Option<Strict>,
    /// Whether `toolCallId` is none of the tool's own arguments.
    pub(super) drops_call_id: bool,
    /// A reply that meets any of these is an error.
    pub(super) fails_when: Vec<Condition>,
    pub(super) items: Vec<(Argument, Rule)>,
    pub(super) selects: Vec<(Argument, Rule)>,
    pub(super) dry_run: Option<DryRun>,
    /// Whether the policy declares one, whatever the schema says.
    pub(super) declares_dry_run: bool,
    /// Tightest first.
    pub(super) caps: Vec<Cap>,
    pub rates: Vec<Counter>,
    pub budgets: Vec<Counter>,
    pub(super) recommended_batch: Option<u64>,
    pub(super) notes: Vec<String>,
    /// Arguments that no record shows.
    pub secrets: Vec<Path>,
    pub role: Option<Role>,
    pub record: RecordMode,
    pub mask_replies: Option<Rule>,
    pub compact: bool,
    pub definitions: Definitions,
}

/// A tool that stands in a special relation to others.
#[derive(Clone, Debug)]
pub enum Role {
    Dispatcher(Dispatch),
    Lister(Lists),
    Describer(Describes),
    StatesLimits,
}

impl Role {
    pub fn is_about_abilities(&self) -> bool {
        !matches!(self, Self::StatesLimits)
    }
}

#[derive(Debug)]
pub(super) struct Case {
    pub when: Condition,
    pub level: Level,
    /// A case of the site's layer replaces the level. Any other can only raise it.
    pub replaces: bool,
    pub rule: Rule,
}

#[derive(Debug)]
pub(super) struct Strict {
    /// The arguments that the schema declares. `None` where no schema is known.
    pub declared: Option<Vec<String>>,
    pub from: Level,
    pub rule: Rule,
}

#[derive(Debug)]
pub(super) struct DryRun {
    pub flag: Argument,
    pub count: Option<Path>,
    pub when: Condition,
    pub rule: Rule,
}

#[derive(Debug)]
pub(super) struct Cap {
    pub max: u64,
    pub from: Level,
    /// False where the cap names the tool, but nothing says what to count.
    pub can_count: bool,
    pub rule: Rule,
}

/// A rate or a budget.
#[derive(Clone, Debug)]
pub struct Counter {
    /// Its file, key and sharing: the same after the file is edited.
    pub name: Arc<str>,
    pub quota: Quota,
    pub per: Per,
    pub from: Level,
    pub rule: Rule,
}

/// What one layer says about switching a tool on.
#[derive(Clone, Debug)]
pub struct Switch {
    pub layer: LayerKind,
    /// Off for calls of this level and above.
    pub deny: Option<(Level, Rule)>,
    pub allow: Option<Rule>,
    pub max_level: Option<(MaxLevel, Rule)>,
    /// Whether the layer allows anything by name, which a dispatcher might then reach.
    pub(super) allows_others: bool,
}

impl Switch {
    /// The rule that lets a call of this level through, if the layer has one; or the one that stops it.
    pub fn verdict(&self, level: Option<Level>) -> Result<Option<&Rule>, (Code, Option<&Rule>)> {
        let counts_as = level.unwrap_or(Level::UNCLASSIFIED);
        match (&self.deny, &self.allow, &self.max_level) {
            (Some((from, rule)), ..) if counts_as >= *from => Err((Code::ToolOff, Some(rule))),
            (_, Some(rule), _) => Ok(Some(rule)),
            _ if level.is_none() && self.layer == LayerKind::Site => Err((Code::Unclassified, None)),
            (.., Some((max, rule))) if max.admits(counts_as) => Ok(Some(rule)),
            (.., Some((_, rule))) => Err((Code::LevelTooHigh, Some(rule))),
            (.., None) => Ok(None),
        }
    }

    /// Whether some ability of this level could get through this layer by way of a dispatcher.
    fn may_dispatch(&self, level: Level) -> bool {
        match self.verdict(Some(level)) {
            Err((code, _)) => code == Code::LevelTooHigh && self.allows_others,
            Ok(_) => true,
        }
    }
}

impl Rules {
    pub fn name(&self) -> &str {
        &self.target.name
    }

    pub fn base_level(&self) -> Option<Level> {
        self.level.as_ref().map(|(level, _)| *level)
    }

    /// Whether all three layers let a call of this level through.
    pub(super) fn switch(&self, level: Option<Level>) -> Result<(), Refusal> {
        let stops = self.switches.iter().filter_map(|switch| Some((switch.verdict(level).err()?, switch)));
        let Some(((code, rule), switch)) = stops.min_by_key(|((code, _), _)| *code) else { return Ok(()) };
        let name = self.name();
        let advice =
            "Do not retry or look for another way to do the same; tell the user, who can ask an administrator.";
        let text = match (code, &switch.max_level) {
            (Code::Unclassified, _) => {
                format!("`{name}` is off because no policy has given it a safety level yet. {advice}")
            }
            (Code::LevelTooHigh, Some((max, _))) => {
                let level = level.unwrap_or(Level::UNCLASSIFIED);
                let milder = match self.callable_levels().is_empty() {
                    true => advice,
                    false => "Milder calls of this tool are allowed: see its description.",
                };
                format!(
                    "This call of `{name}` is at safety level {level}, and the highest allowed here is {max}. {milder}"
                )
            }
            _ => format!("`{name}` is switched off by policy. {advice}"),
        };
        let mut refusal = Refusal::new(code, text);
        refusal.rule = rule.cloned();
        Err(refusal)
    }

    /// Every level that a call can have, whatever the switches say. `None` is unclassified.
    pub(super) fn possible_levels(&self) -> impl Iterator<Item = Option<Level>> {
        let base = self.base_level();
        let of_case =
            move |case: &Case| if case.replaces { Some(case.level) } else { base.map(|base| base.max(case.level)) };
        [base].into_iter().chain(self.cases.iter().map(of_case))
    }

    pub(super) fn is_enabled_at(&self, level: Option<Level>) -> bool {
        self.switches.iter().all(|switch| switch.verdict(level).is_ok())
    }

    /// The levels at which some call gets through. Empty for a tool that is off.
    pub fn callable_levels(&self) -> Vec<Level> {
        if let Some(Role::Dispatcher(_)) = self.role {
            let is_reachable = |level: &Level| self.switches.iter().all(|switch| switch.may_dispatch(*level));
            return Level::ALL.iter().copied().filter(is_reachable).collect();
        }
        let is_countable = |level: &Level| self.caps.iter().all(|cap| cap.can_count || *level < cap.from);
        let on = self.possible_levels().filter(|level| self.is_enabled_at(*level));
        on.map(|level| level.unwrap_or(Level::UNCLASSIFIED)).filter(is_countable).collect()
    }

    /// Whether the tool's schema can change a decision.
    pub fn reads_arguments(&self) -> bool {
        self.other_levels.as_ref().is_some_and(|(_, cases)| !cases.is_empty())
            || !(self.cases.is_empty() && self.checks.is_empty() && self.items.is_empty() && self.selects.is_empty())
            || self.declares_dry_run
            || self.strict.is_some()
    }

    pub fn is_on(&self) -> bool {
        !self.callable_levels().is_empty()
    }

    /// Why the tool is on or off, in a few words, and the rule that says so.
    pub fn reason(&self) -> (&'static str, Option<Rule>) {
        let [_, site, _] = &self.switches;
        match self.refusal_if_off().map(|refusal| (refusal.code, refusal.rule.clone())) {
            None if site.allow.is_some() => ("allowed by name", site.allow.clone()),
            None => ("within max_level", site.max_level.as_ref().map(|(_, rule)| rule.clone())),
            Some((Code::ToolOff, rule)) => ("denied", rule),
            Some((Code::LevelTooHigh, rule)) => ("above max_level", rule),
            Some((Code::Unclassified, rule)) => ("no policy gives it a level", rule),
            Some((_, rule)) => ("its cap has nothing to count", rule),
        }
    }

    /// Why even the mildest call is refused.
    pub fn refusal_if_off(&self) -> Option<Refusal> {
        if self.is_on() {
            return None;
        }
        let mildest = match self.role {
            Some(Role::Dispatcher(_)) => Some(Level::LOWEST),
            _ => self.possible_levels().flatten().min(),
        };
        self.switch(mildest).err().or_else(|| self.uncountable_cap().map(|rule| self.cannot_count(rule)))
    }

    /// A `max_per_call` that names this tool but has nothing to count.
    pub fn uncountable_cap(&self) -> Option<&Rule> {
        self.caps.iter().find(|cap| !cap.can_count).map(|cap| &cap.rule)
    }

    pub(super) fn cannot_count(&self, rule: &Rule) -> Refusal {
        let text = format!(
            "The policy caps the items of `{}` but does not say which argument holds them, so no call can be \
             checked. Tell the user that an administrator must add `items` to the policy.",
            self.name()
        );
        Refusal::new(Code::InvalidArgument, text).by(rule)
    }
}
