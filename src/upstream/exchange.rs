//! One request, and all that the site sends until it has answered.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout};

use super::reply::{Events, is_event_stream};
use super::session::Session;
use super::{ANSWER_TIMEOUT, Answer, Failure, FailureKind, Interim, Question, Request, Upstream};
use crate::json::{self, Json, Patched};
use crate::mcp::{self, LogLevel, Message, Method, RpcError, header};
use crate::toml_schema::Period;

/// A client that takes nothing for this long gets no more notices, so that the call can go on.
const SLOW_CLIENT: Duration = Duration::from_secs(5);
const MAX_OPEN_QUESTIONS: usize = 16;

struct Exchange<'a> {
    upstream: &'a Arc<Upstream>,
    session: &'a Arc<Session>,
    request: &'a Request<'a>,
    /// Small, because PHP alters large ids.
    id: u64,
    questions: Mutex<Option<JoinSet<()>>>,
    is_client_slow: AtomicBool,
    new_session: Mutex<Option<HeaderValue>>,
}

impl Upstream {
    pub(super) async fn exchange(
        self: &Arc<Self>,
        session: &Arc<Session>,
        request: &Request<'_>,
    ) -> Result<Answer, Failure> {
        if session.must_ask_for_logs(request.peer) {
            // Each client's own level is applied as messages pass.
            let level = [("level", json::to_bytes(&LogLevel::Debug))];
            let _ = Box::pin(Exchange::new(self, session, &Request::own(Method::SetLevel, &level)).run()).await;
        }
        Exchange::new(self, session, request).run().await
    }

    /// Also returns the session id that came with the answer.
    pub(super) async fn exchange_for_session(
        self: &Arc<Self>,
        session: &Arc<Session>,
        request: &Request<'_>,
    ) -> Result<(Answer, Option<HeaderValue>), Failure> {
        let exchange = Exchange::new(self, session, request);
        Ok((exchange.run().await?, exchange.new_session.into_inner()))
    }
}

pub(super) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed) % (1 << 31)
}

/// Whether a response's id or a progress token is this number, which PHP may have made a string.
pub(super) fn number_in(value: json::Value<'_>) -> Option<u64> {
    value.as_number().or_else(|| value.as_str()?.parse().ok())
}

impl<'a> Exchange<'a> {
    fn new(upstream: &'a Arc<Upstream>, session: &'a Arc<Session>, request: &'a Request<'a>) -> Self {
        let (questions, new_session) = (Mutex::default(), Mutex::default());
        Self {
            upstream,
            session,
            request,
            id: next_id(),
            questions,
            is_client_slow: AtomicBool::new(false),
            new_session,
        }
    }

    async fn run(&self) -> Result<Answer, Failure> {
        let mut delivered = self.session.inbox.get().map(|inbox| inbox.expect(self.id));
        let apart = async {
            match &mut delivered {
                Some(delivered) => Box::pin(self.read_inbox(&mut delivered.messages)).await,
                None => std::future::pending().await,
            }
        };
        let client_gone = async {
            match self.request.peer.filter(|_| !self.request.is_write) {
                Some(peer) => peer.interim.closed().await,
                None => std::future::pending().await,
            }
        };
        let failure = tokio::select! {
            biased;
            outcome = self.post() => return outcome,
            outcome = apart => return outcome,
            () = client_gone => Failure::new(FailureKind::Cancelled, "the client cancelled the call"),
            waited = self.time_out() => Failure::bad_reply(format!("it did not answer within {}", Period(waited))),
        };
        if !self.request.is_write {
            self.cancel();
        }
        Err(failure)
    }

    /// The clock starts anew after each question: a person's time is not the site's.
    async fn time_out(&self) -> Duration {
        loop {
            let started = tokio::time::Instant::now();
            let deadline = self.upstream.deadline_from(started, self.request);
            sleep_until(deadline).await;
            let mut questions = self.questions.lock();
            let Some(open) = questions.as_mut().filter(|open| !open.is_empty()) else {
                return Duration::from_millis((crate::store::millis(deadline - started) + 50) / 100 * 100);
            };
            while open.try_join_next().is_some() {}
        }
    }

