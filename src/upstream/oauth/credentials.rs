//! Keeping an upstream's access token fresh.
//!
//! Servers end a grant whose refresh token is used twice. So a renewal happens under a lock in the store,
//! and runs to its end even if the call that needed it is given up.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use async_trait::async_trait;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use tokio::time::{Instant, sleep};

use super::authority::{Authority, endpoints_of};
use super::grant::{GrantSlot, SiteGrant};
use crate::config::{OAuthConfig, OAuthGrant, UpstreamConfig};
use crate::oauth::TokenError;
use crate::store::StoreError;
use crate::store::locks::Lock;
use crate::upstream::credentials::Credentials;
use crate::upstream::failure::{Diagnosis, Failure, FailureKind};
use crate::upstream::masking::CredentialMasker;
use crate::upstream::shared::UpstreamResources;

/// How soon a new `site login` takes the place of a grant that still works.
const REREAD_INTERVAL: Duration = Duration::from_secs(30);
/// How soon one is noticed where there is no grant, and a failed early renewal is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SAVE_TRIES: u32 = 600;

pub(in crate::upstream) struct OAuthCredentials(Arc<Keeper>);

struct Keeper {
    site: String,
    upstream: Arc<UpstreamConfig>,
    config: OAuthConfig,
    slot: GrantSlot,
    resources: Arc<UpstreamResources>,
    masker: Arc<CredentialMasker>,
    current: ArcSwapOption<Current>,
    /// Held while `current` is replaced. It has the last failure, which those who waited share.
    updating: tokio::sync::Mutex<Option<(Instant, Failure)>>,
}

struct Current {
    grant: SiteGrant,
    headers: Arc<HeaderMap>,
    since: Instant,
    /// False while the store still has the grant before it, whose refresh token is spent.
    is_saved: bool,
}

impl Current {
    fn will_do(&self, refused: Option<&Arc<HeaderMap>>) -> bool {
        let lifetime = if self.grant.is_due() { RETRY_INTERVAL } else { REREAD_INTERVAL };
        refused != Some(&self.headers)
            && !self.grant.has_expired()
            && (self.since.elapsed() < lifetime || !self.is_saved)
    }
}

impl OAuthCredentials {
    pub fn new(
        site: &str,
        upstream: &Arc<UpstreamConfig>,
        config: &OAuthConfig,
        resources: &Arc<UpstreamResources>,
        masker: Arc<CredentialMasker>,
    ) -> Self {
        Self(Arc::new(Keeper {
            site: site.into(),
            upstream: upstream.clone(),
            config: config.clone(),
            slot: GrantSlot::new(&resources.store, site, upstream, config),
            resources: resources.clone(),
            masker,
            current: ArcSwapOption::empty(),
            updating: tokio::sync::Mutex::default(),
        }))
    }

    async fn other_than(&self, refused: Option<&Arc<HeaderMap>>) -> Result<Arc<HeaderMap>, Failure> {
        if let Some(headers) = self.0.at_hand(refused) {
            return Ok(headers);
        }
        let updating = self.0.resources.tasks.spawn(self.0.clone().update(refused.cloned()));
        updating.await.map_err(|_| Failure::new(FailureKind::Exhausted, "its token could not be renewed"))?
    }
}

#[async_trait]
impl Credentials for OAuthCredentials {
    async fn headers(&self) -> Result<Arc<HeaderMap>, Failure> {
        self.other_than(None).await
    }

    async fn replace(&self, refused: &Arc<HeaderMap>) -> Result<Option<Arc<HeaderMap>>, Failure> {
        self.other_than(Some(refused)).await.map(Some)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::new(FailureKind::Exhausted, format!("its OAuth tokens are out of reach: {error}"))
    }
}

impl Keeper {
    fn at_hand(&self, refused: Option<&Arc<HeaderMap>>) -> Option<Arc<HeaderMap>> {
        self.current.load().as_ref().filter(|current| current.will_do(refused)).map(|current| current.headers.clone())
    }

    async fn update(self: Arc<Self>, refused: Option<Arc<HeaderMap>>) -> Result<Arc<HeaderMap>, Failure> {
        let (arrived, refused) = (Instant::now(), refused.as_ref());
        let mut last_failure = self.updating.lock().await;
        if let Some(headers) = self.at_hand(refused) {
            return Ok(headers);
        }
        if let Some((_, failure)) = last_failure.as_ref().filter(|(when, _)| *when > arrived) {
            return Err(failure.clone());
        }
        let failure = match self.load_or_renew(refused).await {
            Ok(headers) => return Ok(headers),
            Err(failure) => failure,
        };
        // A token that has not expired outlasts an outage of the store or of the authorization server.
        match self.current.load_full().filter(|own| refused != Some(&own.headers) && !own.grant.has_expired()) {
            Some(current) => Ok(self.adopt(current.grant.clone(), current.is_saved)),
            None => Err(last_failure.insert((Instant::now(), failure)).1.clone()),
        }
    }

