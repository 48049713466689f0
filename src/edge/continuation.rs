//! Calls that take several rounds, because the site or an approval needs something from a person.
//!
//! A stateless client makes each round itself, and carries a sealed `requestState` between them. For
//! a client of the older era we make the rounds, and put the questions to it in mid-call.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::dispatch::{Finished, dispatch};
use super::endpoint::Endpoint;
use crate::audit::RequestId;
use crate::call::{CallError, ClientCall, Continuation, Pause, Reply, RequestContext, Round};
use crate::clock::{millis, now_ms};
use crate::json::{self, Json, Patched, Rope, Value};
use crate::mcp::{Capabilities, Method, RpcError};
use crate::refusal::{Code, Refusal};
use crate::store::approvals::ApprovalStatus;
use crate::store::{Purpose, Table, random_token};
use crate::upstream::ANSWER_TIMEOUT;

const MAX_ROUNDS: usize = 32;
/// How long a call waits for an approver who has been sent to the link. Clients give up after 60 seconds.
const APPROVER_TIMEOUT: Duration = Duration::from_secs(25);
const LINK: &str = "approval";

/// What a `requestState` says to do next.
#[derive(Serialize, Deserialize)]
pub(super) enum Resume {
    /// Send the site its own state. `once` names the round, which has been paid for once.
    Site { round: Round, once: String },
    /// Answer a call that is held on this node.
    Held(String),
    /// Look whether this approval has been given.
    Approval(String),
}

impl Resume {
    pub fn of(pause: Pause) -> Self {
        match pause {
            Pause::Site(round) => Self::Site { round, once: random_token("") },
            Pause::Approval(id) => Self::Approval(id),
        }
    }
}

/// The request that a `requestState` is good for.
pub(super) struct ContinuationKey {
    pub context: Arc<RequestContext>,
    pub endpoint: Endpoint,
    pub method: Method,
    pub name: Arc<str>,
    pub arguments: Json,
}

impl ContinuationKey {
    fn with_parts<T>(&self, work: impl FnOnce(&[&str]) -> T) -> T {
        let arguments = self.arguments.value().digest().to_hex();
        work(&[self.context.requester.owner(), self.endpoint.name(), self.method.as_str(), &self.name, &arguments])
    }

    pub fn seal(&self, resume: Resume) -> Bytes {
        let (keys, state) = (&self.context.gateway.store().keys, (now_ms() + millis(ANSWER_TIMEOUT), resume));
        json::to_bytes(&self.with_parts(|parts| keys.seal(Purpose::RequestState, parts, &state)))
    }

    pub fn open(&self, sealed: Value<'_>) -> Result<Resume, RpcError> {
        let keys = &self.context.gateway.store().keys;
        match self.with_parts(|parts| keys.open::<(u64, Resume)>(Purpose::RequestState, parts, &sealed.as_str()?)) {
            Some((expires, resume)) if expires > now_ms() => Ok(resume),
            _ => Err(RpcError::invalid_params("Invalid requestState: it has expired, or is not for this request")),
        }
    }
}

/// Only a state's first use is free. A replay, or a use that the store cannot vouch for, is charged like a new call.
pub(super) async fn continued(call: &ClientCall, round: Round, once: &str) -> Continuation {
    let is_paid = matches!(call.gateway().store().claim(Table::Spent, once, ANSWER_TIMEOUT).await, Ok(true));
    Continuation { responses: call.continuation.responses.clone(), round, is_paid }
}

/// Whether the client has been offered an approval's link to open.
pub(super) enum Link {
    Unoffered,
    Opened(String),
    Declined,
}

impl Link {
    pub fn answered(approval: String, responses: Option<Value<'_>>) -> Self {
        let action = responses.and_then(|responses| responses.get(LINK)?.get("action"));
        if action.is_some_and(|action| action.is("accept")) { Self::Opened(approval) } else { Self::Declined }
    }
}

