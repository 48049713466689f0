//! Conditions on a call's arguments, and on its reply.

use schemars::JsonSchema;
use serde::Deserialize;

use super::argument::{Literal, Pattern, is_among, list, number_in, trim};
use super::path::{Argument, Path};
use crate::json::{Json, Kind, Value};
use crate::refusal::Refusal;
use crate::toml_schema::OrderedTable;

/// A condition as it is written. Every key must hold.
pub type When = OrderedTable<Path, Expected>;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Expected {
    One(Literal),
    Any(Vec<Literal>),
    Compared(Box<Comparison>),
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Comparison {
    one_of: Option<Vec<Literal>>,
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

impl Expected {
    pub(super) fn comparison(&self) -> Comparison {
        let one_of = |listed| Comparison { one_of: Some(listed), ..Comparison::default() };
        match self {
            Self::One(one) => one_of(vec![one.clone()]),
            Self::Any(listed) => one_of(listed.clone()),
            Self::Compared(comparison) => (**comparison).clone(),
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

    /// What cannot be told holds where the condition `raises`, and not otherwise. An error says which type the
    /// value should have had.
    fn holds(&self, given: Option<Value<'_>>, argument: &Argument, raises: bool) -> Result<bool, String> {
        if self.present.is_some_and(|present| present != given.is_some_and(|given| given.kind() != Kind::Null)) {
            return Ok(false);
        }
        let Some(value) = given.or(argument.default.as_ref().map(Json::value)) else {
            return Ok(self.one_of.is_none() && self.pattern.is_none() && (raises || self.bounds().next().is_none()));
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

#[derive(Clone, Debug, Default)]
pub(super) struct Condition {
    pub terms: Vec<(Argument, Comparison)>,
    /// A condition that makes a call riskier must not be missed: it ignores letter case and outer
    /// white space, and one matching element is enough. Any other must hold exactly, for all.
    pub raises: bool,
}

impl Condition {
    pub fn holds(&self, arguments: Value<'_>) -> Result<bool, Refusal> {
        let mut holds = true;
        for (argument, comparison) in &self.terms {
            let (mut some, mut all) = (false, true);
            argument.each_given(arguments, |given| {
                let found = comparison
                    .holds(given, argument, self.raises)
                    .map_err(|wrong_type| argument.invalid(&wrong_type))?;
                (some, all) = (some || found, all && found);
                Ok(())
            })?;
            holds &= some && (all || self.raises);
        }
        Ok(holds)
    }
}

impl std::fmt::Display for Condition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let term = |(argument, comparison): &(Argument, Comparison)| format!("`{}` {comparison}", argument.name);
        f.write_str(&self.terms.iter().map(term).collect::<Vec<_>>().join(" and "))
    }
}
