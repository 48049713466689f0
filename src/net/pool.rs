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

use super::{Body, Coalesced, ConnectError, SendError};

/// Below the five seconds after which Apache, Node and uvicorn close a connection. A write that
/// crossed such a close could not be told from one that ran.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// A connection keeps its buffer while it is idle, and a read across the fleet leaves one for each site.
const MAX_BUFFER: usize = 64 << 10;

pub(super) type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<tokio::net::TcpStream>>, BoxError>;

/// Decides at the last moment whether a request may still leave.
#[async_trait::async_trait]
pub trait Gate: Sync {
    async fn is_open(&self) -> bool;
}

struct IdleConnection {
    sender: SendRequest<Body>,
    is_tls: bool,
    since: Instant,
}

pub(super) struct Pool {
    connector: Connector,
    /// By host and port, oldest first.
    idle: Mutex<HashMap<String, Vec<IdleConnection>, foldhash::fast::RandomState>>,
    sweeper: Once,
}

impl Pool {
    pub fn new(connector: Connector) -> Arc<Self> {
        Arc::new(Self { connector, idle: Mutex::default(), sweeper: Once::new() })
    }

    pub async fn send(
        self: &Arc<Self>,
        mut request: Request<Body>,
        gate: Option<&dyn Gate>,
    ) -> Result<Response<Incoming>, SendError> {
        let path = request.uri().path_and_query().cloned().map_or(Uri::from_static("/"), Uri::from);
        let uri = std::mem::replace(request.uri_mut(), path);
        let host = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        let host = host.ok_or_else(|| ConnectError::Other("its URL has no host".into()))?;
        let is_tls = uri.scheme() == Some(&Scheme::HTTPS);
        if let http::header::Entry::Vacant(header) = request.headers_mut().entry(HOST) {
            header.insert(HeaderValue::from_str(host).map_err(|error| ConnectError::of(&error))?);
        }
        loop {
            let (mut sender, is_new) = match self.take(host, is_tls) {
                Some(sender) => (sender, false),
                None => (Box::pin(self.connect(&uri)).await.map_err(|error| ConnectError::of(&*error))?, true),
            };
            if let Some(gate) = gate
                && !gate.is_open().await
            {
                return Err(SendError::Withheld);
            }
            let mut error = match sender.try_send_request(request).await {
                Ok(response) => {
                    self.put_back(host, IdleConnection { sender, is_tls, since: Instant::now() });
                    return Ok(response);
                }
                Err(error) => error,
            };
            // A request comes back only if none of it was written.
            match error.take_message() {
                Some(unsent) if !is_new => request = unsent,
                Some(_) => return Err(ConnectError::of(&error.into_error()).into()),
                None => return Err(SendError::Unanswered(error.into_error())),
            }
        }
    }

    /// The newest, so that those which a burst has left over expire.
    fn take(&self, host: &str, is_tls: bool) -> Option<SendRequest<Body>> {
        let mut all = self.idle.lock();
        let idle = all.get_mut(host)?;
        let newest = idle.remove(idle.iter().rposition(|one| one.is_tls == is_tls && one.sender.is_ready())?);
        (newest.since.elapsed() < IDLE_TIMEOUT).then_some(newest.sender)
    }

    fn put_back(&self, host: &str, connection: IdleConnection) {
        let mut all = self.idle.lock();
        match all.get_mut(host) {
            Some(idle) => {
                // A server that closes each connection must not leave a long row of them to look through.
                idle.pop_if(|last| last.sender.is_closed());
                idle.push(connection);
            }
            None => _ = all.insert(host.into(), vec![connection]),
        }
    }

    async fn connect(self: &Arc<Self>, uri: &Uri) -> Result<SendRequest<Body>, BoxError> {
        let stream = Coalesced(self.connector.clone().oneshot(uri.clone()).await?);
        let (sender, connection) = http1::Builder::new().max_buf_size(MAX_BUFFER).handshake(stream).await?;
        tokio::spawn(connection);
        self.sweeper.call_once(|| _ = tokio::spawn(sweep(Arc::downgrade(self))));
        Ok(sender)
    }
}

/// A connection that is let go while its body is still being read lasts until the body ends.
async fn sweep(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(IDLE_TIMEOUT / 4).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.idle.lock().retain(|_, idle| {
            idle.retain(|one| one.since.elapsed() < IDLE_TIMEOUT && !one.sender.is_closed());
            !idle.is_empty()
        });
    }
}
