//! Client ID metadata documents: a stranger names a URL, and we fetch it.
//!
//! 1. Only HTTPS, to a host name, with a path and nothing else odd in the URL.
//! 2. Every address that the name resolves to must be public. The check is part of resolving, so the
//!    addresses that were checked are the ones connected to.
//! 3. No redirects, at most 16 KiB and 5 seconds, and only a few fetches at a time.
//!
//! Blind spots: a service on a public address that trusts this server's address; and behind `HTTPS_PROXY`, a name
//! that the proxy resolves differently.

use std::net::{IpAddr, SocketAddr};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use dashmap::DashMap;
use ipnet::IpNet;
use tokio::sync::Semaphore;
use url::Url;

use super::metadata::{ClientMetadata, OAuthClient};
use crate::net::{self, ConnectOptions, LookupError};

const MAX_BYTES: usize = 16 << 10;
const TIMEOUT: Duration = Duration::from_secs(5);
const KEEP: Duration = Duration::from_secs(600);
/// For how long a document that was read stands in for one that cannot be.
const STALE_LIFETIME: Duration = Duration::from_secs(86_400);
const MAX_CACHED: usize = 1000;
const CONCURRENCY: usize = 16;

/// Claude's host refuses its documents to some data centres. These are the addresses that they name.
const KNOWN_CLIENTS: [(&str, &str, &[&str]); 2] = [
    ("https://claude.ai/oauth/mcp-oauth-client-metadata", "Claude", &["https://claude.ai/api/mcp/auth_callback"]),
    (
        "https://claude.ai/oauth/claude-code-client-metadata",
        "Claude Code",
        &["http://localhost/callback", "http://127.0.0.1/callback"],
    ),
];

pub struct Documents {
    http: OnceLock<net::Client>,
    known: DashMap<String, (OAuthClient, Instant)>,
    fetching: Semaphore,
}

impl Default for Documents {
    fn default() -> Self {
        Self { http: OnceLock::new(), known: DashMap::new(), fetching: Semaphore::new(CONCURRENCY) }
    }
}

fn is_public(ip: IpAddr) -> bool {
    const RESERVED: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
        192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 168.63.129.16/32 \
        ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    static NETWORKS: LazyLock<Vec<IpNet>> =
        LazyLock::new(|| RESERVED.split_whitespace().flat_map(str::parse).collect());
    !NETWORKS.iter().any(|network| network.contains(&ip.to_canonical()))
}

/// A client that connects only where `is_allowed` accepts every address of the name.
fn guarded<F>(
    options: ConnectOptions,
    resolve: impl Fn(String) -> F + Clone + Send + Sync + 'static,
    is_allowed: fn(IpAddr) -> bool,
) -> net::Client
where
    F: Future<Output = Result<Vec<SocketAddr>, LookupError>> + Send + 'static,
{
    net::Client::resolving(options, move |host| {
        let addresses = resolve(host);
        async move {
            Some(addresses.await?)
                .filter(|all| all.iter().all(|one| is_allowed(one.ip())))
                .ok_or(LookupError::Forbidden)
        }
    })
}

impl Documents {
    pub(super) async fn client(&self, id: &str, may_fetch: impl FnOnce() -> bool) -> anyhow::Result<OAuthClient> {
        if let Some(known) = self.known.get(id).filter(|known| known.1.elapsed() < KEEP) {
            return Ok(known.0.clone());
        }
        let url = Url::parse(id)?;
        let is_plain = url.as_str() == id
            && url.username().is_empty()
            && url.password().is_none()
            && url.fragment().is_none()
            && id.len() <= 512;
        ensure!(
            url.scheme() == "https" && url.domain().is_some() && url.path() != "/" && is_plain,
            "its URL must be plain HTTPS, with a host name and a path"
        );
        let _turn = self
            .fetching
            .try_acquire()
            .ok()
            .filter(|_| may_fetch())
            .ok_or_else(|| anyhow!("too many are being fetched; try again in a minute"))?;
        let http = self.http.get_or_init(|| guarded(ConnectOptions::trusting(&None), net::lookup, is_public));
        let described: ClientMetadata = match http.get_json(id, MAX_BYTES, TIMEOUT).await {
            Ok(described) => described,
            Err(error) => {
                let stand_in = self.stand_in(id);
                tracing::warn!(
                    url = id,
                    error = format!("{error:#}"),
                    is_known = stand_in.is_some(),
                    "a client's metadata document cannot be fetched"
                );
                return stand_in.ok_or(error);
            }
        };
        ensure!(described.client_id.as_deref() == Some(id), "its client_id is not its own URL");
        let client = OAuthClient::new(&described).map_err(|error| anyhow!(error.description))?;
        if self.known.len() >= MAX_CACHED {
            self.known.clear();
        }
        self.known.insert(id.into(), (client.clone(), Instant::now()));
        Ok(client)
    }

