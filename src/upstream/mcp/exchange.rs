//! One request, and all that the site sends until it has answered.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::channel::{Channel, id_of, next_id};
use super::session::Session;
use crate::buffers::Share;
use crate::json::{Json, Patched};
use crate::mcp::{self, Message, Method, RpcError, header};
use crate::net::Resend;
use crate::upstream::body::{Events, is_event_stream};
use crate::upstream::diagnose::{ABOUT_SESSION, BadReply};
use crate::upstream::failure::{Diagnosis, Failure, FailureKind};
use crate::upstream::peer::{Answer, Interim};
use crate::upstream::request::Request;

/// A client that takes nothing for this long gets no more notifications, so that the call can go on.
const SLOW_CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_OPEN_QUESTIONS: usize = 16;
/// Progress keeps a call alive for at most so many times its `timeout`.
const MAX_TIMEOUTS: u32 = 10;
/// How WordPress's MCP Adapter ends its error for a session that it does not know.
const WORDPRESS_SESSION_ERROR: &str = "Invalid or expired session";

pub(super) struct Exchange<'a> {
    session: &'a Session,
    channel: &'a Channel,
    request: &'a Request<'a>,
    buffers: Arc<Share>,
    id: u64,
    questions: Mutex<Option<JoinSet<()>>>,
    is_client_slow: AtomicBool,
    last_progress: Mutex<Option<Instant>>,
    /// The session id that came with the answer to `initialize`.
    pub new_session_id: OnceLock<HeaderValue>,
}

fn ended_early() -> Failure {
    Failure::bad_reply("its event stream ended without a result")
}

impl<'a> Exchange<'a> {
    pub fn new(session: &'a Session, request: &'a Request<'a>) -> Self {
        Self {
            session,
            channel: &session.channel,
            request,
            buffers: session.channel.client.buffers(request.peer()),
            id: next_id(),
            questions: Mutex::default(),
            is_client_slow: AtomicBool::new(false),
            last_progress: Mutex::default(),
            new_session_id: OnceLock::new(),
        }
    }

    pub async fn run(&self) -> Result<Answer, Failure> {
        let mut mailbox = self.session.inbox.get().map(|inbox| inbox.mailbox(self.id));
        let answered_in_inbox = async {
            match &mut mailbox {
                Some(mailbox) => Box::pin(self.read_inbox(&mut mailbox.messages)).await,
                None => std::future::pending().await,
            }
        };
        let client_gone = async {
            match self.request.peer() {
                Some(peer) if !self.request.is_write() => peer.interim.closed().await,
                _ => std::future::pending().await,
            }
        };
        let failure = tokio::select! {
            biased;
            outcome = self.post() => return outcome,
            outcome = answered_in_inbox => return outcome,
            () = client_gone => Failure::new(FailureKind::Cancelled, "the client cancelled the call"),
            failure = self.time_out() => failure,
        };
        if !self.request.is_write() {
            self.cancel();
        }
        Err(failure)
    }

    /// The clock starts anew with progress, and after each question: a person's time is not the site's.
    async fn time_out(&self) -> Failure {
        let (timeout, began) = (self.channel.client.config.timeout, Instant::now());
        let mut start = began;
        loop {
            sleep_until(self.request.deadline(start, timeout)).await;
            let progress = self.last_progress.lock().take().map(|at| at.min(began + timeout * (MAX_TIMEOUTS - 1)));
            start = match (&mut *self.questions.lock(), progress) {
                (Some(open), _) if !open.is_empty() => {
                    while open.try_join_next().is_some() {}
                    Instant::now()
                }
                (_, Some(progress)) if progress > start => progress,
                _ => return self.request.timed_out(start, timeout),
            };
            self.request.mark_client_patient();
        }
    }

    /// A stateless server sees the connection close. Any other has to be told.
    fn cancel(&self) {
        if !self.session.is_stateless() && self.request.method != Method::Initialize {
            let message =
                mcp::notification("notifications/cancelled", &format!("{{\"requestId\":{}}}", self.id).into());
            let channel = self.channel.clone();
            tokio::spawn(async move { channel.notify(message).await });
        }
    }

