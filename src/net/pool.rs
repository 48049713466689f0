//! Keeping HTTP/1.1 connections for the next request.
//!
//! hyper-util's pool starts a task for each request to take its connection back. Here a connection
//! goes back as soon as the reply's head has come, and is passed over until its body has been read.

use std::collections::HashMap;
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use http::header::HOST;
use http::uri::Scheme;
use http::{HeaderValue, Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_rustls::MaybeHttpsStream;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use super::{Body, Coalesced};

/// Below the five seconds after which Apache, Node and uvicorn close a connection. A write that
/// crossed such a close could not be told from one that ran.
const IDLE: Duration = Duration::from_secs(4);

pub(super) type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<tokio::net::TcpStream>>, BoxError>;

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("the request was not sent")]
    NotSent(#[source] BoxError),
    #[error("the request got no answer")]
    Unanswered(#[source] hyper::Error),
}

struct IdleConnection {
    sender: SendRequest<Body>,
    is_tls: bool,
    since: Instant,
}

pub(super) struct Pool {
    connector: Connector,
    /// By host and port, oldest first.
    kept: Mutex<HashMap<String, Vec<IdleConnection>, foldhash::fast::RandomState>>,
    sweeper: Once,
}

impl Pool {
    pub fn new(connector: Connector) -> Arc<Self> {
        Arc::new(Self { connector, kept: Mutex::default(), sweeper: Once::new() })
    }

    pub async fn send(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<Incoming>, SendError> {
        let path = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        let uri = std::mem::replace(request.uri_mut(), path);
        let host = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default();
        let is_tls = uri.scheme() == Some(&Scheme::HTTPS);
        if let http::header::Entry::Vacant(header) = request.headers_mut().entry(HOST) {
            header.insert(HeaderValue::from_str(host).map_err(|error| SendError::NotSent(error.into()))?);
        }
        loop {
            let (mut sender, is_new) = match self.take(host, is_tls) {
                Some(sender) => (sender, false),
                None => (Box::pin(self.connect(&uri)).await.map_err(SendError::NotSent)?, true),
            };
            let mut error = match sender.try_send_request(request).await {
                Ok(response) => {
                    self.keep(host, IdleConnection { sender, is_tls, since: Instant::now() });
                    return Ok(response);
                }
                Err(error) => error,
            };
            // A request comes back only if none of it was written.
            match error.take_message() {
                Some(unsent) if !is_new => request = unsent,
                Some(_) => return Err(SendError::NotSent(error.into_error().into())),
                None => return Err(SendError::Unanswered(error.into_error())),
            }
        }
    }

    /// The newest, so that those which a burst has left over expire.
    fn take(&self, host: &str, is_tls: bool) -> Option<SendRequest<Body>> {
        let mut all = self.kept.lock();
        let kept = all.get_mut(host)?;
        let newest = kept.remove(kept.iter().rposition(|one| one.is_tls == is_tls && one.sender.is_ready())?);
        (newest.since.elapsed() < IDLE).then_some(newest.sender)
    }

    fn keep(&self, host: &str, connection: IdleConnection) {
        let mut all = self.kept.lock();
        match all.get_mut(host) {
            Some(kept) => {
                // A server that closes each connection must not leave a long row of them to look through.
                kept.pop_if(|last| last.sender.is_closed());
                kept.push(connection);
            }
            None => _ = all.insert(host.into(), vec![connection]),
        }
    }

    async fn connect(self: &Arc<Self>, uri: &Uri) -> Result<SendRequest<Body>, BoxError> {
        let (sender, connection) =
            http1::handshake(Coalesced(self.connector.clone().oneshot(uri.clone()).await?)).await?;
        tokio::spawn(connection);
        self.sweeper.call_once(|| _ = tokio::spawn(sweep(Arc::downgrade(self))));
        Ok(sender)
    }
}

/// A connection that is let go while its body is still being read lasts until the body ends.
async fn sweep(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(IDLE / 4).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.kept.lock().retain(|_, kept| {
            kept.retain(|one| one.since.elapsed() < IDLE && !one.sender.is_closed());
            !kept.is_empty()
        });
    }
}
