//! Rules about the values of arguments.
//!
//! A value must have the plain JSON type that its rule reads. PHP takes `"false"` for true and
//! `"1,2"` for a list, so a value of any other type is refused rather than guessed at.

use std::collections::BTreeSet;
use std::str::FromStr;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Level;
use super::path::{Argument, fold};
use crate::json::{self, Kind, Value};
use crate::refusal::{Refusal, Rule};
use crate::toml_schema::text_format;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Literal {
    Flag(bool),
    Whole(i64),
    Number(f64),
    Text(String),
}

impl Literal {
    /// `None` where the value is of another type.
    fn equals(&self, value: Value<'_>, loosely: bool) -> Option<bool> {
        match self {
            Self::Flag(flag) => Some(value.as_bool()? == *flag),
            Self::Whole(whole) => match value.as_number::<i64>() {
                Some(number) => Some(number == *whole),
                None => Self::Number(*whole as f64).equals(value, loosely),
            },
            Self::Number(number) => Some(value.as_number::<f64>()? == *number),
            Self::Text(text) if loosely => Some(fold(trim(&value.as_str()?)).eq(fold(trim(text)))),
            Self::Text(text) => (value.kind() == Kind::String).then(|| value.is(text)),
        }
    }

    fn type_name(&self) -> &'static str {
        match self {
            Self::Flag(_) => "true or false, without quotes",
            Self::Whole(_) | Self::Number(_) => "a number",
            Self::Text(_) => "a string",
        }
    }
}

/// PHP's `trim` takes NUL too.
pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\0')
}

/// Whether the value is among `listed`. An error says which type it should have had.
pub(super) fn is_among(listed: &[Literal], value: Value<'_>, loosely: bool) -> Result<bool, String> {
    let compared = listed.iter().filter_map(|literal| literal.equals(value, loosely)).reduce(|a, b| a || b);
    match (compared, listed.first()) {
        (None, Some(first)) => Err(format!("must be {}", first.type_name())),
        (found, _) => Ok(found.unwrap_or(false)),
    }
}

/// The types among these literals, in a few words.
pub(super) fn type_names(literals: &[Literal]) -> String {
    Vec::from_iter(literals.iter().map(Literal::type_name).collect::<BTreeSet<_>>()).join(" or ")
}

/// Lists of different types never count, because each refuses what the other compares.
pub(super) fn is_subset(inner: &[Literal], outer: &[Literal]) -> bool {
    inner.iter().all(|literal| outer.contains(literal)) && type_names(inner) == type_names(outer)
}

pub(super) fn list(literals: &[Literal]) -> String {
    let texts: Vec<_> =
        literals.iter().map(|literal| String::from_utf8_lossy(&json::to_bytes(literal)).into_owned()).collect();
    texts.join(", ")
}

#[derive(Clone, Debug)]
pub struct Pattern {
    pub(super) anywhere: Regex,
    pub(super) whole: Regex,
}

text_format!(Pattern, "regular expression");

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.anywhere.as_str() == other.anywhere.as_str()
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let compile = |text: &str| {
            Regex::new(text)
                .map_err(|error| error.to_string().lines().last().unwrap_or_default().replace("error: ", ""))
        };
        Ok(Self { anywhere: compile(text)?, whole: compile(&format!(r"\A(?:{text})\z"))? })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Constraint {
    Required,
    Forbidden,
    OneOf(Vec<Literal>),
    NoneOf(Vec<Literal>),
    Min(f64),
    Max(f64),
    Matches(Pattern),
    Avoids(Pattern),
}

impl Constraint {
    /// Whether every value that meets this meets `other`.
    pub fn implies(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::OneOf(inner), Self::OneOf(outer)) | (Self::NoneOf(outer), Self::NoneOf(inner)) => {
                is_subset(inner, outer)
            }
            (Self::Min(higher), Self::Min(lower)) | (Self::Max(lower), Self::Max(higher)) => lower <= higher,
            _ => self == other,
        }
    }
}

/// Completes a sentence that begins with the argument's name.
impl std::fmt::Display for Constraint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Required => write!(f, "must be given"),
            Self::Forbidden => write!(f, "must be left out"),
            Self::OneOf(listed) if listed.len() == 1 => write!(f, "must be {}", list(listed)),
            Self::OneOf(listed) => write!(f, "must be one of {}", list(listed)),
            Self::NoneOf(listed) if listed.len() == 1 => write!(f, "must not be {}", list(listed)),
            Self::NoneOf(listed) => write!(f, "must not be any of {}", list(listed)),
            Self::Min(min) => write!(f, "must be at least {min}"),
            Self::Max(max) => write!(f, "must be at most {max}"),
            Self::Matches(pattern) => write!(f, "must match /{}/", pattern.anywhere),
            Self::Avoids(pattern) => write!(f, "must not contain a match of /{}/", pattern.anywhere),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ArgumentCheck {
    pub argument: Argument,
    pub constraint: Constraint,
    /// It binds calls of this level and above.
    pub from: Level,
    pub rule: Rule,
}

impl ArgumentCheck {
    pub fn apply(&self, arguments: Value<'_>) -> Result<(), Refusal> {
        let require = |holds: Result<bool, String>| match holds {
            Ok(true) => Ok(()),
            // An agent that is told only to drop this flag would go on to make the real change.
            Ok(false)
                if matches!(self.constraint, Constraint::NoneOf(_) | Constraint::Forbidden)
                    && self.argument.name.to_string() == "dry_run" =>
            {
                Err(self.argument.invalid("cannot be used here: without it the call is no preview, and really runs"))
            }
            Ok(false) => Err(self.argument.invalid(&self.constraint.to_string())),
            Err(wrong_type) => Err(self.argument.invalid(&wrong_type)),
        };
        let outcome = match self.constraint {
            Constraint::Required => self
                .argument
                .each_given(arguments, |given| require(Ok(given.is_some_and(|given| given.kind() != Kind::Null)))),
            Constraint::Forbidden => self.argument.each_given(arguments, |given| require(Ok(given.is_none()))),
            _ => self.argument.each(arguments, |value| require(self.admits(value))),
        };
        outcome.map_err(|refusal| refusal.by(&self.rule))
    }

    pub fn admits(&self, value: Value<'_>) -> Result<bool, String> {
        let text = || value.as_str().ok_or("must be a string");
        let number = || number_in(value, &self.argument);
        Ok(match &self.constraint {
            Constraint::Required => true,
            Constraint::Forbidden => false,
            Constraint::OneOf(listed) => is_among(listed, value, false)?,
            Constraint::NoneOf(listed) => !is_among(listed, value, true)?,
            Constraint::Min(min) => number()? >= *min,
            Constraint::Max(max) => number()? <= *max,
            Constraint::Matches(pattern) => pattern.whole.is_match(&text()?),
            Constraint::Avoids(pattern) => !pattern.anywhere.is_match(&text()?),
        })
    }
}

/// A tool that takes a number as text, as WooCommerce takes prices, may be given it as text.
pub(super) fn number_in(value: Value<'_>, argument: &Argument) -> Result<f64, &'static str> {
    let is_decimal = |text: &str| text.trim_start_matches('-').bytes().all(|b| b.is_ascii_digit() || b == b'.');
    let written = value.as_str().filter(|text| argument.is_text && is_decimal(text));
    let number = value.as_number().or_else(|| written?.parse().ok());
    number.filter(|number: &f64| number.is_finite()).ok_or("must be a number")
}
