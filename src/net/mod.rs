//! HTTP plumbing that the server and its clients share.

mod body;
mod client;
mod coalesced;
mod dns;
mod error;
mod pool;

pub use body::{Body, ReadError, gather};
pub use client::{Client, ConnectOptions, Fetched, USER_AGENT};
pub use coalesced::Coalesced;
pub use dns::{LookupError, lookup};
pub use error::{ConnectError, SendError};
pub use pool::Gate;

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::{ConfigBuilder, ConfigSide, WantsVerifier, WantsVersions};

/// Starts a TLS configuration, of a client or a server, with TLS 1.2 and 1.3.
#[expect(clippy::expect_used, reason = "the provider has cipher suites for both versions")]
pub fn tls_builder<S: ConfigSide>(
    start: fn(Arc<CryptoProvider>) -> ConfigBuilder<S, WantsVersions>,
) -> ConfigBuilder<S, WantsVerifier> {
    start(Arc::new(aws_lc_rs::default_provider())).with_safe_default_protocol_versions().expect("supported versions")
}
