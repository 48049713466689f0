//! A call in flight, as its client sees it: notices and questions, and then the answer.
//!
//! The call becomes a task of its own when its client leaves or may be slow, so that a write runs to its end.

use std::sync::Arc;

use http::StatusCode;
use tokio::sync::{mpsc, oneshot};

use super::continuation::{self, ContinuationKey, Link, Resume};
use super::dispatch::{self, Finished};
use super::fleet;
use super::pending::{HeldCall, Running};
use super::render::{self, Responder};
use super::request::Request;
use super::session::SessionKey;
use super::state::Edge;
use super::task::Task;
use crate::call::{ClientCall, Continuation, Reply};
use crate::gateway::Site;
use crate::json::{self, Json, Kind, Patched, Rope, Value};
use crate::mcp::{self, LogLevel, Method, RpcError};
use crate::upstream::{Interim, Peer, Question};

/// Notices that may wait for a slow client.
const QUEUE_LEN: usize = 32;
const MAX_NAME_LEN: usize = 8192;
/// The key of the one question in a held call's `inputRequests`.
const QUESTION: &str = "question";

pub(super) struct InFlightCall {
    edge: Arc<Edge>,
    responder: Responder,
    key: ContinuationKey,
    session: SessionKey,
    /// `None` once the answer has been given.
    running: Option<Running>,
    /// A question that the client has come back without answering.
    unanswered: Option<Question>,
    cancelled: Option<oneshot::Receiver<()>>,
}

impl InFlightCall {
    pub async fn start(edge: &Arc<Edge>, request: Request) -> Result<Self, RpcError> {
        let Request { id, context, endpoint, responder, params, capabilities, session, buffers, headers } = request;
        let (method, is_stateless) = (responder.method, responder.is_stateless());
        let (name, arguments) = subject(method, &params)?;
        let key = ContinuationKey {
            context: context.clone(),
            endpoint: endpoint.clone(),
            method,
            name: name.clone(),
            arguments: arguments.clone(),
        };
        let (sender, interim) = mpsc::channel(QUEUE_LEN);
        let peer = Peer {
            owner: context.requester.owner().clone(),
            buffers,
            capabilities,
            log_level: responder.log_level,
            wants_progress: responder.progress_token.is_some() && responder.can_stream,
            interim: sender,
            is_listening: true,
        };
        let (headers, continuation) = (headers.map(Arc::new), Continuation::default());
        let mut call = ClientCall {
            id,
            context,
            method,
            name,
            arguments,
            peer,
            headers,
            continuation,
            undoing: None,
            is_resumed: false,
            asked: tokio::time::Instant::now(),
        };
        let mut this =
            Self { edge: edge.clone(), responder, key, session, running: None, unanswered: None, cancelled: None };

        let mut link = Link::Unoffered;
        if is_stateless {
            let responses = params.get("inputResponses");
            if responses.is_some_and(|responses| !responses.is_object()) {
                return Err(RpcError::invalid_params("`inputResponses` must be an object"));
            }
            call.continuation.responses = responses.map(Value::bytes);
            match params.get("requestState").map(|sealed| this.key.open(sealed)).transpose()? {
                Some(Resume::Held(held)) => return Box::pin(this.resume_held(&held, call, responses)).await,
                Some(Resume::Site { round, once }) => {
                    call.continuation = Box::pin(continuation::continued(&call, round, &once)).await
                }
                Some(Resume::Approval(id)) => {
                    (link, call.continuation) = (Link::answered(id, responses), Continuation::default())
                }
                None => {}
            }
        } else {
            this.cancelled = Some(edge.cancellations.register(session, &this.responder.id));
        }
        let task =
            Task::new(edge.gateway.calls().track_future(continuation::drive(endpoint, call, is_stateless, link)));
        this.running = Some(Running { interim, task });
        Ok(this)
    }

    /// Goes on with a held call. If the policy no longer allows it, the call is run anew to be refused and recorded.
    async fn resume_held(
        mut self,
        held: &str,
        call: ClientCall,
        responses: Option<Value<'_>>,
    ) -> Result<Self, RpcError> {
        let HeldCall { running, question, .. } = self.edge.held.take(held)?;
        if let Some(refused) = dispatch::reauthorize(&self.key.endpoint, call).await {
            let _ = question.answer.send(Err(RpcError::new(RpcError::CANCELLED, "The call is no longer allowed")));
            self.running = Some(Running { interim: mpsc::channel(1).1, task: Task::new(std::future::ready(refused)) });
            return Ok(self);
        }
        match responses.and_then(|responses| responses.get(QUESTION)) {
            Some(answer) => _ = question.answer.send(Ok(answer.to_json())),
            None => self.unanswered = Some(question),
        }
        self.running = Some(running);
        Ok(self)
    }

    /// Lets the call go on by itself, so that a client who reads slowly cannot stall it.
    pub fn detach(&mut self) {
        if let Some(running) = &mut self.running {
            running.task.detach();
        }
    }

