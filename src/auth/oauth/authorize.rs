//! The authorization endpoint and its consent page.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::Extension;
use axum::extract::{Query, RawQuery, State};
use axum::response::Response;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use url::Url;

use super::token::Code;
use super::{CODE_PREFIX, FLEET, OAuthError, Params, endpoint_of};
use crate::auth::login::{Callback, LoginPurpose};
use crate::auth::{Auth, ClientIp, base_url};
use crate::config::{is_loopback, token_digest};
use crate::gateway::{Credential, Principal};
use crate::pages::{self, Cookie, ErrorPage};
use crate::store::{Purpose, millis, now_ms, random_token};

const CONSENT_LIFETIME: Duration = Duration::from_secs(900);
const CODE_LIFETIME: Duration = Duration::from_secs(120);

/// An authorization request that has been checked.
#[derive(Clone, Serialize, Deserialize)]
pub struct AuthorizationRequest {
    pub(super) client: String,
    pub(super) client_name: String,
    /// The host of its metadata document, which is all that is known for sure about a client.
    vouched_by: Option<String>,
    pub(super) redirect_uri: String,
    state: Option<String>,
    pub(super) challenge: String,
    pub(super) endpoint: Option<String>,
    pub(super) expires: u64,
}

#[derive(Template)]
#[template(path = "consent.html")]
struct Consent<'a> {
    pending: &'a AuthorizationRequest,
    sealed: &'a str,
    /// The site's id, where it is for one site. Nobody has signed in yet, so its name is not shown.
    site: Option<&'a str>,
    destination: String,
    is_on_this_computer: bool,
    has_login: bool,
    error: Option<&'a str>,
}

fn browser() -> Cookie {
    Cookie::new("sitewarden-consent".into())
}

/// Until the redirect URI is known to be the client's, an error is shown here and the browser is sent nowhere.
fn refuse(text: impl Into<String>) -> ErrorPage {
    ErrorPage::new(StatusCode::BAD_REQUEST, "This client cannot be connected", text)
}

