//! An identity provider: its metadata and its keys, fetched sparingly, and checking the tokens that it signs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use arc_swap::ArcSwapOption;
use dashmap::DashMap;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use crate::config::{Config, Issuer, Person, is_loopback};
use crate::net::{Client, ConnectOptions};
use crate::people::People;

/// Public-key algorithms only: never `none`, and never one whose key could be a public one.
const ALGORITHMS: [Algorithm; 9] = {
    use Algorithm::{ES256, ES384, EdDSA, PS256, PS384, PS512, RS256, RS384, RS512};
    [RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384, EdDSA]
};
/// Keys are fetched again after this long, so that one that was withdrawn stops working.
const KEEP: Duration = Duration::from_secs(600);
/// Tokens with unknown key ids cause at most one fetch in this time.
const REST: Duration = Duration::from_secs(5);
pub(super) const MAX_BYTES: usize = 1 << 20;
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Default, Deserialize)]
pub(super) struct Metadata {
    issuer: String,
    jwks_uri: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub userinfo_endpoint: Option<String>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

pub(super) struct Discovery {
    pub metadata: Metadata,
    keys: Vec<(Option<String>, DecodingKey)>,
    fetched: Instant,
}

pub(super) struct Provider {
    issuer: Issuer,
    discovery: ArcSwapOption<Discovery>,
    last_attempt: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Default)]
pub(super) struct Providers(DashMap<String, Arc<Provider>>);

impl Providers {
    pub fn get(&self, issuer: &Issuer) -> Arc<Provider> {
        let new = || {
            Arc::new(Provider {
                issuer: issuer.clone(),
                discovery: ArcSwapOption::empty(),
                last_attempt: Default::default(),
            })
        };
        let mut provider = self
            .0
            .entry(format!("{} {:?}", issuer.issuer, issuer.jwks_url.as_ref().map(url::Url::as_str)))
            .or_insert_with(new);
        if provider.issuer.roots != issuer.roots {
            *provider = new();
        }
        provider.clone()
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum JwtError {
    #[error("the provider's keys cannot be fetched")]
    Unavailable,
    #[error("{0}")]
    Invalid(String),
}

impl Provider {
    /// A client for one of the provider's URLs, which must be no less safe than the issuer's own.
    pub fn client(&self, url: &str) -> anyhow::Result<Client> {
        let url: url::Url = url.parse()?;
        let is_local = is_loopback(&url) && self.issuer.issuer.parse().is_ok_and(|issuer| is_loopback(&issuer));
        ensure!(
            url.scheme() == "https" || is_local || self.issuer.jwks_url.as_ref() == Some(&url),
            "{url} is not HTTPS"
        );
        Ok(Client::shared(ConnectOptions::of(&url, &self.issuer.roots)))
    }

    async fn get<T: serde::de::DeserializeOwned>(&self, url: &str) -> anyhow::Result<T> {
        self.client(url)?.get_json(url, MAX_BYTES, TIMEOUT).await.with_context(|| format!("cannot fetch {url}"))
    }

    async fn discover(&self) -> anyhow::Result<Metadata> {
        let issuer: url::Url = self.issuer.issuer.parse()?;
        let (origin, path) = (issuer.origin().ascii_serialization(), issuer.path().trim_end_matches('/'));
        let metadata: Metadata = match self.get(&format!("{origin}{path}/.well-known/openid-configuration")).await {
            Ok(metadata) => metadata,
            Err(error) => {
                self.get(&format!("{origin}/.well-known/oauth-authorization-server{path}")).await.map_err(|_| error)?
            }
        };
        ensure!(
            metadata.issuer.trim_end_matches('/') == self.issuer.issuer.trim_end_matches('/'),
            "it calls itself {}",
            metadata.issuer
        );
        Ok(metadata)
    }

    async fn fetch(&self) -> anyhow::Result<Discovery> {
        let metadata = match &self.issuer.jwks_url {
            Some(url) => {
                Metadata { issuer: self.issuer.issuer.clone(), jwks_uri: url.to_string(), ..Metadata::default() }
            }
            None => self.discover().await?,
        };
        let set: Value = self.get(&metadata.jwks_uri).await?;
        // A key of a kind that we do not know must not spoil the others.
        let usable = |key: &Value| {
            let key =
                Jwk::deserialize(key).ok().filter(|key| key.common.public_key_use != Some(PublicKeyUse::Encryption))?;
            Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?))
        };
        let keys = set.get("keys").and_then(Value::as_array).ok_or_else(|| anyhow!("its key set has no keys"))?;
        Ok(Discovery { keys: keys.iter().filter_map(usable).collect(), metadata, fetched: Instant::now() })
    }

