//! Tests of the real binary, through its ports and commands.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "a test fails by panicking")]

mod access;
mod approvals;
mod audit;
mod cluster;
mod commands;
mod console;
mod docs;
mod fleet;
mod oauth;
mod policy;
mod protocol;
mod reload;
mod sdk;
mod sinks;
mod sites;
mod stored;
mod support;
mod upstream;
