//! Sitewarden as an OAuth client: of the identity providers, and of the sites that want it.

mod metadata;
mod token;

use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
pub use metadata::{Flavor, ServerMetadata};
pub use token::{ClientAuth, OAuthClient, TokenError, Tokens, pkce_challenge};
use url::Url;

use crate::config::{Roots, is_loopback};
use crate::net::{Client, Fetched};

const MAX_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);

/// HTTP to the URLs that a server names, which must be no less safe than the one that was configured.
#[derive(Clone)]
pub struct Endpoints {
    pub configured: Url,
    pub roots: Roots,
}

impl Endpoints {
    pub fn check(&self, url: &str) -> anyhow::Result<Url> {
        let url: Url = url.parse().with_context(|| format!("{url:.100} is no URL"))?;
        let is_local = url.scheme() == "http" && is_loopback(&url) && is_loopback(&self.configured);
        ensure!(url.scheme() == "https" || is_local || url.origin() == self.configured.origin(), "{url} is not HTTPS");
        Ok(url)
    }

    pub async fn fetch(&self, request: http::Request<Bytes>) -> anyhow::Result<Fetched> {
        self.check(&request.uri().to_string())?;
        Client::trusting(&self.roots).fetch(request, MAX_BYTES, TIMEOUT).await
    }

    pub async fn get_json<T: serde::de::DeserializeOwned>(&self, url: &str) -> anyhow::Result<T> {
        self.check(url)?;
        Client::trusting(&self.roots).get_json(url, MAX_BYTES, TIMEOUT).await
    }
}
