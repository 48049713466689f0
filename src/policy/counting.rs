//! Caps, rates and budgets, and what they count.

use std::sync::Arc;

use super::argument::{Constraint, number_in};
use super::condition::{Condition, Evidence, State};
use super::path::Argument;
use super::{Facts, Level, Path, Per, Quota, Rules};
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

/// A list or a number that adds to a call's items: an argument, or a path in the target's state.
#[derive(Debug)]
pub(super) struct Count<T> {
    pub source: T,
    pub when: Condition,
    pub rule: Rule,
}

impl<T: PartialEq> Count<T> {
    /// A source is counted once. Where two entries differ on when, it always is.
    pub fn add_to(self, counts: &mut Vec<Self>) {
        match counts.iter_mut().find(|known| known.source == self.source) {
            Some(known) if known.when != self.when => known.when = Condition::default(),
            Some(_) => {}
            None => counts.push(self),
        }
    }
}

/// The sum of a call's counts.
#[derive(Clone, Copy)]
pub(super) struct Tally {
    /// At least 1.
    pub items: u64,
    /// Whether any count applies to the call.
    pub is_counted: bool,
}

/// An argument that picks items without listing them.
#[derive(Debug)]
pub(super) struct Selection {
    pub argument: Argument,
    /// Whether it is a list that is counted. It then selects only when empty, which some sites take for "all".
    pub is_counted: bool,
    pub when: Condition,
    pub rule: Rule,
}

impl Rules {
    pub(super) fn count_items(&self, evidence: &Evidence<'_>) -> Result<Tally, Refusal> {
        let (mut count, mut is_counted) = (0u64, false);
        for Count { source: argument, when, rule } in &self.items {
            if !when.holds(evidence).map_err(|refusal| refusal.by(rule))? {
                continue;
            }
            is_counted = true;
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
            argument.each(evidence.arguments, add).map_err(|refusal| refusal.by(rule))?;
        }
        for items in self.state_counts(evidence).filter_map(|(_, items)| items) {
            (count, is_counted) = (count.saturating_add(items), true);
        }
        Ok(Tally { items: count.max(1), is_counted })
    }

    /// The counts in the target's state that apply to a call. `None` for one that the state does not give.
    pub(super) fn state_counts<'a>(
        &'a self,
        evidence: &'a Evidence<'a>,
    ) -> impl Iterator<Item = (&'a Path, Option<u64>)> {
        let size = |value: Value<'_>| match value.kind() {
            Kind::Array => Some(value.elements().count() as u64),
            _ => value.as_number().or_else(|| value.as_str()?.parse().ok()),
        };
        let applying = self.counts_in_state.iter().filter(|count| count.when.holds(evidence) != Ok(false));
        applying.filter_map(move |Count { source: path, .. }| match evidence.state {
            State::NoTarget | State::Pending => None,
            State::Unknown => Some((path, None)),
            State::Read(reply) => {
                let add = |sum: u64, value| Some(sum.saturating_add(size(value)?));
                Some((path, path.find_all(reply).and_then(|values| values.into_iter().try_fold(0, add))))
            }
        })
    }

    /// A count that the target's state should give, and does not.
    pub(super) fn missing_count<'a>(&'a self, evidence: &'a Evidence<'a>) -> Option<&'a Path> {
        self.state_counts(evidence).find(|(_, items)| items.is_none()).map(|(path, _)| path)
    }

    /// Those of `items_when`.
    pub(super) fn counting_conditions(&self) -> impl Iterator<Item = &Condition> {
        let counts = self.items.iter().map(|one| &one.when).chain(self.counts_in_state.iter().map(|one| &one.when));
        counts.chain(self.selects.iter().map(|one| &one.when))
    }

    /// A number in `items` that the call leaves to the site, which takes none or 0 for a size of its own choice.
    pub(super) fn open_page_size(&self, evidence: &Evidence<'_>) -> Option<&Argument> {
        let is_open = |argument: &&Argument| {
            let refuse_open =
                |given: Option<Value<'_>>| match given.or(argument.default.as_ref().map(|default| default.value())) {
                    None if argument.is_number && !argument.is_list => Err(argument.invalid("")),
                    Some(size) if size.as_number::<u64>() == Some(0) => Err(argument.invalid("")),
                    _ => Ok(()),
                };
            (argument.is_number || !argument.is_list) && argument.each_given(evidence.arguments, refuse_open).is_err()
        };
        self.items
            .iter()
            .filter(|count| count.when.holds(evidence) != Ok(false))
            .map(|count| &count.source)
            .find(is_open)
    }

    /// An argument of the call that picks items without listing them.
    pub(super) fn selection(&self, evidence: &Evidence<'_>) -> Result<Option<&Argument>, Refusal> {
        let mut selection = None;
        for Selection { argument, is_counted, when, rule } in &self.selects {
            if !when.holds(evidence).map_err(|refusal| refusal.by(rule))? {
                continue;
            }
            let note = |value: Value<'_>| {
                if !is_counted || value.is_empty() {
                    selection = Some(argument);
                }
                Ok(())
            };
            argument.each(evidence.arguments, note).map_err(|refusal| refusal.by(rule))?;
        }
        Ok(selection)
    }

    pub fn has_items(&self) -> bool {
        !(self.items.is_empty() && self.counts_in_state.is_empty() && self.selects.is_empty())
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
        let size = self.open_page_size(&Evidence::new(Json::empty_object().value(), &Facts::default()))?;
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
