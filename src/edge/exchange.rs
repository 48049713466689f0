//! A call in flight, as its client sees it: notices and questions, and then the answer.
//!
//! The call becomes a task of its own when its client leaves or may be slow, so that a write runs to its end.

use std::sync::Arc;

use dashmap::DashMap;
use http::StatusCode;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::desk::MAX_SUBSCRIPTIONS;
use super::perform::{self, Finished};
use super::render::{self, Responder};
use super::request::Request;
use super::rounds::{self, Binding, Resume};
use super::task::Task;
use super::{Edge, Endpoint};
use crate::call::{CallError, ClientCall, Reply, Round};
use crate::json::{self, Json, Kind, Patched, Rope, Value};
use crate::mcp::{self, LogLevel, Method, RpcError};
use crate::store::random_token;
use crate::upstream::{self, Interim, Peer};

/// Notices that may wait for a slow client.
const QUEUE: usize = 32;
const MAX_HELD_PER_OWNER: usize = 100;
const MAX_NAME_LEN: usize = 8192;
/// The key of the one question in a held call's `inputRequests`.
const QUESTION: &str = "question";

struct Running {
    interim: mpsc::Receiver<Interim>,
    task: Task<Finished>,
}

/// Calls on a site of the older era that wait, mid-stream, for a stateless client to come back with an answer.
pub(super) type Held = DashMap<String, HeldCall>;

pub(super) struct HeldCall {
    owner: Arc<str>,
    running: Running,
    question: upstream::Question,
}

impl HeldCall {
    pub fn is_wanted(&self) -> bool {
        !self.question.answer.is_closed()
    }
}

pub(super) struct Exchange {
    edge: Arc<Edge>,
    voice: Responder,
    endpoint: Endpoint,
    binding: Binding,
    desk: u64,
    /// `None` once the answer has been given.
    running: Option<Running>,
    /// A question that the client has come back without answering.
    unanswered: Option<upstream::Question>,
    cancelled: Option<oneshot::Receiver<()>>,
}

impl Edge {
    pub(super) async fn start(self: &Arc<Self>, request: Request) -> Result<Exchange, RpcError> {
        let Request { arrival_id, context, endpoint, voice, params, capabilities, desk, headers } = request;
        let (name, arguments) = subject(voice.method, &params)?;
        let binding = Binding {
            context: context.clone(),
            method: voice.method,
            name: name.clone(),
            arguments: arguments.clone(),
        };
        let (sender, interim) = mpsc::channel(QUEUE);
        let wants_progress = voice.progress_token.is_some() && voice.can_stream;
        let peer = Peer {
            owner: context.principal.owner.clone(),
            capabilities,
            log_level: voice.log_level,
            wants_progress,
            interim: sender,
        };
        let mut ask = ClientCall {
            id: arrival_id,
            context,
            method: voice.method,
            name,
            arguments,
            peer,
            headers: headers.map(Arc::new),
            round: Round::default(),
        };
        let mut exchange = Exchange {
            edge: self.clone(),
            voice,
            endpoint,
            binding,
            desk,
            running: None,
            unanswered: None,
            cancelled: None,
        };

        let mut link = rounds::Link::Unoffered;
        if exchange.voice.is_stateless() {
            let responses = params.get("inputResponses");
            if responses.is_some_and(|responses| !responses.is_object()) {
                return Err(RpcError::invalid_params("`inputResponses` must be an object"));
            }
            ask.round.responses = responses.map(Value::bytes);
            match params
                .get("requestState")
                .map(|sealed| exchange.binding.open(sealed, &exchange.endpoint))
                .transpose()?
            {
                Some(Resume::Held(key)) => return Box::pin(exchange.take_up(&key, ask, responses)).await,
                Some(Resume::Site { state, once }) => ask.round = Box::pin(rounds::continued(&ask, state, once)).await,
                Some(Resume::Approval(id)) => {
                    (link, ask.round) = (rounds::Link::answered(id, responses), Round::default())
                }
                None => {}
            }
        } else {
            let (cancel, cancelled) = oneshot::channel();
            self.cancellable.insert(self.call_key(desk, &exchange.voice.id), cancel);
            exchange.cancelled = Some(cancelled);
        }
        let (endpoint, is_stateless) = (exchange.endpoint.clone(), exchange.voice.is_stateless());
        let task = Task::new(self.gateway.calls.track_future(rounds::drive(endpoint, ask, is_stateless, link)));
        exchange.running = Some(Running { interim, task });
        Ok(exchange)
    }
}

