//! Who is calling: tokens, our own OAuth server, sign-in through OpenID Connect, and outside JWTs.

mod jwt;
pub mod login;
pub mod oauth;
pub mod operator;
mod provider;
mod throttle;

use std::net::IpAddr;
use std::sync::Arc;

use http::header::{AUTHORIZATION, HOST, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

use crate::audit::{Entry, Event};
use crate::config::{Config, is_loopback, token_digest};
use crate::edge::Rejection;
use crate::gateway::{Credential, Gateway, Principal, Snapshot};
use crate::mcp::{RpcError, header};
use crate::net::Body;

const TOKEN_HEADERS: [HeaderName; 3] = [
    HeaderName::from_static("x-sitewarden-token"),
    HeaderName::from_static("x-api-key"),
    HeaderName::from_static("x-flowmattic-mcp-token"),
];

/// Where a request for a page came from.
#[derive(Clone, Copy)]
pub struct ClientIp(pub IpAddr);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuthError {
    NoToken,
    Invalid,
    /// The token may be good, but what would say so cannot be reached.
    Unavailable,
}

pub struct Auth {
    pub gateway: Arc<Gateway>,
    providers: provider::Providers,
    verified: jwt::Verified,
    oauth: oauth::Memory,
    throttle: throttle::Throttle,
}

impl Auth {
    pub fn new(gateway: Arc<Gateway>) -> Arc<Self> {
        let (providers, verified) = (Default::default(), Default::default());
        Arc::new(Self {
            gateway,
            providers,
            verified,
            oauth: oauth::Memory::default(),
            throttle: throttle::Throttle::default(),
        })
    }

    /// `site` is the endpoint that is called, or `None` for the fleet's.
    pub async fn authenticate(
        &self,
        snapshot: &Snapshot,
        headers: &HeaderMap,
        site: Option<&str>,
    ) -> Result<Principal, AuthError> {
        let bearer = header::text(headers, AUTHORIZATION).and_then(without_scheme);
        let others = TOKEN_HEADERS
            .into_iter()
            .filter_map(|name| header::text(headers, name))
            .map(|token| without_scheme(token).unwrap_or(token));
        let mut error_kind = AuthError::NoToken;
        for token in bearer.into_iter().chain(others).map(str::trim) {
            let digest = token_digest(token);
            let outcome = match Principal::new(Credential::Token(digest), snapshot, &self.gateway.controls()) {
                Some(principal) => return Ok(principal),
                None if token.starts_with(oauth::ACCESS_PREFIX) => {
                    Box::pin(self.access_token(snapshot, token, site)).await
                }
                None => Box::pin(self.outside_token(snapshot, token, digest, site)).await,
            };
            match outcome {
                Ok(principal) => return Ok(principal),
                Err(reason) => error_kind = reason,
            }
        }
        Err(error_kind)
    }

    /// The 401 that tells a client where to sign in. It is the same whether or not the site exists.
    pub fn challenge<B>(
        &self,
        snapshot: &Snapshot,
        error_kind: AuthError,
        request: &http::Request<B>,
        ip: IpAddr,
    ) -> Response<Body> {
        let (message, error) = match error_kind {
            AuthError::NoToken => ("Sign in, or send a token as `Authorization: Bearer`", ""),
            AuthError::Invalid => (
                "The token is not valid for this endpoint, or has expired or been revoked",
                "error=\"invalid_token\", ",
            ),
            AuthError::Unavailable => {
                return Rejection::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    RpcError::REFUSED,
                    "The token cannot be checked right now: try again",
                )
                .response();
            }
        };
        self.note_failure(
            ip,
            if error_kind == AuthError::NoToken {
                "A request came without a token."
            } else {
                "A request came with a token that is not valid."
            },
        );
        let mut response = Rejection::new(StatusCode::UNAUTHORIZED, RpcError::UNAUTHORIZED, message).response();
        let path = request.uri().path().trim_end_matches('/').replace(['"', '\\'], "");
        let metadata = format!("{}{}{path}", base_url(&snapshot.config, request.headers()), oauth::RESOURCE_METADATA);
        response.headers_mut().extend(
            HeaderValue::try_from(format!("Bearer {error}resource_metadata=\"{metadata}\""))
                .ok()
                .map(|value| (WWW_AUTHENTICATE, value)),
        );
        response
    }

    /// Counts a failed sign-in, and records it unless strangers are flooding the log. Returns false
    /// if this address has failed too often.
    pub fn note_failure(&self, ip: IpAddr, detail: &str) -> bool {
        self.gateway.metrics.auth_failures.inc();
        let is_within_rate = self.throttle.may_fail(ip);
        if let Some(unrecorded) = self.throttle.may_record(is_within_rate) {
            let mut entry = Entry::new(Event::AuthFailure);
            entry
                .value("ip", ip)
                .text("detail", &*self.gateway.snapshot().config.masker.text(detail))
                .value("unrecorded_before", unrecorded);
            self.gateway.audit.record_if_room(entry);
        }
        is_within_rate
    }
}

fn without_scheme(value: &str) -> Option<&str> {
    value.split_at_checked(7).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer ")).map(|(_, token)| token)
}

/// The origin that a client knows us by. On a laptop that may be `localhost` as well as `127.0.0.1`, and
/// OAuth clients insist on the one that they used. The Host has been checked by then.
pub fn base_url(config: &Config, headers: &HeaderMap) -> String {
    match header::text(headers, HOST).filter(|_| is_loopback(&config.public_url)) {
        Some(host) => format!("{}://{host}", config.public_url.scheme()),
        None => config.base_url().into(),
    }
}