    async fn post(&self) -> Result<Answer, Failure> {
        let client = &self.channel.client;
        let post = || self.channel.post(self.id, self.request);
        let reply = self.channel.send(post, self.request.resend(), Some(self.request)).await?;
        if self.request.method == Method::Initialize
            && let Some(id) = reply.headers().get(header::SESSION_ID)
        {
            self.new_session_id.get_or_init(|| id.clone());
        }
        if is_event_stream(&reply) {
            return Box::pin(self.read_events(client.events(reply, &self.buffers))).await;
        }
        let (head, body) = reply.into_parts();
        let body = client.read_body(&head.headers, body, &self.buffers).await?;

        let is_turned_away = matches!(head.status.as_u16(), 300..=399 | 401 | 403 | 405 | 429);
        // A user who may not use one tool has still signed in.
        let is_tool_forbidden = head.status == StatusCode::FORBIDDEN && self.request.method == Method::CallTool;
        let json = client.json_in(&body, &self.buffers)?;
        let bad = || {
            let is_in_session = self.channel.has_session_id() || self.session.is_legacy_sse;
            BadReply { head: &head, body: &body, json: json.as_ref(), is_in_session }
        };
        if self.session.is_legacy_sse && head.status.is_success() && bad().obstacle().is_none() {
            return std::future::pending().await;
        }
        match json.as_ref().map(|json| Message::read(json.value())) {
            Some(Ok(Message::Response { id: Some(id), outcome }))
                if id_of(id.value()) == Some(self.id) && (outcome.is_ok() || is_tool_forbidden) =>
            {
                self.check_answer(outcome, head.status)
            }
            // An error that comes straight back is ours, whatever id it has.
            Some(Ok(Message::Response { outcome: Err(error), .. }))
                if !is_turned_away && bad().obstacle().is_none() =>
            {
                self.check_answer(Err(error), head.status)
            }
            _ => Err(bad().diagnose(client)),
        }
    }

    fn check_answer(&self, answer: Answer, status: StatusCode) -> Result<Answer, Failure> {
        match answer {
            Ok(result) if result.value().is_object() => Ok(Ok(result)),
            Ok(result) if result.value().is_empty() => Ok(Ok(Json::empty_object())),
            Ok(_) => Err(Failure::bad_reply("its result is not a JSON object")),
            Err(error) => self.protocol_failure(&error, status).map_or(Ok(Err(error)), Err),
        }
    }

    /// What an error of the site's says about our request rather than about the call.
    fn protocol_failure(&self, error: &RpcError, status: StatusCode) -> Option<Failure> {
        let (has_session, is_wordpress) =
            (self.channel.has_session_id(), error.message.ends_with(WORDPRESS_SESSION_ERROR));
        let is_about_session = match error.code {
            -32005 | -32001 | -32000 | RpcError::INVALID_REQUEST => {
                matches!(status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND)
                    && ABOUT_SESSION.is_match(&error.message)
            }
            // MCP Adapter 0.4 says so with HTTP 200. A tool's own error could mention a session too, so nothing looser will do.
            RpcError::INVALID_PARAMS => has_session && is_wordpress,
            _ => false,
        };
        let failure = |kind| {
            Failure::new(kind, format!("it turned the request away: {}", self.channel.client.quote(&error.to_string())))
        };
        match error.code {
            _ if is_about_session && has_session => {
                let diagnosis = if is_wordpress { Diagnosis::LostWordPressSession } else { Diagnosis::LostSession };
                Some(failure(FailureKind::SessionGone).diagnosed(diagnosis))
            }
            _ if is_about_session => Some(failure(FailureKind::WrongRevision)),
            RpcError::UNSUPPORTED_VERSION => Some(failure(FailureKind::WrongRevision)),
            RpcError::HEADER_MISMATCH => Some(failure(FailureKind::NotRun)),
            _ => None,
        }
    }

    async fn read_events(&self, mut events: Events) -> Result<Answer, Failure> {
        loop {
            let failure = match events.next().await {
                Ok(Some(event)) => {
                    if let Some(message) = self.channel.message_in(&event.data, &self.buffers)?
                        && let Some(outcome) = self.on_message(message).await
                    {
                        events.drain();
                        return outcome;
                    }
                    continue;
                }
                Ok(None) => ended_early(),
                Err(failure) => failure,
            };
            // A server may close a stream between two events, and expects it to be taken up again.
            let can_resume = self.channel.has_session_id() && events.decoder.held() == 0;
            let last_id = events.decoder.last_id.clone().filter(|_| can_resume).ok_or(failure)?;
            events = self.resume(last_id, events.decoder.retry).await?;
        }
    }

