//! Sessions with an upstream, and the bounded cache of them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderValue, Uri};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::inbox::Inbox;
use super::{Failure, Peer, Upstream};
use crate::config::{self, UpstreamConfig};
use crate::json::{Rope, Value};
use crate::mcp::{Capabilities, Revision, header};
use crate::net::Body;

/// WordPress keeps 32 sessions for a user across all of a site's servers, and evicts even busy ones.
const MAX_SESSIONS: usize = 16;

/// What a server says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerInfo {
    pub revision: Option<Revision>,
    pub has_prompts: bool,
    pub has_resources: bool,
    pub has_subscriptions: bool,
    pub has_completions: bool,
    pub has_logging: bool,
    /// Whether it announces changes to any list.
    pub has_notices: bool,
    pub instructions: Option<String>,
}

impl ServerInfo {
    pub(super) fn read(result: Value<'_>, revision: Revision) -> Self {
        let capability = |name| result.get("capabilities")?.get(name);
        let offers = |name, part| capability(name).and_then(|all| all.get(part)?.as_bool()) == Some(true);
        Self {
            revision: Some(revision),
            has_prompts: capability("prompts").is_some(),
            has_resources: capability("resources").is_some(),
            has_subscriptions: offers("resources", "subscribe"),
            has_completions: capability("completions").is_some(),
            has_logging: capability("logging").is_some(),
            has_notices: ["tools", "prompts", "resources"].into_iter().any(|list| offers(list, "listChanged")),
            instructions: result.str_at("instructions").map(Into::into),
        }
    }
}

/// How to reach a server. With a stateless server it is no more than that, and all callers share it.
pub(super) struct Session {
    pub revision: Revision,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub hello: ServerInfo,
    /// Whose it is. `None` for the one that is shared.
    pub key: Key,
    /// What the server sends outside any reply.
    pub inbox: OnceLock<Inbox>,
    /// On the HTTP+SSE transport, answers come to the inbox.
    pub answers_apart: bool,
    pub has_asked_for_logs: AtomicBool,
}

pub(super) type Key = Option<(Arc<str>, Capabilities)>;

impl Session {
    /// What is needed to make the first request.
    pub fn draft(config: &UpstreamConfig, revision: Revision, key: Key) -> Self {
        let uri: Uri = config.url.as_str().parse().unwrap_or_default();
        let mut headers = config.headers.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(header::JSON));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        // Set once here, these spare the HTTP client from working them out for every call.
        headers.entry(http::header::USER_AGENT).or_insert(crate::net::USER_AGENT);
        if let Some(host) = uri.authority().and_then(|authority| HeaderValue::from_str(authority.as_str()).ok()) {
            headers.entry(HOST).or_insert(host);
        }
        if revision.is_stateless() {
            headers.insert(header::PROTOCOL_VERSION, HeaderValue::from_static(revision.as_str()));
        }
        let (hello, inbox) = (ServerInfo::default(), OnceLock::new());
        Self {
            revision,
            uri,
            headers,
            hello,
            key,
            inbox,
            answers_apart: false,
            has_asked_for_logs: AtomicBool::new(false),
        }
    }

    pub fn has_id(&self) -> bool {
        self.headers.contains_key(header::SESSION_ID)
    }

    pub fn request(&self, method: http::Method, body: Body) -> http::Request<Body> {
        let mut request = http::Request::new(body);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (method, self.uri.clone(), self.headers.clone());
        request
    }

    pub fn post(&self, message: Rope) -> http::Request<Body> {
        self.request(http::Method::POST, message.into())
    }

    /// A request for the server's own stream of events.
    pub fn get(&self) -> http::Request<Body> {
        let mut request = self.request(http::Method::GET, Body::default());
        request.headers_mut().remove(CONTENT_TYPE);
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static(header::EVENT_STREAM));
        request
    }

    /// True the first time that a client wants logs from a server that must be told so.
    pub fn must_ask_for_logs(&self, peer: Option<&Peer>) -> bool {
        peer.is_some_and(|peer| peer.log_level.is_some())
            && self.hello.has_logging
            && !self.revision.is_stateless()
            && !self.has_asked_for_logs.swap(true, Ordering::Relaxed)
    }
}

