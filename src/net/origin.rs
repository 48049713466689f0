//! The connections to one server, and which of them a request gets.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{Request, Response, StatusCode, Version};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::connection::{Connection, RequestError};
use super::connector::Stream;
use super::keep_alive::{KeepAlive, announced_in};
use super::{Body, Incoming, Resend};
use crate::mcp::header;

/// A site that has moved is found at its new address after this long, however busy it is.
const MAX_AGE: Duration = Duration::from_secs(600);
/// An HTTP/2 server that closes so soon after a reply has had its quota of requests, and not a timeout.
const MIN_HTTP2_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Origin(Mutex<State>);

#[derive(Default)]
struct State {
    /// Oldest first.
    idle: Vec<Idle>,
    /// The HTTP/2 connections that have requests in flight.
    shared: Vec<Weak<InUse>>,
    keep_alive: KeepAlive,
    is_http2_ruled_out: bool,
    last_used: Option<Instant>,
}

struct Idle {
    connection: Connection,
    since: Instant,
}

/// Goes back among the idle ones when its last request has ended.
struct InUse {
    origin: Arc<Origin>,
    connection: Mutex<Option<Connection>>,
    /// In HTTP/1.1, false from a request's start until the end of its reply.
    is_reusable: AtomicBool,
}

/// One request's hold on a connection.
pub(super) struct Lease {
    in_use: Arc<InUse>,
    /// `None` for a new connection.
    idle_for: Option<Duration>,
    safe_until: Option<Instant>,
    /// Whether the server will take another request after this reply.
    is_persistent: bool,
}

impl Origin {
    pub fn offers_http2(&self) -> bool {
        !self.0.lock().is_http2_ruled_out
    }

    pub fn take(self: &Arc<Self>, resend: Resend) -> Option<Lease> {
        self.share().or_else(|| self.take_idle(resend))
    }

    fn share(&self) -> Option<Lease> {
        // Whichever of these is the last to be dropped takes the lock again, so they must outlive it.
        let shared: Vec<_> = self.0.lock().shared.iter().rev().filter_map(Weak::upgrade).collect();
        let in_use = shared.into_iter().find(|in_use| {
            let connection = in_use.connection();
            connection.has_room(Arc::strong_count(in_use) - 1) && connection.opened.elapsed() < MAX_AGE
        })?;
        Some(Lease { in_use, idle_for: Some(Duration::ZERO), safe_until: None, is_persistent: true })
    }

    /// The newest, so that those which a burst has left over expire.
    fn take_idle(self: &Arc<Self>, resend: Resend) -> Option<Lease> {
        let (mut state, now) = (self.0.lock(), Instant::now());
        state.note_oldest(now);
        let longest = match resend {
            Resend::Safe => state.keep_alive.limit(),
            Resend::Never => state.keep_alive.safe_idle(),
        };
        let is_usable = |idle: &Idle| {
            now - idle.since < longest && idle.connection.has_room(0) && now - idle.connection.opened < MAX_AGE
        };
        let newest = state.idle.iter().rposition(is_usable)?;
        let Idle { connection, since } = state.idle.remove(newest);
        let (idle_for, safe_until) = (Some(now - since), since.checked_add(longest));
        Some(Lease { in_use: state.lend(self, connection), idle_for, safe_until, is_persistent: true })
    }

    pub async fn adopt(self: &Arc<Self>, stream: Stream) -> hyper::Result<Lease> {
        let handshake_time = stream.handshake_time;
        let (connection, driver) = Connection::open(stream).await?;
        let origin = Arc::downgrade(self);
        tokio::spawn(async move {
            driver.await;
            origin.upgrade().inspect(|origin| origin.0.lock().remove_closed(Instant::now()));
        });
        let mut state = self.0.lock();
        if let Some(took) = handshake_time {
            state.keep_alive.note_exchange(took, None);
        }
        Ok(Lease { in_use: state.lend(self, connection), idle_for: None, safe_until: None, is_persistent: true })
    }

    /// Closes the connections that are too old, and returns since when each of the others has been idle.
    pub fn sweep(&self, idle_before: Option<Instant>) -> Vec<Instant> {
        let (mut state, now) = (self.0.lock(), Instant::now());
        state.note_oldest(now);
        let limit = state.keep_alive.limit();
        state.idle.retain(|idle| {
            now - idle.since < limit && now - idle.connection.opened < MAX_AGE && Some(idle.since) >= idle_before
        });
        state.idle.iter().map(|idle| idle.since).collect()
    }

