//! The call stack: the one way to a site, whatever the endpoint, transport or revision.
//!
//! Start with [`service`], which has the layers in order. Each stage turns one type into the next, and
//! only that stage can: `Call`, then `Authorized`, then `Admitted`.

mod admit;
mod authorize;
mod context;
mod describe;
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

pub use admit::{Ticket, shown_arguments};
pub use context::RequestContext;
pub use describe::describe_site;
pub use label::{data_result, text_result};
pub use lookup::Lookup;
pub use outcome::{CallError, CallResult, Pause, Reply};
pub use rates::budgets_of;
pub use record::{PROTOCOL_CODES, record_fleet_call};
pub use request::{Call, ClientCall, Continuation, Purpose};
pub use service::{answer, reauthorize, run};
