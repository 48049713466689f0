//! Calls that take several rounds, because the site or an approval needs something from a person.
//!
//! A stateless client makes each round itself, and carries a sealed `requestState` between them. For
//! a client of the older era we make the rounds, and put the questions to it in mid-call.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::Endpoint;
use super::perform::{Finished, perform};
use crate::audit::RequestId;
use crate::call::{CallError, ClientCall, Pause, Reply, RequestContext, Round};
use crate::json::{self, Json, Patched, Rope, Value};
use crate::mcp::{Capabilities, Method, RpcError};
use crate::refusal::{Code, Refusal};
use crate::store::approvals::Status;
use crate::store::{Purpose, millis, now_ms, random_token};
use crate::upstream::{self, ANSWER_TIMEOUT, Interim};

const MAX_ROUNDS: usize = 32;
/// How long a call waits for an approver who has been sent to the link. Clients give up after 60 seconds.
const APPROVER_TIMEOUT: Duration = Duration::from_secs(25);
const LINK: &str = "approval";

/// What a `requestState` says to do next.
#[derive(Serialize, Deserialize)]
pub(super) enum Resume {
    /// Send the site its own state. `once` names the round, which has been paid for once.
    Site { state: Option<String>, once: String },
    /// Answer a call that is held on this node.
    Held(String),
    /// Look whether this approval has been given.
    Approval(String),
}

impl Resume {
    pub fn of(pause: Pause) -> Self {
        match pause {
            Pause::Site(state) => {
                Self::Site { state: state.map(|state| String::from_utf8_lossy(&state).into()), once: random_token("") }
            }
            Pause::Approval(id) => Self::Approval(id),
        }
    }
}

/// The request that a `requestState` is good for.
pub(super) struct Binding {
    pub context: Arc<RequestContext>,
    pub method: Method,
    pub name: String,
    pub arguments: Json,
}

impl Binding {
    fn with_context<T>(&self, endpoint: &Endpoint, work: impl FnOnce(&[&str]) -> T) -> T {
        work(&[
            &self.context.principal.owner,
            endpoint.name(),
            self.method.as_str(),
            &self.name,
            &self.arguments.value().digest().to_hex(),
        ])
    }

    pub fn seal(&self, resume: Resume, endpoint: &Endpoint) -> Bytes {
        let state = (now_ms() + millis(ANSWER_TIMEOUT), resume);
        json::to_bytes(&self.with_context(endpoint, |context| {
            self.context.gateway.state.keys.seal(Purpose::RequestState, context, &state)
        }))
    }

    pub fn open(&self, sealed: Value<'_>, endpoint: &Endpoint) -> Result<Resume, RpcError> {
        let open = |context: &[&str]| {
            self.context.gateway.state.keys.open::<(u64, Resume)>(Purpose::RequestState, context, &sealed.as_str()?)
        };
        let state = self.with_context(endpoint, open).filter(|(expires, _)| *expires > now_ms());
        state
            .map(|(_, resume)| resume)
            .ok_or_else(|| RpcError::invalid_params("Invalid requestState: it has expired, or is not for this request"))
    }
}

/// A state that comes a second time is charged like a new call, so that replaying it gains nothing.
pub(super) async fn continued(ask: &ClientCall, state: Option<String>, once: String) -> Round {
    let is_paid =
        ask.context.gateway.state.run(move |state| state.use_once(&once, ANSWER_TIMEOUT)).await.unwrap_or(false);
    Round { responses: ask.round.responses.clone(), state: state.map(Bytes::from), is_paid }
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
pub(super) async fn drive(endpoint: Endpoint, mut ask: ClientCall, is_stateless: bool, mut link: Link) -> Finished {
    let mut rounds = 1;
    loop {
        if let Link::Opened(approval) = &link {
            let _ = Box::pin(timeout(APPROVER_TIMEOUT, decided(&ask, approval))).await;
            link = Link::Declined;
        }
        let mut finished = perform(&endpoint, ask.clone()).await;
        if let (Link::Unoffered, true, Err(CallError::Refused(refusal))) =
            (&link, ask.peer.capabilities.can_open_urls(), &finished.outcome)
            && let Some(offer) = offer_link(refusal, &finished)
        {
            finished.outcome = Ok(offer);
        }
        let (Ok(Reply { result, pause: Some(pause), .. }), false) = (&finished.outcome, is_stateless) else {
            return finished;
        };
        let too_many =
            || RpcError::new(RpcError::REFUSED, format!("The site still asks for input after {MAX_ROUNDS} rounds"));
        let responses =
            if rounds < MAX_ROUNDS { Box::pin(ask_client(&ask, result.base())).await } else { Err(too_many()) };
        match (pause, responses) {
            (Pause::Approval(id), responses) => {
                link = Link::answered(id.clone(), responses.ok().map(Json::own).as_ref().map(Json::value))
            }
            (Pause::Site(state), Ok(responses)) => {
                ask.round = Round { responses: Some(responses), state: state.clone(), is_paid: true }
            }
            (Pause::Site(_), Err(error)) => return Finished { outcome: Err(error.into()), ..finished },
        }
        (ask.id, rounds) = (RequestId::random(), rounds + 1);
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
    finished.site.as_ref().inspect(|site| site.label.name_result(&mut result));
    Some(Reply { result, pause: Some(Pause::Approval(id)), watch: None })
}

async fn decided(ask: &ClientCall, approval: &str) {
    let gateway = &ask.context.gateway;
    while !ask.peer.interim.is_closed() && !gateway.stopping.is_cancelled() {
        let id = approval.to_owned();
        match gateway.state.run(move |state| state.approval(&id)).await {
            Ok(Some(approval)) if approval.status == Status::Waiting => sleep(Duration::from_millis(250)).await,
            _ => return,
        }
    }
}

/// Puts each of a result's `inputRequests` to the client, and gathers its `inputResponses`.
async fn ask_client(ask: &ClientCall, result: &Json) -> Result<Bytes, RpcError> {
    let requests = result.get("inputRequests").map_or_else(Json::empty_object, Value::expand);
    if requests.value().is_empty() {
        // The site only wants to be asked again later.
        sleep(Duration::from_millis(250)).await;
    }
    let mut responses = Rope::new();
    responses.push("{");
    for (key, request) in requests.value().members() {
        let method = request.str_at("method").unwrap_or_default().into_owned();
        if !ask.peer.capabilities.can_answer(&method) {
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
        let (answer, answered) = oneshot::channel();
        let asking = async {
            ask.peer.interim.send(Interim::Question(upstream::Question { method, params, answer })).await.ok()?;
            tokio::select! { answer = answered => answer.ok(), () = ask.peer.interim.closed() => None }
        };
        let answer = timeout(ANSWER_TIMEOUT, asking).await.ok().flatten();
        let answer = answer
            .ok_or_else(|| RpcError::new(RpcError::CANCELLED, "The client did not answer the site's question"))??;
        responses.comma().push(key.raw()).push(":").value(answer.value());
    }
    responses.push("}");
    Ok(responses.into_bytes())
}
