//! Finding out what a server speaks, and opening and closing sessions with it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;
use tokio::time::{Instant, timeout};

use super::session::{Key, ServerInfo, Session};
use super::{Failure, FailureKind, Peer, Request, Upstream};
use crate::config::{Protocol, Transport};
use crate::json::{self, Json, Rope};
use crate::mcp::{self, IMPLEMENTATION, Method, Revision, header};

/// A server that needs sessions is asked again after this long, in case it has been upgraded.
const RECHECK: Duration = Duration::from_secs(3600);
const COURTESY: Duration = Duration::from_secs(5);

impl Upstream {
    /// What the server says of itself. This is also where an upgrade is noticed while old sessions still work.
    pub async fn hello(self: &Arc<Self>) -> Result<ServerInfo, Failure> {
        if self.config.http_tools.is_some() {
            return Ok(ServerInfo::default());
        }
        if self.sessions.known_old_for().is_some_and(|age| age >= RECHECK) {
            self.sessions.note_old();
            if let Ok(session) = self.discover().await {
                self.sessions.keep(&Arc::new(session));
            }
        }
        Ok(self.session(None).await?.hello.clone())
    }

    pub(super) async fn session(self: &Arc<Self>, peer: Option<&Peer>) -> Result<Arc<Session>, Failure> {
        let arrived = Instant::now();
        let _turn = self.turnstile.lock().await;
        if let Some(known) =
            self.sessions.find(self, peer).map(Ok).or_else(|| self.sessions.failure_since(arrived).map(Err))
        {
            return known;
        }
        let opened = self.open(self.sessions.key(self, peer)).await.map_err(Failure::before_call);
        let session = opened.inspect_err(|failure| self.sessions.note_failure(failure))?;
        if let Some(evicted) = self.sessions.keep(&session) {
            // Still within our turn: WordPress rewrites a user's whole list of sessions each time.
            self.say_goodbye(&evicted).await;
        }
        Ok(session)
    }

    async fn open(self: &Arc<Self>, key: Key) -> Result<Arc<Session>, Failure> {
        match self.config.protocol {
            Protocol::Revision(revision) if revision.is_stateless() => self.discover().await.map(Arc::new),
            Protocol::Transport(Transport::Sse) => self.open_sse(key).await,
            Protocol::Revision(revision) => self.open_old(revision, key).await,
            Protocol::Transport(Transport::Auto) => {
                if self.sessions.known_old_for().is_some() {
                    match self.open_old(Revision::LAST_WITH_SESSIONS, key.clone()).await {
                        Err(failure) if failure.kind == FailureKind::WrongRevision => {}
                        opened => return opened,
                    }
                }
                let started = Instant::now();
                match self.discover().await {
                    Ok(session) => Ok(Arc::new(session)),
                    Err(failure)
                        if failure.kind == FailureKind::Unreachable || started.elapsed() >= self.config.timeout =>
                    {
                        Err(failure)
                    }
                    Err(_) => {
                        self.open_old(Revision::LAST_WITH_SESSIONS, key).await.inspect(|_| self.sessions.note_old())
                    }
                }
            }
        }
    }

    async fn discover(self: &Arc<Self>) -> Result<Session, Failure> {
        let draft = Arc::new(Session::draft(&self.config, Revision::STATELESS, None));
        let answer = self.exchange(&draft, &Request::own(Method::Discover, &[])).await?;
        let result = answer.map_err(|error| refused_handshake(&error))?.value().expand();
        let versions = result.get("supportedVersions").into_iter().flat_map(json::Value::elements);
        if !versions.into_iter().any(|version| version.is(Revision::STATELESS.as_str())) {
            return Err(Failure::new(
                FailureKind::WrongRevision,
                format!("it does not speak MCP {}", Revision::STATELESS),
            ));
        }
        Ok(Session {
            hello: ServerInfo::read(result.value(), Revision::STATELESS),
            ..Session::draft(&self.config, Revision::STATELESS, None)
        })
    }

