//! The call stack: the one way to a site, whatever the endpoint, transport or revision.
//!
//! Start with [`service`], which has the layers in order. Each stage turns one type into the next, and
//! only that stage can: `Call`, then `Authorized`, then `Admitted`.

mod admit;
mod authorize;
mod conceal;
mod context;
mod describe;
mod effect;
mod forward;
mod label;
mod lookup;
mod memory;
mod outcome;
mod rates;
mod record;
mod request;
mod revalidate;
mod rewrite;
mod service;
mod watch;

pub use admit::{Ticket, file_approval, plan};
pub use context::RequestContext;
pub use describe::describe_site;
pub use effect::{Preview, preview};
pub use label::{data_result, text_result};
pub use lookup::{DispatchedAbility, Lookup};
pub use outcome::{CallError, CallResult, Pause, Reply, Round, UndoNote};
pub use rates::budgets_of;
pub use record::{PROTOCOL_CODES, record_fleet_call, without_secrets};
pub use request::{Call, ClientCall, Continuation, Purpose, RolloutPart, Undoing};
pub use service::{answer, reauthorize, run};
