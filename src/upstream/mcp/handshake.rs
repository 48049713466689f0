//! Finding out what a server speaks, and opening a session with it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::channel::Channel;
use super::exchange::Exchange;
use super::inbox::Inbox;
use super::session::{Session, SessionKey};
use crate::config::{Negotiation, Protocol};
use crate::json::{self, Json, Rope};
use crate::mcp::{Capabilities, IMPLEMENTATION, Method, Revision};
use crate::text::shorten;
use crate::upstream::changes::Notifier;
use crate::upstream::failure::{Diagnosis, Failure, FailureKind};
use crate::upstream::http::SiteClient;
use crate::upstream::request::Request;
use crate::upstream::server_info::ServerInfo;

/// A server that needs sessions is asked again after this long, in case it has been upgraded.
const RECHECK_INTERVAL: Duration = Duration::from_secs(3600);
const SSE_FALLBACK_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Handshaker {
    protocol: Protocol,
    pub client: Arc<SiteClient>,
    notifier: Arc<Notifier>,
    /// Set while the server is known to need sessions: when to ask again.
    recheck_at: Mutex<Option<Instant>>,
}

impl Handshaker {
    pub fn new(protocol: Protocol, client: Arc<SiteClient>, notifier: Arc<Notifier>) -> Self {
        Self { protocol, client, notifier, recheck_at: Mutex::default() }
    }

    pub async fn open(&self, key: SessionKey) -> Result<Session, Failure> {
        match self.protocol {
            Protocol::Revision(revision) if revision.is_stateless() => self.discover().await,
            Protocol::Revision(revision) => self.open_with_session(revision, key).await,
            Protocol::Named(Negotiation::Sse) => self.open_legacy_sse(key).await,
            Protocol::Named(Negotiation::Auto) => self.negotiate(key).await,
        }
    }

    /// A stateless session, if it is time to ask again and the server has learnt to do without sessions.
    pub async fn try_upgrade(&self) -> Option<Session> {
        *self.recheck_at.lock().as_mut().filter(|due| **due <= Instant::now())? = Instant::now() + RECHECK_INTERVAL;
        self.discover().await.ok()
    }

    pub fn forget_revision(&self) {
        *self.recheck_at.lock() = None;
    }

    /// Takes an earlier handshake's word. With a stateless server, that is a whole session.
    pub fn assume(&self, server: &ServerInfo) -> Option<Session> {
        let revision = server.revision?;
        match self.protocol {
            Protocol::Named(Negotiation::Auto) if !revision.is_stateless() => {
                self.recheck_at.lock().get_or_insert_with(Instant::now);
                None
            }
            Protocol::Named(Negotiation::Auto) | Protocol::Revision(Revision::STATELESS) if revision.is_stateless() => {
                Some(Session::inherited(self.channel(revision).ok()?, None, server.clone()))
            }
            _ => None,
        }
    }

    async fn negotiate(&self, key: SessionKey) -> Result<Session, Failure> {
        if self.recheck_at.lock().is_some() {
            let failure = match self.open_with_session(Revision::LAST_WITH_SESSIONS, key).await {
                Err(failure)
                    if !failure.is_beyond_protocol()
                        && !matches!(failure.kind, FailureKind::SignIn | FailureKind::Blocked) =>
                {
                    failure
                }
                opened => return opened,
            };
            return self.discover().await.inspect(|_| self.forget_revision()).map_err(|_| failure);
        }
        match self.discover().await {
            Err(failure) if !failure.is_beyond_protocol() => {
                let session = self.open_with_session(Revision::LAST_WITH_SESSIONS, key).await?;
                *self.recheck_at.lock() = Some(Instant::now() + RECHECK_INTERVAL);
                Ok(session)
            }
            discovered => discovered,
        }
    }

    pub fn channel(&self, revision: Revision) -> Result<Channel, Failure> {
        Channel::new(self.client.clone(), self.notifier.clone(), revision)
    }