    /// Streamable HTTP, or else the HTTP+SSE transport where the URL turns out to be one of those.
    async fn open_old(self: &Arc<Self>, wanted: Revision, key: Key) -> Result<Arc<Session>, Failure> {
        match self.initialize(Session::draft(&self.config, wanted, key.clone())).await {
            Err(failure) if failure.kind == FailureKind::NotRun => {
                timeout(COURTESY, self.open_sse(key)).await.ok().and_then(Result::ok).ok_or(failure)
            }
            opened => opened,
        }
    }

    async fn open_sse(self: &Arc<Self>, key: Key) -> Result<Arc<Session>, Failure> {
        let mut draft = Session::draft(&self.config, Revision::LAST_WITH_SESSIONS, key);
        let (inbox, uri) = timeout(self.config.timeout, self.open_sse_inbox(&draft))
            .await
            .map_err(|_| Failure::bad_reply("it named no endpoint for its messages in time"))??;
        (draft.inbox, draft.uri, draft.answers_apart) = (inbox.into(), uri, true);
        self.initialize(draft).await
    }

    async fn initialize(self: &Arc<Self>, draft: Session) -> Result<Arc<Session>, Failure> {
        let mut capabilities = Rope::new();
        draft.key.as_ref().map(|(_, capabilities)| *capabilities).unwrap_or_default().write(&mut capabilities);
        let params = [
            ("protocolVersion", json::to_bytes(&draft.revision)),
            ("capabilities", capabilities.into_bytes()),
            ("clientInfo", Bytes::from_static(IMPLEMENTATION.as_bytes())),
        ];
        let draft = Arc::new(draft);
        let (answer, id) = self.exchange_for_session(&draft, &Request::own(Method::Initialize, &params)).await?;
        let result: Json = answer.map_err(|error| refused_handshake(&error))?.value().expand();
        let version = result.value().str_at("protocolVersion").unwrap_or_default();
        let revision = version.parse().ok().filter(|revision: &Revision| !revision.is_stateless());
        let unknown = || {
            Failure::bad_reply(format!(
                "it answered the handshake with the unknown revision {:?}",
                crate::text::shorten(&version, 20)
            ))
        };
        let revision = revision.ok_or_else(unknown)?;

        let mut session =
            Arc::into_inner(draft).ok_or_else(|| Failure::bad_reply("it asked a question during the handshake"))?;
        (session.revision, session.hello) = (revision, ServerInfo::read(result.value(), revision));
        session.headers.insert(header::PROTOCOL_VERSION, HeaderValue::from_static(revision.as_str()));
        session.headers.extend(id.map(|id| (header::SESSION_ID, id)));
        self.tell(&session, mcp::notification("notifications/initialized", &Bytes::from_static(b"{}"))).await;
        let session = Arc::new(session);
        // Servers often put their questions and notices on the session's own stream, not on the call's.
        let can_be_told =
            |(_, capabilities): &(_, mcp::Capabilities)| !capabilities.is_empty() || session.hello.has_notices;
        if session.has_id() && session.key.as_ref().is_some_and(can_be_told) {
            self.inbox_of(&session).opened().await;
        }
        Ok(session)
    }

    /// Sends a notification or a response. Nothing depends on what the server says to it.
    pub(super) async fn tell(&self, session: &Session, message: Rope) {
        let _ = self.client().fetch(session.post(message), 64 << 10, self.config.timeout).await;
    }

    pub(super) async fn close(&self, session: &Session) {
        let _turn = self.turnstile.lock().await;
        self.say_goodbye(session).await;
    }

    async fn say_goodbye(&self, session: &Session) {
        if session.has_id() {
            let _ = self
                .client()
                .fetch(session.request(http::Method::DELETE, Default::default()), 64 << 10, COURTESY)
                .await;
        }
    }
}

fn refused_handshake(error: &mcp::RpcError) -> Failure {
    Failure::bad_reply(format!("it refused the MCP handshake: {}", crate::text::shorten(&error.to_string(), 200)))
}
