//! What a webhook can ask for.

use std::borrow::Cow;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use crate::audit::Event;
use crate::text::suggestion;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum WebhookEvent {
    Record(Event),
    /// A call that was refused, or has failed.
    Refusal,
    All,
}

impl WebhookEvent {
    pub(super) const DEFAULT: [Self; 5] = [
        Self::Refusal,
        Self::Record(Event::Approval),
        Self::Record(Event::DefinitionChanged),
        Self::Record(Event::SiteDown),
        Self::Record(Event::SiteUp),
    ];

    fn each() -> impl Iterator<Item = Self> {
        Event::ALL.iter().copied().map(Self::Record).chain([Self::Refusal, Self::All])
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Record(event) => event.as_str(),
            Self::Refusal => "refusal",
            Self::All => "all",
        }
    }
}

impl FromStr for WebhookEvent {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let unknown = || format!("`{word}` is not known: {}", suggestion(word, Self::each().map(Self::as_str)));
        Self::each().find(|event| event.as_str() == word).ok_or_else(unknown)
    }
}

impl TryFrom<String> for WebhookEvent {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        word.parse()
    }
}

impl JsonSchema for WebhookEvent {
    fn schema_name() -> Cow<'static, str> {
        "WebhookEvent".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "enum": Vec::from_iter(Self::each().map(Self::as_str))})
    }
}