    async fn discover(&self) -> Result<Session, Failure> {
        let mut session = Session::new(self.channel(Revision::STATELESS)?, None);
        let (result, _) = greet(&session, Method::Discover, &[]).await?;
        let mut versions = result.get("supportedVersions").into_iter().flat_map(json::Value::elements);
        if !versions.any(|version| version.is(Revision::STATELESS.as_str())) {
            return Err(Failure::new(
                FailureKind::WrongRevision,
                format!("it does not speak MCP {}", Revision::STATELESS),
            ));
        }
        session.info = ServerInfo::read(result.value(), Revision::STATELESS);
        Ok(session)
    }

    /// Streamable HTTP, or else the HTTP+SSE transport where the URL turns out to be one of those.
    async fn open_with_session(&self, revision: Revision, key: SessionKey) -> Result<Session, Failure> {
        match initialize(Session::new(self.channel(revision)?, key.clone())).await {
            Err(failure) if failure.kind == FailureKind::NotRun && !failure.is_beyond_protocol() => {
                match timeout(SSE_FALLBACK_TIMEOUT, self.open_legacy_sse(key)).await {
                    Ok(Ok(session)) => Ok(session),
                    Ok(Err(_)) | Err(_) => Err(failure),
                }
            }
            opened => opened,
        }
    }

    async fn open_legacy_sse(&self, key: SessionKey) -> Result<Session, Failure> {
        let mut channel = self.channel(Revision::LAST_WITH_SESSIONS)?;
        let late = |_| Failure::bad_reply("it named no endpoint for its messages in time").diagnosed(Diagnosis::Slow);
        let inbox = timeout(self.client.config.timeout, Inbox::open_legacy_sse(&mut channel, key.is_some()))
            .await
            .map_err(late)??;
        let mut session = Session::new(channel, key);
        (session.inbox, session.is_legacy_sse) = (inbox.into(), true);
        initialize(session).await
    }
}

/// The result of a handshake's request, and the session id that came with it.
async fn greet(
    session: &Session,
    method: Method,
    params: &[(&'static str, Bytes)],
) -> Result<(Json, Option<HeaderValue>), Failure> {
    let request = Request::protocol(method, None, params);
    let exchange = Exchange::new(session, &request);
    match exchange.run().await? {
        Ok(result) => Ok((result.value().expand(), exchange.new_session_id.into_inner())),
        Err(error) => {
            Err(Failure::bad_reply(format!("it refused the MCP handshake: {}", shorten(&error.to_string(), 200))))
        }
    }
}

async fn initialize(mut session: Session) -> Result<Session, Failure> {
    let capabilities = session.key.as_ref().map_or(Capabilities::NONE, |(_, capabilities)| *capabilities);
    let mut declared = Rope::new();
    capabilities.write(&mut declared);
    let params = [
        ("protocolVersion", json::to_bytes(&session.channel.revision)),
        ("capabilities", declared.into_bytes()),
        ("clientInfo", Bytes::from_static(IMPLEMENTATION.as_bytes())),
    ];
    let (result, id) = greet(&session, Method::Initialize, &params).await?;
    let version = result.value().str_at("protocolVersion").unwrap_or("".into());
    let Some(revision) = version.parse().ok().filter(|revision: &Revision| !revision.is_stateless()) else {
        return Err(Failure::bad_reply(format!(
            "it answered the handshake with the unknown revision {:?}",
            shorten(&version, 20)
        )));
    };
    (session.channel.revision, session.info) = (revision, ServerInfo::read(result.value(), revision));
    session.channel.enter_session(id);
    session.channel.notify_initialized().await;
    // Servers often put their questions and notifications on the session's own stream, not on the call's.
    let may_hear_more = session.key.is_some() && (!capabilities.is_empty() || session.info.announces_changes);
    if session.channel.has_session_id() && may_hear_more {
        session.open_inbox().opened().await;
    }
    Ok(session)
}
