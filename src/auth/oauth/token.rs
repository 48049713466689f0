//! The token and revocation endpoints, and checking the access tokens that they hand out.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    ACCESS_PREFIX, AuthorizationRequest, CODE_PREFIX, FLEET, OAuthError, Params, REFRESH_PREFIX, endpoint_of,
    pkce_challenge,
};
use crate::audit::{Entry, Event};
use crate::auth::{Auth, AuthError, ClientIp};
use crate::gateway::{Credential, Principal, Snapshot};
use crate::store::grants::{ACCESS_LIFETIME, Grant, Refreshed};
use crate::store::{self, Purpose, now_ms};

const MAX_BOUND: usize = 10_000;

#[derive(Serialize, Deserialize)]
pub(super) struct Code {
    /// The grant that it becomes, which ends if the code is used twice.
    pub grant: String,
    pub proof: Credential,
    pub request: AuthorizationRequest,
}

/// The grant, its caller, their proof, its endpoint and the second at which it expires.
#[derive(Serialize, Deserialize)]
struct AccessToken(String, String, Credential, Option<String>, i64);

/// The grant and the token's generation.
#[derive(Serialize, Deserialize)]
struct RefreshToken(String, u64);

fn invalid_grant(description: &str) -> OAuthError {
    OAuthError::new("invalid_grant", description)
}