#[derive(Default)]
pub(super) struct Sessions(Mutex<Cache>);

#[derive(Default)]
struct Cache {
    open: HashMap<Key, (Arc<Session>, Instant), foldhash::fast::RandomState>,
    is_stateless: bool,
    /// When the server last turned out to need sessions.
    found_old: Option<Instant>,
    /// The last handshake, if it failed. Those who waited behind it share its fate.
    failure: Option<(Failure, Instant)>,
}

impl Cache {
    fn key(&self, upstream: &Upstream, peer: Option<&Peer>) -> Key {
        let is_shared = self.is_stateless || upstream.config.sessions == config::Sessions::Shared;
        peer.filter(|_| !is_shared).map(|peer| (peer.owner.clone(), peer.capabilities))
    }
}

fn is_idle((session, used): &(Arc<Session>, Instant), idle: Duration) -> bool {
    Arc::strong_count(session) == 1 && used.elapsed() >= idle
}

impl Sessions {
    pub fn key(&self, upstream: &Upstream, peer: Option<&Peer>) -> Key {
        self.0.lock().key(upstream, peer)
    }

    pub fn find(&self, upstream: &Upstream, peer: Option<&Peer>) -> Option<Arc<Session>> {
        let mut cache = self.0.lock();
        let key = cache.key(upstream, peer);
        let (session, used) =
            cache.open.get_mut(&key).filter(|(session, _)| session.inbox.get().is_none_or(Inbox::is_alive))?;
        *used = Instant::now();
        Some(session.clone())
    }

    /// Returns a session that had to make room.
    pub fn keep(&self, session: &Arc<Session>) -> Option<Arc<Session>> {
        let mut cache = self.0.lock();
        (cache.is_stateless, cache.failure) = (session.revision.is_stateless(), None);
        cache.open.insert(session.key.clone(), (session.clone(), Instant::now()));
        let idle = cache.open.iter().filter(|(_, entry)| is_idle(entry, Duration::ZERO));
        let oldest = idle.min_by_key(|(_, (_, used))| *used).filter(|_| cache.open.len() > MAX_SESSIONS)?.0.clone();
        cache.open.remove(&oldest).map(|(session, _)| session)
    }

    /// Leaves alone a newer session that another call has opened in the meantime.
    pub fn forget(&self, session: &Arc<Session>, doubt_revision: bool) {
        let mut cache = self.0.lock();
        session.inbox.get().map(Inbox::end);
        if cache.open.get(&session.key).is_some_and(|(own, _)| Arc::ptr_eq(own, session)) {
            cache.open.remove(&session.key);
            if doubt_revision {
                (cache.is_stateless, cache.found_old) = (false, None);
            }
        }
    }

    pub fn note_old(&self) {
        self.0.lock().found_old = Some(Instant::now());
    }

    /// How long ago the server was found to need sessions.
    pub fn known_old_for(&self) -> Option<Duration> {
        self.0.lock().found_old.map(|when| when.elapsed())
    }

    pub fn note_failure(&self, failure: &Failure) {
        self.0.lock().failure = Some((failure.clone(), Instant::now()));
    }

    pub fn failure_since(&self, since: Instant) -> Option<Failure> {
        self.0.lock().failure.clone().filter(|(_, when)| *when > since).map(|(failure, _)| failure)
    }

    pub fn has_idle(&self, idle: Duration) -> bool {
        self.0.lock().open.values().any(|entry| is_idle(entry, idle))
    }

    pub fn take_idle(&self, idle: Duration) -> Vec<Arc<Session>> {
        self.0.lock().open.extract_if(|_, entry| is_idle(entry, idle)).map(|(_, (session, _))| session).collect()
    }
}
