//! What a host puts in front of a site: a web server that a test can have answer in its place, or close connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::{HeaderMap, Response, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use super::{RUNTIME, Site, Value, client};

#[derive(Clone)]
pub struct Seen {
    pub connection: usize,
    /// Since the last reply on its connection.
    pub idle: Duration,
    pub version: Version,
    pub is_resumed: bool,
    pub uri: String,
    pub headers: HeaderMap,
    pub message: Value,
}

pub enum Act {
    Pass,
    /// Passes it on, and adds a header to the reply.
    Add(&'static str, String),
    Answer(Response<Body>),
    /// Closes the connection, as if the request had crossed that on its way.
    HangUp,
}

impl Act {
    pub fn page(status: u16, headers: &[(&str, &str)], body: impl Into<Body>) -> Self {
        let builder = headers
            .iter()
            .fold(Response::builder().status(status), |builder, (name, value)| builder.header(*name, *value));
        Self::Answer(builder.body(body.into()).unwrap())
    }
}

type Rule = Box<dyn FnMut(&Seen) -> Act + Send>;

pub struct Front {
    pub origin: String,
    pub certificate: String,
    site: String,
    rule: Mutex<Rule>,
    seen: Mutex<Vec<Seen>>,
    /// After this long it closes an idle connection.
    pub keep_alive: Mutex<Duration>,
    pub closed: AtomicUsize,
}

impl Front {
    pub fn before(site: &Site) -> Arc<Self> {
        Self::start(site, None)
    }

    pub fn with_tls(site: &Site, protocol: &str) -> Arc<Self> {
        Self::start(site, Some(protocol))
    }

    fn start(site: &Site, protocol: Option<&str>) -> Arc<Self> {
        let identity = rcgen::generate_simple_self_signed(["localhost".into(), "site.test".into()]).unwrap();
        let key = rustls::pki_types::PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let mut tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key)
            .unwrap();
        tls.alpn_protocols = Vec::from_iter(protocol.map(Into::into));
        let acceptor = protocol.map(|_| tokio_rustls::TlsAcceptor::from(Arc::new(tls)));
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let front = Arc::new(Self {
            origin: format!(
                "{}://localhost:{}",
                if protocol.is_some() { "https" } else { "http" },
                listener.local_addr().unwrap().port()
            ),
            certificate: identity.cert.pem(),
            site: site.origin.clone(),
            rule: Mutex::new(Box::new(|_| Act::Pass)),
            seen: Mutex::default(),
            keep_alive: Duration::from_secs(75).into(),
            closed: 0.into(),
        });
        let serving = front.clone();
        RUNTIME.spawn(async move {
            for number in 0.. {
                let (stream, front, acceptor) = (listener.accept().await.unwrap().0, serving.clone(), acceptor.clone());
                tokio::spawn(async move {
                    let Some(acceptor) = acceptor else { return front.serve(stream, number, false).await };
                    let Ok(stream) = acceptor.accept(stream).await else { return };
                    let is_resumed = stream.get_ref().1.handshake_kind() == Some(rustls::HandshakeKind::Resumed);
                    front.serve(stream, number, is_resumed).await;
                });
            }
        });
        front
    }

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        connection: usize,
        is_resumed: bool,
    ) {
        let (last, front) = (Arc::new(Mutex::new(Instant::now())), self.clone());
        let (hang_up, idle_since) = (tokio_util::sync::CancellationToken::new(), last.clone());
        let hung_up = hang_up.clone();
        let service = hyper::service::service_fn(move |request: hyper::Request<Incoming>| {
            let (front, last, hang_up) = (front.clone(), last.clone(), hang_up.clone());
            async move {
                let idle = std::mem::replace(&mut *last.lock(), Instant::now() + Duration::from_secs(60)).elapsed();
                let (head, body) = request.into_parts();
                let body = body.collect().await?.to_bytes();
                let message = serde_json::from_slice(&body).unwrap_or_default();
                let seen = Seen {
                    connection,
                    idle,
                    version: head.version,
                    is_resumed,
                    uri: head.uri.to_string(),
                    headers: head.headers,
                    message,
                };
                front.seen.lock().push(seen.clone());
                let act = (front.rule.lock())(&seen);
                let pass = async || {
                    let mut headers = seen.headers.clone();
                    headers.remove("host");
                    let passed = client()
                        .request(head.method.clone(), format!("{}{}", front.site, head.uri.path()))
                        .headers(headers);
                    Response::from(passed.body(body.clone()).send().await.unwrap()).map(Body::new)
                };
                let reply = match act {
                    Act::Pass => pass().await,
                    Act::Add(name, value) => {
                        let mut reply = pass().await;
                        reply.headers_mut().append(name, value.parse().unwrap());
                        reply
                    }
                    Act::Answer(reply) => reply,
                    Act::HangUp => {
                        hang_up.cancel();
                        std::future::pending().await
                    }
                };
                *last.lock() = Instant::now();
                Ok::<_, hyper::Error>(reply)
            }
        });
        let expired = async {
            while idle_since.lock().elapsed() < *self.keep_alive.lock() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let server = Builder::new(TokioExecutor::new());
        tokio::select! { _ = server.serve_connection(TokioIo::new(stream), service) => {}, () = expired => {}, () = hung_up.cancelled() => {} }
        self.closed.fetch_add(1, Ordering::Relaxed);
    }

    pub fn act(&self, rule: impl FnMut(&Seen) -> Act + Send + 'static) {
        *self.rule.lock() = Box::new(rule);
    }

    /// The requests since this was last called.
    pub fn take_seen(&self) -> Vec<Seen> {
        std::mem::take(&mut self.seen.lock())
    }

    /// A proxy, not yet started, whose site `acme` is reached through this.
    pub fn proxy(&self, site: &Site, of_upstream: &str) -> super::Proxy {
        let config = site
            .config_with("acme", "", &format!("ca_file = \"ca.pem\"\n{of_upstream}"))
            .replace(&site.origin, &self.origin);
        let proxy = super::Proxy::new(&config, "");
        proxy.write("ca.pem", &self.certificate);
        proxy
    }
}

impl Seen {
    pub fn is_call(&self) -> bool {
        self.message["method"] == "tools/call"
    }

    pub fn reply(&self, result: impl std::fmt::Display) -> String {
        format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, self.message["id"])
    }
}
