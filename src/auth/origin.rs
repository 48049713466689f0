//! Where a request comes from, and which address it knows us by.

use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderMap;
use http::header::HOST;

use crate::audit::RequestId;
use crate::config::{Config, is_loopback};
use crate::gateway::Snapshot;
use crate::mcp::header;

/// In the extensions of every request, from the first layer on.
#[derive(Clone)]
pub struct RequestInfo {
    pub id: RequestId,
    pub ip: IpAddr,
    /// One configuration for the whole request, whatever is reloaded meanwhile.
    pub snapshot: Arc<Snapshot>,
}

/// The origin that a client knows us by. On a laptop that may be `localhost` as well as `127.0.0.1`, and
/// OAuth clients insist on the one that they used. The Host has been checked by then.
pub(super) fn base_url(config: &Config, headers: &HeaderMap) -> String {
    match header::text(headers, HOST).filter(|_| is_loopback(&config.public_url)) {
        Some(host) => format!("{}://{host}", config.public_url.scheme()),
        None => config.base_url().into(),
    }
}
