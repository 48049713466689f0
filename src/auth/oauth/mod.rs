//! A narrow OAuth 2.1 server: the code flow with PKCE, for MCP clients that cannot be given a token.
//!
//! Registrations, pending flows and codes are sealed and held by the client, so a stranger can fill
//! nothing here. Only a grant, which takes a valid caller to make, is stored.

mod authorize;
mod client;
mod document;
mod token;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use dashmap::DashMap;
use http::header::{CACHE_CONTROL, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use serde_json::json;
use sha2::{Digest, Sha256};
use tower_http::set_header::SetResponseHeaderLayer;

pub use authorize::{AuthorizationRequest, sign_in_failed};

use super::{Auth, base_url, login};
use crate::config::{Config, is_loopback};
use crate::edge::parse_path;
use crate::store::StoreError;

pub const ACCESS_PREFIX: &str = "swa_";
const REFRESH_PREFIX: &str = "swr_";
const CODE_PREFIX: &str = "swc_";
pub const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
/// What grants call the fleet endpoint. No site can have this id.
pub const FLEET: &str = "all";
const AUTH_METHODS: [&str; 3] = ["none", "client_secret_post", "client_secret_basic"];

#[derive(Default)]
pub(super) struct Memory {
    documents: document::Documents,
    /// The endpoints that grants without a `resource` were bound to on first use.
    bound: DashMap<String, String>,
}

pub fn routes(auth: &Arc<Auth>) -> Router {
    Router::new()
        .route(RESOURCE_METADATA, get(resource_metadata))
        .route(&format!("{RESOURCE_METADATA}/{{*path}}"), get(resource_metadata))
        .route("/.well-known/oauth-authorization-server", get(server_metadata))
        .route("/oauth/register", post(client::register))
        .route("/oauth/authorize", get(authorize::show).post(authorize::decide))
        .route(login::CALLBACK, get(authorize::after_login))
        .route("/oauth/token", post(token::issue))
        .route("/oauth/revoke", post(token::revoke))
        .layer(DefaultBodyLimit::max(32 << 10))
        .layer(SetResponseHeaderLayer::overriding(CACHE_CONTROL, HeaderValue::from_static("no-store")))
        .with_state(auth.clone())
}

/// It is the same for a site that does not exist, so that strangers learn nothing from it.
async fn resource_metadata(State(auth): State<Arc<Auth>>, uri: Uri, headers: HeaderMap) -> Response {
    let config = &auth.gateway.snapshot().config;
    let (base, path) = (base_url(config, &headers), uri.path().strip_prefix(RESOURCE_METADATA).unwrap_or_default());
    if endpoint_of(config, &format!("{base}{path}")).is_none() {
        return StatusCode::NOT_FOUND.into_response();
    }
    let issuers = |is_preferred| {
        config.issuers.iter().filter(move |issuer| issuer.is_preferred == is_preferred).map(|issuer| &issuer.issuer)
    };
    let servers: Vec<_> = issuers(true).chain([&base]).chain(issuers(false)).collect();
    let metadata = json!({"resource": format!("{base}{path}"), "authorization_servers": servers, "bearer_methods_supported": ["header"], "resource_name": "Sitewarden"});
    Json(metadata).into_response()
}

async fn server_metadata(State(auth): State<Arc<Auth>>, headers: HeaderMap) -> Response {
    let base = base_url(&auth.gateway.snapshot().config, &headers);
    let metadata = json!({
        "issuer": base,
        "authorization_endpoint": format!("{base}/oauth/authorize"),
        "token_endpoint": format!("{base}/oauth/token"),
        "registration_endpoint": format!("{base}/oauth/register"),
        "revocation_endpoint": format!("{base}/oauth/revoke"),
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": ["authorization_code", "refresh_token"],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
        "client_id_metadata_document_supported": true,
        "authorization_response_iss_parameter_supported": true,
    });
    Json(metadata).into_response()
}

/// The endpoint that a `resource` names: a site's id or [`FLEET`], or `Some(None)` for our bare origin.
fn endpoint_of(config: &Config, resource: &str) -> Option<Option<String>> {
    let url = url::Url::parse(resource).ok().filter(|url| url.fragment().is_none())?;
    let own = &config.public_url;
    (url.origin() == own.origin() || (is_loopback(own) && is_loopback(&url) && url.scheme() == own.scheme()))
        .then_some(())?;
    match url.path().trim_end_matches('/') {
        "" => Some(None),
        path => match parse_path(path.strip_suffix("/sse").unwrap_or(path))? {
            None => Some(Some(FLEET.into())),
            Some(site) => site.parse::<crate::config::SiteId>().ok().map(|site| Some(site.0)),
        },
    }
}

pub(super) fn pkce_challenge(verifier: &str) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(verifier))
}

/// An error in the form that RFC 6749 gives it.
#[derive(Debug)]
struct OAuthError {
    code: &'static str,
    description: String,
}

impl OAuthError {
    fn new(code: &'static str, description: impl Into<String>) -> Self {
        Self { code, description: description.into() }
    }
}

impl From<StoreError> for OAuthError {
    fn from(_: StoreError) -> Self {
        Self::new("temporarily_unavailable", "The store cannot be reached: try again")
    }
}

impl IntoResponse for OAuthError {
    fn into_response(self) -> Response {
        let body = Json(json!({"error": self.code, "error_description": self.description}));
        match self.code {
            "invalid_client" => {
                (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Basic realm=\"sitewarden\"")], body).into_response()
            }
            "temporarily_unavailable" => (StatusCode::SERVICE_UNAVAILABLE, body).into_response(),
            "too_many_requests" => {
                (StatusCode::TOO_MANY_REQUESTS, [(http::header::RETRY_AFTER, "1")], body).into_response()
            }
            _ => (StatusCode::BAD_REQUEST, body).into_response(),
        }
    }
}

/// The parameters of a query or form. One that is empty is absent, and one that comes twice is an error.
struct Params(std::collections::HashMap<String, String>);

impl Params {
    fn read(text: &[u8]) -> Result<Self, OAuthError> {
        let mut params = std::collections::HashMap::new();
        for (name, value) in url::form_urlencoded::parse(text).into_owned().filter(|(_, value)| !value.is_empty()) {
            if params.insert(name, value.clone()).is_some_and(|earlier| earlier != value) {
                return Err(OAuthError::new("invalid_request", "A parameter is given twice"));
            }
        }
        Ok(Self(params))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn need(&self, name: &str) -> Result<&str, OAuthError> {
        self.get(name).ok_or_else(|| OAuthError::new("invalid_request", format!("{name} is missing")))
    }
}