    pub fn was_used_within(&self, period: Duration) -> bool {
        self.0.lock().last_used.is_some_and(|last| last.elapsed() < period)
    }
}

impl State {
    fn lend(&mut self, origin: &Arc<Origin>, connection: Connection) -> Arc<InUse> {
        let is_http2 = connection.is_http2();
        let in_use =
            Arc::new(InUse { origin: origin.clone(), connection: Some(connection).into(), is_reusable: true.into() });
        if is_http2 {
            self.shared.retain(|other| other.strong_count() > 0);
            self.shared.push(Arc::downgrade(&in_use));
        }
        in_use
    }

    fn note_oldest(&mut self, now: Instant) {
        if let Some(oldest) = self.idle.first().filter(|oldest| !oldest.connection.is_closed()) {
            self.keep_alive.note_still_open(now - oldest.since);
        }
    }

    fn remove_closed(&mut self, now: Instant) {
        for Idle { connection, since } in self.idle.extract_if(.., |idle| idle.connection.is_closed()) {
            if !connection.is_http2() || now - since >= MIN_HTTP2_TIMEOUT {
                self.keep_alive.note_closed(now - since);
            }
        }
    }
}

impl InUse {
    #[expect(clippy::expect_used, reason = "only `drop` takes the connection")]
    fn connection(&self) -> MappedMutexGuard<'_, Connection> {
        MutexGuard::map(self.connection.lock(), |connection| connection.as_mut().expect("a connection"))
    }

    fn send(
        &self,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Response<hyper::body::Incoming>, RequestError>> + use<> {
        let mut connection = self.connection();
        self.is_reusable.store(connection.is_http2(), Ordering::Relaxed);
        connection.send(request)
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let (mut state, since) = (self.origin.0.lock(), Instant::now());
        state.last_used = Some(since);
        let is_wanted = |own: &Connection| !(own.is_closed() || (own.is_http2() && state.is_http2_ruled_out));
        if let Some(connection) =
            self.connection.get_mut().take().filter(is_wanted).filter(|_| *self.is_reusable.get_mut())
        {
            state.idle.push(Idle { connection, since });
        }
    }
}

impl Lease {
    pub fn is_new(&self) -> bool {
        self.idle_for.is_none()
    }

    /// Whether it has been held for so long that the server may close it.
    pub fn has_lapsed(&self) -> bool {
        self.safe_until.is_some_and(|until| until < Instant::now())
    }

    pub async fn send(mut self, request: Request<Body>) -> Result<Response<Incoming>, RequestError> {
        let started = Instant::now();
        let reply = self.in_use.send(request).await;
        let mut state = self.in_use.origin.0.lock();
        match &reply {
            Ok(reply) => state.keep_alive.note_exchange(started.elapsed(), announced_in(reply.headers())),
            Err(error) if error.rules_out_http2 => {
                state.is_http2_ruled_out = true;
                state.shared.clear();
                state.idle.retain(|idle| !idle.connection.is_http2());
            }
            // The request has crossed the server's close.
            Err(_) => self
                .idle_for
                .into_iter()
                .filter(|idle| !idle.is_zero())
                .for_each(|idle| state.keep_alive.note_closed(idle)),
        }
        drop(state);
        let reply = reply?;
        self.is_persistent = is_persistent(&reply);
        Ok(reply.map(|body| Incoming::new(body, self)))
    }

    /// The reply has been read to its end.
    pub fn finish(self) {
        if self.is_persistent {
            self.in_use.is_reusable.store(true, Ordering::Relaxed);
        }
    }
}

fn is_persistent<B>(reply: &Response<B>) -> bool {
    let headers = reply.headers();
    let says = |word: &str| {
        header::text(headers, CONNECTION)
            .is_some_and(|all| all.split(',').any(|one| one.trim().eq_ignore_ascii_case(word)))
    };
    let has_end = headers.contains_key(CONTENT_LENGTH)
        || headers.contains_key(TRANSFER_ENCODING)
        || reply.status() == StatusCode::NO_CONTENT;
    has_end && if reply.version() == Version::HTTP_10 { says("keep-alive") } else { !says("close") }
}
