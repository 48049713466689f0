//! A condition as it is written.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::comparison::{Comparison, Expected};
use super::path::BEFORE;
use super::schedule::{Dates, Hours};
use super::{Path, Selector};
use crate::people::People;
use crate::string_enum::string_enum;
use crate::toml_schema::{Network, OneOrMany, Period, Spanned, text_format};

/// Every key must hold.
#[derive(Debug, Default)]
pub struct When(pub Vec<Spanned<Clause>>);

#[derive(Debug)]
pub enum Clause {
    Argument(Path, Comparison),
    Before(Path, Comparison),
    Items(Comparison),
    Caller(OneOrMany<CallerName>),
    Site(OneOrMany<String>),
    Ip(OneOrMany<Network>),
    Hours(OneOrMany<Hours>),
    Dates(OneOrMany<Dates>),
    After(After),
    Refusals(Refusals),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct After {
    /// The earlier call, as a selector.
    pub call: Spanned<Selector>,
    /// How long its reply counts, such as "30m".
    pub within: Period,
    /// Only a reply from another site counts.
    #[serde(default)]
    pub other_site: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Refusals {
    /// It holds after more refusals than this.
    pub above: u32,
    /// How long a refusal counts, such as "5m".
    pub within: Period,
}

/// A caller's name, or people as `people` names them.
#[derive(Clone, Debug)]
pub enum CallerName {
    Caller(String),
    People(People),
}

text_format!(CallerName, "caller");

impl std::str::FromStr for CallerName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            text if text.contains(['@', ':']) => text.parse().map(Self::People),
            text if text.is_empty() || text.contains(['*', ',']) => {
                Err("write one caller or person in each string".into())
            }
            name => Ok(Self::Caller(name.into())),
        }
    }
}

string_enum! {
    pub enum Fact {
        Items = "@items",
        Caller = "@caller",
        Site = "@site",
        Ip = "@ip",
        Hours = "@hours",
        Dates = "@dates",
        After = "@after",
        Refusals = "@refusals",
    }
}

pub enum Key {
    Argument(Path),
    Before(Path),
    Fact(Fact),
}

text_format!(Key, "key of a condition");

impl std::str::FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path: Path = text.parse()?;
        match path.in_state() {
            Some(path) => Ok(Self::Before(path)),
            None if text.starts_with('@') => text
                .parse()
                .map(Self::Fact)
                .map_err(|error| format!("{error} For the target's state, write `{BEFORE}.PATH`")),
            None => Ok(Self::Argument(path)),
        }
    }
}

impl<'de> Deserialize<'de> for When {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for When {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a table")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(Spanned { value: key, span }) = map.next_key()? {
            let value = match key {
                Key::Argument(path) => Clause::Argument(path, map.next_value::<Expected>()?.into()),
                Key::Before(path) => Clause::Before(path, map.next_value::<Expected>()?.into()),
                Key::Fact(Fact::Items) => Clause::Items(map.next_value::<Expected>()?.into()),
                Key::Fact(Fact::Caller) => Clause::Caller(map.next_value()?),
                Key::Fact(Fact::Site) => Clause::Site(map.next_value()?),
                Key::Fact(Fact::Ip) => Clause::Ip(map.next_value()?),
                Key::Fact(Fact::Hours) => Clause::Hours(map.next_value()?),
                Key::Fact(Fact::Dates) => Clause::Dates(map.next_value()?),
                Key::Fact(Fact::After) => Clause::After(map.next_value()?),
                Key::Fact(Fact::Refusals) => Clause::Refusals(map.next_value()?),
            };
            self.0.push(Spanned { value, span });
        }
        Ok(self)
    }
}

impl JsonSchema for When {
    fn schema_name() -> Cow<'static, str> {
        "When".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut of = |fact: &Fact| match fact {
            Fact::Items => generator.subschema_for::<Expected>(),
            Fact::Caller => generator.subschema_for::<OneOrMany<CallerName>>(),
            Fact::Site => generator.subschema_for::<OneOrMany<String>>(),
            Fact::Ip => generator.subschema_for::<OneOrMany<Network>>(),
            Fact::Hours => generator.subschema_for::<OneOrMany<Hours>>(),
            Fact::Dates => generator.subschema_for::<OneOrMany<Dates>>(),
            Fact::After => generator.subschema_for::<After>(),
            Fact::Refusals => generator.subschema_for::<Refusals>(),
        };
        let facts: serde_json::Map<_, _> = Fact::ALL.iter().map(|fact| (fact.to_string(), of(fact).into())).collect();
        let (keys, values) = (generator.subschema_for::<Key>(), generator.subschema_for::<Expected>());
        json_schema!({"type": "object", "properties": facts, "propertyNames": keys, "additionalProperties": values})
    }
}
