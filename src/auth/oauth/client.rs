//! Registering clients, and knowing them again.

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
use serde_json::json;

use super::metadata::{ClientMetadata, OAuthClient};
use super::params::{OAuthError, Params};
use crate::auth::origin::RequestInfo;
use crate::auth::state::Auth;
use crate::mcp::header;
use crate::store::Purpose;
use crate::text::shorten;

/// Dynamic registration. The id is the registration itself, sealed, so it is kept for good at no cost.
pub(super) async fn register(
    State(auth): State<Arc<Auth>>,
    Extension(RequestInfo { ip, .. }): Extension<RequestInfo>,
    body: Bytes,
) -> Result<Response, OAuthError> {
    if !auth.throttle.may_register(ip) {
        return Err(OAuthError::new("too_many_requests", "Too many registrations: try again in a second"));
    }
    let described: ClientMetadata = serde_json::from_slice(&body)
        .map_err(|_| OAuthError::new("invalid_client_metadata", "Send client metadata as a JSON object"))?;
    let client = OAuthClient::new(&described)?;
    let id = auth.keys().seal(Purpose::Client, &[], &client);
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
            ("client_secret".into(), client_secret(&auth, &id).into()),
            ("client_secret_expires_at".into(), 0.into()),
        ]);
    }
    Ok((StatusCode::CREATED, Json(registered)).into_response())
}

fn client_secret(auth: &Auth, id: &str) -> String {
    ["first", "second"].map(|half| auth.keys().name(&["client secret", half, id])).concat()
}

pub(super) async fn find_client(auth: &Auth, id: &str, ip: IpAddr) -> Result<OAuthClient, String> {
    if id.starts_with("https://") {
        if !auth.gateway.snapshot().config.reads_client_documents {
            return Err(
                "Metadata documents are not read here. Remove the connection in the client, and add it again.".into()
            );
        }
        return auth.documents.client(id, || auth.throttle.may_fetch(ip)).await.map_err(|error| {
    auth.note_failure(ip, &format!("The metadata document {} cannot be used: {error:#}.", shorten(id, 200)));
    format!(
        "Its metadata document cannot be used: {error:#}. If this server cannot reach it, an administrator can set \
         `client_documents = false`; then add the connection again."
    )
});
    }
    auth.keys()
        .open(Purpose::Client, &[], id)
        .ok_or("It is not registered here. Remove the connection in the client, and add it again.".into())
}

/// The keyed digest by which codes and grants know a client.
pub(super) fn client_digest(auth: &Auth, id: &str) -> String {
    auth.keys().name(&["client", id])
}

/// Checks the secret of a client that has one, and returns the client's digest.
pub(super) fn authenticate_client(auth: &Auth, headers: &HeaderMap, params: &Params) -> Result<String, OAuthError> {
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
        let client: OAuthClient = auth.keys().open(Purpose::Client, &[], id).ok_or_else(invalid)?;
        let secret = basic.as_ref().map(|[_, secret]| &**secret).or(params.get("client_secret")).unwrap_or_default();
        // Digests compare in constant time.
        if client.has_secret && blake3::hash(secret.as_bytes()) != blake3::hash(client_secret(auth, id).as_bytes()) {
            return Err(invalid());
        }
    }
    Ok(client_digest(auth, id))
}