/// What a request is about, and its arguments. Nothing else of its parameters is ever sent on.
fn subject(method: Method, params: &Json) -> Result<(String, Json), RpcError> {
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

impl Exchange {
    /// Goes on with a held call. If the policy no longer allows it, the call is run anew to be refused and recorded.
    async fn take_up(mut self, key: &str, ask: ClientCall, responses: Option<Value<'_>>) -> Result<Self, RpcError> {
        let gone =
            || RpcError::invalid_params("This requestState has been used or has expired, or belongs to another node");
        let (_, HeldCall { running, question, .. }) = self.edge.held.remove(key).ok_or_else(gone)?;
        if let Some(refused) = perform::recheck(&self.endpoint, ask).await {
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

    /// For a reader whose pace is the client's.
    pub fn detach(&mut self) {
        self.running.iter_mut().for_each(|running| running.task.detach());
    }

    /// The next message for the client. The last one comes with the HTTP status that it would have alone.
    pub async fn next(&mut self) -> Option<(Option<StatusCode>, Rope)> {
        let (result, site) = loop {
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
                        Some(finished) => break (self.conclude(finished.outcome, finished.id, finished.site.as_deref()), finished.site),
                        None => break (Err(RpcError::new(RpcError::INTERNAL, "Internal error")), None),
                    },
                    true = cancelled => break (Err(RpcError::new(RpcError::CANCELLED, "The request was cancelled")), None),
                },
            };
            self.detach();
            match interim {
                Interim::Question(question) if self.voice.is_stateless() => break (self.hold(question), None),
                interim => match self.notice(interim) {
                    Some(message) => return Some((None, message)),
                    None => continue,
                },
            }
        };
        self.running = None;
        let (status, message) = self.voice.response(result, site.as_deref());
        Some((Some(status), message))
    }

    fn notice(&self, interim: Interim) -> Option<Rope> {
        let voice = Some(&self.voice).filter(|voice| voice.can_stream)?;
        match interim {
            Interim::Progress(params) => Some(mcp::notification(
                "notifications/progress",
                &params.value().with("progressToken", voice.progress_token.as_ref()?),
            )),
            Interim::Log(params) => {
                let level: LogLevel = params.get("level")?.deserialize()?;
                let is_wanted = voice.log_level.map_or(!voice.is_stateless(), |least| level >= least);
                is_wanted.then(|| mcp::notification("notifications/message", &params.value().bytes()))
            }
            Interim::ElicitationComplete(params) => (!voice.is_stateless())
                .then(|| mcp::notification("notifications/elicitation/complete", &params.value().bytes())),
            Interim::Question(upstream::Question { method, params, answer }) => {
                let id = random_token("ask-");
                self.edge.questions.insert(id.clone(), (self.binding.context.principal.owner.clone(), answer));
                Some(mcp::request(&json::to_bytes(&id), &method, |out| _ = out.value(params.value())))
            }
        }
    }

    /// Turns a question in mid-call into `input_required`, and keeps the call until the client is back.
    fn hold(&mut self, question: upstream::Question) -> Result<Patched, RpcError> {
        let owner = self.binding.context.principal.owner.clone();
        let has_room = self.edge.held.iter().filter(|held| held.owner == owner).count() < MAX_HELD_PER_OWNER;
        let running = self.running.take().filter(|_| has_room);
        let running =
            running.ok_or_else(|| RpcError::new(RpcError::REFUSED, "Too many of your calls wait for input already"))?;
        let params = question.params.value().retain(|key| key != "elicitationId");
        let mut result = rounds::input_required(QUESTION, &question.method, &params);
        let key = random_token("");
        result.set("requestState", self.binding.seal(Resume::Held(key.clone()), &self.endpoint));
        perform::site_of(&self.endpoint, &self.binding).inspect(|site| site.label.name_result(&mut result));
        self.edge.held.insert(key, HeldCall { owner, running, question });
        Ok(result)
    }

    fn conclude(
        &self,
        outcome: Result<Reply, CallError>,
        id: crate::audit::RequestId,
        site: Option<&crate::gateway::Site>,
    ) -> Result<Patched, RpcError> {
        let Reply { mut result, pause, watch } = match outcome {
            Ok(reply) => reply,
            Err(stop) => return render::stop(stop, self.voice.method, id, site),
        };
        if let Some(pause) = pause {
            result.set("requestState", self.binding.seal(Resume::of(pause), &self.endpoint));
        }
        if let Some(watch) = watch {
            let desk = self.edge.desk(self.desk)?;
            let subscriptions = &mut desk.lock().subscriptions;
            if subscriptions.len() >= MAX_SUBSCRIPTIONS {
                return Err(RpcError::new(RpcError::REFUSED, "Too many subscriptions")
                    .with_data(&json!({"max": MAX_SUBSCRIPTIONS})));
            }
            subscriptions.insert(self.binding.name.clone(), watch);
        }
        Ok(result)
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        // A later request with the same id may have taken the entry over, and then still listens to it.
        if self.cancelled.take().is_some() {
            self.edge
                .cancellable
                .remove_if(&self.edge.call_key(self.desk, &self.voice.id), |_, cancel| cancel.is_closed());
        }
    }
}
