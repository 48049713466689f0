//! What operators do to a running fleet: freeze, approve, accept and revoke.
//!
//! Each action is written here once, with its audit record. The commands and the console only parse a
//! request, check who may make it, and show the result.

mod action;
mod approvals;
mod definitions;
mod freezes;
mod revocations;

pub use action::{Admin, AdminError};
pub use freezes::FreezeRequest;
pub use revocations::GrantFilter;