    fn stand_in(&self, id: &str) -> Option<OAuthClient> {
        let last_read =
            self.known.get(id).filter(|known| known.1.elapsed() < STALE_LIFETIME).map(|known| known.0.clone());
        last_read.or_else(|| {
            let (_, name, uris) = KNOWN_CLIENTS.into_iter().find(|(url, ..)| *url == id)?;
            Some(OAuthClient {
                name: name.into(),
                redirect_uris: uris.iter().map(|uri| (*uri).into()).collect(),
                has_secret: false,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// A TLS server on loopback, and a fetcher whose injected resolver sends every name to it.
    async fn fixture(is_allowed: fn(IpAddr) -> bool) -> (Documents, String, Arc<AtomicUsize>) {
        let identity = rcgen::generate_simple_self_signed(["client.test".to_owned()]).unwrap();
        let key = rustls::pki_types::PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let tls = net::tls_builder(rustls::ServerConfig::builder_with_provider).with_no_client_auth();
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(
            tls.with_single_cert(vec![identity.cert.der().clone()], key).unwrap(),
        ));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, connections) = (listener.local_addr().unwrap(), Arc::new(AtomicUsize::new(0)));
        let base = format!("https://client.test:{}", address.port());
        let (own, counted) = (base.clone(), connections.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                counted.fetch_add(1, Ordering::Relaxed);
                let (mut stream, mut head) = (acceptor.accept(stream).await.unwrap(), vec![0; 1024]);
                let read = stream.read(&mut head).await.unwrap();
                let path = String::from_utf8_lossy(&head[..read]).split(' ').nth(1).unwrap().to_owned();
                let id = if path == "/other" { format!("{own}/good") } else { format!("{own}{path}") };
                let name = if path == "/huge" { "x".repeat(MAX_BYTES) } else { "Editor".into() };
                let body = serde_json::json!({"client_id": id, "client_name": name, "redirect_uris": ["https://client.test/back"]}).to_string();
                let status = if path == "/moved" { "302 Found\r\nLocation: /good" } else { "200 OK" };
                let reply =
                    format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
                let _ = stream.write_all(reply.as_bytes()).await;
                let _ = stream.shutdown().await;
            }
        });
        let options =
            ConnectOptions { is_direct: true, ..ConnectOptions::trusting(&Some([identity.cert.der().clone()].into())) };
        let http = guarded(options, move |_| std::future::ready(Ok(vec![address])), is_allowed);
        (Documents { http: http.into(), ..Documents::default() }, base, connections)
    }

    #[tokio::test]
    async fn a_name_that_resolves_to_a_private_address_is_never_connected_to() {
        let (documents, base, connections) = fixture(is_public).await;
        let error = documents.client(&format!("{base}/good"), || true).await.unwrap_err();
        assert!(error.to_string().contains("not a public address"), "{error}");
        assert_eq!(connections.load(Ordering::Relaxed), 0);
    }

    #[tokio::test]
    async fn only_a_small_document_at_its_own_url_is_taken() {
        let (documents, base, connections) = fixture(|ip| ip.is_loopback()).await;
        for _ in 0..2 {
            assert_eq!(documents.client(&format!("{base}/good"), || true).await.unwrap().name, "Editor");
        }
        assert_eq!(connections.load(Ordering::Relaxed), 1);
        for path in ["/moved", "/huge", "/other", "/", "/a/../good", "/good#x"] {
            assert!(documents.client(&format!("{base}{path}"), || true).await.is_err(), "{path}");
        }
        assert!(
            documents.client(&format!("{}/good", base.replace("client.test", "127.0.0.1")), || true).await.is_err()
        );
        assert!(documents.client(&format!("{base}/throttled"), || false).await.is_err());
        assert_eq!(connections.load(Ordering::Relaxed), 4);
    }

    #[tokio::test]
    async fn claude_is_known_where_its_document_cannot_be_fetched() {
        let options = ConnectOptions { is_direct: true, ..ConnectOptions::trusting(&None) };
        let http = guarded(options, |_| std::future::ready(Err(LookupError::Failed("unknown".into()))), is_public);
        let documents = Documents { http: http.into(), ..Documents::default() };
        let claude = documents.client(KNOWN_CLIENTS[0].0, || true).await.unwrap();
        assert!(claude.redirect(Some("https://claude.ai/api/mcp/auth_callback")).is_some());
        assert!(claude.redirect(Some("https://claude.ai/other")).is_none());
        assert!(documents.client("https://claude.ai/other.json", || true).await.is_err());
    }

    #[test]
    fn reserved_ranges_are_not_public() {
        for ip in [
            "0.0.0.0",
            "10.1.2.3",
            "127.0.0.1",
            "169.254.0.1",
            "172.31.0.1",
            "192.168.0.1",
            "100.64.0.1",
            "::1",
            "::ffff:10.0.0.1",
            "fd00::1",
            "fe80::1",
            "64:ff9b::a00:1",
        ] {
            assert!(!is_public(ip.parse().unwrap()), "{ip}");
        }
        assert!(["11.0.0.1", "172.32.0.1", "2a00::1"].iter().all(|ip| is_public(ip.parse().unwrap())));
    }
}
