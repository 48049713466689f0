//! From a URL to a byte stream: the name, TCP, a proxy's tunnel and TLS.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, TryFutureExt};
use http::Uri;
use http::uri::Scheme;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::ConfigVerifierExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tower::ServiceExt;

use super::{ConnectError, ConnectOptions, LookupError, dns, proxy_for, tcp};
use crate::config::Roots;

/// rustls keeps eight tickets for each server.
const TLS_TICKETS: usize = 8 * 1024;

pub(super) type Resolver =
    Box<dyn Fn(String) -> BoxFuture<'static, Result<Vec<SocketAddr>, LookupError>> + Send + Sync>;

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Io for S {}

pub(super) struct Stream {
    pub io: Box<dyn Io>,
    pub is_http2: bool,
    /// The proxy that is handed each request, for a destination without TLS.
    pub forwarder: Option<Intercept>,
    /// What the TLS handshake took, which is no less than a round trip.
    pub handshake_time: Option<Duration>,
}

pub(super) struct Connector {
    options: ConnectOptions,
    tls: std::sync::OnceLock<ClientConfig>,
    /// Stands in for the system's, to keep destinations out.
    guard: Option<Resolver>,
}

impl Connector {
    pub fn new(options: ConnectOptions, guard: Option<Resolver>) -> Self {
        Self { options, tls: std::sync::OnceLock::new(), guard }
    }

    pub async fn connect(&self, destination: &Uri, offers_http2: bool) -> Result<Stream, ConnectError> {
        let connecting = tokio::time::timeout(self.options.connect_timeout, self.open(destination, offers_http2));
        let connected = connecting.await.unwrap_or(Err(ConnectError::TimedOut));
        // The site may have moved.
        connected.inspect_err(|_| dns::forget(host_of(destination)))
    }

    async fn open(&self, destination: &Uri, offers_http2: bool) -> Result<Stream, ConnectError> {
        let proxy = if self.options.is_direct { None } else { proxy_for(destination)? };
        let io: Box<dyn Io> = match &proxy {
            Some(proxy) => self.through(proxy, destination).await?,
            None => Box::new(dial(destination, self.guard.as_ref()).await?),
        };
        if !is_tls(destination) {
            return Ok(Stream { io, is_http2: false, forwarder: proxy, handshake_time: None });
        }
        let mut config = self.tls.get_or_init(|| tls_config(&self.options.roots)).clone();
        if offers_http2 {
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        }
        let started = Instant::now();
        let io = secure(io, destination, config).await?;
        let is_http2 = io.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Stream { io: Box::new(io), is_http2, forwarder: None, handshake_time: Some(started.elapsed()) })
    }

    async fn through(&self, proxy: &Intercept, destination: &Uri) -> Result<Box<dyn Io>, ConnectError> {
        // Behind a proxy, outside names often resolve only there.
        if let Some(guard) = &self.guard
            && let Err(error @ LookupError::Forbidden) = guard(host_of(destination).into()).await
        {
            return Err(ConnectError::of(&error));
        }
        let blame = |error: ConnectError| match error {
            ConnectError::Exhausted => error,
            error => ConnectError::Proxy(error.to_string()),
        };
        if !is_tls(destination) {
            return reach(proxy.uri().clone()).await.map_err(blame);
        }
        tunnel(proxy, destination.clone()).await.map_err(blame)
    }
}

type Connecting = BoxFuture<'static, Result<Box<dyn Io>, ConnectError>>;

fn reach(proxy: Uri) -> Connecting {
    Box::pin(async move {
        let io = dial(&proxy, None).await?;
        Ok(if is_tls(&proxy) {
            Box::new(secure(io, &proxy, tls_config(&None)).await?) as Box<dyn Io>
        } else {
            Box::new(io)
        })
    })
}

fn tunnel(proxy: &Intercept, destination: Uri) -> Connecting {
    let mut tunnel = Tunnel::new(proxy.uri().clone(), tower::service_fn(|proxy| reach(proxy).map_ok(TokioIo::new)));
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Box::pin(tunnel.oneshot(destination).map_ok(TokioIo::into_inner).map_err(|error| ConnectError::of(&error)))
}

pub(super) fn is_tls(uri: &Uri) -> bool {
    uri.scheme() == Some(&Scheme::HTTPS)
}

pub fn port_of(uri: &Uri) -> u16 {
    uri.port_u16().unwrap_or(if is_tls(uri) { 443 } else { 80 })
}

fn host_of(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

async fn dial(uri: &Uri, guard: Option<&Resolver>) -> Result<TcpStream, ConnectError> {
    let host = host_of(uri);
    let addresses = match (guard, host.parse::<IpAddr>()) {
        (Some(guard), _) => guard(host.into()).await,
        (None, Ok(ip)) => Ok(vec![(ip, 0).into()]),
        (None, Err(_)) => dns::lookup(host.into()).await,
    };

    tcp::connect(&addresses.map_err(|error| ConnectError::of(&error))?, port_of(uri))
        .await
        .map_err(|error| ConnectError::of(&error))
}

async fn secure<S: Io>(io: S, uri: &Uri, config: ClientConfig) -> Result<TlsStream<S>, ConnectError> {
    let name = ServerName::try_from(host_of(uri).to_owned()).map_err(|error| ConnectError::of(&error))?;
    TlsConnector::from(Arc::new(config)).connect(name, io).await.map_err(|error| ConnectError::of(&error))
}

/// Its clones share their tickets, and so resume one another's sessions.
fn tls_config(roots: &Roots) -> ClientConfig {
    fn resuming(mut config: ClientConfig) -> ClientConfig {
        config.resumption = Resumption::in_memory_sessions(TLS_TICKETS);
        config
    }
    // Reading the platform's roots takes time and memory, so it waits until they are needed.
    static PLATFORM: LazyLock<Option<ClientConfig>> = LazyLock::new(|| {
        ClientConfig::with_platform_verifier()
            .inspect_err(|error| tracing::error!(%error, "the platform has no root certificates"))
            .ok()
            .map(resuming)
    });
    roots.is_none().then(|| PLATFORM.clone()).flatten().unwrap_or_else(|| {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().flat_map(|roots| roots.iter().cloned()));
        resuming(
            super::tls_builder(ClientConfig::builder_with_provider).with_root_certificates(store).with_no_client_auth(),
        )
    })
}