    /// A store that has lost its contents gets the grant back from the nodes.
    async fn latest(&self) -> Result<Option<SiteGrant>, StoreError> {
        let Some(own) = self.current.load_full() else { return self.slot.load().await };
        match self.slot.load().await? {
            Some(stored) if own.is_saved => Ok(Some(stored)),
            _ => self.slot.save(&own.grant).await.map(|()| Some(own.grant.clone())),
        }
    }

    async fn load_or_renew(self: &Arc<Self>, refused: Option<&Arc<HeaderMap>>) -> Result<Arc<HeaderMap>, Failure> {
        let is_good = |grant: &SiteGrant| {
            let is_timely = if grant.is_final(&self.config) { !grant.has_expired() } else { !grant.is_due() };
            is_timely && refused.is_none_or(|refused| **refused != self.headers_of(grant))
        };
        let needs_browser = self.config.grant == OAuthGrant::AuthorizationCode;
        match self.latest().await? {
            Some(grant) if is_good(&grant) => return Ok(self.adopt(grant, true)),
            None if needs_browser => return Err(self.needs_login("it has no OAuth grant")),
            _ => {}
        }
        let UpstreamResources { store, locks, tasks, .. } = &*self.resources;
        let lock = locks.acquire(store, format!("oauth/{}", self.slot.key), tasks).await?;
        let old = self.latest().await?;
        let renewed = match &old {
            Some(grant) if is_good(grant) => return Ok(self.adopt(grant.clone(), true)),
            Some(grant) if !grant.is_final(&self.config) => {
                grant.renewed(&endpoints_of(&self.upstream), &self.config).await
            }
            None if !needs_browser => {
                async { Authority::discover(&self.upstream, &self.config).await?.grant_to_client().await }.await
            }
            _ => return Err(self.needs_login("its OAuth grant has ended")),
        };
        let is_client_lost = |error: &TokenError| error.is("invalid_client") && self.config.client_id.is_none();
        match (renewed, old) {
            (Ok(grant), _) => Ok(self.keep(grant, lock).await),
            (Err(error), Some(old)) if (needs_browser && error.is("invalid_grant")) || is_client_lost(&error) => {
                self.current.store(None);
                self.slot.remove(&old).await?;
                Err(self.needs_login("its authorization server has ended the grant"))
            }
            (Err(error), _) => {
                let kind =
                    if matches!(error, TokenError::Refused { .. }) { FailureKind::SignIn } else { FailureKind::NotRun };
                let cause =
                    self.masker.load().text(&format!("its authorization server gave no token: {error}")).into_owned();
                Err(Failure::new(kind, cause))
            }
        }
    }

    /// The other nodes must not go on before the store has the new refresh token.
    async fn keep(self: &Arc<Self>, grant: SiteGrant, lock: Lock) -> Arc<HeaderMap> {
        let Err(error) = self.slot.save(&grant).await else { return self.adopt(grant, true) };
        tracing::warn!(site = self.site, %error, "a site's new OAuth tokens are not stored yet");
        let (headers, keeper) = (self.adopt(grant.clone(), false), self.clone());
        tokio::spawn(async move {
            for _ in 0..MAX_SAVE_TRIES {
                sleep(RETRY_INTERVAL).await;
                if keeper.slot.save(&grant).await.is_ok() {
                    keeper.adopt(grant, true);
                    break;
                }
            }
            drop(lock);
        });
        headers
    }

    fn headers_of(&self, grant: &SiteGrant) -> HeaderMap {
        let mut headers = self.upstream.auth_headers.clone();
        if let Ok(mut bearer) = HeaderValue::try_from(format!("Bearer {}", grant.access_token)) {
            bearer.set_sensitive(true);
            headers.insert(AUTHORIZATION, bearer);
        }
        headers
    }

    fn adopt(&self, grant: SiteGrant, is_saved: bool) -> Arc<HeaderMap> {
        let (headers, before) = (Arc::new(self.headers_of(&grant)), self.current.load_full());
        if before.as_ref().is_none_or(|before| before.headers != headers) {
            // Replies to calls that are under way may still show the token before it.
            let earlier = before.iter().flat_map(|before| before.grant.secrets());
            self.masker.set_secrets(self.upstream.secrets.iter().chain(grant.secrets()).chain(earlier));
        }
        self.current.store(Some(Arc::new(Current {
            grant,
            headers: headers.clone(),
            since: Instant::now(),
            is_saved,
        })));
        headers
    }

    fn needs_login(&self, cause: &str) -> Failure {
        let failure = Failure::new(FailureKind::SignIn, format!("{cause}: run `sitewarden site login {}`", self.site));
        Failure { retry_after: Some(RETRY_INTERVAL), ..failure.diagnosed(Diagnosis::NeedsLogin) }
    }
}
