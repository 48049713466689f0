//! One write on several sites: planned, approved once, and then sent a few sites at a time.

mod plan;
mod progress;
mod run;
mod undo;

pub(super) use plan::{is_allowed, plan};
pub(super) use run::resume;
pub(super) use undo::undo;
