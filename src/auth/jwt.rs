//! JWT access tokens from the servers in `[[issuers]]`.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Context;
use dashmap::DashMap;
use jiff::Timestamp;
use serde_json::Value;

use super::claims::Claims;
use super::error::AuthError;
use super::provider::{JwtError, Providers};
use crate::config::{Account, Person, TokenDigest, token_digest};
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
                let known = Self::verify(providers, snapshot, token, &key.1).await.map_err(|rejected| {
                    tracing::debug!(%rejected, "a JWT was not accepted");
                    if matches!(rejected, JwtError::Unavailable) { AuthError::Unavailable } else { AuthError::Invalid }
                })?;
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
    ) -> Result<VerifiedToken, JwtError> {
        let config = &snapshot.config;
        let unchecked = jsonwebtoken::dangerous::insecure_decode(token).context("it is no JWT")?;
        let (kind, unchecked) = (unchecked.header.typ, Claims(unchecked.claims));
        let issuer =
            config.issuers.iter().find(|issuer| unchecked.is_from(issuer)).context("its issuer is not listed")?;
        let own = || ["", "/", "/sse"].map(|end| format!("{}{path}{end}", config.base_url())).into();
        let audiences: Vec<_> = config
            .issuers
            .iter()
            .filter(|other| other.id() == issuer.id())
            .flat_map(|issuer| issuer.audience.clone().map_or_else(own, |audience| vec![audience]))
            .collect();
        let provider = providers.get(issuer);
        let mut claims = provider.verify(token, &audiences).await?;
        claims.check_is_bearer_token(kind.as_deref(), issuer, config)?;
        let person_of = |claims: &Claims| {
            let person = Person { issuer: Some(issuer.id().into()), ..claims.person(issuer, config)? };
            config.vouch_for(person).context("its issuer is not listed")
        };
        let mut person = person_of(&claims)?;
        let is_admitted =
            |person: &Person| Account::of_person(config.callers.values(), |caller| &caller.account, person).is_some();
        if claims.is_incomplete(config) && (!is_admitted(&person) || config.people_in_rules().next().is_some()) {
            provider.ask_user_info(&mut claims, token).await;
            person = person_of(&claims)?;
        }
        if !is_admitted(&person) {
            tracing::info!(
                subject = person.subject(),
                "no caller admits the bearer of a valid JWT.{}",
                claims.doubts(issuer, config)
            );
        }
        let expires =
            claims.0.get("exp").and_then(Value::as_f64).and_then(|seconds| Timestamp::from_second(seconds as i64).ok());
        let expires = expires.context("its expiry is no time")?;
        Ok(VerifiedToken {
            person,
            expires,
            until: Timestamp::now() + REMEMBER,
            loaded: Arc::downgrade(&config.library),
        })
    }
}
