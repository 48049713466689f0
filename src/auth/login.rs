//! People signing in through the OpenID Connect provider in `[login]`.
//!
//! What a sign-in is for travels in a sealed cookie, so one that is never finished leaves nothing here,
//! and one can only be finished in the browser that began it.

use std::time::Duration;

use anyhow::{Context, ensure};
use axum::response::Response;
use http::{HeaderMap, StatusCode};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};

use super::claims::names_groups;
use super::oauth::sealed::AuthorizationRequest;
use super::origin::base_url;
use super::provider::Provider;
use super::state::Auth;
use crate::clock::{millis, now_ms};
use crate::config::{Login, Person};
use crate::oauth::{ClientAuth, OAuthClient, ServerMetadata, TokenError, Tokens, pkce_challenge};
use crate::pages::{self, Cookie, ErrorPage};
use crate::store::{Purpose, random_token};

pub const CALLBACK: &str = "/oauth/callback";
const LIFETIME: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
pub enum LoginPurpose {
    /// A client that the person has agreed to connect.
    Consent(AuthorizationRequest),
    /// The console, at this path.
    Console(String),
}

#[derive(Serialize, Deserialize)]
struct LoginState {
    #[serde(rename = "errand")]
    purpose: LoginPurpose,
    nonce: String,
    verifier: String,
    expires: u64,
}

#[derive(Deserialize)]
pub struct Callback {
    state: Option<String>,
    code: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
    iss: Option<String>,
}

impl Callback {
    /// Each sign-in has a cookie of its own, so that two tabs do not spoil each other's.
    pub fn cookie(&self) -> Cookie {
        cookie_for(self.state.as_deref().unwrap_or_default())
    }
}

fn cookie_for(state: &str) -> Cookie {
    Cookie::new(format!("sitewarden-login-{:.12}", blake3::hash(state.as_bytes()).to_hex().as_str()))
}

pub fn sign_in_failed(error: anyhow::Error) -> ErrorPage {
    tracing::warn!(error = format!("{error:#}"), "a sign-in failed");
    ErrorPage::new(
        StatusCode::FORBIDDEN,
        "Signing in did not work",
        format!("The reason: {error:#}. Start again, or tell your administrator."),
    )
}

/// Sends the browser to the provider.
pub async fn begin_login(auth: &Auth, headers: &HeaderMap, purpose: LoginPurpose) -> anyhow::Result<Response> {
    let config = &auth.gateway.snapshot().config;
    let login = config.login.as_ref().context("no [login] is configured")?;
    let discovery = auth
        .providers
        .get(&login.provider)
        .discovery(|_| false)
        .await
        .context("the identity provider cannot be reached")?;
    let login_state = LoginState {
        purpose,
        nonce: random_token(""),
        verifier: random_token(""),
        expires: now_ms() + millis(LIFETIME),
    };
    let state = random_token("");
    let mut scopes: Vec<_> =
        ["openid", "email", "profile"].into_iter().chain(login.scopes.iter().map(String::as_str)).collect();
    if names_groups(config) && discovery.metadata.has_scope("groups") && !scopes.contains(&"groups") {
        scopes.push("groups");
    }
    let mut url: url::Url =
        discovery.metadata.authorization_endpoint.as_ref().context("the provider has no sign-in page")?.parse()?;
    url.query_pairs_mut().extend_pairs([
        ("response_type", "code"),
        ("client_id", &login.client_id),
        ("redirect_uri", &format!("{}{CALLBACK}", base_url(config, headers))),
        ("scope", &scopes.join(" ")),
        ("state", &state),
        ("nonce", &login_state.nonce),
        ("code_challenge", &pkce_challenge(&login_state.verifier)),
        ("code_challenge_method", "S256"),
    ]);
    let sealed = auth.keys().seal(Purpose::Login, &[&state], &login_state);
    Ok(cookie_for(&state).set(config, &sealed, LIFETIME, pages::redirect(url.as_str())))
}

pub struct FinishedLogin {
    pub purpose: LoginPurpose,
    pub person: Person,
    /// What may keep an entry of `people` from matching, in sentences.
    pub doubts: String,
}

pub async fn finish_login(auth: &Auth, headers: &HeaderMap, callback: &Callback) -> anyhow::Result<FinishedLogin> {
    let config = &auth.gateway.snapshot().config;
    let login = config.login.as_ref().context("no [login] is configured")?;
    let open = |sealed| auth.keys().open::<LoginState>(Purpose::Login, &[callback.state.as_deref()?], sealed);
    let login_state =
        callback.cookie().get(config, headers).and_then(open).filter(|login_state| login_state.expires > now_ms());
    let login_state = login_state.context("this sign-in has expired, or was begun in another browser")?;
    // With many tenants, only the ID token says which one has answered.
    let is_ours =
        |issuer: &String| login.provider.has_issued(issuer, None) || login.provider.for_any_tenant().is_some();
    ensure!(callback.iss.as_ref().is_none_or(is_ours), "the answer came from another provider");
    let code = callback.code.as_ref().with_context(|| {
        let description = callback.error_description.as_ref().map_or(String::new(), |text| format!(" ({text:.300})"));
        format!("the provider answered {:.60}{description}", callback.error.as_deref().unwrap_or("with no code"))
    })?;

    let provider = auth.providers.get(&login.provider);
    let discovery = provider.discovery(|_| false).await.context("the identity provider cannot be reached")?;
    let redirect_uri = format!("{}{CALLBACK}", base_url(config, headers));
    let tokens = redeem(&provider, &discovery.metadata, login, [code, &login_state.verifier, &redirect_uri]).await;
    let tokens = tokens.context("the provider refused the code")?;
    let id_token = tokens.id_token.context("the provider sent no ID token")?;
    let mut claims = provider
        .verify(&id_token, std::slice::from_ref(&login.client_id))
        .await
        .context("its ID token is not valid")?;
    ensure!(claims.text("nonce") == Some(&login_state.nonce), "its ID token is for another sign-in");
    ensure!(claims.0.get("azp").is_none_or(|party| *party == login.client_id), "its ID token is for another client");
    if let Some(access_token) = &tokens.access_token {
        if names_groups(config) {
            provider.ask_groups(&mut claims, access_token).await;
        }
        if claims.is_incomplete(config) {
            provider.ask_user_info(&mut claims, access_token).await;
        }
    }
    let (person, doubts) = (claims.person(&login.provider, config)?, claims.doubts(&login.provider, config));
    Ok(FinishedLogin { purpose: login_state.purpose, person, doubts })
}

pub async fn redeem(
    provider: &Provider,
    server: &ServerMetadata,
    login: &Login,
    [code, verifier, redirect_uri]: [&str; 3],
) -> Result<Tokens, TokenError> {
    let url = server.token_endpoint.as_ref().context("it has no token endpoint")?;
    let secret = login.client_secret.as_ref().map(|secret| secret.expose_secret().into());
    let client = OAuthClient { id: login.client_id.clone(), secret, auth: ClientAuth::preferred_by(server) };
    let fields = [
        ("grant_type", "authorization_code"),
        ("code", code),
        ("code_verifier", verifier),
        ("redirect_uri", redirect_uri),
    ];
    provider.endpoints.request_tokens(url, &client, &fields).await
}