    /// A stateless server sees the connection close. Any other has to be told.
    fn cancel(&self) {
        if !self.session.revision.is_stateless() && self.request.method != Method::Initialize {
            let message =
                mcp::notification("notifications/cancelled", &format!("{{\"requestId\":{}}}", self.id).into());
            let (upstream, session) = (self.upstream.clone(), self.session.clone());
            tokio::spawn(async move { upstream.tell(&session, message).await });
        }
    }

    async fn post(&self) -> Result<Answer, Failure> {
        let sent = self.upstream.client().send(self.request.to_http(self.id, self.session));
        let reply = sent.await.map_err(|error| Failure::of_connection(&error))?;
        if self.request.method == Method::Initialize {
            *self.new_session.lock() = reply.headers().get(header::SESSION_ID).cloned();
        }
        if is_event_stream(&reply) {
            return Box::pin(self.read_events(self.upstream.events(reply))).await;
        }
        let (head, body) = reply.into_parts();
        let body = self.upstream.whole_body(&head.headers, body).await?;
        if self.session.answers_apart && head.status.is_success() {
            return std::future::pending().await;
        }
        let is_turned_away = matches!(head.status.as_u16(), 300..=399 | 401 | 403 | 405 | 429);
        // A user who may not use one tool has still signed in.
        let is_tools_own = head.status == StatusCode::FORBIDDEN && self.request.method == Method::CallTool;
        match self.upstream.message_in(&body) {
            Some(Message::Response { id: Some(id), outcome })
                if number_in(id.value()) == Some(self.id) && (outcome.is_ok() || is_tools_own) =>
            {
                self.answer(outcome, head.status)
            }
            // An error that comes straight back is ours, whatever id it has.
            Some(Message::Response { outcome: Err(error), .. }) if !is_turned_away => {
                self.answer(Err(error), head.status)
            }
            _ => Err(self.upstream.diagnose(&head, &body, self.session.has_id() || self.session.answers_apart)),
        }
    }

    fn answer(&self, outcome: Answer, status: StatusCode) -> Result<Answer, Failure> {
        match outcome {
            Ok(result) if result.value().is_object() => Ok(Ok(result)),
            Ok(result) if result.value().is_empty() => Ok(Ok(Json::empty_object())),
            Ok(_) => Err(Failure::bad_reply("its result is not a JSON object")),
            Err(error) => self.upstream.protocol_failure(&error, status, self.session).map_or(Ok(Err(error)), Err),
        }
    }

    async fn read_events(&self, mut events: Events) -> Result<Answer, Failure> {
        loop {
            let next = events.next().await;
            if let Ok(Some(event)) = next {
                if let Some(message) = self.upstream.message_in(&event.data)
                    && let Some(outcome) = self.take(message).await
                {
                    return outcome;
                }
                continue;
            }
            // A server may close a stream early, and expects it to be taken up again.
            match events.decoder.last_id.clone().filter(|_| self.session.has_id() && events.decoder.held() == 0) {
                Some(last_id) => events = self.resume(last_id, events.decoder.retry).await?,
                None => {
                    return Err(next
                        .err()
                        .unwrap_or_else(|| Failure::bad_reply("its event stream ended without a result")));
                }
            }
        }
    }

    async fn resume(&self, last_id: Bytes, retry: Option<Duration>) -> Result<Events, Failure> {
        sleep(retry.unwrap_or_default().clamp(Duration::from_millis(100), Duration::from_secs(5))).await;
        let mut request = self.session.get();
        request
            .headers_mut()
            .extend(HeaderValue::from_maybe_shared(last_id.clone()).ok().map(|id| (header::LAST_EVENT_ID, id)));
        let reply = self.upstream.client().send(request).await.ok().filter(is_event_stream);
        let mut events =
            self.upstream.events(reply.ok_or_else(|| Failure::bad_reply("its event stream ended without a result"))?);
        (events.decoder.last_id, events.decoder.retry) = (Some(last_id), retry);
        Ok(events)
    }

