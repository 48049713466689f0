//! Sitewarden: a policy-enforcing reverse proxy for the MCP servers of many sites.
//!
//! The library exists for the binary, its tests and its benchmarks. Its API is not stable.
//! `docs/architecture.md` says how the modules fit together.

pub mod audit;
pub mod auth;
pub mod buffers;
pub mod call;
pub mod catalog;
pub mod cli;
pub mod config;
pub mod connect;
pub mod console;
pub mod demo;
pub mod disk;
pub mod edge;
pub mod gateway;
pub mod intern;
pub mod json;
pub mod mask;
pub mod mcp;
pub mod net;
pub mod pages;
pub mod policy;
pub mod refusal;
pub mod server;
pub mod sinks;
pub mod stack;
pub mod store;
pub mod telemetry;
#[cfg(test)]
mod testing;
pub mod upstream;
pub mod words;
pub mod written;
