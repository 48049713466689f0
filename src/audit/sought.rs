//! A person or a text, as erasure and searches look for it.

use regex::{Regex, RegexBuilder};

use super::keys::AuditKeys;
use super::line::{Line, PersonDigest};
use crate::json::string;
use crate::personal::Reading;
use crate::personal::contacts::{addresses_in_json, is_address};
use crate::text::stands_alone;

/// It is found in any letter case, however it is escaped.
#[derive(Clone)]
pub enum Sought {
    /// One whole address, so that ann@ is not joann@.
    Person {
        address: String,
        digest: PersonDigest,
    },
    /// No part of a longer word.
    Words(Regex),
    Fragment(Regex),
}

fn pattern_of(text: &str) -> Result<Regex, regex::Error> {
    let words = Vec::from_iter(text.split(' ').map(regex::escape));
    RegexBuilder::new(&words.join(r"[\s+]")).case_insensitive(true).build()
}

impl Sought {
    /// A person, if the text is an address.
    pub fn new(text: &str, keys: &AuditKeys) -> Result<Self, regex::Error> {
        let address = text.to_lowercase();
        if is_address(&address) {
            return Ok(Self::Person { digest: keys.person(&address), address });
        }
        pattern_of(text).map(Self::Words)
    }

    pub fn fragment(text: &str) -> Result<Self, regex::Error> {
        pattern_of(text).map(Self::Fragment)
    }

    pub(super) fn digest(&self) -> Option<&PersonDigest> {
        if let Self::Person { digest, .. } = self { Some(digest) } else { None }
    }

    pub fn is_in(&self, json: &[u8]) -> bool {
        let (pattern, is_fragment) = match self {
            Self::Person { address, .. } => return addresses_in_json(json).contains(address),
            Self::Words(pattern) => (pattern, false),
            Self::Fragment(pattern) => (pattern, true),
        };
        let holds = |text: &str| pattern.find_iter(text).any(|found| is_fragment || stands_alone(text, &found.range()));
        // Each round of quoting is tried, since the text itself may have a backslash.
        string::unquoted_forms(json).any(|form| holds(&form) || holds(&Reading::of(&form).text))
    }

    pub(super) fn is_in_payload(&self, line: &Line<'_>) -> bool {
        self.digest().is_some_and(|digest| line.people().any(|person| person == digest)) || self.is_in(line.content())
    }

    pub fn is_in_record(&self, line: &Line<'_>) -> bool {
        self.is_in_payload(line) || self.is_in(line.head)
    }
}
