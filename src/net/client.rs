//! Pooled HTTPS connections. Redirects are never followed, and verification is never off.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use parking_lot::Mutex;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::ConfigVerifierExt;
use tower::timeout::Timeout;
use tower::util::BoxCloneSyncService;

use super::pool::{Connector, Gate, Pool};
use super::{Body, LookupError, SendError};
use crate::config::Roots;

pub const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("sitewarden/", env!("CARGO_PKG_VERSION")));

type Resolver = BoxCloneSyncService<Name, std::vec::IntoIter<SocketAddr>, LookupError>;

/// How connections are made. Clients that agree on it share their connections.
#[derive(Clone, Debug, PartialEq)]
pub struct ConnectOptions {
    pub is_tls: bool,
    pub roots: Roots,
    /// For the name, the connection and the TLS handshake together.
    pub connect_timeout: Duration,
}

impl ConnectOptions {
    pub fn of(url: &url::Url, roots: &Roots) -> Self {
        Self { is_tls: url.scheme() == "https", roots: roots.clone(), connect_timeout: Duration::from_secs(10) }
    }

    fn tls(&self) -> ClientConfig {
        // Reading the platform's roots takes time and memory, so it waits until they are needed.
        static PLATFORM: LazyLock<Option<ClientConfig>> = LazyLock::new(|| {
            ClientConfig::with_platform_verifier()
                .inspect_err(|error| tracing::error!(%error, "the platform has no root certificates"))
                .ok()
        });
        let platform = (self.is_tls && self.roots.is_none()).then(|| PLATFORM.clone()).flatten();
        platform.unwrap_or_else(|| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(self.roots.iter().flat_map(|roots| roots.iter().cloned()));
            crate::net::tls_builder(ClientConfig::builder_with_provider)
                .with_root_certificates(store)
                .with_no_client_auth()
        })
    }
}

#[derive(Clone)]
pub struct Client(Arc<Pool>);

pub type Fetched = Response<Bytes>;

impl Client {
    pub fn shared(options: ConnectOptions) -> Self {
        const MAX_UNUSED: usize = 64;
        static CLIENTS: Mutex<Vec<(ConnectOptions, Client)>> = Mutex::new(Vec::new());
        let mut clients = CLIENTS.lock();
        if let Some((_, client)) = clients.iter().find(|(own, _)| *own == options) {
            return client.clone();
        }
        if clients.len() >= MAX_UNUSED {
            clients.retain(|(_, client)| Arc::strong_count(&client.0) > 1);
        }
        let client = Self::resolving(&options, super::lookup);
        clients.push_mut((options, client)).1.clone()
    }

    /// A client that connects only to the addresses that `resolve` gives for a name.
    pub fn resolving<F>(options: &ConnectOptions, resolve: impl Fn(String) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<SocketAddr>, LookupError>> + Send + 'static,
    {
        let resolver = tower::service_fn(move |name: Name| {
            let addresses = resolve(name.as_str().into());
            async { addresses.await.map(Vec::into_iter) }
        });
        let mut tcp = HttpConnector::new_with_resolver(Resolver::new(resolver));
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(30)));
        let tls = HttpsConnectorBuilder::new()
            .with_tls_config(options.tls())
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        Self(Pool::new(Connector::new(Timeout::new(tls, options.connect_timeout))))
    }

    /// `gate` has the last word, once a connection is at hand.
    pub fn send<'a>(
        &'a self,
        mut request: Request<Body>,
        gate: Option<&'a dyn Gate>,
    ) -> impl Future<Output = Result<Response<Incoming>, SendError>> + 'a {
        request.headers_mut().entry(http::header::USER_AGENT).or_insert(USER_AGENT);
        self.0.send(request, gate)
    }

    /// Sends a request and reads its whole reply, within caps on size and time.
    pub async fn fetch(&self, request: Request<Body>, max: usize, within: Duration) -> anyhow::Result<Fetched> {
        let fetch = async {
            let (head, body): (_, Incoming) = self.send(request, None).await?.into_parts();
            let body = Limited::new(body, max)
                .collect()
                .await
                .map_err(|error| anyhow!("its reply cannot be read: {error}"))?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        tokio::time::timeout(within, fetch).await.context("it did not answer in time")?
    }

    pub async fn get_json<T: serde::de::DeserializeOwned>(
        &self,
        url: &str,
        max: usize,
        within: Duration,
    ) -> anyhow::Result<T> {
        let request = Request::get(url).header(http::header::ACCEPT, "application/json").body(Body::default())?;
        let reply = self.fetch(request, max, within).await?;
        ensure!(reply.status() == http::StatusCode::OK, "it answered HTTP {}", reply.status());
        serde_json::from_slice(reply.body()).context("its reply is not the JSON that was expected")
    }
}
