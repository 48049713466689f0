//! JWT access tokens from the servers in `[[issuers]]`.

use std::sync::{Arc, Weak};
use std::time::Duration;

use dashmap::DashMap;
use jiff::Timestamp;
use serde_json::Value;

use super::provider::{Rejected, person};
use super::{Auth, Denied};
use crate::config::{Person, TokenDigest};
use crate::edge::path_of;
use crate::gateway::{Fleet, Proof, Who};
use crate::policy::Library;

const MOST_REMEMBERED: usize = 10_000;
const REMEMBER: Duration = Duration::from_secs(60);

/// Tokens whose signatures were checked lately, which costs more than all the rest of a call.
pub(super) type Verified = DashMap<(TokenDigest, String), Remembered, foldhash::fast::RandomState>;

#[derive(Clone)]
pub(super) struct Remembered {
    person: Person,
    expires: Timestamp,
    until: Timestamp,
    /// Stands for the configuration that it was checked under: each reload makes a new one.
    loaded: Weak<Library>,
}

impl Auth {
    pub(super) async fn outside_token(
        &self,
        fleet: &Fleet,
        token: &str,
        digest: TokenDigest,
        site: Option<&str>,
    ) -> Result<Who, Denied> {
        if fleet.config.issuers.is_empty() {
            return Err(Denied::Invalid);
        }
        let (key, now) = ((digest, path_of(site)), Timestamp::now());
        let is_current = |known: &Remembered| {
            now < known.until && std::ptr::eq(known.loaded.as_ptr(), Arc::as_ptr(&fleet.config.library))
        };
        let remembered = self.verified.get(&key).map(|known| known.clone()).filter(is_current);
        let Remembered { person, expires, .. } = match remembered {
            Some(known) => known,
            None => {
                let known = self.verify(fleet, token, &key.1).await?;
                if self.verified.len() >= MOST_REMEMBERED {
                    self.verified.clear();
                }
                self.verified.insert(key, known.clone());
                known
            }
        };
        let who = Who::new(Proof::Person(person), fleet, &self.gateway.controls())
            .filter(|_| now < expires)
            .ok_or(Denied::Invalid)?;
        Ok(Who { expires: Some(expires), ..who })
    }

    async fn verify(&self, fleet: &Fleet, token: &str, path: &str) -> Result<Remembered, Denied> {
        let config = &fleet.config;
        let unchecked: Value = jsonwebtoken::dangerous::insecure_decode_claims(token).map_err(|_| Denied::Invalid)?;
        let claimed = unchecked.get("iss").and_then(Value::as_str).ok_or(Denied::Invalid)?.trim_end_matches('/');
        let issuers: Vec<_> =
            config.issuers.iter().filter(|issuer| issuer.issuer.trim_end_matches('/') == claimed).collect();
        let own = || ["", "/", "/sse"].map(|end| format!("{}{path}{end}", config.base_url())).into();
        let audiences: Vec<_> = issuers
            .iter()
            .flat_map(|issuer| issuer.audience.clone().map_or_else(own, |audience| vec![audience]))
            .collect();
        let claims =
            self.providers.get(issuers.first().ok_or(Denied::Invalid)?).verify(token, &audiences).await.map_err(
                |rejected| {
                    tracing::debug!(issuer = claimed, %rejected, "a JWT was not accepted");
                    if matches!(rejected, Rejected::Unavailable) { Denied::Unavailable } else { Denied::Invalid }
                },
            )?;
        let expires =
            claims.get("exp").and_then(Value::as_f64).and_then(|seconds| Timestamp::from_second(seconds as i64).ok());
        let (person, expires) = person(&claims, config).zip(expires).ok_or(Denied::Invalid)?;
        Ok(Remembered { person, expires, until: Timestamp::now() + REMEMBER, loaded: Arc::downgrade(&config.library) })
    }
}
