//! Tests of the real binary, through its ports and commands.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "a test fails by panicking")]

mod access;
mod agents;
mod approvals;
mod audit;
mod cluster;
mod commands;
mod console;
mod disk;
mod docs;
mod effects;
mod explain;
mod fairness;
mod fan_out;
mod fleet;
mod layout;
mod lookups;
mod oauth;
mod pins;
mod policy;
mod presets;
mod protocol;
mod reload;
mod review_workflow;
mod revocation;
mod rollouts;
mod rules;
mod sdk;
mod sinks;
mod sites;
mod store_faults;
mod stored;
mod support;
mod undo;
mod upstream;
mod wordpress;