    /// The next message for the client. The last one comes with the HTTP status that it would have alone.
    pub async fn next(&mut self) -> Option<(Option<StatusCode>, Rope)> {
        let (site, result) = loop {
            let running = self.running.as_mut()?;
            let cancelled = async {
                match &mut self.cancelled {
                    Some(cancelled) if !cancelled.is_terminated() => cancelled.await.is_ok(),
                    _ => std::future::pending().await,
                }
            };
            let interim = match self.unanswered.take() {
                Some(question) => Interim::Question(question),
                None => tokio::select! {
                    biased;
                    Some(interim) = running.interim.recv() => interim,
                    finished = &mut running.task => match finished {
                        // What the site sent just before its answer goes first.
                        Some(finished) if !running.interim.is_empty() => {
                            running.task = Task::new(std::future::ready(finished));
                            continue;
                        }
                        Some(finished) => break (finished.site.clone(), self.conclude(finished)),
                        None => break (None, Err(RpcError::new(RpcError::INTERNAL, "Internal error"))),
                    },
                    true = cancelled => break (None, Err(RpcError::new(RpcError::CANCELLED, "The request was cancelled"))),
                },
            };
            self.detach();
            match interim {
                Interim::Question(question) if self.responder.is_stateless() => break (None, self.hold(question)),
                interim => match self.notice(interim) {
                    Some(message) => return Some((None, message)),
                    None => continue,
                },
            }
        };
        self.running = None;
        let (status, message) = self.responder.response(result, site.as_deref());
        Some((Some(status), message))
    }

    fn notice(&self, interim: Interim) -> Option<Rope> {
        let responder = Some(&self.responder).filter(|responder| responder.can_stream)?;
        match interim {
            Interim::Progress(params) => Some(mcp::notification(
                "notifications/progress",
                &params.value().with("progressToken", responder.progress_token.as_ref()?),
            )),
            Interim::Log(params) => {
                let level: LogLevel = params.get("level")?.deserialize()?;
                let is_wanted = responder.log_level.map_or(!responder.is_stateless(), |least| level >= least);
                is_wanted.then(|| mcp::notification("notifications/message", &params.value().bytes()))
            }
            Interim::ElicitationComplete(params) => (!responder.is_stateless())
                .then(|| mcp::notification("notifications/elicitation/complete", &params.value().bytes())),
            Interim::Question(Question { method, params, answer }) => {
                let id = self.edge.questions.register(self.key.context.requester.owner().clone(), answer);
                Some(mcp::request(&json::to_bytes(&id), &method, |out| _ = out.value(params.value())))
            }
        }
    }

    /// Turns a question in mid-call into `input_required`, and keeps the call until the client is back.
    fn hold(&mut self, question: Question) -> Result<Patched, RpcError> {
        let running = self.running.take().ok_or_else(|| RpcError::new(RpcError::INTERNAL, "Internal error"))?;
        let params = question.params.value().retain(|key| key != "elicitationId");
        let mut result = continuation::input_required(QUESTION, &question.method, &params);
        let held =
            self.edge.held.hold(HeldCall { owner: self.key.context.requester.owner().clone(), running, question })?;
        result.set("requestState", self.key.seal(Resume::Held(held)));
        if let Some(site) = self.site() {
            site.label.name_result(&mut result);
        }
        Ok(result)
    }

    /// The one site that the request names, if it names one.
    fn site(&self) -> Option<Arc<Site>> {
        let ContinuationKey { context, endpoint, name, arguments, .. } = &self.key;
        endpoint.site().cloned().or_else(|| fleet::route(context, name, arguments).ok()?.0.one().cloned())
    }

    fn conclude(&self, Finished { id, site, result }: Finished) -> Result<Patched, RpcError> {
        let Reply { mut result, pause, watch, .. } = match result {
            Ok(reply) => reply,
            Err(error) => return render::call_error(error, self.responder.method, id, site.as_deref()),
        };
        if let Some(pause) = pause {
            result.set("requestState", self.key.seal(Resume::of(pause)));
        }
        if let Some(watch) = watch {
            self.edge.sessions.subscribe(self.session, &self.key.name, watch)?;
        }
        Ok(result)
    }
}

impl Drop for InFlightCall {
    fn drop(&mut self) {
        if self.cancelled.take().is_some() {
            self.edge.cancellations.forget(self.session, &self.responder.id);
        }
    }
}

/// What a request is about, and its arguments. Nothing else of its parameters is ever sent on.
fn subject(method: Method, params: &Json) -> Result<(Arc<str>, Json), RpcError> {
    let name = match method.name_key() {
        Some(key) => {
            params.value().str_at(key).ok_or_else(|| RpcError::invalid_params(format!("`{key}` must be a string")))?
        }
        None => {
            let about = params.get("ref");
            let key = if about.and_then(|about| about.get("type")).is_some_and(|kind| kind.is("ref/prompt")) {
                "name"
            } else {
                "uri"
            };
            about
                .and_then(|about| about.str_at(key))
                .ok_or_else(|| RpcError::invalid_params("`ref` must name a prompt or a resource"))?
        }
    };
    if name.len() > MAX_NAME_LEN {
        return Err(RpcError::invalid_params(format!("A name or URI may have at most {MAX_NAME_LEN} bytes")));
    }
    let arguments = match (method, params.get("arguments")) {
        (Method::Complete, _) => Json::own(params.value().retain(|key| ["ref", "argument", "context"].contains(&key))),
        (Method::CallTool | Method::GetPrompt, Some(arguments)) if arguments.is_object() => arguments.to_json(),
        (Method::CallTool | Method::GetPrompt, Some(arguments))
            if !arguments.is_empty() && arguments.kind() != Kind::Null =>
        {
            return Err(RpcError::invalid_params("`arguments` must be an object"));
        }
        _ => Json::empty_object(),
    };
    Ok((name.into(), arguments))
}
