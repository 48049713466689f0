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
mod export;
mod follow;
mod journal;
mod line;
mod search;
mod segment;
mod verify;
mod writer;

pub use entry::{Entry, Event, RequestId};
pub use erase::erase;
pub use export::{ExportFormat, Exporter};
pub use follow::Follower;
pub use journal::{Head, Journal};
pub use line::{Line, Outcome, Record};
pub use search::{Filter, Order, search};
pub use segment::{Segment, total_size};
pub use verify::{Verification, verify};
pub use writer::{Audit, Unavailable};

/// The version of a record's form.
pub const FORMAT: u64 = 1;
pub const ARGUMENTS_KEPT: usize = 64 << 10;
pub const OUTPUT_KEPT: usize = 2 << 10;

pub fn dir(config: &crate::config::Config) -> std::path::PathBuf {
    config.data_dir.join("audit")
}

/// This node's name in records.
pub fn node_name(config: &crate::config::Config) -> String {
    let default_name = || format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), config.listen.port());
    std::env::var("SITEWARDEN_NODE").unwrap_or_else(|_| default_name())
}
