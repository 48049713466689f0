//! A request to a site, in no transport's or revision's form.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use tokio::time::Instant;

use super::failure::{Diagnosis, Failure, FailureKind};
use super::peer::Peer;
use crate::call::Ticket;
use crate::json::Json;
use crate::mcp::definition::Definition;
use crate::mcp::header::Mirror;
use crate::mcp::{ListKind, Method};
use crate::net::{Gate, Resend};
use crate::toml_schema::Period;

/// What Sitewarden may ask a site without admission. None of it runs a tool.
pub enum Introspection {
    List { kind: ListKind, cursor: Option<Bytes> },
}

/// What travels with an admitted call.
pub struct CallOptions<'a> {
    /// Parameters beside the name and the arguments, as JSON.
    pub params: &'a [(&'static str, Bytes)],
    pub tool: Option<&'a Definition>,
    pub mirrors: &'a [Mirror],
    /// `traceparent` and `tracestate`.
    pub trace: [Option<&'a str>; 2],
    pub peer: &'a Peer,
    /// Applied to what comes before the answer.
    pub conceal: &'a (dyn Fn(Json) -> Json + Sync),
    /// A deadline that may come before the upstream's own timeout.
    pub deadline: Option<Instant>,
    /// When the client must have its answer, unless it hears of the call meanwhile.
    pub answer_by: Instant,
    /// Asked just before the call leaves, however long the handshake and the connection have taken.
    pub gate: &'a dyn Gate,
}

pub(super) struct Request<'a> {
    pub method: Method,
    /// The tool, prompt or resource.
    pub name: Option<&'a str>,
    pub params: &'a [(&'static str, Bytes)],
    /// `None` for the protocol's own requests.
    call: Option<(&'a Ticket, &'a CallOptions<'a>)>,
    has_left: AtomicBool,
    is_client_patient: AtomicBool,
}

impl<'a> Request<'a> {
    pub fn call(ticket: &'a Ticket, options: &'a CallOptions<'a>) -> Self {
        let (method, call) = (ticket.method(), Some((ticket, options)));
        Self {
            method,
            name: method.name_key().map(|_| ticket.name()),
            params: options.params,
            call,
            has_left: false.into(),
            is_client_patient: false.into(),
        }
    }

    /// A request that has no arguments, and so can run no tool.
    pub fn protocol(method: Method, name: Option<&'a str>, params: &'a [(&'static str, Bytes)]) -> Self {
        Self { method, name, params, call: None, has_left: false.into(), is_client_patient: false.into() }
    }

    pub fn options(&self) -> Option<&'a CallOptions<'a>> {
        self.call.map(|(_, options)| options)
    }

    pub fn peer(&self) -> Option<&'a Peer> {
        self.options().map(|options| options.peer)
    }

    pub fn arguments(&self) -> Option<&'a Json> {
        let (ticket, _) = self.call?;
        matches!(self.method, Method::CallTool | Method::GetPrompt).then(|| &ticket.permit().arguments)
    }

    pub fn tool(&self) -> Option<&'a Definition> {
        self.options()?.tool
    }

    /// A write runs to its reply even if the client goes, because PHP does too.
    pub fn is_write(&self) -> bool {
        self.call.is_some_and(|(ticket, _)| ticket.permit().level.is_write())
    }

    pub fn resend(&self) -> Resend {
        if self.is_write() { Resend::Never } else { Resend::Safe }
    }

    /// The client has had progress or a question, and so knows that the call is alive.
    pub fn mark_client_patient(&self) {
        self.is_client_patient.store(true, Ordering::Relaxed);
    }

    /// The site has begun to wait for a person, so its place can go to another call.
    pub fn release_place(&self) {
        if let Some((ticket, _)) = self.call {
            ticket.release_place();
        }
    }

    pub fn trace(&self) -> impl Iterator<Item = (&'static str, &'a str)> {
        let values = self.options().map_or([None; 2], |options| options.trace);
        ["traceparent", "tracestate"].into_iter().zip(values).filter_map(|(key, value)| Some((key, value?)))
    }

    pub fn add_trace(&self, headers: &mut HeaderMap) {
        for (key, value) in self.trace().filter_map(|(key, value)| Some((key, value.try_into().ok()?))) {
            headers.insert(key, value);
        }
    }

    /// The site has said that it did not run the request, which may therefore be sent again.
    pub fn mark_unsent(&self) {
        self.has_left.store(false, Ordering::Relaxed);
    }

    pub fn deadline(&self, start: Instant, timeout: Duration) -> Instant {
        let Some(options) = self.options() else { return start + timeout };
        let answer_by = Some(options.answer_by).filter(|_| !self.is_client_patient.load(Ordering::Relaxed));
        answer_by.into_iter().chain(options.deadline).fold(start + timeout, Ord::min)
    }

    pub async fn within<T>(
        &self,
        timeout: Duration,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let start = Instant::now();
        tokio::time::timeout_at(self.deadline(start, timeout), work)
            .await
            .map_err(|_| self.timed_out(start, timeout))?
    }

    /// The failure once [`Self::deadline`] has passed.
    pub fn timed_out(&self, start: Instant, timeout: Duration) -> Failure {
        let allowed = self.deadline(start, timeout) - start;
        let period = Period(Duration::from_millis((crate::clock::millis(allowed) + 50) / 100 * 100));
        let failure = if self.has_left.load(Ordering::Relaxed) {
            Failure::bad_reply(format!("it did not answer within {period}"))
        } else {
            Failure::new(FailureKind::NotRun, "it was not ready for the call in time")
        };
        failure.diagnosed(if allowed < timeout { Diagnosis::Hurried } else { Diagnosis::Slow })
    }
}

#[async_trait::async_trait]
impl Gate for Request<'_> {
    async fn is_open(&self) -> bool {
        let is_open = match self.options() {
            Some(options) => options.gate.is_open().await,
            None => true,
        };
        self.has_left.store(is_open, Ordering::Relaxed);
        is_open
    }
}
