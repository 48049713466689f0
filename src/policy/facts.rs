//! What a decision may know of a call beside its arguments.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::Level;
use crate::json::Json;
use crate::people::Person;
use crate::personal::Placeholders;

/// A condition on something that is not given here is taken the stricter way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts<'a> {
    /// `None` for a caller's own token.
    pub person: Option<&'a Person>,
    pub ip: Option<IpAddr>,
    pub now: Option<Timestamp>,
    pub answers: &'a [(Question, u64)],
    pub target: TargetState<'a>,
    /// Set for a call that has come back for its approval. It needs that, whatever has changed meanwhile.
    pub is_resumed: bool,
    /// Set where the arguments are the site's own old values, in which `null` is meant.
    pub is_undo: bool,
    /// How deeply a request may nest, where that is configured.
    pub max_depth: Option<usize>,
    /// Those of the call's site. Without them, placeholders are judged as they stand.
    pub placeholders: Option<Placeholders<'a>>,
}

/// What is known of the state of a call's target.
#[derive(Clone, Copy, Debug, Default)]
pub enum TargetState<'a> {
    /// It can still be read, if the decision asks for that.
    Unread,
    #[default]
    Unknown,
    /// The reply of the tool's `before`.
    Read(&'a Json),
}

/// What a condition asks about the caller's past. The answer is a count, of which only refusals need more than 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Question {
    /// Replies to the calls that this selector names.
    Replies {
        selector: Arc<str>,
        within: Duration,
        from_other_site: bool,
    },
    Refusals {
        within: Duration,
    },
}

impl Question {
    /// Whether all that it counts, `other` counts too.
    pub(super) fn is_part_of(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Replies { selector, within, from_other_site },
                Self::Replies { selector: same, within: longer, from_other_site: as_narrow },
            ) => selector == same && within <= longer && from_other_site >= as_narrow,
            (Self::Refusals { within }, Self::Refusals { within: longer }) => within <= longer,
            _ => false,
        }
    }
}

impl Facts<'_> {
    pub fn answer(&self, question: &Question) -> Option<u64> {
        self.answers.iter().find(|(asked, _)| asked == question).map(|(_, answer)| *answer)
    }
}

/// Says that some rule, perhaps of another site, will ask whether this tool has replied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remembered {
    pub selector: Arc<str>,
    pub within: Duration,
    /// It covers calls of this level and above.
    pub from: Level,
    /// False where only a watching file asks.
    pub is_enforced: bool,
    /// Whether such a reply can let a later call through.
    pub(super) may_permit: bool,
}
