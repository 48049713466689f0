//! The audit log: JSON Lines in segments, joined by a keyed hash chain.
//!
//! A line has a head, which the chain covers, and may have a payload, which the head covers by a
//! salted digest. So a payload can be erased and the chain still holds.
//!
//! ```text
//! {"v":1,"seq":7,"time":..., ... ,"digest":"..."  ,"hash":"..."  ,"salt":"...","arguments":...}
//! |------------------- head -------------------|                 |--------- payload ---------|
//! ```

mod entry;
mod erase;
mod event;
mod export;
mod follow;
mod journal;
mod line;
mod location;
mod quota;
mod recovery;
mod retention;
mod search;
mod segment;
mod verify;
mod writer;

pub use entry::{Entry, RequestId};
pub use erase::{Erasable, erase};
pub use event::Event;
pub use export::{ExportFormat, Exporter};
pub use follow::Follower;
pub use journal::{Head, Journal};
pub use line::{Line, Outcome, Record};
pub use location::{dir, node_name};
pub use quota::{Allowance, Quotas};
pub use search::{Filter, Order, search};
pub use segment::{Segment, total_size};
pub use verify::{Verification, verify};
pub use writer::{Audit, Unavailable};
