//! What a call does to its target: the target is locked and read first, and its old values are kept.

mod keep;
mod present;
mod state;
mod undo;

pub(super) use keep::{Ending, Keeping};
pub(super) use present::{present_for_approval, terms_of};
pub(super) use state::{Effect, examine};
pub(super) use undo::check_undo;
pub use undo::{Preview, preview};
