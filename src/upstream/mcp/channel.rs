//! Where a session's messages go, and their form on the wire.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, COOKIE, HOST, SET_COOKIE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Uri};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::buffers::Share;
use crate::json::{self, Json, Patched, Rope};
use crate::mcp::{self, Capabilities, IMPLEMENTATION, Message, Revision, RpcError, header, meta};
use crate::net::{Body, Gate, Incoming, Resend};
use crate::upstream::changes::Notifier;
use crate::upstream::cookies::Cookies;
use crate::upstream::failure::{Failure, FailureKind};
use crate::upstream::http::SiteClient;
use crate::upstream::request::Request;

const DELETE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Channel {
    pub client: Arc<SiteClient>,
    pub notifier: Arc<Notifier>,
    pub revision: Revision,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub cookies: Arc<Mutex<Cookies>>,
}

/// Small, because PHP alters large ids. They start anywhere, because a session may outlive this process.
pub(super) fn next_id() -> u64 {
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| rand::random_range(1..1 << 30).into());
    NEXT.fetch_add(1, Ordering::Relaxed) % (1 << 31)
}

/// The number in a response's id or a progress token, which PHP may have made a string.
pub(super) fn id_of(value: json::Value<'_>) -> Option<u64> {
    value.as_number().or_else(|| value.as_str()?.parse().ok())
}

