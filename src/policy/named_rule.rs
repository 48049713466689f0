//! The entries of `[[rules]]`, compiled for one tool.

use std::sync::Arc;

use super::condition::{Condition, Evidence};
use super::file::Action;
use super::switch::ADVICE;
use super::{Facts, Level, Rules};
use crate::json::Json;
use crate::refusal::{Code, Refusal, Rule, Trigger};

#[derive(Debug)]
pub struct NamedRule {
    pub name: Arc<str>,
    pub rule: Rule,
    /// It is about calls of this level and above.
    pub(super) from: Level,
    pub(super) when: Option<Condition>,
    pub(super) unless: Option<Condition>,
    pub(super) then: Action,
    pub(super) approvers: u8,
}

/// What the rules say of one call.
#[derive(Default)]
pub(super) struct Findings<'a> {
    pub denial: Option<&'a NamedRule>,
    pub freeze: Option<&'a NamedRule>,
    pub approvals: Vec<&'a NamedRule>,
    /// Why a rule could not be evaluated.
    pub invalid: Option<Refusal>,
}

impl NamedRule {
    pub(super) fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.when.iter().chain(&self.unless)
    }

    /// False where it is for other sites or callers.
    pub(super) fn can_apply(&self) -> bool {
        self.when.as_ref().and_then(Condition::constant) != Some(false)
            && self.unless.as_ref().and_then(Condition::constant) != Some(true)
    }

    pub(super) fn applies(&self, evidence: &Evidence<'_>) -> Result<bool, Refusal> {
        let holds =
            |condition: &Option<Condition>| condition.as_ref().map(|condition| condition.holds(evidence)).transpose();
        match (holds(&self.when), holds(&self.unless)) {
            (Ok(Some(false)), _) | (_, Ok(Some(true))) => Ok(false),
            (when, unless) => when.and(unless).map(|_| true),
        }
    }

    /// Whether it applies to every call just now, or to none. `None` where that depends on the call.
    pub fn applies_now(&self, facts: &Facts<'_>) -> Option<bool> {
        let reads_call = |condition: &Condition| {
            condition.reads_items()
                || condition.comparisons().next().is_some()
                || condition.state_paths().next().is_some()
        };
        let is_answered =
            self.conditions().flat_map(Condition::questions).all(|question| facts.answer(question).is_some());
        let applies = self.applies(&Evidence::new(Json::empty_object().value(), facts)).ok();
        applies.filter(|_| is_answered && !self.conditions().any(reads_call))
    }

    pub(super) fn trigger(&self, evidence: &Evidence<'_>) -> Trigger {
        let when = self.when.iter().flat_map(|when| when.reasons(evidence, true));
        let reasons: Vec<_> =
            when.chain(self.unless.iter().flat_map(|unless| unless.reasons(evidence, false))).collect();
        let because = if reasons.is_empty() { String::new() } else { format!(", because {}", reasons.join(" and ")) };
        let sentence = format!("The rule \"{}\" applies{because}.", self.name);
        Trigger { rule: self.rule.clone(), name: self.name.clone(), sentence }
    }

    pub(super) fn refusal(&self, tool: &str, evidence: &Evidence<'_>) -> Refusal {
        let trigger = self.trigger(evidence);
        let (code, outcome) = match self.then {
            Action::Freeze => (Code::Frozen, "Your changes are now frozen, until an administrator lifts that."),
            Action::Deny | Action::Approve => (Code::Denied, "Nothing was run."),
        };
        Refusal::new(code, format!("This call of `{tool}` is refused. {} {outcome} {ADVICE}", trigger.sentence))
            .by_named(&trigger)
    }

    /// The refusal of a rule that has no condition.
    pub(super) fn flat_refusal(&self, tool: &str) -> Refusal {
        self.refusal(tool, &Evidence::new(Json::empty_object().value(), &Facts::default()))
    }

    pub(super) fn asks_one_person(&self) -> bool {
        (self.then, self.approvers) == (Action::Approve, 1)
    }

    /// Whether it refuses or holds every call that `other` does, given the same level.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let is_implied = |premise: Option<&Condition>, conclusion: &Condition| {
            premise.unwrap_or(&Condition::default()).implies(conclusion)
        };
        let is_excused = |unless: &Condition| {
            unless.constant() == Some(false) || other.unless.as_ref().is_some_and(|other| unless.implies(other))
        };
        (self.then, self.approvers) >= (other.then, other.approvers)
            && self.when.as_ref().is_none_or(|when| is_implied(other.when.as_ref(), when))
            && self.unless.as_ref().is_none_or(is_excused)
    }
}

/// Its name, what it does and when. The alternate form, `{:#}`, is for operators.
impl std::fmt::Display for NamedRule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the rule \"{}\" ", self.name)?;
        match (self.then, self.approvers) {
            (Action::Approve, 1) => f.write_str("asks for a person's approval")?,
            (Action::Approve, approvers) => write!(f, "asks for the approval of {approvers} people")?,
            (Action::Deny, _) => f.write_str("refuses a call")?,
            (Action::Freeze, _) => f.write_str("freezes the caller")?,
        }
        for (word, condition) in [("when", &self.when), ("unless", &self.unless)] {
            if let Some(condition) = condition.as_ref().filter(|condition| condition.constant().is_none()) {
                write!(f, " {word} ")?;
                condition.fmt(f)?;
            }
        }
        Ok(())
    }
}

impl Rules {
    pub(super) fn findings(&self, evidence: &Evidence<'_>, level: Level) -> Findings<'_> {
        let mut findings = Findings::default();
        for named in self.named.iter().filter(|named| level >= named.from) {
            match (named.applies(evidence), named.then) {
                (Ok(false), _) => {}
                (Ok(true), Action::Approve) => findings.approvals.push(named),
                (Ok(true), Action::Deny) => _ = findings.denial.get_or_insert(named),
                (Ok(true), Action::Freeze) => _ = findings.freeze.get_or_insert(named),
                (Err(mut invalid), _) => {
                    invalid.rule_name = Some(named.name.clone());
                    findings.invalid.get_or_insert(invalid.by(&named.rule));
                }
            }
        }
        findings
    }

    /// A rule that denies every call of this level, under no condition.
    pub(super) fn flat_denial(&self, level: Level) -> Option<&NamedRule> {
        self.named
            .iter()
            .find(|named| named.then == Action::Deny && level >= named.from && named.conditions().next().is_none())
    }

    /// The entries of `[[rules]]` that some call of the tool can meet.
    pub fn named_rules(&self) -> impl Iterator<Item = &NamedRule> {
        let level = self.highest_callable();
        self.named.iter().filter(move |named| level >= named.from)
    }
}
