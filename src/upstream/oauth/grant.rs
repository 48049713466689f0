//! The tokens for one upstream, and their sealed place in the store.

use std::time::Duration;

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};

use crate::clock::{millis, now_ms};
use crate::config::{OAuthConfig, OAuthGrant, UpstreamConfig};
use crate::oauth::{Endpoints, OAuthClient, TokenError};
use crate::store::{self, Purpose, Store, StoreError, Table};

/// A token is renewed this long before it expires, or after four fifths of a short life.
const RENEW_AHEAD: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
pub struct SiteGrant {
    /// Kept from the first discovery, so that a site cannot later send our secrets to another server.
    token_endpoint: String,
    client: OAuthClient,
    resource: String,
    scope: Option<String>,
    pub(super) access_token: String,
    refresh_token: Option<String>,
    /// In milliseconds since 1970.
    renew_at: Option<u64>,
    expires_at: Option<u64>,
}

impl SiteGrant {
    pub(super) fn new(token_endpoint: String, client: OAuthClient, resource: String, scope: Option<String>) -> Self {
        Self {
            token_endpoint,
            client,
            resource,
            scope,
            access_token: String::new(),
            refresh_token: None,
            renew_at: None,
            expires_at: None,
        }
    }

    pub(super) fn is_due(&self) -> bool {
        self.renew_at.is_some_and(|at| at <= now_ms())
    }

    pub(super) fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|at| at <= now_ms())
    }

    /// Whether it will end with its access token.
    pub fn is_final(&self, config: &OAuthConfig) -> bool {
        config.grant == OAuthGrant::AuthorizationCode && self.refresh_token.is_none()
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &String> {
        [&self.access_token].into_iter().chain(&self.refresh_token).chain(&self.client.secret)
    }

    pub(super) async fn renewed(&self, endpoints: &Endpoints, config: &OAuthConfig) -> Result<Self, TokenError> {
        let fields = match (config.grant, &self.refresh_token) {
            (OAuthGrant::ClientCredentials, _) => Vec::from_iter(
                [("grant_type", "client_credentials")]
                    .into_iter()
                    .chain(self.scope.as_deref().map(|scope| ("scope", scope))),
            ),
            (OAuthGrant::AuthorizationCode, Some(token)) => {
                vec![("grant_type", "refresh_token"), ("refresh_token", token)]
            }
            (OAuthGrant::AuthorizationCode, None) => return Err(anyhow!("it gave no refresh token").into()),
        };
        self.with_tokens(endpoints, config, &fields).await
    }

    pub(super) async fn with_tokens(
        &self,
        endpoints: &Endpoints,
        config: &OAuthConfig,
        fields: &[(&str, &str)],
    ) -> Result<Self, TokenError> {
        let client =
            OAuthClient { secret: config.client_secret.clone().or(self.client.secret.clone()), ..self.client.clone() };
        let (fields, asked_at) = ([fields, &[("resource", &self.resource)]].concat(), now_ms());
        let tokens = endpoints.request_tokens(&self.token_endpoint, &client, &fields).await?;
        let (lifetime, is_bearer) =
            (tokens.lifetime(), tokens.token_type.as_ref().is_none_or(|kind| kind.eq_ignore_ascii_case("bearer")));
        let is_sendable =
            |token: &String| is_bearer && !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        let after = |period| asked_at.saturating_add(millis(period));
        Ok(Self {
            access_token: tokens.access_token.filter(is_sendable).context("it sent no bearer token")?,
            refresh_token: tokens.refresh_token.or(self.refresh_token.clone()),
            renew_at: lifetime.map(|lifetime| after(lifetime - RENEW_AHEAD.min(lifetime / 5))),
            expires_at: lifetime.map(after),
            ..self.clone()
        })
    }
}

/// Where all nodes and commands find one upstream's grant.
pub struct GrantSlot {
    store: Store,
    pub(super) key: String,
}

impl GrantSlot {
    /// A grant is good only for the URL, the client and the scopes that it was made for.
    pub fn new(store: &Store, site: &str, upstream: &UpstreamConfig, config: &OAuthConfig) -> Self {
        let (client, scopes) =
            (config.client_id.as_deref().unwrap_or_default(), config.scopes.as_deref().unwrap_or_default().join(" "));
        let name = store.keys.name(&[upstream.url.as_str(), config.grant.as_str(), client, &scopes]);
        Self { store: store.clone(), key: format!("{site}/{name}") }
    }

    pub(super) async fn load(&self) -> store::Result<Option<SiteGrant>> {
        let open = |sealed: String| {
            let grant = self.store.keys.open(Purpose::SiteGrant, &[&self.key], &sealed);
            grant.ok_or_else(|| StoreError::new("a site's OAuth tokens are damaged: run `sitewarden site login`"))
        };
        self.store.read(Table::SiteGrants, &self.key).await?.map(open).transpose()
    }

    pub async fn save(&self, grant: &SiteGrant) -> store::Result<()> {
        let sealed = self.store.keys.seal(Purpose::SiteGrant, &[&self.key], grant);
        self.store.write(Table::SiteGrants, &self.key, &sealed, None).await
    }

    /// Removes a grant that has ended, but not one that a new login has put in its place.
    pub(super) async fn remove(&self, ended: &SiteGrant) -> store::Result<()> {
        match self.load().await? {
            Some(stored) if stored.access_token == ended.access_token => {
                self.store.remove(Table::SiteGrants, &self.key).await
            }
            _ => Ok(()),
        }
    }
}

pub async fn forget_site(store: &Store, site: &str) -> store::Result<()> {
    for (key, _) in store.read_all::<String>(Table::SiteGrants, &format!("{site}/")).await? {
        store.remove(Table::SiteGrants, &key).await?;
    }
    Ok(())
}
