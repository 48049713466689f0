//! Sending each request in the right session, and opening a new one when the site has lost it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::channel::next_id;
use super::exchange::Exchange;
use super::handshake::Handshaker;
use super::session::Session;
use super::session_pool::{HandshakeLock, SessionPool};
use crate::config::{McpConfig, SessionMode};
use crate::json;
use crate::mcp::{List, LogLevel, Message, Method};
use crate::net::Resend;
use crate::upstream::body::is_event_stream;
use crate::upstream::changes::Notifier;
use crate::upstream::failure::{Diagnosis, Failure, FailureKind};
use crate::upstream::http::SiteClient;
use crate::upstream::peer::{Answer, Peer};
use crate::upstream::request::Request;
use crate::upstream::saved_session::SavedSession;
use crate::upstream::server_info::ServerInfo;
use crate::upstream::transport::{Listened, Transport};

/// A site that reads sessions from a replica or a cache may not know a new one for a moment.
const SETTLING_DELAYS_MS: [u64; 4] = [100, 250, 400, 750];

pub(in crate::upstream) struct McpTransport {
    handshaker: Handshaker,
    handshake_lock: HandshakeLock,
    /// The last handshake, if it failed. Those who waited behind it share its fate.
    failed_handshake: Mutex<Option<(Failure, Instant)>>,
    sessions: Mutex<SessionPool>,
}

impl McpTransport {
    pub fn new(
        config: McpConfig,
        client: Arc<SiteClient>,
        notifier: Arc<Notifier>,
        handshake_lock: HandshakeLock,
    ) -> Self {
        let url = &client.config.url;
        let is_wordpress = url.path().contains("/wp-json/") || url.query_pairs().any(|(key, _)| key == "rest_route");
        Self {
            sessions: SessionPool::new(config.sessions == SessionMode::Shared, is_wordpress).into(),
            handshaker: Handshaker::new(config.protocol, client, notifier),
            handshake_lock,
            failed_handshake: Mutex::default(),
        }
    }

    fn open_session(&self, peer: Option<&Peer>) -> Option<Arc<Session>> {
        self.sessions.lock().find(peer)
    }

    async fn find_or_open(&self, peer: Option<&Peer>) -> Result<Arc<Session>, Failure> {
        let arrived = Instant::now();
        let _lock = self.handshake_lock.lock().await;
        if let Some(session) = self.open_session(peer) {
            return Ok(session);
        }
        if let Some((failure, _)) = self.failed_handshake.lock().as_ref().filter(|(_, when)| *when > arrived) {
            return Err(failure.clone());
        }
        let key = self.sessions.lock().key_for(peer);
        let opened = self.handshaker.open(key).await.map(Arc::new).map_err(Failure::before_call);
        *self.failed_handshake.lock() = opened.as_ref().err().map(|failure| (failure.clone(), Instant::now()));
        let session = opened?;
        let evicted = self.sessions.lock().insert(&session);
        if let Some(evicted) = evicted {
            evicted.channel.delete_session().await;
        }
        Ok(session)
    }

    async fn session_for(&self, request: &Request<'_>) -> Result<Arc<Session>, Failure> {
        if let Some(session) = self.open_session(request.peer()) {
            return Ok(session);
        }
        let (start, timeout) = (Instant::now(), self.handshaker.client.config.timeout);
        let opened = timeout_at(request.deadline(start, timeout), Box::pin(self.find_or_open(request.peer()))).await;
        opened.map_err(|_| Failure {
            cause: "it did not finish the MCP handshake in time".into(),
            ..request.timed_out(start, timeout)
        })?
    }

    fn discard(&self, session: &Arc<Session>, failure: &Failure) {
        if let Some(inbox) = session.inbox.get() {
            inbox.end();
        }
        let mut sessions = self.sessions.lock();
        sessions.is_wordpress |= failure.diagnosis == Some(Diagnosis::LostWordPressSession);
        if sessions.remove(session) && failure.kind == FailureKind::WrongRevision {
            self.handshaker.forget_revision();
        }
    }
}

