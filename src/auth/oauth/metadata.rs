//! What a client says of itself, and where it may be sent back to.

use serde::{Deserialize, Serialize};
use url::Url;

use super::params::OAuthError;
use crate::config::is_loopback;
use crate::text::shorten;

const MAX_REDIRECTS: usize = 16;
const MAX_REDIRECT_LEN: usize = 512;

/// What a client says of itself, in a registration or a metadata document.
#[derive(Debug, Deserialize)]
pub(super) struct ClientMetadata {
    pub client_id: Option<String>,
    client_name: Option<String>,
    #[serde(default)]
    redirect_uris: Vec<String>,
    pub token_endpoint_auth_method: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct OAuthClient {
    #[serde(rename = "n")]
    pub name: String,
    #[serde(rename = "r")]
    pub redirect_uris: Vec<String>,
    #[serde(rename = "s")]
    pub has_secret: bool,
}

impl OAuthClient {
    pub fn new(described: &ClientMetadata) -> Result<Self, OAuthError> {
        let uris = &described.redirect_uris;
        if uris.is_empty()
            || uris.len() > MAX_REDIRECTS
            || !uris.iter().all(|uri| is_safe_redirect(uri))
            || uris.concat().len() > 2048
        {
            let rule = format!(
                "Give 1 to {MAX_REDIRECTS} redirect URIs without a fragment: https, http on loopback, or an app's own scheme"
            );
            return Err(OAuthError::new("invalid_redirect_uri", rule));
        }
        let name = described
            .client_name
            .as_deref()
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .unwrap_or("An unnamed client");
        let has_secret =
            described.token_endpoint_auth_method.as_ref().is_some_and(|method| method.starts_with("client_secret_"));
        Ok(Self { name: shorten(name, 80).into(), redirect_uris: uris.clone(), has_secret })
    }

    /// The URI to send the browser back to. It must be a registered one exactly, but for the port on loopback.
    pub fn redirect(&self, asked: Option<&str>) -> Option<String> {
        let Some(asked) = asked else {
            return self.redirect_uris.first().filter(|_| self.redirect_uris.len() == 1).cloned();
        };
        let without_port = |uri: &str| {
            let mut url = Url::parse(uri).ok().filter(|url| url.scheme() == "http" && is_loopback(url))?;
            url.set_port(None).ok().map(|()| url)
        };
        let matches =
            |own: &String| own == asked || without_port(own).is_some_and(|own| Some(own) == without_port(asked));
        (is_safe_redirect(asked) && self.redirect_uris.iter().any(matches)).then(|| asked.into())
    }
}

fn is_safe_redirect(uri: &str) -> bool {
    const RUN_IN_THE_BROWSER: [&str; 10] =
        ["javascript", "vbscript", "data", "blob", "file", "about", "filesystem", "ftp", "ws", "wss"];
    let is_plain = uri.len() <= MAX_REDIRECT_LEN && uri.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    Url::parse(uri).is_ok_and(|url| {
        let is_sound = is_plain && url.fragment().is_none() && url.username().is_empty() && url.password().is_none();
        is_sound && if url.scheme() == "http" { is_loopback(&url) } else { !RUN_IN_THE_BROWSER.contains(&url.scheme()) }
    })
}
