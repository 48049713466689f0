//! Clients: registering them, knowing them again, and where they may be sent back to.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::{OAuthError, Params};
use crate::auth::{Auth, ClientIp};
use crate::config::is_loopback;
use crate::mcp::header;
use crate::store::Purpose;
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
    token_endpoint_auth_method: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct OAuthClient {
    #[serde(rename = "n")]
    pub name: String,
    #[serde(rename = "r")]
    redirect_uris: Vec<String>,
    #[serde(rename = "s")]
    has_secret: bool,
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

/// Dynamic registration. The id is the registration itself, sealed, so it is kept for good at no cost.
pub(super) async fn register(
    State(auth): State<Arc<Auth>>,
    Extension(ClientIp(ip)): Extension<ClientIp>,
    body: Bytes,
) -> Result<Response, OAuthError> {
    if !auth.throttle.may_register(ip) {
        return Err(OAuthError::new("too_many_requests", "Too many registrations: try again in a second"));
    }
    let described: ClientMetadata = serde_json::from_slice(&body)
        .map_err(|_| OAuthError::new("invalid_client_metadata", "Send client metadata as a JSON object"))?;
    let client = OAuthClient::new(&described)?;
    let id = auth.gateway.state.keys.seal(Purpose::Client, &[], &client);
    let mut registered = json!({
        "client_id": id,
        "client_id_issued_at": jiff::Timestamp::now().as_second(),
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": described.token_endpoint_auth_method.filter(|_| client.has_secret).unwrap_or("none".into()),
    });
    if let Some(members) = registered.as_object_mut().filter(|_| client.has_secret) {
        members.extend([
            ("client_secret".into(), auth.client_secret(&id).into()),
            ("client_secret_expires_at".into(), 0.into()),
        ]);
    }
    Ok((StatusCode::CREATED, Json(registered)).into_response())
}

impl Auth {
    fn client_secret(&self, id: &str) -> String {
        ["first", "second"].map(|half| self.gateway.state.keys.name(&["client secret", half, id])).concat()
    }

    pub(super) async fn client(&self, id: &str, ip: IpAddr) -> Result<OAuthClient, String> {
        if id.starts_with("https://") {
            return self
                .oauth
                .documents
                .client(id, || self.throttle.may_fetch(ip))
                .await
                .map_err(|error| format!("Its metadata document cannot be used: {error:#}."));
        }
        self.gateway
            .state
            .keys
            .open(Purpose::Client, &[], id)
            .ok_or("It is not registered here. Remove the connection in the client, and add it again.".into())
    }

    /// The keyed digest by which codes and grants know a client.
    pub(super) fn client_digest(&self, id: &str) -> String {
        self.gateway.state.keys.name(&["client", id])
    }

    /// Checks the secret of a client that has one, and returns the client's digest.
    pub(super) fn authenticate_client(&self, headers: &HeaderMap, params: &Params) -> Result<String, OAuthError> {
        let invalid = || OAuthError::new("invalid_client", "The client is not known, or its secret is wrong");
        let basic = header::text(headers, AUTHORIZATION)
            .and_then(|value| String::from_utf8(BASE64.decode(value.strip_prefix("Basic ")?).ok()?).ok());
        let basic = basic
            .as_ref()
            .and_then(|pair| pair.rsplit_once(':'))
            .map(|pair| <[&str; 2]>::from(pair).map(|part| percent_decode_str(part).decode_utf8_lossy()));
        // A client with a metadata document is a public one here, even if it also signs an assertion. PKCE binds its codes.
        let asserted = params
            .get("client_assertion")
            .and_then(|jwt| jsonwebtoken::dangerous::insecure_decode_claims::<serde_json::Value>(jwt).ok());
        let id = basic
            .as_ref()
            .map(|[id, _]| &**id)
            .or(params.get("client_id"))
            .or_else(|| asserted.as_ref()?.get("sub")?.as_str())
            .ok_or_else(invalid)?;
        if !id.starts_with("https://") {
            let client: OAuthClient = self.gateway.state.keys.open(Purpose::Client, &[], id).ok_or_else(invalid)?;
            let secret =
                basic.as_ref().map(|[_, secret]| &**secret).or(params.get("client_secret")).unwrap_or_default();
            // Digests compare in constant time.
            if client.has_secret && blake3::hash(secret.as_bytes()) != blake3::hash(self.client_secret(id).as_bytes()) {
                return Err(invalid());
            }
        }
        Ok(self.client_digest(id))
    }
}
