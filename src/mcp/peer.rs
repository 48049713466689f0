//! What a client says about itself.

use serde::{Deserialize, Serialize};

use crate::json::{Rope, Value};
use crate::string_enum::string_enum;

string_enum! {
    pub enum LogLevel {
        Debug = "debug",
        Info = "info",
        Notice = "notice",
        Warning = "warning",
        Error = "error",
        Critical = "critical",
        Alert = "alert",
        Emergency = "emergency",
    }
}

/// The client capabilities that can be bridged. Others are not passed on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Capabilities(u8);

impl Capabilities {
    pub const NONE: Self = Self(0);

    /// Each capability's bit is its place here. Sealed session ids hold the bits, so only append.
    const KNOWN: [(&str, Option<&str>); 7] = [
        ("roots", None),
        ("sampling", None),
        ("sampling", Some("context")),
        ("sampling", Some("tools")),
        ("elicitation", None),
        ("elicitation", Some("form")),
        ("elicitation", Some("url")),
    ];

    pub fn read(declared: Value<'_>) -> Self {
        let is_declared = |(name, part): (&str, Option<&str>)| {
            let capability = declared.get(name).filter(|capability| capability.is_object());
            part.map_or(capability, |part| capability?.get(part)).is_some()
        };
        Self(Self::KNOWN.into_iter().rev().fold(0, |bits, known| bits << 1 | u8::from(is_declared(known))))
    }

    fn declared(self) -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
        Self::KNOWN.into_iter().enumerate().filter(move |(bit, _)| self.0 >> bit & 1 == 1).map(|(_, known)| known)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The capability that a server's request needs, or `None` if no client answers that method.
    pub fn needed_for(method: &str) -> Option<&'static str> {
        match method {
            "roots/list" => Some("roots"),
            "sampling/createMessage" => Some("sampling"),
            "elicitation/create" => Some("elicitation"),
            _ => None,
        }
    }

    pub fn can_answer(self, method: &str) -> bool {
        self.declared().any(|(name, _)| Some(name) == Self::needed_for(method))
    }

    pub fn can_open_urls(self) -> bool {
        self.declared().any(|known| known == ("elicitation", Some("url")))
    }

    pub fn write(self, out: &mut Rope) {
        out.push("{");
        for (name, _) in self.declared().filter(|(_, part)| part.is_none()) {
            out.key(name).push("{");
            for part in self.declared().filter_map(|(parent, part)| part.filter(|_| parent == name)) {
                out.key(part).push("{}");
            }
            out.push("}");
        }
        out.push("}");
    }
}