    /// What is known of the provider, fetched anew if it is old or `lacks` something. What was known outlasts an outage.
    pub async fn discovery(&self, lacks: impl Fn(&Discovery) -> bool) -> Option<Arc<Discovery>> {
        let will_do =
            || self.discovery.load_full().filter(|discovery| discovery.fetched.elapsed() < KEEP && !lacks(discovery));
        if let Some(discovery) = will_do() {
            return Some(discovery);
        }
        let (mut last_attempt, is_first) = (self.last_attempt.lock().await, self.discovery.load().is_none());
        if will_do().is_none() && last_attempt.is_none_or(|when| when.elapsed() >= REST) {
            *last_attempt = Some(Instant::now());
            match self.fetch().await {
                Ok(discovery) => self.discovery.store(Some(Arc::new(discovery))),
                Err(error) => tracing::error!(
                    issuer = self.issuer.issuer,
                    error = format!("{error:#}"),
                    "an identity provider cannot be read"
                ),
            }
            // The first fetch is no reason to miss a rotation right after it.
            *last_attempt = Some(Instant::now()).filter(|_| !is_first || self.discovery.load().is_none());
        }
        self.discovery.load_full()
    }

    /// The claims of a token that this provider signed for one of these audiences, and that is current.
    pub async fn verify(&self, token: &str, audiences: &[String]) -> Result<Value, JwtError> {
        let invalid = |error: jsonwebtoken::errors::Error| JwtError::Invalid(error.to_string());
        let header = jsonwebtoken::decode_header(token).map_err(invalid)?;
        if !ALGORITHMS.contains(&header.alg) {
            return Err(JwtError::Invalid(format!("the algorithm {:?} is not accepted", header.alg)));
        }
        let fits = |(id, _): &&(Option<String>, DecodingKey)| header.kid.is_none() || *id == header.kid;
        let discovery = self
            .discovery(|discovery| !discovery.keys.iter().any(|key| fits(&key)))
            .await
            .ok_or(JwtError::Unavailable)?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&discovery.metadata.issuer]);
        validation.set_audience(audiences);
        validation.set_required_spec_claims(&["iss", "aud", "exp", "sub"]);
        (validation.validate_nbf, validation.leeway) = (true, 30);
        let mut outcome = Err(JwtError::Invalid("it was signed with an unknown key".into()));
        for (_, key) in discovery.keys.iter().filter(fits) {
            outcome = outcome
                .or_else(|_| jsonwebtoken::decode(token, key, &validation).map(|data| data.claims).map_err(invalid));
        }
        outcome
    }
}

/// The person that claims describe. Only a verified address counts, and only the groups that the configuration names are kept.
pub(super) fn person(claims: &Value, config: &Config) -> Option<Person> {
    // Entra says it with a claim of its own, and Cognito with a string.
    let is_verified = ["email_verified", "xms_edov"]
        .iter()
        .any(|claim| claims.get(claim).is_some_and(|said| said == true || said == "true"));
    let is_named = |group: &String| {
        config
            .accounts()
            .flat_map(|account| &account.people)
            .any(|entry| matches!(entry, People::Group(own) if own == group))
    };
    let groups = claims
        .get("groups")
        .into_iter()
        .flat_map(|groups| groups.as_array().map_or(std::slice::from_ref(groups), Vec::as_slice));
    Some(Person {
        sub: claims.get("sub")?.as_str().filter(|sub| !sub.is_empty())?.into(),
        email: claims.get("email").and_then(Value::as_str).filter(|_| is_verified).map(str::to_ascii_lowercase),
        groups: groups.filter_map(Value::as_str).map(String::from).filter(is_named).collect(),
    })
}