pub(super) async fn issue(
    State(auth): State<Arc<Auth>>,
    Extension(ClientIp(ip)): Extension<ClientIp>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, OAuthError> {
    let params = Params::read(&body)?;
    let granted = match params.need("grant_type")? {
        "authorization_code" => auth.redeem(&auth.authenticate_client(&headers, &params)?, &params, ip).await,
        "refresh_token" => auth.refresh(&auth.authenticate_client(&headers, &params)?, &params).await,
        _ => Err(OAuthError::new("unsupported_grant_type", "Only authorization_code and refresh_token are supported")),
    };
    let (grant, proof) = granted
        .inspect_err(|error| _ = auth.note_failure(ip, &format!("A token request failed: {}.", error.description)))?;
    let (keys, now) = (&auth.gateway.state.keys, Timestamp::now());
    let expires = grant.ends.into_iter().fold(now + ACCESS_LIFETIME, Ord::min).as_second();
    let access = AccessToken(grant.id.clone(), grant.caller, proof, grant.endpoint, expires);
    let tokens = json!({
        "access_token": format!("{ACCESS_PREFIX}{}", keys.seal(Purpose::AccessToken, &[], &access)),
        "token_type": "Bearer",
        "expires_in": expires - now.as_second(),
        "refresh_token": format!("{REFRESH_PREFIX}{}", keys.seal(Purpose::RefreshToken, &[], &RefreshToken(grant.id, grant.generation))),
    });
    Ok(Json(tokens).into_response())
}

/// Either kind of token ends its whole grant. One that is not known is no error, as RFC 7009 has it.
pub(super) async fn revoke(
    State(auth): State<Arc<Auth>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<StatusCode, OAuthError> {
    let params = Params::read(&body)?;
    let (client, token) = (auth.authenticate_client(&headers, &params)?, params.need("token")?);
    let of_access = auth.open(ACCESS_PREFIX, Purpose::AccessToken, token).map(|AccessToken(grant, ..)| grant);
    if let Some(id) = of_access
        .or_else(|| auth.open(REFRESH_PREFIX, Purpose::RefreshToken, token).map(|RefreshToken(grant, _)| grant))
        && let Some(grant) =
            auth.gateway.state.run(move |state| state.grant(&id)).await?.filter(|grant| grant.client == client)
    {
        auth.end_grant(&grant, "its client revoked it").await?;
    }
    Ok(StatusCode::OK)
}

impl Auth {
    fn open<T: serde::de::DeserializeOwned>(&self, prefix: &str, purpose: Purpose, token: &str) -> Option<T> {
        self.gateway.state.keys.open(purpose, &[], token.strip_prefix(prefix)?)
    }

    /// The endpoint of a grant, given what a token request says in `resource`.
    fn endpoint(&self, granted: Option<String>, params: &Params) -> Result<Option<String>, OAuthError> {
        let asked = params
            .get("resource")
            .map_or(Some(None), |resource| endpoint_of(&self.gateway.snapshot().config, resource));
        let endpoint = asked
            .filter(|asked| asked.is_none() || granted.is_none() || *asked == granted)
            .map(|asked| granted.or(asked));
        endpoint.ok_or_else(|| OAuthError::new("invalid_target", "The resource is not the one that was agreed to"))
    }

    async fn redeem(
        &self,
        client: &str,
        params: &Params,
        ip: std::net::IpAddr,
    ) -> Result<(Grant, Credential), OAuthError> {
        let code = self
            .open::<Code>(CODE_PREFIX, Purpose::Code, params.need("code")?)
            .filter(|code| code.request.client == client && code.request.expires > now_ms());
        let Code { grant: id, proof, request } =
            code.ok_or_else(|| invalid_grant("The code is not valid, or has expired"))?;
        let verifier = params.get("code_verifier").filter(|verifier| (43..=128).contains(&verifier.len()));
        if verifier.is_none_or(|verifier| pkce_challenge(verifier) != request.challenge)
            || params.get("redirect_uri").is_some_and(|uri| uri != request.redirect_uri)
        {
            return Err(invalid_grant("The code_verifier or redirect_uri is not that of the authorization request"));
        }
        let (snapshot, now) = (self.gateway.snapshot(), Timestamp::now());
        let principal = Principal::new(proof, &snapshot, &self.gateway.controls())
            .ok_or_else(|| invalid_grant("Access has been withdrawn"))?;
        let grant = Grant {
            proof: self.gateway.state.keys.seal(Purpose::Grant, &[&id], &principal.proof),
            id,
            caller: principal.name().into(),
            subject: principal.subject().map(Into::into),
            client_name: request.client_name,
            client: request.client,
            endpoint: self.endpoint(request.endpoint, params)?,
            created: now,
            refreshed: now,
            ends: snapshot
                .config
                .login
                .as_ref()
                .filter(|_| principal.subject().is_some())
                .map(|login| now + login.max_age),
            generation: 0,
            rotated: Vec::new(),
        };
        let new = grant.clone();
        let is_first = self.gateway.state.run(move |state| {
            Ok(state.use_once(&new.id, Duration::from_secs(600))? && state.add_grant(&new).map(|()| true)?)
        });
        if !is_first.await? {
            self.end_grant(&grant, "its code was used twice").await?;
            return Err(invalid_grant("The code has been used"));
        }
        self.record(&grant, Some(ip), &format!("{} was connected.", grant.client_name));
        Ok((grant, principal.proof))
    }

    async fn refresh(&self, client: &str, params: &Params) -> Result<(Grant, Credential), OAuthError> {
        let dead = || invalid_grant("The refresh token is no longer valid: sign in again");
        let RefreshToken(id, generation) =
            self.open(REFRESH_PREFIX, Purpose::RefreshToken, params.need("refresh_token")?).ok_or_else(dead)?;
        let grant = self
            .gateway
            .state
            .run(move |state| state.grant(&id))
            .await?
            .filter(|grant| grant.client == client)
            .ok_or_else(dead)?;
        let principal = self
            .holder(&grant, &self.gateway.snapshot())
            .filter(|_| !self.gateway.controls().is_revoked(&grant.id))
            .ok_or_else(dead)?;
        self.endpoint(grant.endpoint.clone(), params)?;
        match self.gateway.state.run(move |state| state.refresh_grant(&grant.id, generation, Timestamp::now())).await? {
            Refreshed::Granted(grant) => Ok((grant, principal.proof)),
            Refreshed::Reused(grant) => {
                self.end_grant(&grant, "an old refresh token was used again").await.map_err(Into::into).and(Err(dead()))
            }
            Refreshed::Gone => Err(dead()),
        }
    }

    /// The caller that a grant was given for, if they are still that caller under this configuration.
    fn holder(&self, grant: &Grant, snapshot: &Snapshot) -> Option<Principal> {
        let proof = self.gateway.state.keys.open(Purpose::Grant, &[&grant.id], &grant.proof)?;
        Principal::new(proof, snapshot, &self.gateway.controls()).filter(|principal| principal.name() == grant.caller)
    }

    async fn end_grant(&self, grant: &Grant, reason: &str) -> store::Result<()> {
        let id = grant.id.clone();
        self.gateway.state.run(move |state| state.end_grant(&id)).await?;
        self.record(grant, None, &format!("The grant of {} ended: {reason}.", grant.client_name));
        self.gateway.poll_controls().await;
        Ok(())
    }

    fn record(&self, grant: &Grant, ip: Option<std::net::IpAddr>, detail: &str) {
        let mut entry = Entry::new(Event::SignIn);
        entry
            .text("caller", &*grant.caller)
            .text("subject", grant.subject.as_deref())
            .text("client", &*grant.client_name)
            .value("ip", ip);
        entry
            .text("site", grant.endpoint.as_deref().filter(|endpoint| *endpoint != FLEET))
            .text("grant", &*grant.id)
            .text("detail", detail);
        self.gateway.audit.record(entry);
    }

    /// Ends the grants of those whom a reload has removed, so that adding them back does not revive the grants.
    pub async fn end_orphaned_grants(self: Arc<Self>) {
        let (mut changes, mut before) = (self.gateway.access_changed.subscribe(), self.gateway.snapshot());
        while changes.changed().await.is_ok() {
            let now = self.gateway.snapshot();
            if Arc::ptr_eq(&before, &now) {
                continue;
            }
            // Only those who were callers here before: another node may know callers that this one does not yet.
            let grants = self.gateway.state.run(store::Store::grants).await.unwrap_or_default();
            for grant in grants
                .iter()
                .filter(|grant| self.holder(grant, &now).is_none() && self.holder(grant, &before).is_some())
            {
                let _ = self.end_grant(grant, "its caller or person was removed").await;
            }
            before = now;
        }
    }

    pub(in crate::auth) async fn access_token(
        &self,
        snapshot: &Snapshot,
        token: &str,
        site: Option<&str>,
    ) -> Result<Principal, AuthError> {
        let AccessToken(grant, caller, proof, endpoint, expires) =
            self.open(ACCESS_PREFIX, Purpose::AccessToken, token).ok_or(AuthError::Invalid)?;
        let expires = Timestamp::from_second(expires)
            .ok()
            .filter(|expires| Timestamp::now() < *expires)
            .ok_or(AuthError::Invalid)?;
        let principal = Principal::new(proof, snapshot, &self.gateway.controls())
            .filter(|principal| principal.name() == caller && !self.gateway.controls().is_revoked(&grant));
        let (principal, called) = (principal.ok_or(AuthError::Invalid)?, site.unwrap_or(FLEET));
        let endpoint = match endpoint {
            None if site.is_none_or(|site| snapshot.site_for(&principal.caller, site).is_some()) => {
                self.bind(&grant, called).await?
            }
            endpoint => endpoint,
        };
        let is_its_endpoint = endpoint.is_some_and(|endpoint| endpoint == called) && site != Some(FLEET);
        is_its_endpoint
            .then_some(Principal { grant: Some(grant), expires: Some(expires), ..principal })
            .ok_or(AuthError::Invalid)
    }

    /// Some clients name no `resource`. Their grant is for the first endpoint that they call.
    async fn bind(&self, grant: &str, called: &str) -> Result<Option<String>, AuthError> {
        if let Some(known) = self.oauth.bound.get(grant) {
            return Ok(Some(known.clone()));
        }
        let (id, called) = (grant.to_owned(), called.to_owned());
        let endpoint = self
            .gateway
            .state
            .run(move |state| state.bind_grant(&id, &called))
            .await
            .map_err(|_| AuthError::Unavailable)?;
        if self.oauth.bound.len() >= MAX_BOUND {
            self.oauth.bound.clear();
        }
        endpoint.clone().map(|endpoint| self.oauth.bound.insert(grant.into(), endpoint));
        Ok(endpoint)
    }
}