async fn send_in(
    session: &Session,
    method: Method,
    name: Option<&str>,
    params: &[(&'static str, bytes::Bytes)],
) -> Result<Answer, Failure> {
    Exchange::new(session, &Request::protocol(method, name, params)).run().await
}

async fn settle(session: &Session, delay: Duration) {
    sleep(delay).await;
    // The first was probably turned away too.
    session.channel.notify_initialized().await;
}

async fn is_lost(session: &Session) -> bool {
    send_in(session, Method::Ping, None, &[]).await.is_err_and(|failure| failure.kind.voids_session())
}

async fn listen_statelessly(
    session: &Session,
    uri: Option<&str>,
    established: &CancellationToken,
) -> Result<Listened, Failure> {
    let filter = match uri {
        Some(uri) => json!({"resourceSubscriptions": [uri]}),
        None => List::ALL.into_iter().map(|list| (list.filter_key(), true)).collect(),
    };
    let (channel, params) = (&session.channel, [("notifications", json::to_bytes(&filter))]);
    let request = Request::protocol(Method::Listen, None, &params);
    let reply = channel.send(|| channel.post(next_id(), &request), Resend::Safe, None).await?;
    if !is_event_stream(&reply) {
        return Ok(if reply.status().is_server_error() { Listened::Ended } else { Listened::Unsupported });
    }
    let buffers = channel.client.buffers(None);
    let mut events = channel.client.events(reply, &buffers);
    while let Some(event) = events.next().await? {
        established.cancel();
        if let Some(Message::Notification { method, params }) = channel.message_in(&event.data, &buffers)? {
            channel.notifier.on_notification(&method, &params);
        }
    }
    Ok(Listened::Ended)
}

#[async_trait]
impl Transport for McpTransport {
    async fn send(&self, request: &Request<'_>) -> Result<Answer, Failure> {
        let (mut is_retry, mut delays) = (false, SETTLING_DELAYS_MS.into_iter());
        loop {
            let session = self.session_for(request).await?;
            if session.must_ask_for_logs(request.peer()) {
                // Each client's own level is applied as messages pass. A server that refuses just logs less.
                let _ =
                    Box::pin(send_in(&session, Method::SetLevel, None, &[("level", json::to_bytes(&LogLevel::Debug))]))
                        .await;
            }
            let failure = match Exchange::new(&session, request).run().await {
                Err(failure) if failure.kind.voids_session() => failure,
                outcome => {
                    if outcome.is_ok() && !session.is_confirmed.load(Ordering::Relaxed) {
                        session.is_confirmed.store(true, Ordering::Relaxed);
                    }
                    return outcome;
                }
            };
            // If the session still works, that 404 may have come from the write itself.
            if failure.kind == FailureKind::SessionInDoubt && request.is_write() && !Box::pin(is_lost(&session)).await {
                return Err(Failure::bad_reply("it answered HTTP 404"));
            }
            request.mark_unsent();
            let may_be_early = failure.kind != FailureKind::WrongRevision
                && !session.is_legacy_sse
                && !session.is_confirmed.load(Ordering::Relaxed);
            if may_be_early && let Some(delay) = delays.next() {
                Box::pin(settle(&session, Duration::from_millis(delay))).await;
                continue;
            }
            self.discard(&session, &failure);
            if is_retry {
                return Err(failure);
            }
            is_retry = true;
        }
    }

    /// This is also where an upgrade is noticed while old sessions still work.
    async fn server_info(&self) -> Result<ServerInfo, Failure> {
        if let Some(inherited) = self.open_session(None).filter(|session| session.is_inherited) {
            self.sessions.lock().remove(&inherited);
            // One that a call is using is left to expire.
            if let Some(idle) = Arc::into_inner(inherited) {
                let _lock = self.handshake_lock.lock().await;
                idle.channel.delete_session().await;
            }
        }
        if let Some(session) = self.handshaker.try_upgrade().await {
            self.sessions.lock().insert(&Arc::new(session));
        }
        Ok(self.find_or_open(None).await?.info.clone())
    }

    async fn listen(&self, uri: Option<&str>, established: &CancellationToken) -> Result<Listened, Failure> {
        let session = self.find_or_open(None).await?;
        if uri.is_none() && !session.info.announces_changes {
            return Ok(Listened::Unsupported);
        }
        if session.is_stateless() {
            return listen_statelessly(&session, uri, established).await;
        }
        let inbox = session.open_inbox();
        inbox.opened().await;
        if uri.is_some() && self.send(&Request::protocol(Method::Subscribe, uri, &[])).await?.is_err() {
            return Ok(Listened::Unsupported);
        }
        established.cancel();
        inbox.ended().await;
        Ok(Listened::Ended)
    }

    async fn unsubscribe(&self, uri: &str) {
        if let Some(session) = self.open_session(None).filter(|session| !session.is_stateless()) {
            // At worst the site goes on announcing changes that nobody hears.
            let _ = send_in(&session, Method::Unsubscribe, Some(uri), &[]).await;
        }
    }

    fn assume(&self, server: &ServerInfo) {
        let mut sessions = self.sessions.lock();
        if let Some(session) = self.handshaker.assume(server).filter(|_| sessions.is_empty()) {
            sessions.insert(&Arc::new(session));
        }
    }

    fn suspend_sessions(&self) -> Vec<SavedSession> {
        self.sessions.lock().take_saveable()
    }

    fn resume_sessions(&self, saved: Vec<SavedSession>) {
        let resume = |saved: SavedSession| {
            let channel = self.handshaker.channel(saved.revision).ok()?;
            Session::resumed(saved, channel)
        };
        for session in saved.into_iter().filter_map(resume) {
            self.sessions.lock().insert(&Arc::new(session));
        }
    }

    async fn close_idle_sessions(&self, idle: Duration) {
        let sessions = self.sessions.lock().take_idle(idle);
        for session in sessions {
            let _lock = self.handshake_lock.lock().await;
            session.channel.delete_session().await;
        }
    }
}
