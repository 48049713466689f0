//! Caps, rates and budgets, and what they count.

use std::sync::Arc;

use super::argument::{Constraint, number_in};
use super::path::Argument;
use super::{Level, Path, Per, Quota, Rules};
use crate::json::{Json, Kind, Value};
use crate::refusal::{Code, Refusal, Rule};

/// Sums are kept in whole ten-thousandths, so that they add up exactly.
const SUM_SCALE: u64 = 10_000;

/// What a cap or a budget counts.
#[derive(Clone, Debug, PartialEq)]
pub enum Measure {
    Items,
    /// The different sites that were called.
    Sites,
    Sum(Arc<Argument>),
}

impl Measure {
    /// How many of the units that it is stored in make one.
    pub fn scale(&self) -> u64 {
        if matches!(self, Self::Sum(_)) { SUM_SCALE } else { 1 }
    }

    /// An amount in those units, as people write it.
    pub fn show(&self, amount: u64) -> String {
        (amount as f64 / self.scale() as f64).to_string()
    }

    /// What a call with these arguments and so many items comes to.
    pub(super) fn amount(&self, arguments: Value<'_>, items: u64) -> Result<u64, Refusal> {
        let Self::Sum(argument) = self else { return Ok(if *self == Self::Items { items } else { 1 }) };
        let mut total = None;
        let missing = || argument.invalid("must be given, because a limit applies to its sum");
        argument.each_given(arguments, |given| {
            let value = given.or(argument.default.as_ref().map(|default| default.value())).ok_or_else(missing)?;
            let number = number_in(value, argument).ok().filter(|number| *number >= 0.0);
            let number = number.ok_or_else(|| argument.invalid("must be a number, 0 or more"))?;
            // Rounded up, unless only the binary fraction is off.
            let nearest = (number * SUM_SCALE as f64).round();
            let scaled = if nearest / (SUM_SCALE as f64) < number { nearest + 1.0 } else { nearest };
            total = Some(total.unwrap_or(0u64).saturating_add(scaled as u64));
            Ok(())
        })?;
        total.ok_or_else(missing)
    }
}

/// Completes "counted in".
impl std::fmt::Display for Measure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Items => f.write_str("items"),
            Self::Sites => f.write_str("different sites"),
            Self::Sum(argument) => write!(f, "the sum of `{}`", argument.name),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Cap {
    pub max: u64,
    pub measure: Measure,
    pub from: Level,
    /// False where the cap names the tool, but nothing says what to count.
    pub can_count: bool,
    pub rule: Rule,
}

/// A rate or a budget.
#[derive(Clone, Debug)]
pub struct Counter {
    /// Its file, key, sharing and measure: the same after its number is edited.
    pub name: Arc<str>,
    /// Its file and key alone.
    pub(super) origin: String,
    pub quota: Quota,
    pub per: Per,
    pub measure: Measure,
    pub from: Level,
    pub rule: Rule,
}

/// An argument that picks items without listing them.
#[derive(Debug)]
pub(super) struct Selection {
    pub argument: Argument,
    /// Whether it is a list that is counted. It then selects only when empty, which some sites take for "all".
    pub is_counted: bool,
    pub rule: Rule,
}

impl Rules {
    pub(super) fn count_items(&self, arguments: Value<'_>) -> Result<u64, Refusal> {
        let mut count = 0u64;
        for (argument, rule) in &self.items {
            let add = |value: Value<'_>| {
                let items = match value.kind() {
                    Kind::Array if argument.is_list || !argument.is_number => Some(value.elements().count() as u64),
                    Kind::Number if argument.is_number || !argument.is_list => value.as_number(),
                    _ => None,
                };
                let expected =
                    if argument.is_number { "must be a whole number, 0 or more" } else { "must be a JSON array" };
                count = count.saturating_add(items.ok_or_else(|| argument.invalid(expected))?);
                Ok(())
            };
            argument.each(arguments, add).map_err(|refusal| refusal.by(rule))?;
        }
        Ok(count.max(1))
    }

    /// A number in `items` that the call leaves to the site, which takes none or 0 for a size of its own choice.
    pub(super) fn open_page_size(&self, arguments: Value<'_>) -> Option<&Argument> {
        let is_open = |argument: &&Argument| {
            let refuse_open =
                |given: Option<Value<'_>>| match given.or(argument.default.as_ref().map(|default| default.value())) {
                    None if argument.is_number && !argument.is_list => Err(argument.invalid("")),
                    Some(size) if size.as_number::<u64>() == Some(0) => Err(argument.invalid("")),
                    _ => Ok(()),
                };
            (argument.is_number || !argument.is_list) && argument.each_given(arguments, refuse_open).is_err()
        };
        self.items.iter().map(|(argument, _)| argument).find(is_open)
    }

    /// An argument of the call that picks items without listing them.
    pub(super) fn selection(&self, arguments: Value<'_>) -> Result<Option<&Argument>, Refusal> {
        let mut selection = None;
        for Selection { argument, is_counted, rule } in &self.selects {
            let note = |value: Value<'_>| {
                if !is_counted || value.is_empty() {
                    selection = Some(argument);
                }
                Ok(())
            };
            argument.each(arguments, note).map_err(|refusal| refusal.by(rule))?;
        }
        Ok(selection)
    }

    pub(super) fn has_items(&self) -> bool {
        !(self.items.is_empty() && self.selects.is_empty())
    }

    /// Tightest first.
    pub(super) fn item_caps(&self) -> impl Iterator<Item = &Cap> {
        self.caps.iter().filter(|cap| cap.measure == Measure::Items)
    }

    /// A `max_per_call` that names this tool but has nothing to count.
    pub fn uncountable_cap(&self) -> Option<&Rule> {
        self.caps.iter().find(|cap| !cap.can_count).map(|cap| &cap.rule)
    }

    /// The caps and budgets that count the items of some call.
    fn item_limits(&self) -> impl Iterator<Item = &Rule> {
        let budgets = self
            .budgets
            .iter()
            .filter(|budget| budget.measure == Measure::Items)
            .map(|budget| (budget.from, &budget.rule));
        let level = self.callable_levels().into_iter().max().filter(|_| self.role.is_none());
        let limits = self.item_caps().map(|cap| (cap.from, &cap.rule)).chain(budgets);
        limits.filter(move |(from, _)| level >= Some(*from)).map(|(_, rule)| rule)
    }

    /// The caps and budgets that take each call for one item, because nothing says what to count.
    pub fn blind_limits(&self) -> impl Iterator<Item = &Rule> {
        self.item_limits().filter(|_| !self.is_counting_stated)
    }

    /// A cap or budget under which a number such as `per_page` must be given, though no rule says so.
    pub fn limit_needing_size(&self) -> Option<(&Rule, &Path)> {
        let size = self.open_page_size(Json::empty_object().value())?;
        let is_required =
            self.checks.iter().any(|check| check.argument == *size && check.constraint == Constraint::Required);
        let has_default = self.defaults.iter().any(|(path, _)| *path == size.path);
        Some((self.item_limits().next().filter(|_| !is_required && !has_default)?, &size.name))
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
