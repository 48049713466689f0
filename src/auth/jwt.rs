//! JWT access tokens from the servers in `[[issuers]]`.

use std::sync::{Arc, Weak};
use std::time::Duration;

use dashmap::DashMap;
use jiff::Timestamp;
use serde_json::Value;

use super::error::AuthError;
use super::provider::{JwtError, Providers, person};
use crate::config::{Person, TokenDigest, token_digest};
use crate::edge::path_of;
use crate::gateway::{Credential, Gateway, Principal, Snapshot};
use crate::policy::Library;

const MAX_CACHED: usize = 10_000;
const REMEMBER: Duration = Duration::from_secs(60);

/// Tokens whose signatures were checked lately, which costs more than all the rest of a call.
#[derive(Default)]
pub(super) struct JwtVerifier {
    verified: DashMap<(TokenDigest, String), VerifiedToken, foldhash::fast::RandomState>,
}

#[derive(Clone)]
struct VerifiedToken {
    person: Person,
    expires: Timestamp,
    until: Timestamp,
    /// Stands for the configuration that it was checked under: each reload makes a new one.
    loaded: Weak<Library>,
}

impl JwtVerifier {
    pub async fn check(
        &self,
        providers: &Providers,
        gateway: &Gateway,
        snapshot: &Snapshot,
        token: &str,

        site: Option<&str>,
    ) -> Result<Principal, AuthError> {
        if snapshot.config.issuers.is_empty() {
            return Err(AuthError::Invalid);
        }
        let (key, now) = ((token_digest(token), path_of(site)), Timestamp::now());
        let is_current = |known: &VerifiedToken| {
            now < known.until && std::ptr::eq(known.loaded.as_ptr(), Arc::as_ptr(&snapshot.config.library))
        };
        let remembered = self.verified.get(&key).map(|known| known.clone()).filter(is_current);
        let VerifiedToken { person, expires, .. } = match remembered {
            Some(known) => known,
            None => {
                let known = Self::verify(providers, snapshot, token, &key.1).await?;
                if self.verified.len() >= MAX_CACHED {
                    self.verified.clear();
                }
                self.verified.insert(key, known.clone());
                known
            }
        };
        let principal = Principal::new(Credential::Person(person), snapshot, &gateway.controls())
            .filter(|_| now < expires)
            .ok_or(AuthError::Invalid)?;
        Ok(Principal { expires: Some(expires), ..principal })
    }

    async fn verify(
        providers: &Providers,
        snapshot: &Snapshot,
        token: &str,
        path: &str,
    ) -> Result<VerifiedToken, AuthError> {
        let config = &snapshot.config;
        let unchecked: Value =
            jsonwebtoken::dangerous::insecure_decode_claims(token).map_err(|_| AuthError::Invalid)?;
        let claimed = unchecked.get("iss").and_then(Value::as_str).ok_or(AuthError::Invalid)?.trim_end_matches('/');
        let issuers: Vec<_> =
            config.issuers.iter().filter(|issuer| issuer.issuer.trim_end_matches('/') == claimed).collect();
        let own = || ["", "/", "/sse"].map(|end| format!("{}{path}{end}", config.base_url())).into();
        let audiences: Vec<_> = issuers
            .iter()
            .flat_map(|issuer| issuer.audience.clone().map_or_else(own, |audience| vec![audience]))
            .collect();
        let claims =
            providers.get(issuers.first().ok_or(AuthError::Invalid)?).verify(token, &audiences).await.map_err(
                |rejected| {
                    tracing::debug!(issuer = claimed, %rejected, "a JWT was not accepted");
                    if matches!(rejected, JwtError::Unavailable) { AuthError::Unavailable } else { AuthError::Invalid }
                },
            )?;
        let expires =
            claims.get("exp").and_then(Value::as_f64).and_then(|seconds| Timestamp::from_second(seconds as i64).ok());
        let (person, expires) = person(&claims, config).zip(expires).ok_or(AuthError::Invalid)?;
        Ok(VerifiedToken {
            person,
            expires,
            until: Timestamp::now() + REMEMBER,
            loaded: Arc::downgrade(&config.library),
        })
    }
}