    async fn resume(&self, last_id: Bytes, retry: Option<Duration>) -> Result<Events, Failure> {
        const MIN_DELAY: Duration = Duration::from_millis(100);
        sleep(retry.map_or(MIN_DELAY, |retry| retry.max(MIN_DELAY))).await;
        let id = HeaderValue::from_maybe_shared(last_id.clone()).map_err(|_| ended_early())?;
        let get = || {
            let mut request = self.channel.get();
            request.headers_mut().insert(header::LAST_EVENT_ID, id.clone());
            request
        };
        // The call has been sent, so no failure from here on may read as one that kept it from running.
        let reply =
            self.channel.send(get, Resend::Safe, None).await.ok().filter(is_event_stream).ok_or_else(ended_early)?;
        let mut events = self.channel.client.events(reply, &self.buffers);
        (events.decoder.last_id, events.decoder.retry) = (Some(last_id), retry);
        Ok(events)
    }

    async fn read_inbox(&self, messages: &mut mpsc::Receiver<Message>) -> Result<Answer, Failure> {
        while let Some(message) = messages.recv().await {
            if let Some(outcome) = self.on_message(message).await {
                return outcome;
            }
        }
        if self.session.is_legacy_sse { Err(ended_early()) } else { std::future::pending().await }
    }

    /// Deals with one message of a stream. `Some` ends the exchange.
    async fn on_message(&self, message: Message) -> Option<Result<Answer, Failure>> {
        match message {
            Message::Response { id, outcome }
                if id.as_ref().map_or(outcome.is_err(), |id| id_of(id.value()) == Some(self.id)) =>
            {
                return Some(match outcome {
                    // No server opens a stream for a session that it does not know, so this is the tool's own error.
                    Err(error) if error.code == RpcError::INVALID_PARAMS => Ok(Err(error)),
                    outcome => self.check_answer(outcome, StatusCode::OK),
                });
            }
            Message::Response { .. } => {}
            Message::Request { id, method, params } => self.relay_question(id, method, self.concealed(params)),
            Message::Notification { method, params } => match method.as_str() {
                "notifications/progress" if params.get("progressToken").and_then(id_of) == Some(self.id) => {
                    if self.request.peer().is_some_and(|peer| peer.wants_progress) {
                        *self.last_progress.lock() = Some(Instant::now());
                    }
                    self.relay(Interim::Progress(self.concealed(params))).await;
                }
                "notifications/message" => self.relay(Interim::Log(self.concealed(params))).await,
                "notifications/elicitation/complete" => self.relay(Interim::ElicitationComplete(params)).await,
                _ => self.channel.notifier.on_notification(&method, &params),
            },
        }
        None
    }

    fn concealed(&self, params: Json) -> Json {
        match self.request.options() {
            Some(options) => (options.conceal)(params),
            None => params,
        }
    }

    async fn relay(&self, interim: Interim) {
        if let Some(peer) = self.request.peer()
            && peer.is_listening
            && !self.is_client_slow.load(Ordering::Relaxed)
            && peer.interim.send_timeout(interim, SLOW_CLIENT_TIMEOUT).await.is_err()
        {
            self.is_client_slow.store(true, Ordering::Relaxed);
        }
    }

    /// Puts a site's question to the client, and its answer back to the site, while the stream is read on.
    fn relay_question(&self, id: Bytes, method: String, params: Json) {
        let mut questions = self.questions.lock();
        let open = questions.get_or_insert_default();
        if open.len() >= MAX_OPEN_QUESTIONS && open.try_join_next().is_none() {
            return;
        }
        let channel = self.channel.clone();
        let Some(peer) = self.request.peer().filter(|peer| peer.capabilities.can_answer(&method)).cloned() else {
            tokio::spawn(async move { channel.answer_for_client(&id, &method).await });
            return;
        };
        self.request.release_place();
        open.spawn(async move {
            let unanswered = || Err(RpcError::new(RpcError::CANCELLED, "The client did not answer"));
            let answer = peer.ask(method, params).await.unwrap_or_else(unanswered);
            channel.notify(mcp::response(Some(&id), answer.map(Patched::new).as_ref())).await;
        });
    }
}