pub(super) async fn show(
    State(auth): State<Arc<Auth>>,
    Extension(ClientIp(ip)): Extension<ClientIp>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Result<Response, ErrorPage> {
    let params = Params::read(query.unwrap_or_default().as_bytes()).map_err(|error| refuse(error.description))?;
    let id = params.get("client_id").ok_or_else(|| refuse("The request names no client."))?;
    let client = auth.client(id, ip).await.map_err(refuse)?;
    let redirect_uri = client
        .redirect(params.get("redirect_uri"))
        .ok_or_else(|| refuse("It asks to be sent back to an address that it has not registered."))?;
    let state = params.get("state").map(String::from);
    if state.as_ref().is_some_and(|state| state.len() > 2048) {
        return Err(refuse("Its `state` is longer than 2048 bytes."));
    }
    let config = &auth.gateway.snapshot().config;
    let mut pending = AuthorizationRequest {
        client: auth.client_digest(id),
        client_name: config.masker.text(&client.name).into(),
        vouched_by: Url::parse(id).ok().and_then(|url| url.host_str().map(Into::into)),
        redirect_uri,
        state,
        challenge: params.get("code_challenge").unwrap_or_default().into(),
        endpoint: None,
        expires: now_ms() + millis(CONSENT_LIFETIME),
    };
    let checked = if params.get("response_type") != Some("code") {
        Err(OAuthError::new("unsupported_response_type", "Only the code flow is supported"))
    } else if params.get("code_challenge_method") != Some("S256") || pending.challenge.len() != 43 {
        Err(OAuthError::new("invalid_request", "PKCE with S256 is required"))
    } else {
        let endpoint = params.get("resource").map_or(Some(None), |resource| endpoint_of(config, resource));
        endpoint.ok_or_else(|| OAuthError::new("invalid_target", "The resource is not an MCP endpoint of this server"))
    };
    pending.endpoint = match checked {
        Ok(endpoint) => endpoint,
        Err(error) => {
            return Ok(auth.send_back(
                &pending,
                &headers,
                &[("error", error.code), ("error_description", &error.description)],
            ));
        }
    };
    // The form is good only with this cookie, which a page on another site can neither read nor send.
    let tie = browser().get(config, &headers).map_or_else(|| random_token(""), String::from);
    let sealed = auth.gateway.state.keys.seal(Purpose::Consent, &[&tie], &pending);
    Ok(browser().set(config, &tie, CONSENT_LIFETIME, auth.consent_page(&pending, &sealed, StatusCode::OK, None)))
}

pub(super) async fn decide(
    State(auth): State<Arc<Auth>>,
    Extension(ClientIp(ip)): Extension<ClientIp>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, ErrorPage> {
    let (config, form) =
        (&auth.gateway.snapshot().config, Params::read(&body).map_err(|error| refuse(error.description))?);
    let sealed = form.get("request").unwrap_or_default();
    let pending = browser()
        .get(config, &headers)
        .and_then(|tie| auth.gateway.state.keys.open::<AuthorizationRequest>(Purpose::Consent, &[tie], sealed));
    let pending = pending.filter(|pending| pending.expires > now_ms() && pages::is_from_our_page(&headers));
    let pending = pending.ok_or_else(|| {
        ErrorPage::new(StatusCode::FORBIDDEN, "This page has expired", "Go back to your AI client and connect again.")
    })?;
    match (form.get("decision"), form.get("token")) {
        (Some("deny"), _) => Ok(auth.send_back(&pending, &headers, &[("error", "access_denied")])),
        (_, None) if config.login.is_some() => {
            auth.begin_login(&headers, LoginPurpose::Consent(pending)).await.map_err(sign_in_failed)
        }
        (_, token) => Ok(auth
            .grant(&pending, Credential::Token(token_digest(token.unwrap_or_default().trim())), &headers)
            .unwrap_or_else(|| {
                match auth.note_failure(ip, "A token on the consent page was not valid, or not for that site.") {
                    true => auth.consent_page(
                        &pending,
                        sealed,
                        StatusCode::FORBIDDEN,
                        Some("That token is not valid, or may not reach this site."),
                    ),
                    false => auth.consent_page(
                        &pending,
                        sealed,
                        StatusCode::TOO_MANY_REQUESTS,
                        Some("That token is not valid. There have been many wrong ones from your address."),
                    ),
                }
            })),
    }
}

pub fn sign_in_failed(error: anyhow::Error) -> ErrorPage {
    tracing::warn!(error = format!("{error:#}"), "a sign-in failed");
    ErrorPage::new(
        StatusCode::FORBIDDEN,
        "Signing in did not work",
        format!("The reason: {error}. Start again, or tell your administrator."),
    )
}

pub(super) async fn after_login(
    State(auth): State<Arc<Auth>>,
    Extension(ClientIp(ip)): Extension<ClientIp>,
    Query(callback): Query<Callback>,
    headers: HeaderMap,
) -> Response {
    let outcome = finish(&auth, ip, &headers, &callback).await;
    callback.cookie().clear(&auth.gateway.snapshot().config, axum::response::IntoResponse::into_response(outcome))
}

async fn finish(auth: &Auth, ip: IpAddr, headers: &HeaderMap, callback: &Callback) -> Result<Response, ErrorPage> {
    let (purpose, person) = auth.finish_login(headers, callback).await.map_err(|error| {
        auth.note_failure(ip, &format!("A sign-in failed: {error}."));
        sign_in_failed(error)
    })?;
    let (subject, is_verified) = (person.subject().to_owned(), person.email.is_some());
    let response = match purpose {
        LoginPurpose::Consent(pending) => auth.grant(&pending, Credential::Person(person), headers),
        LoginPurpose::Console(path) => {
            crate::auth::operator::open_session(&auth.gateway, Credential::Person(person), &path, ip)
        }
    };
    response.ok_or_else(|| {
        auth.note_failure(ip, &format!("{subject} signed in, but has no access."));
        let hint = if is_verified { "" } else { " Your provider did not confirm an email address for you." };
        ErrorPage::new(
            StatusCode::FORBIDDEN,
            "You have no access",
            format!(
                "You are signed in as {subject}, who has not been given access to this.{hint} Ask your administrator."
            ),
        )
    })
}

impl Auth {
    fn consent_page(
        &self,
        pending: &AuthorizationRequest,
        sealed: &str,
        status: StatusCode,
        error: Option<&str>,
    ) -> Response {
        let url = Url::parse(&pending.redirect_uri).ok();
        let is_web = |url: &&Url| url.scheme().starts_with("http");
        let page = Consent {
            pending,
            sealed,
            site: pending.endpoint.as_deref().filter(|endpoint| *endpoint != FLEET),
            destination: url.as_ref().filter(is_web).and_then(Url::host_str).unwrap_or(&pending.redirect_uri).into(),
            is_on_this_computer: url.as_ref().filter(is_web).is_none_or(is_loopback),
            has_login: self.gateway.snapshot().config.login.is_some(),
            error,
        };
        pages::render(status, &page, pages::Forms::LeadElsewhere)
    }

    /// Sends a code back to the client, if the proof stands for a caller who may reach what it asks for.
    fn grant(&self, pending: &AuthorizationRequest, proof: Credential, headers: &HeaderMap) -> Option<Response> {
        let (snapshot, state) = (self.gateway.snapshot(), &self.gateway.state);
        let principal = Principal::new(proof, &snapshot, &self.gateway.controls())?;
        pending
            .endpoint
            .as_ref()
            .is_none_or(|endpoint| endpoint == FLEET || snapshot.site_for(&principal.caller, endpoint).is_some())
            .then_some(())?;
        let request = AuthorizationRequest {
            state: None,
            vouched_by: None,
            expires: now_ms() + millis(CODE_LIFETIME),
            ..pending.clone()
        };
        let code = Code { grant: state.new_grant_id(&principal.owner), proof: principal.proof, request };
        Some(self.send_back(
            pending,
            headers,
            &[("code", &format!("{CODE_PREFIX}{}", state.keys.seal(Purpose::Code, &[], &code)))],
        ))
    }

    fn send_back(&self, pending: &AuthorizationRequest, headers: &HeaderMap, params: &[(&str, &str)]) -> Response {
        let issuer = base_url(&self.gateway.snapshot().config, headers);
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query
            .extend_pairs(params)
            .extend_pairs(pending.state.as_ref().map(|state| ("state", state)))
            .append_pair("iss", &issuer);
        pages::redirect(&format!(
            "{}{}{}",
            pending.redirect_uri,
            if pending.redirect_uri.contains('?') { '&' } else { '?' },
            query.finish()
        ))
    }
}
