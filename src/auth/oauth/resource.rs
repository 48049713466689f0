//! Telling clients where to sign in, and reading which endpoint they sign in for.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode, Uri};
use serde_json::json;

use crate::auth::origin::base_url;
use crate::auth::state::Auth;
use crate::config::{Config, is_loopback};
use crate::edge::Route;
use crate::store::grants::FLEET;

pub const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
const AUTH_METHODS: [&str; 3] = ["none", "client_secret_post", "client_secret_basic"];

/// It is the same for a site that does not exist, so that strangers learn nothing from it.
pub(super) async fn resource_metadata(State(auth): State<Arc<Auth>>, uri: Uri, headers: HeaderMap) -> Response {
    let config = &auth.gateway.snapshot().config;
    let (base, path) = (base_url(config, &headers), uri.path().strip_prefix(RESOURCE_METADATA).unwrap_or_default());
    if endpoint_of(config, &format!("{base}{path}")).is_none() {
        return StatusCode::NOT_FOUND.into_response();
    }
    let issuers = |is_preferred| {
        config.issuers.iter().filter(move |issuer| issuer.is_preferred == is_preferred).map(|issuer| &issuer.issuer)
    };
    let servers: Vec<_> = issuers(true).chain([&base]).chain(issuers(false)).collect();
    let mut metadata = json!({"resource": format!("{base}{path}"), "authorization_servers": servers, "bearer_methods_supported": ["header"], "resource_name": "Sitewarden"});
    if let (Some(members), Some(scopes)) = (metadata.as_object_mut(), scopes_to_ask_for(config)) {
        members.insert("scopes_supported".into(), scopes.into());
    }
    Json(metadata).into_response()
}

/// Clients sign in at the first server that they are told of. Our own has no scopes, and ignores any.
pub fn scopes_to_ask_for(config: &Config) -> Option<&[String]> {
    let first = config.issuers.iter().find(|issuer| issuer.is_preferred).or(config.issuers.first());
    first.map(|issuer| &*issuer.scopes).filter(|scopes| !scopes.is_empty())
}

pub(super) async fn server_metadata(State(auth): State<Arc<Auth>>, headers: HeaderMap) -> Response {
    let config = &auth.gateway.snapshot().config;
    let base = base_url(config, &headers);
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
        "client_id_metadata_document_supported": config.reads_client_documents,
        "authorization_response_iss_parameter_supported": true,
    });
    Json(metadata).into_response()
}

/// The endpoint that a `resource` names: a site's id or [`FLEET`], or `Some(None)` for our bare origin.
pub(super) fn endpoint_of(config: &Config, resource: &str) -> Option<Option<String>> {
    let url = url::Url::parse(resource).ok().filter(|url| url.fragment().is_none())?;
    let own = &config.public_url;
    let is_local = is_loopback(own) && is_loopback(&url) && url.scheme() == own.scheme();
    if url.origin() != own.origin() && !is_local {
        return None;
    }
    match url.path().trim_end_matches('/') {
        "" => Some(None),
        path => match Route::parse(path)?.site {
            None => Some(Some(FLEET.into())),
            Some(site) => site.parse::<crate::config::SiteId>().ok().map(|site| Some(site.0)),
        },
    }
}
