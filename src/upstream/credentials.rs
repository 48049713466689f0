//! How requests to an upstream are signed in.

use async_trait::async_trait;
use http::HeaderMap;

use super::failure::Failure;
use crate::config::UpstreamConfig;

#[async_trait]
pub(super) trait Credentials: Send + Sync {
    /// Adds what signs a request in. It is the last to set headers, so that no argument replaces one of its own.
    async fn sign(&self, headers: &mut HeaderMap) -> Result<(), Failure>;
}

/// `None` for an upstream that needs no sign-in.
pub(super) fn for_upstream(config: &UpstreamConfig) -> Option<Box<dyn Credentials>> {
    if config.auth_headers.is_empty() {
        return None;
    }
    Some(Box::new(StaticHeaders(config.auth_headers.clone())))
}

/// A password, a bearer token or a plugin's own header, as the configuration gives it.
struct StaticHeaders(HeaderMap);

#[async_trait]
impl Credentials for StaticHeaders {
    async fn sign(&self, headers: &mut HeaderMap) -> Result<(), Failure> {
        for (name, value) in &self.0 {
            headers.insert(name, value.clone());
        }
        Ok(())
    }
}
