//! The proxy that `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` give a request.

use std::sync::LazyLock;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use super::ConnectError;
use crate::config::is_loopback_host;

static MATCHER: LazyLock<Option<Matcher>> = LazyLock::new(|| {
    let [http, https, no] = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"].map(|name| {
        let mut values = [name.to_owned(), name.to_lowercase()].into_iter().flat_map(std::env::var);
        values.find(|value| !value.is_empty()).unwrap_or_default()
    });
    Matcher::builder().http(http).https(https).no(no).build_strict().ok()
});

/// A variable that cannot be followed fails the request, which must not slip past the proxy.
pub fn proxy_for(destination: &Uri) -> Result<Option<Intercept>, ConnectError> {
    let unusable = || ConnectError::Proxy("HTTPS_PROXY and HTTP_PROXY must be http:// or https:// URLs".into());
    let is_loopback = |uri: &Uri| uri.host().is_some_and(is_loopback_host);
    match MATCHER.as_ref().ok_or_else(unusable)?.intercept(destination) {
        // A proxy on another machine would get the credentials, and could only reach its own loopback.
        Some(proxy) if is_loopback(destination) && !is_loopback(proxy.uri()) => Ok(None),
        Some(proxy) if !matches!(proxy.uri().scheme_str(), Some("http" | "https")) => Err(unusable()),
        proxy => Ok(proxy),
    }
}
