//! Accepting connections, and closing those of clients that are too slow.
//!
//! A connection is active while a request on it is being answered, and whenever its client takes an
//! event. One watchdog looks at all of them, so that a request sets no timer.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::response::Response;
use dashmap::DashMap;
use futures_util::TryFutureExt;
use http::Request;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use tower::{Service, ServiceExt};

use super::unread::Drained;
use crate::net::Coalesced;

const MAX_CONNECTIONS: usize = 65_536;
/// Seconds for the TLS handshake and the head of the first request.
const FIRST_REQUEST: u32 = 10;
/// Seconds to take a reply and to send the next request's head. Above the 60 that load balancers keep a connection for.
const IDLE: u32 = 75;
/// Seconds between asking a connection to close and cutting it.
const GRACE: u32 = 2;

/// The address at the other end of a connection.
#[derive(Clone, Copy)]
pub struct PeerAddress(pub IpAddr);

/// What serves the requests of a listener.
pub trait Handler:
    Service<Request<Drained>, Response = Response, Error = Infallible, Future: Send> + Clone + Send + Sync + 'static
{
}

impl<S> Handler for S where
    S: Service<Request<Drained>, Response = Response, Error = Infallible, Future: Send> + Clone + Send + Sync + 'static
{
}

struct IdleTimer {
    requests: AtomicU32,
    seconds_left: AtomicU32,
}

impl IdleTimer {
    fn touch(&self) {
        self.seconds_left.store(IDLE + GRACE, Ordering::Relaxed);
    }
}

struct ActiveRequest(Arc<IdleTimer>);

impl ActiveRequest {
    fn end(self, response: Response) -> Response {
        if response.body().size_hint().exact().is_some() {
            return response;
        }
        // A stream yields only while its reader keeps up.
        let timer = self.0.clone();
        let observe = move |frame| {
            timer.touch();
            frame
        };
        response.map(|body| Body::new(body.map_frame(observe)))
    }
}

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        self.0.touch();
        self.0.requests.fetch_sub(1, Ordering::Relaxed);
    }
}

struct Connection {
    timer: Arc<IdleTimer>,
    close: Option<oneshot::Sender<()>>,
    task: AbortHandle,
}

#[derive(Default)]
pub struct Connections(DashMap<tokio::task::Id, Connection>);

impl Connections {
    pub async fn accept(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>, handler: impl Handler) {
        loop {
            let (stream, peer) = match listener.accept().await {
                Ok(accepted) if self.0.len() < MAX_CONNECTIONS => accepted,
                Ok(_) => {
                    self.forget_closed();
                    continue;
                }
                Err(error) => {
                    tracing::warn!(%error, "a connection could not be accepted");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let _ = stream.set_nodelay(true);
            let timer = Arc::new(IdleTimer {
                requests: AtomicU32::new(0),
                seconds_left: AtomicU32::new(FIRST_REQUEST + GRACE),
            });
            let (close, closing) = oneshot::channel();
            let accepted = Accepted {
                handler: handler.clone(),
                peer: PeerAddress(peer.ip().to_canonical()),
                timer: timer.clone(),
                closing,
            };
            let task = match tls.clone() {
                None => tokio::spawn(accepted.over(stream)),
                Some(tls) => tokio::spawn(async move {
                    match Box::pin(tls.accept(stream)).await {
                        Ok(stream) if stream.get_ref().1.alpn_protocol() != Some(super::tls::ACME_PROTOCOL) => {
                            accepted.over(stream).await
                        }
                        Ok(_) => {}
                        Err(error) => tracing::debug!(%error, %peer, "a TLS handshake failed"),
                    }
                }),
            };
            self.0.insert(task.id(), Connection { timer, close: Some(close), task: task.abort_handle() });
        }
    }

    fn forget_closed(&self) {
        self.0.retain(|_, connection| !connection.task.is_finished());
    }

    pub async fn close_idle(self: Arc<Self>) {
        loop {
            sleep(Duration::from_secs(1)).await;
            self.forget_closed();
            for mut connection in
                self.0.iter_mut().filter(|connection| connection.timer.requests.load(Ordering::Relaxed) == 0)
            {
                match connection
                    .timer
                    .seconds_left
                    .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
                {
                    Ok(GRACE) => connection.close = None,
                    Ok(_) => {}
                    Err(_) => connection.task.abort(),
                }
            }
        }
    }

    /// Lets every connection finish the requests that it has, and take no more.
    pub fn close_all(&self) {
        for mut connection in self.0.iter_mut() {
            connection.close = None;
        }
    }

    pub async fn closed(&self) {
        while self.0.iter().any(|connection| !connection.task.is_finished()) {
            sleep(Duration::from_millis(10)).await;
        }
    }
}

struct Accepted<H> {
    handler: H,
    peer: PeerAddress,
    timer: Arc<IdleTimer>,
    /// Resolves when its sender is dropped.
    closing: oneshot::Receiver<()>,
}

impl<H: Handler> Accepted<H> {
    async fn over(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let Self { handler, peer, timer, closing } = self;
        let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer);
            timer.requests.fetch_add(1, Ordering::Relaxed);
            let answering = ActiveRequest(timer.clone());
            // Boxed, so that a connection with an idle stream does not keep room for a whole request's state.
            Box::pin(handler.clone().oneshot(request.map(Drained::from)))
                .map_ok(move |response| answering.end(response))
        });
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http2().max_concurrent_streams(256);
        let mut connection = std::pin::pin!(builder.serve_connection(Coalesced(TokioIo::new(stream)), service));
        tokio::select! {
            biased;
            _ = &mut connection => return,
            _ = closing => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }
}
