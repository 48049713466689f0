//! Policies: how they are written, compiled and applied, and what agents are told of them. No I/O.
//!
//! [`Library`] holds the files. [`Layers`] picks those that bind one caller on one site, and compiles
//! them to the [`Rules`] of one tool. [`decide`] applies those to a call's arguments, and is the
//! only way to the [`Permit`] that admission needs.

mod argument;
mod compare;
mod compile;
mod condition;
mod decide;
mod file;
mod intersect;
mod layers;
mod level;
mod library;
mod listing;
mod path;
mod permit;
mod plugin;
mod rules;
mod selector;

pub use compare::Difference;
pub use decide::{decide, decide_call};
pub use file::{Definitions, Describes, Expectation, Lists, Per, PolicyFile, Quota, RecordMode, Test};
pub use layers::{LayerKind, LayerSpec, Layers};
pub use level::{Level, MaxLevel};
pub use library::{Library, Policy, Soundness};
pub use listing::{Hints, LIMITS_PROPERTY, Listing, SITE_PROPERTY, annotate};
pub use path::Path;
pub use permit::{Decision, Permit, Ruling, Uncounted};
pub use plugin::{Plugin, PluginServer, SignIn};
pub use rules::{Counter, Role, Rules, Switch};
pub use selector::{Selector, Target, TargetKind};

#[cfg(test)]
mod tests;
