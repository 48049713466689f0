//! How requests to an upstream are signed in.

use std::sync::Arc;

use async_trait::async_trait;
use http::header::COOKIE;
use http::{HeaderMap, HeaderValue};

use super::failure::Failure;

#[async_trait]
pub(super) trait Credentials: Send + Sync {
    async fn headers(&self) -> Result<Arc<HeaderMap>, Failure>;

    /// Others to try, after the site has answered these with 401.
    async fn replace(&self, _refused: &Arc<HeaderMap>) -> Result<Option<Arc<HeaderMap>>, Failure> {
        Ok(None)
    }
}

/// A password, a bearer token or a plugin's own header, as the configuration gives it.
pub(super) struct StaticHeaders(pub Arc<HeaderMap>);

#[async_trait]
impl Credentials for StaticHeaders {
    async fn headers(&self) -> Result<Arc<HeaderMap>, Failure> {
        Ok(self.0.clone())
    }
}

/// It is the last to set headers, so that no argument replaces a credential.
pub(super) fn sign(headers: &mut HeaderMap, credentials: &HeaderMap) {
    for (name, value) in credentials {
        let with_sessions_cookies = || {
            let cookies = headers.get(COOKIE).filter(|_| name == COOKIE)?;
            HeaderValue::from_bytes(&[value.as_bytes(), cookies.as_bytes()].join(&b"; "[..])).ok()
        };
        let value = with_sessions_cookies().unwrap_or_else(|| value.clone());
        headers.insert(name, value);
    }
}