    async fn read_inbox(&self, messages: &mut mpsc::Receiver<Message>) -> Result<Answer, Failure> {
        while let Some(message) = messages.recv().await {
            if let Some(outcome) = self.take(message).await {
                return outcome;
            }
        }
        if self.session.answers_apart {
            Err(Failure::bad_reply("its event stream ended without a result"))
        } else {
            std::future::pending().await
        }
    }

    /// Deals with one message of a stream. `Some` ends the exchange.
    async fn take(&self, message: Message) -> Option<Result<Answer, Failure>> {
        match message {
            Message::Response { id, outcome } => {
                let is_ours = id.map_or(outcome.is_err(), |id| number_in(id.value()) == Some(self.id));
                // No server opens a stream for a session that it does not know.
                let answer = |outcome: Answer| match outcome {
                    Err(error) if error.code == RpcError::INVALID_PARAMS => Ok(Err(error)),
                    outcome => self.answer(outcome, StatusCode::OK),
                };
                return is_ours.then(|| answer(outcome));
            }
            Message::Request { id, method, params } => self.ask(id, method, self.masked(params)),
            Message::Notification { method, params } => match method.as_str() {
                "notifications/progress" if params.get("progressToken").and_then(number_in) == Some(self.id) => {
                    self.pass_on(Interim::Progress(self.masked(params))).await;
                }
                "notifications/message" => self.pass_on(Interim::Log(self.masked(params))).await,
                "notifications/elicitation/complete" => self.pass_on(Interim::ElicitationComplete(params)).await,
                _ => self.upstream.notice(&method, &params),
            },
        }
        None
    }

    fn masked(&self, params: Json) -> Json {
        self.request.masker.into_iter().fold(params, |params, masker| masker.value(params))
    }

    async fn pass_on(&self, interim: Interim) {
        if let Some(peer) = self.request.peer.filter(|_| !self.is_client_slow.load(Ordering::Relaxed)) {
            self.is_client_slow
                .store(peer.interim.send_timeout(interim, SLOW_CLIENT).await.is_err(), Ordering::Relaxed);
        }
    }

    /// Puts a site's question to the client, and its answer back to the site, while the stream is read on.
    fn ask(&self, id: Bytes, method: String, params: Json) {
        let mut questions = self.questions.lock();
        let open = questions.get_or_insert_default();
        let client =
            self.request.peer.filter(|peer| peer.capabilities.can_answer(&method)).map(|peer| peer.interim.clone());
        if open.len() >= MAX_OPEN_QUESTIONS && open.try_join_next().is_none() {
            return;
        }
        let (upstream, session) = (self.upstream.clone(), self.session.clone());
        let Some(client) = client else {
            tokio::spawn(async move { upstream.answer_ourselves(&session, &id, &method).await });
            return;
        };
        self.request.on_ask.iter().for_each(|on_ask| on_ask());
        open.spawn(async move {
            let (answer, answered) = oneshot::channel();
            let asking = async {
                client.send(Interim::Question(Question { method, params, answer })).await.ok()?;
                answered.await.ok()
            };
            let answer = timeout(ANSWER_TIMEOUT, asking).await.ok().flatten();
            let answer = answer.unwrap_or_else(|| Err(RpcError::new(RpcError::CANCELLED, "The client did not answer")));
            upstream.tell(&session, mcp::response(Some(&id), answer.map(Patched::new).as_ref())).await;
        });
    }
}

impl Upstream {
    /// Answers a request of the server's that no client will see.
    pub(super) async fn answer_ourselves(&self, session: &Session, id: &[u8], method: &str) {
        let answer =
            if method == "ping" { Ok(Patched::new(Json::empty_object())) } else { Err(RpcError::method_not_found()) };
        self.tell(session, mcp::response(Some(id), answer.as_ref())).await;
    }
}
