//! People signing in through the OpenID Connect provider in `[login]`.
//!
//! What a sign-in is for travels in a sealed cookie, so one that is never finished leaves nothing here,
//! and one can only be finished in the browser that began it.

use std::time::Duration;

use anyhow::{Context, ensure};
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::form_urlencoded;

use super::oauth::sealed::{AuthorizationRequest, pkce_challenge};
use super::origin::base_url;
use super::provider::{self, Discovery, MAX_BYTES, Provider, TIMEOUT};
use super::state::Auth;
use crate::clock::{millis, now_ms};
use crate::config::{Config, Login, Person};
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
        format!("The reason: {error}. Start again, or tell your administrator."),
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
    let scopes: Vec<_> =
        ["openid", "email", "profile"].into_iter().chain(login.scopes.iter().map(String::as_str)).collect();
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

pub async fn finish_login(
    auth: &Auth,
    headers: &HeaderMap,
    callback: &Callback,
) -> anyhow::Result<(LoginPurpose, Person)> {
    let config = &auth.gateway.snapshot().config;
    let login = config.login.as_ref().context("no [login] is configured")?;
    let open = |sealed| auth.keys().open::<LoginState>(Purpose::Login, &[callback.state.as_deref()?], sealed);
    let login_state =
        callback.cookie().get(config, headers).and_then(open).filter(|login_state| login_state.expires > now_ms());
    let login_state = login_state.context("this sign-in has expired, or was begun in another browser")?;
    let is_ours = |issuer: &String| issuer.trim_end_matches('/') == login.provider.issuer.trim_end_matches('/');
    ensure!(callback.iss.as_ref().is_none_or(is_ours), "the answer came from another provider");
    let code = callback.code.as_ref().with_context(|| {
        format!("the provider answered {:.60}", callback.error.as_deref().unwrap_or("with no code"))
    })?;

    let provider = auth.providers.get(&login.provider);
    let discovery = provider.discovery(|_| false).await.context("the identity provider cannot be reached")?;
    let redirect_uri = format!("{}{CALLBACK}", base_url(config, headers));
    let tokens = redeem(
        &provider,
        &discovery,
        login,
        [("code", code), ("code_verifier", &login_state.verifier), ("redirect_uri", &redirect_uri)],
    )
    .await?;
    let id_token = tokens.get("id_token").and_then(Value::as_str).context("the provider sent no ID token")?;
    let claims =
        provider.verify(id_token, std::slice::from_ref(&login.client_id)).await.context("its ID token is not valid")?;
    ensure!(
        claims.get("nonce").is_some_and(|nonce| *nonce == login_state.nonce),
        "its ID token is for another sign-in"
    );
    ensure!(claims.get("azp").is_none_or(|party| *party == login.client_id), "its ID token is for another client");
    Ok((login_state.purpose, complete(claims, &provider, &discovery, &tokens, config).await?))
}

async fn redeem(
    provider: &Provider,
    discovery: &Discovery,
    login: &Login,
    fields: [(&str, &String); 3],
) -> anyhow::Result<Value> {
    let url = discovery.metadata.token_endpoint.as_ref().context("the provider has no token endpoint")?;
    let mut request = http::Request::post(url)
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
        .header(ACCEPT, "application/json");
    let mut fields: Vec<(&str, &str)> = fields
        .into_iter()
        .map(|(name, value)| (name, &**value))
        .chain([("grant_type", "authorization_code")])
        .collect();
    let methods = discovery.metadata.token_endpoint_auth_methods_supported.as_ref();
    match login.client_secret.as_ref().map(ExposeSecret::expose_secret) {
        Some(secret) if methods.is_none_or(|methods| methods.iter().any(|method| method == "client_secret_basic")) => {
            let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            request = request.header(
                AUTHORIZATION,
                format!("Basic {}", BASE64.encode(format!("{}:{}", encode(&login.client_id), encode(secret)))),
            );
        }
        secret => fields.extend(
            [("client_id", &*login.client_id)].into_iter().chain(secret.map(|secret| ("client_secret", secret))),
        ),
    }
    let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let reply = provider
        .client(url)?
        .fetch(request.body(body.into())?, MAX_BYTES, TIMEOUT)
        .await
        .context("the provider cannot be reached")?;
    let answer = serde_json::from_slice::<Value>(reply.body());
    let reason = answer.as_ref().ok().and_then(|answer| answer.get("error")?.as_str()).unwrap_or("no reason given");
    ensure!(reply.status().is_success(), "the provider refused the code: {reason:.60}");
    answer.context("the provider's answer is not JSON")
}

/// Some providers keep the address out of the ID token, and give it only at their UserInfo endpoint.
async fn complete(
    mut claims: Value,
    provider: &Provider,
    discovery: &Discovery,
    tokens: &Value,
    config: &Config,
) -> anyhow::Result<Person> {
    let access_token = tokens.get("access_token").and_then(Value::as_str).filter(|_| claims.get("email").is_none());
    if let Some((url, token)) = discovery.metadata.userinfo_endpoint.as_ref().zip(access_token) {
        let request =
            http::Request::get(url).header(AUTHORIZATION, format!("Bearer {token}")).body(Default::default())?;
        let reply = provider.client(url)?.fetch(request, MAX_BYTES, TIMEOUT).await?;
        // Entries by `sub:` and `group:` need no address, so the sign-in goes on without one.
        let more = serde_json::from_slice(reply.body()).unwrap_or_else(|error| {
            tracing::warn!(%error, status = %reply.status(), "the provider's UserInfo cannot be read");
            Value::Null
        });
        if let (true, Value::Object(more), Value::Object(claims)) =
            (more.get("sub") == claims.get("sub"), more, &mut claims)
        {
            claims.extend(more);
        }
    }
    provider::person(&claims, config).context("its ID token names nobody")
}