impl Channel {
    /// To the configured URL, and in no session yet.
    pub fn new(client: Arc<SiteClient>, notifier: Arc<Notifier>, revision: Revision) -> Result<Self, Failure> {
        let uri: Uri = client
            .config
            .url
            .as_str()
            .parse()
            .map_err(|_| Failure::new(FailureKind::NotRun, "its URL is not valid"))?;
        let mut headers = client.config.headers.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(header::JSON));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        // Set once here, these spare the HTTP client from working them out for every call.
        headers.entry(USER_AGENT).or_insert(crate::net::USER_AGENT);
        if let Some(host) = uri.authority().and_then(|authority| HeaderValue::from_str(authority.as_str()).ok()) {
            headers.entry(HOST).or_insert(host);
        }
        if revision.is_stateless() {
            headers.insert(header::PROTOCOL_VERSION, HeaderValue::from_static(revision.as_str()));
        }
        Ok(Self { client, notifier, revision, uri, headers, cookies: Arc::default() })
    }

    /// Once the revision has been agreed.
    pub fn enter_session(&mut self, id: Option<HeaderValue>) {
        self.headers.insert(header::PROTOCOL_VERSION, HeaderValue::from_static(self.revision.as_str()));
        self.headers.extend(id.map(|id| (header::SESSION_ID, id)));
    }

    pub fn has_session_id(&self) -> bool {
        self.headers.contains_key(header::SESSION_ID)
    }

    fn request(&self, method: http::Method, body: Body) -> http::Request<Body> {
        let mut request = http::Request::new(body);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (method, self.uri.clone(), self.headers.clone());
        request.headers_mut().extend(self.cookies.lock().header().map(|cookies| (COOKIE, cookies)));
        request
    }

    pub async fn send(
        &self,
        build: impl Fn() -> http::Request<Body>,
        resend: Resend,
        gate: Option<&dyn Gate>,
    ) -> Result<http::Response<Incoming>, Failure> {
        let reply = self.client.send(build, resend, gate).await?;
        // A stateless server's channel is shared by all callers, and must carry nothing from one to the next.
        if !self.revision.is_stateless() && reply.headers().contains_key(SET_COOKIE) {
            self.cookies.lock().update(reply.headers());
        }
        Ok(reply)
    }

    /// A request for the server's own stream of events.
    pub fn get(&self) -> http::Request<Body> {
        let mut request = self.request(http::Method::GET, Body::default());
        request.headers_mut().remove(CONTENT_TYPE);
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static(header::EVENT_STREAM));
        request
    }

    pub fn post(&self, id: u64, request: &Request<'_>) -> http::Request<Body> {
        let is_stateless = self.revision.is_stateless();
        let message = mcp::request(itoa::Buffer::new().format(id).as_bytes(), request.method.as_str(), |out| {
            out.push("{");
            if let Some((key, name)) = request.method.name_key().zip(request.name) {
                out.key(key).quote(name);
            }
            if let Some(arguments) = request.arguments() {
                out.key("arguments").value(arguments.value());
            }
            let is_continuation = |key: &str| key == "inputResponses" || key == "requestState";
            for (key, value) in request.params.iter().filter(|(key, _)| is_stateless || !is_continuation(key)) {
                out.key(key).share(value);
            }
            self.write_meta(id, request, out);
            out.push("}");
        });
        let mut http = self.request(http::Method::POST, message.into());
        let headers = http.headers_mut();
        request.add_trace(headers);
        if is_stateless {
            headers.insert(header::METHOD, HeaderValue::from_static(request.method.as_str()));
            headers.extend(request.name.map(|name| (header::NAME, header::encode(name))));
            if let Some((arguments, options)) = request.arguments().zip(request.options()) {
                options.mirrors.iter().for_each(|mirror| mirror.add(arguments.value(), headers));
            }
        }
        http
    }

    fn write_meta(&self, id: u64, request: &Request<'_>, out: &mut Rope) {
        let peer = request.peer();
        let wants_progress = peer.is_some_and(|peer| peer.wants_progress);
        if !(wants_progress || self.revision.is_stateless() || request.trace().next().is_some()) {
            return;
        }
        out.key("_meta").push("{");
        if wants_progress {
            // Our own token, because clients that share a session may all have chosen the same one.
            out.key("progressToken").number(id);
        }
        for (key, value) in request.trace() {
            out.key(key).quote(value);
        }
        if self.revision.is_stateless() {
            out.key(meta::PROTOCOL_VERSION).quote(self.revision.as_str()).key(meta::CLIENT_INFO).push(IMPLEMENTATION);
            peer.map_or(Capabilities::NONE, |peer| peer.capabilities).write(out.key(meta::CLIENT_CAPABILITIES));
            if let Some(level) = peer.and_then(|peer| peer.log_level) {
                out.key(meta::LOG_LEVEL).quote(level.as_str());
            }
        }
        out.push("}");
    }

    /// The message in an event's data. Servers send other events too, such as pings.
    pub fn message_in(&self, data: &Bytes, buffers: &Arc<Share>) -> Result<Option<Message>, Failure> {
        Ok(self.client.json_in(data, buffers)?.and_then(|json| Message::read(json.value()).ok()))
    }

    /// Sends a notification or a response.
    pub async fn notify(&self, message: Rope) {
        self.send_unheeded(http::Method::POST, message, self.client.config.timeout).await;
    }

    pub async fn notify_initialized(&self) {
        self.notify(mcp::notification("notifications/initialized", &Bytes::from_static(b"{}"))).await;
    }

    /// Answers a request of the server's that no client will see.
    pub async fn answer_for_client(&self, id: &[u8], method: &str) {
        let answer =
            if method == "ping" { Ok(Patched::new(Json::empty_object())) } else { Err(RpcError::method_not_found()) };
        self.notify(mcp::response(Some(id), answer.as_ref())).await;
    }

    pub async fn delete_session(&self) {
        if self.has_session_id() {
            self.send_unheeded(http::Method::DELETE, Rope::default(), DELETE_TIMEOUT).await;
        }
    }

    /// Nothing depends on the reply. It is read so that the connection can be used again.
    async fn send_unheeded(&self, method: http::Method, message: Rope, limit: Duration) {
        let exchange = async {
            let (head, body) = self
                .send(|| self.request(method.clone(), message.clone().into()), Resend::Safe, None)
                .await?
                .into_parts();
            self.client.read_body(&head.headers, body, &self.client.buffers(None)).await
        };
        let _ = timeout(limit, exchange).await;
    }
}