pub(super) fn input_required(key: &'static str, method: &str, params: &Bytes) -> Patched {
    let mut result = Rope::new();
    result.push(r#"{"resultType":"input_required","inputRequests":{"#).key(key).push("{");
    result.key("method").quote(method).key("params").share(params).push("}}}");
    Patched::new(Json::shallow(result.into_bytes()))
}

/// Runs a call: one round of it for a stateless client, and all of them for any other.
pub(super) async fn drive(endpoint: Endpoint, mut call: ClientCall, is_stateless: bool, mut link: Link) -> Finished {
    let mut rounds = 1;
    loop {
        if let Link::Opened(approval) = &link {
            let _ = Box::pin(timeout(APPROVER_TIMEOUT, decided(&call, approval))).await;
            (link, call.asked) = (Link::Declined, Instant::now());
        }
        let mut finished = dispatch(&endpoint, call.clone()).await;
        if let (Link::Unoffered, true, Err(CallError::Refused(refusal))) =
            (&link, call.peer.capabilities.can_open_urls(), &finished.result)
            && let Some(offer) = offer_link(refusal, &finished)
        {
            finished.result = Ok(offer);
        }
        let (Ok(Reply { result, pause: Some(pause), .. }), false) = (&finished.result, is_stateless) else {
            return finished;
        };
        let too_many =
            || RpcError::new(RpcError::REFUSED, format!("The site still asks for input after {MAX_ROUNDS} rounds"));
        let responses =
            if rounds < MAX_ROUNDS { Box::pin(ask_client(&call, result.base())).await } else { Err(too_many()) };
        match (pause, responses) {
            (Pause::Approval(id), responses) => {
                link = Link::answered(id.clone(), responses.ok().map(Json::own).as_ref().map(Json::value))
            }
            (Pause::Site(round), Ok(responses)) => {
                call.continuation = Continuation { responses: Some(responses), round: round.clone(), is_paid: true }
            }
            (Pause::Site(_), Err(error)) => return Finished { result: Err(error.into()), ..finished },
        }
        (call.id, call.asked, rounds) = (RequestId::random(), Instant::now(), rounds + 1);
    }
}

fn offer_link(refusal: &Refusal, finished: &Finished) -> Option<Reply> {
    let (id, url) = refusal
        .approval_id
        .clone()
        .zip(refusal.approval_url.as_ref())
        .filter(|_| refusal.code == Code::ApprovalRequired)?;
    let params = json!({"mode": "url", "url": url, "message": "This call needs a person's approval. Open the link to decide, or pass it to an approver."});
    let mut result = input_required(LINK, "elicitation/create", &json::to_bytes(&params));
    if let Some(site) = &finished.site {
        site.label.name_result(&mut result);
    }
    Some(Reply { result, pause: Some(Pause::Approval(id)), watch: None, undo: None })
}

async fn decided(call: &ClientCall, approval: &str) {
    let gateway = &call.context.gateway;
    while !call.peer.interim.is_closed() && !gateway.stopping().is_cancelled() {
        match gateway.store().approval(approval).await {
            Ok(Some(approval)) if approval.status == ApprovalStatus::Waiting => sleep(Duration::from_millis(250)).await,
            _ => return,
        }
    }
}

/// Puts each of a result's `inputRequests` to the client, and gathers its `inputResponses`.
async fn ask_client(call: &ClientCall, result: &Json) -> Result<Bytes, RpcError> {
    let requests = result.get("inputRequests").map_or_else(Json::empty_object, Value::expand);
    if requests.value().is_empty() {
        // The site only wants to be asked again later.
        sleep(Duration::from_millis(250)).await;
    }
    let mut responses = Rope::new();
    responses.push("{");
    for (key, request) in requests.value().members() {
        let unreadable = || RpcError::new(RpcError::REFUSED, "The site asks for input without saying which");
        let method = request.str_at("method").ok_or_else(unreadable)?.into_owned();
        if !call.peer.capabilities.can_answer(&method) {
            let needed = Capabilities::needed_for(&method).unwrap_or("another capability");
            return Err(RpcError::new(
                RpcError::REFUSED,
                format!("The site needs {needed} for this call, which this client has not declared"),
            ));
        }
        let mut params = request.get("params").map_or_else(Json::empty_object, Value::to_json);
        if params.get("mode").is_some_and(|mode| mode.is("url")) {
            params = Json::own(params.value().with("elicitationId", &json::to_bytes(&random_token(""))));
        }
        let answer = call.peer.ask(method, params).await;
        let answer = answer
            .ok_or_else(|| RpcError::new(RpcError::CANCELLED, "The client did not answer the site's question"))??;
        responses.comma().push(key.raw()).push(":").value(answer.value());
    }
    responses.push("}");
    Ok(responses.into_bytes())
}
