//! WordPress with no MCP plugin: tools over its core REST API, and the abilities that it publishes there.

mod abilities;
mod query;
mod reply;
mod routes;
pub(super) mod sign_in;
pub(super) mod transport;
