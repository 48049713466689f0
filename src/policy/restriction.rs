//! The things that restrict a tool's calls, in one form in which any two can be compared.

use super::argument::ArgumentCheck;
use super::condition::Condition;
use super::counting::Cap;
use super::{Counter, Level, Measure, NamedRule, Per};

pub(super) struct Restriction<'a> {
    /// It binds calls of this level and above.
    pub from: Level,
    pub kind: Kind<'a>,
}

pub(super) enum Kind<'a> {
    Approval,
    Named(&'a NamedRule),
    Cap(&'a Cap),
    Rate(&'a Counter),
    Budget(&'a Counter),
    Check(&'a ArgumentCheck),
    /// A condition refuses an argument of another type than it compares, where its other terms hold.
    Typed(String, Condition),
    /// Anything that either holds or does not, in a few words.
    Other(String),
}

fn counter_covers(own: &Counter, other: &Counter) -> bool {
    // A counter with another origin starts afresh, and may be shared by fewer tools.
    (&own.origin, &own.measure) == (&other.origin, &other.measure)
        && own.quota.count <= other.quota.count
        && own.quota.window.0 >= other.quota.window.0
        && (own.per == other.per || own.per == Per::Fleet || other.per == Per::SiteAndCaller)
}

impl Restriction<'_> {
    /// Whether this stops every call that `other` does, among calls of level `lowest` and above.
    pub fn covers(&self, other: &Self, lowest: Level) -> bool {
        self.from <= other.from.max(lowest)
            && match (&self.kind, &other.kind) {
                (Kind::Approval, Kind::Approval) => true,
                (Kind::Approval, Kind::Named(other)) => other.asks_one_person(),
                (Kind::Named(own), Kind::Approval) => own.conditions().next().is_none(),
                (Kind::Named(own), Kind::Named(other)) => own.covers(other),
                (Kind::Cap(own), Kind::Cap(other)) => own.measure == other.measure && own.max <= other.max,
                (Kind::Rate(own), Kind::Rate(other)) | (Kind::Budget(own), Kind::Budget(other)) => {
                    counter_covers(own, other)
                }
                (Kind::Check(own), Kind::Check(other)) => {
                    own.argument == other.argument && own.constraint.implies(&other.constraint)
                }
                (Kind::Typed(own, when), Kind::Typed(other, other_when)) => own == other && other_when.implies(when),
                (Kind::Other(own), Kind::Other(other)) => own == other,
                _ => false,
            }
    }

    /// Whether both are rules of one name.
    pub fn is_namesake_of(&self, other: &Self) -> bool {
        matches!((&self.kind, &other.kind), (Kind::Named(own), Kind::Named(other)) if own.name == other.name)
    }

    /// What it limits and to what, for those that are told as a change from one value to another.
    pub fn setting(&self) -> Option<(String, String)> {
        let from = if self.from == Level::LOWEST { String::new() } else { format!(" from {} up", self.from) };
        let counter = |one: &Counter| {
            let measure = if one.measure == Measure::Items { String::new() } else { format!(" in {}", one.measure) };
            format!("{}{measure} per {} ({})", one.quota, one.per, one.origin)
        };
        Some(match &self.kind {
            Kind::Approval => ("approval".into(), format!("every call{from}")),
            Kind::Cap(cap) => (format!("{} per call", cap.measure), format!("{}{from}", cap.max)),
            Kind::Rate(rate) => ("rate".into(), counter(rate)),
            Kind::Budget(budget) => ("budget".into(), counter(budget)),
            _ => return None,
        })
    }
}

impl std::fmt::Display for Restriction<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.kind {
            Kind::Named(named) => write!(f, "{named:#}")?,
            Kind::Check(check) => write!(f, "`{}` {}", check.argument.name, check.constraint)?,
            Kind::Typed(text, _) | Kind::Other(text) => f.write_str(text)?,
            Kind::Approval | Kind::Cap(_) | Kind::Rate(_) | Kind::Budget(_) => {
                return self.setting().iter().try_for_each(|(what, value)| write!(f, "{what}: {value}"));
            }
        }
        if self.from == Level::LOWEST { Ok(()) } else { write!(f, ", from {} up", self.from) }
    }
}
