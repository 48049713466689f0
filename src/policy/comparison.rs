//! What a condition expects of one value.

use schemars::JsonSchema;
use serde::Deserialize;

use super::argument::{Literal, Pattern, is_among, is_subset, list, number_in, trim, type_names};
use super::path::Argument;
use crate::json::{Json, Kind, Value};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Expected {
    One(Literal),
    Any(Vec<Literal>),
    Compared(Box<Comparison>),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Comparison {
    pub(super) one_of: Option<Vec<Literal>>,
    none_of: Option<Vec<Literal>>,
    min: Option<f64>,
    max: Option<f64>,
    above: Option<f64>,
    below: Option<f64>,
    /// A regular expression that the whole value must match.
    pattern: Option<Pattern>,
    /// Whether it is given, and not null.
    present: Option<bool>,
}

type Compare = fn(&f64, &f64) -> bool;
type Bound = (&'static str, f64, Compare);

impl From<Expected> for Comparison {
    fn from(expected: Expected) -> Self {
        match expected {
            Expected::One(one) => Self { one_of: Some(vec![one]), ..Self::default() },
            Expected::Any(listed) => Self { one_of: Some(listed), ..Self::default() },
            Expected::Compared(comparison) => *comparison,
        }
    }
}

impl Comparison {
    fn bounds(&self) -> impl Iterator<Item = Bound> {
        let all: [(_, _, Compare); 4] = [
            ("at least", self.min, f64::ge),
            ("at most", self.max, f64::le),
            ("above", self.above, f64::gt),
            ("below", self.below, f64::lt),
        ];
        all.into_iter().filter_map(|(words, bound, holds)| Some((words, bound?, holds)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.to_string().is_empty()
    }

    pub(super) fn compares_numbers(&self) -> bool {
        self.bounds().next().is_some()
    }

    /// Whether it holds for every number from some point upwards, or else downwards.
    pub(super) fn is_one_sided(&self, upwards: bool) -> bool {
        let (low, high) = self.range();
        self.one_of.is_none() && self.none_of.is_none() && if upwards { high } else { low }.is_infinite()
    }

    /// Whether no value could meet it.
    pub(super) fn is_impossible(&self) -> bool {
        let (low, high) = self.range();
        let is_excluded = |literal: &Literal| self.none_of.as_ref().is_some_and(|excluded| excluded.contains(literal));
        low > high || self.one_of.as_ref().is_some_and(|listed| listed.iter().all(is_excluded))
    }

    /// The lowest and the highest number that meet its bounds.
    fn range(&self) -> (f64, f64) {
        let low = self.min.into_iter().chain(self.above.map(f64::next_up)).fold(f64::NEG_INFINITY, f64::max);
        (low, self.max.into_iter().chain(self.below.map(f64::next_down)).fold(f64::INFINITY, f64::min))
    }

    /// Whether `other` is certain to hold where this does. Both must read the same types.
    pub(super) fn implies(&self, other: &Self) -> bool {
        let is_within = |inner: &Option<Vec<Literal>>, outer: &Option<Vec<Literal>>| match (inner, outer) {
            (Some(inner), Some(outer)) => is_subset(inner, outer),
            _ => inner == outer,
        };
        let ((low, high), (other_low, other_high)) = (self.range(), other.range());
        is_within(&self.one_of, &other.one_of)
            && is_within(&other.none_of, &self.none_of)
            && self.compares_numbers() == other.compares_numbers()
            && (low >= other_low && high <= other_high)
            && (&self.pattern, self.present) == (&other.pattern, other.present)
    }

    /// The types that it refuses a value for not having, each in a few words.
    pub(super) fn demands(&self) -> impl Iterator<Item = String> {
        let listed = [&self.one_of, &self.none_of].into_iter().flatten().map(|listed| type_names(listed));
        listed
            .chain(self.compares_numbers().then(|| "a number".into()))
            .chain(self.pattern.as_ref().map(|_| "a string".into()))
    }

    /// What cannot be told holds where the condition `raises`, and not otherwise. An error says which type the
    /// value should have had.
    pub(super) fn holds(&self, given: Option<Value<'_>>, argument: &Argument, raises: bool) -> Result<bool, String> {
        if self.present.is_some_and(|present| present != given.is_some_and(|given| given.kind() != Kind::Null)) {
            return Ok(false);
        }
        let Some(value) = given.or(argument.default.as_ref().map(Json::value)) else {
            return Ok(self.one_of.is_none() && self.pattern.is_none() && (raises || !self.compares_numbers()));
        };
        let mut holds = true;
        if let Some(listed) = &self.one_of {
            holds &= is_among(listed, value, raises)?;
        }
        if let Some(listed) = &self.none_of {
            holds &= !is_among(listed, value, !raises)?;
        }
        for (_, bound, compare) in self.bounds() {
            holds &= compare(&number_in(value, argument)?, &bound);
        }
        if let Some(pattern) = &self.pattern {
            let text = value.as_str().ok_or("must be a string")?;
            holds &= pattern.whole.is_match(&text) || (raises && pattern.whole.is_match(&trim(&text).to_lowercase()));
        }
        Ok(holds)
    }
}

/// Completes a sentence that begins with a path.
impl std::fmt::Display for Comparison {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let either = |listed: &[Literal]| list(listed).replace(", ", " or ");
        let parts = [
            self.present.map(|present| if present { "is given" } else { "is left out" }.into()),
            self.one_of.as_ref().map(|listed| format!("is {}", either(listed))),
            self.none_of.as_ref().map(|listed| format!("is not {}", either(listed))),
            self.pattern.as_ref().map(|pattern| format!("matches /{}/", pattern.anywhere)),
        ];
        let bounds = self.bounds().map(|(words, bound, _)| format!("is {words} {bound}"));
        f.write_str(&parts.into_iter().flatten().chain(bounds).collect::<Vec<_>>().join(" and "))
    }
}
