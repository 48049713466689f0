//! A request to a site in no revision's form, and its form on the wire.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::session::Session;
use crate::json::{Json, Rope};
use crate::mask::Masker;
use crate::mcp::header::{self, Mirror};
use crate::mcp::{self, Capabilities, IMPLEMENTATION, LogLevel, Method, RpcError, meta};
use crate::net::Body;

/// How long a person may take to answer a site's question.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(600);

/// A result or an error of the site's own.
pub type Answer = Result<Json, RpcError>;

/// What a site sends before its answer.
#[derive(Debug)]
pub enum Interim {
    Progress(Json),
    Log(Json),
    /// A URL elicitation has ended.
    ElicitationComplete(Json),
    Question(Question),
}

/// A site's question to the client: elicitation, sampling or roots.
#[derive(Debug)]
pub struct Question {
    pub method: String,
    pub params: Json,
    pub answer: oneshot::Sender<Answer>,
}

/// The client on whose behalf a request is made.
#[derive(Clone, Debug)]
pub struct Peer {
    /// Tells callers and people apart.
    pub owner: Arc<str>,
    pub capabilities: Capabilities,
    pub log_level: Option<LogLevel>,
    pub wants_progress: bool,
    /// Closed once the client has gone.
    pub interim: mpsc::Sender<Interim>,
}

pub struct Request<'a> {
    pub method: Method,
    /// The tool, prompt or resource.
    pub name: Option<&'a str>,
    pub arguments: Option<&'a Json>,
    /// Other parameters, as JSON.
    pub more: &'a [(&'static str, Bytes)],
    pub mirrors: &'a [Mirror],
    /// `traceparent` and `tracestate`.
    pub trace: [Option<&'a str>; 2],
    /// `None` for Sitewarden's own requests.
    pub peer: Option<&'a Peer>,
    /// Applied to what comes before the answer.
    pub masker: Option<&'a Masker>,
    /// A write runs to its reply even if the client goes, because PHP does too.
    pub is_write: bool,
    /// A deadline that may come before the upstream's own timeout.
    pub deadline: Option<Instant>,
    /// Asked after each wait for a session.
    pub may_still_go: Option<&'a (dyn Fn() -> bool + Sync)>,
    /// Called when the site starts to wait for a person.
    pub on_ask: Option<&'a (dyn Fn() + Sync)>,
}

impl<'a> Request<'a> {
    pub fn own(method: Method, more: &'a [(&'static str, Bytes)]) -> Self {
        Self {
            method,
            name: None,
            arguments: None,
            more,
            mirrors: &[],
            trace: [None; 2],
            peer: None,
            masker: None,
            is_write: false,
            deadline: None,
            may_still_go: None,
            on_ask: None,
        }
    }

    pub(super) fn to_http(&self, id: u64, session: &Session) -> http::Request<Body> {
        let is_stateless = session.revision.is_stateless();
        let message = mcp::request(itoa::Buffer::new().format(id).as_bytes(), self.method.as_str(), |out| {
            out.push("{");
            if let Some((key, name)) = self.method.name_key().zip(self.name) {
                out.key(key).quote(name);
            }
            if let Some(arguments) = self.arguments {
                out.key("arguments").value(arguments.value());
            }
            let is_round = |key: &str| key == "inputResponses" || key == "requestState";
            for (key, value) in self.more.iter().filter(|(key, _)| is_stateless || !is_round(key)) {
                out.key(key).share(value);
            }
            self.write_meta(id, session, out);
            out.push("}");
        });
        let mut request = session.post(message);
        self.add_trace(request.headers_mut());
        if is_stateless {
            let headers = request.headers_mut();
            headers.insert(header::METHOD, HeaderValue::from_static(self.method.as_str()));
            headers.extend(self.name.map(|name| (header::NAME, header::encode(name))));
            self.arguments
                .iter()
                .for_each(|arguments| self.mirrors.iter().for_each(|mirror| mirror.add(arguments.value(), headers)));
        }
        request
    }

    fn trace(&self) -> impl Iterator<Item = (&'static str, &'a str)> {
        ["traceparent", "tracestate"].into_iter().zip(self.trace).filter_map(|(key, value)| Some((key, value?)))
    }

    pub(super) fn add_trace(&self, headers: &mut HeaderMap) {
        for (key, value) in self.trace().filter_map(|(key, value)| Some((key, value.try_into().ok()?))) {
            headers.insert(key, value);
        }
    }

    fn write_meta(&self, id: u64, session: &Session, out: &mut Rope) {
        let wants_progress = self.peer.is_some_and(|peer| peer.wants_progress);
        if !(wants_progress || session.revision.is_stateless() || self.trace().next().is_some()) {
            return;
        }
        out.key("_meta").push("{");
        if wants_progress {
            // Our own token, because clients that share a session may all have chosen the same one.
            out.key("progressToken").number(id);
        }
        for (key, value) in self.trace() {
            out.key(key).quote(value);
        }
        if session.revision.is_stateless() {
            out.key(meta::PROTOCOL_VERSION)
                .quote(session.revision.as_str())
                .key(meta::CLIENT_INFO)
                .push(IMPLEMENTATION);
            self.peer.map(|peer| peer.capabilities).unwrap_or_default().write(out.key(meta::CLIENT_CAPABILITIES));
            if let Some(level) = self.peer.and_then(|peer| peer.log_level) {
                out.key(meta::LOG_LEVEL).quote(level.as_str());
            }
        }
        out.push("}");
    }
}
