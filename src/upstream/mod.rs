//! How we talk to a site's server: the revision that it speaks, its sessions and its credential.
//!
//! Every request is built anew from its parts. One is sent again only where the site has said that
//! it did not run.

mod exchange;
mod failure;
mod handshake;
mod health;
mod http_tools;
mod inbox;
mod reply;
mod request;
mod session;
mod watch;

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::broadcast;
use tokio::time::{Instant, timeout_at};

pub use failure::{Failure, FailureKind};
pub use health::{Health, Status};
pub use request::{ANSWER_TIMEOUT, Answer, Interim, Peer, Question, Request};
pub use session::ServerInfo;
pub use watch::{Change, Notice, Watch};

use crate::buffers::{Buffers, Lease};
use crate::config::{Limits, UpstreamConfig};
use crate::mask::{KnownSecrets, Masker};
use crate::mcp::Method;
use crate::net::{Client, ConnectOptions};

/// Shorter credentials could be ordinary words, and masking those would spoil replies.
const MIN_CREDENTIAL_LEN: usize = 12;

/// What all upstreams share.
pub struct Commons {
    pub buffers: Arc<Buffers>,
    reply_bytes: AtomicUsize,
    pub notices: broadcast::Sender<Notice>,
    changes: AtomicU64,
}

impl Commons {
    pub fn new(limits: &Limits) -> Arc<Self> {
        let notices = broadcast::Sender::new(256);
        Arc::new(Self {
            buffers: Buffers::new(limits.buffer_bytes),
            reply_bytes: limits.reply_bytes.into(),
            notices,
            changes: 0.into(),
        })
    }

    pub fn set_limits(&self, limits: &Limits) {
        self.buffers.set_limit(limits.buffer_bytes);
        self.reply_bytes.store(limits.reply_bytes, Ordering::Relaxed);
    }

    fn reply_bytes(&self) -> usize {
        self.reply_bytes.load(Ordering::Relaxed)
    }

    /// How often any site's offerings have changed, so that what is derived from all of them can be kept.
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    pub fn announce(&self, site: Option<&Arc<str>>, change: Change) {
        self.changes.fetch_add(matches!(change, Change::Offerings).into(), Ordering::Release);
        // It fails only where nobody listens.
        let _ = self.notices.send(Notice { site: site.cloned(), change });
    }
}

/// Held while a session is opened. WordPress loses sessions that one user opens in parallel, on
/// whichever of a site's servers.
pub type Turnstile = Arc<tokio::sync::Mutex<()>>;

pub struct Upstream {
    pub config: Arc<UpstreamConfig>,
    pub site: Arc<str>,
    pub health: Health,
    /// Set when the site says that a list has changed.
    pub has_news: AtomicBool,
    commons: Arc<Commons>,
    turnstile: Turnstile,
    client: OnceLock<Client>,
    /// Masks the site's own credentials in all that it sends.
    masker: Masker,
    sessions: session::Sessions,
    watches: watch::Watches,
}

impl Upstream {
    pub fn new(site: &str, config: Arc<UpstreamConfig>, turnstile: Turnstile, commons: Arc<Commons>) -> Arc<Self> {
        Arc::new(Self {
            masker: Masker::only(Arc::new(KnownSecrets::new(&config.credentials, MIN_CREDENTIAL_LEN))),
            config,
            site: site.into(),
            health: Health::default(),
            has_news: AtomicBool::new(false),
            commons,
            turnstile,
            client: OnceLock::new(),
            sessions: session::Sessions::default(),
            watches: watch::Watches::default(),
        })
    }

    fn client(&self) -> &Client {
        self.client.get_or_init(|| {
            let options = ConnectOptions::of(&self.config.url, &self.config.roots);
            // A connection must fail before the call does, or a write that never left would look lost.
            Client::shared(ConnectOptions {
                connect_timeout: options.connect_timeout.min(self.config.timeout.mul_f32(0.8)),
                ..options
            })
        })
    }

    /// Fails at once while the site is known to be out of reach.
    pub fn check(&self) -> Result<(), Failure> {
        // Declared HTTP tools have nothing to probe with, so after a while a call is let through.
        self.health.check(if self.config.http_tools.is_some() { Duration::from_secs(2) } else { Duration::MAX })
    }

    pub fn announce(&self, change: Change) {
        self.commons.announce(Some(&self.site), change);
    }

    fn lease(&self) -> Lease {
        self.commons.buffers.lease(self.commons.reply_bytes())
    }

    pub async fn send(self: &Arc<Self>, request: &Request<'_>) -> Result<Answer, Failure> {
        let outcome = match &self.config.http_tools {
            Some(tools) => Box::pin(self.call_http_tool(tools, request)).await,
            None => self.send_in_session(request).await,
        };
        // A declared list says nothing about the site.
        let is_withheld = outcome.as_ref().is_err_and(|failure| failure.kind == FailureKind::Withheld);
        if !is_withheld && (self.config.http_tools.is_none() || request.method == Method::CallTool) {
            self.health.observe(outcome.as_ref().err());
        }
        outcome
    }

    async fn send_in_session(self: &Arc<Self>, request: &Request<'_>) -> Result<Answer, Failure> {
        let mut has_retried = false;
        loop {
            let open = self.sessions.find(self, request.peer);
            let has_waited = has_retried || open.is_none();
            let session = match open {
                Some(session) => session,
                None => timeout_at(self.deadline(request), Box::pin(self.session(request.peer)))
                    .await
                    .map_err(|_| Failure::new(FailureKind::NotRun, "it did not finish the MCP handshake in time"))??,
            };
            if has_waited && request.may_still_go.is_some_and(|may_still_go| !may_still_go()) {
                return Err(Failure::new(FailureKind::Withheld, "the call was stopped while it waited"));
            }
            match self.exchange(&session, request).await {
                Err(failure)
                    if failure.kind == FailureKind::SessionInDoubt
                        && request.is_write
                        && !Box::pin(self.has_lost(&session)).await =>
                {
                    return Err(Failure::bad_reply("it answered HTTP 404"));
                }
                Err(failure) if failure.kind.voids_session() => {
                    self.sessions.forget(&session, failure.kind == FailureKind::WrongRevision);
                    if std::mem::replace(&mut has_retried, true) {
                        return Err(failure);
                    }
                }
                outcome => return outcome,
            }
        }
    }

    async fn has_lost(self: &Arc<Self>, session: &Arc<session::Session>) -> bool {
        self.exchange(session, &Request::own(Method::Ping, &[]))
            .await
            .is_err_and(|failure| failure.kind.voids_session())
    }

    fn deadline(&self, request: &Request<'_>) -> Instant {
        self.deadline_from(Instant::now(), request)
    }

    fn deadline_from(&self, start: Instant, request: &Request<'_>) -> Instant {
        let own = start + self.config.timeout;
        request.deadline.map_or(own, |given| given.min(own))
    }

    /// Closes the sessions that have been idle for `idle`.
    pub async fn close_sessions(self: &Arc<Self>, idle: Duration) {
        for session in self.sessions.take_idle(idle) {
            self.close(&session).await;
        }
    }

    pub fn has_idle_sessions(&self, idle: Duration) -> bool {
        self.sessions.has_idle(idle)
    }
}
