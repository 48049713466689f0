//! Reading one message by the rules of its revision, and passing it to whatever answers it.

use std::hash::BuildHasher;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};

use super::exchange::Exchange;
use super::listen::Listener;
use super::render::Responder;
use super::{Arrival, Edge, Endpoint, Rejection};
use crate::call::RequestContext;
use crate::json::{Json, Kind, Patched, Rope, Value};
use crate::mcp::{Capabilities, LogLevel, Message, Method, Revision, RpcError, header, meta};
use crate::store::Purpose;
use crate::telemetry::Trace;
use crate::text::shorten;

/// What a client said in its `initialize`. It is sealed into the session's id, and so takes no memory here.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "SessionFields", into = "SessionFields")]
pub(super) struct Session {
    /// `None` for a client that has not said.
    pub revision: Option<Revision>,
    pub capabilities: Capabilities,
    pub client: Option<String>,
    /// Tells one client's session from another's. 0 without a session.
    pub nonce: u64,
}

type SessionFields = (Option<Revision>, Capabilities, Option<String>, u64);

impl From<SessionFields> for Session {
    fn from((revision, capabilities, client, nonce): SessionFields) -> Self {
        Self { revision, capabilities, client, nonce }
    }
}

impl From<Session> for SessionFields {
    fn from(session: Session) -> Self {
        (session.revision, session.capabilities, session.client, session.nonce)
    }
}

/// A request whose envelope has been checked.
pub(super) struct Request {
    pub arrival_id: crate::audit::RequestId,
    pub context: Arc<RequestContext>,
    pub endpoint: Endpoint,
    pub voice: Responder,
    pub params: Json,
    pub capabilities: Capabilities,
    /// The key of the session's desk.
    pub desk: u64,
    /// The headers of a stateless request.
    pub headers: Option<HeaderMap>,
}

pub(super) enum Served {
    Accepted,
    Answer(StatusCode, Rope),
    /// The answer to `initialize`, with the new session's id.
    Session(String, Rope),
    Running(Box<Exchange>),
    Listening(Box<Listener>),
}

impl Served {
    pub fn messages(self) -> BoxStream<'static, Rope> {
        match self {
            Self::Accepted => stream::empty().boxed(),
            Self::Answer(_, answer) | Self::Session(_, answer) => stream::iter([answer]).boxed(),
            Self::Running(mut exchange) => {
                exchange.detach();
                stream::unfold(exchange, async |mut exchange| Some((exchange.next().await?.1, exchange))).boxed()
            }
            Self::Listening(listener) => {
                stream::unfold(listener, async |mut listener| Some((listener.next().await?, listener))).boxed()
            }
        }
    }
}

impl Edge {
    /// `known` is the session of a transport that keeps its own.
    pub(super) async fn handle(
        self: &Arc<Self>,
        arrival: Arrival,
        headers: HeaderMap,
        known: Option<Session>,
        can_stream: bool,
        message: Message,
    ) -> Result<Served, Rejection> {
        let (id, method, params) = match message {
            Message::Request { id, method, params } => (id, method, params),
            Message::Notification { method, params } => {
                let session = known.map_or_else(|| self.session(&arrival, &headers), Ok)?;
                return self.take_notification(self.desk_key(&arrival, &session), &method, &params);
            }
            Message::Response { id, outcome } => {
                let id = id.as_ref().and_then(|id| id.value().as_str()).unwrap_or_default();
                let question = self.questions.remove_if(&*id, |_, (owner, _)| *owner == arrival.principal.owner);
                question.map(|(_, (_, answer))| answer.send(outcome));
                return Ok(Served::Accepted);
            }
        };
        let with_id = |rejection: Rejection| Rejection { id: Some(id.clone()), ..rejection };
        let meta = params.get("_meta");
        let stateless = if known.is_none() {
            check_stateless(&headers, &method, &params).map_err(|error| with_id(error.into()))?
        } else {
            None
        };
        let session = match (&stateless, known) {
            (Some(meta), _) => Session {
                revision: Some(Revision::STATELESS),
                capabilities: meta.get(meta::CLIENT_CAPABILITIES).map(Capabilities::read).unwrap_or_default(),
                client: masked_name(meta.get(meta::CLIENT_INFO), &arrival.snapshot),
                nonce: 0,
            },
            (None, Some(known)) => known,
            (None, None) if method == Method::Initialize.as_str() => Session::default(),
            (None, None) => self.session(&arrival, &headers).map_err(with_id)?,
        };
        let Some(method) = method.parse().ok().filter(|method: &Method| method.exists(stateless.is_some())) else {
            let status = if stateless.is_some() { StatusCode::NOT_FOUND } else { StatusCode::OK };
            return Ok(Served::Answer(status, crate::mcp::response(Some(&id), Err(&RpcError::method_not_found()))));
        };

        let desk = self.desk_key(&arrival, &session);
        let log_level = match stateless {
            Some(meta) => {
                meta.get(meta::LOG_LEVEL).map(log_level).transpose().map_err(|error| with_id(error.into()))?
            }
            None => self.log_level(desk),
        };
        let progress_token = meta
            .and_then(|meta| meta.get("progressToken"))
            .filter(|token| matches!(token.kind(), Kind::String | Kind::Number));
        let voice = Responder {
            id,
            method,
            revision: session.revision,
            progress_token: progress_token.map(Value::bytes),
            log_level,
            can_stream,
        };
        let trace = trace(&headers, meta).or_else(|| self.gateway.exports_spans.then(Trace::begin));
        // A client that cannot be streamed to cannot be asked anything in the middle of a call.
        let capabilities =
            if can_stream || stateless.is_some() { session.capabilities } else { Capabilities::default() };
        let Arrival { id: arrival_id, ip, snapshot, principal, endpoint } = arrival;
        let context = Arc::new(RequestContext {
            gateway: self.gateway.clone(),
            snapshot,
            principal,
            ip,
            client: session.client,
            trace,
        });
        let headers = stateless.is_some().then_some(headers);
        self.answer(Request { arrival_id, context, endpoint, voice, params, capabilities, desk, headers }).await
    }

    async fn answer(self: &Arc<Self>, request: Request) -> Result<Served, Rejection> {
        let empty = || Patched::new(Json::empty_object());
        let result = match request.voice.method {
            Method::CallTool | Method::GetPrompt | Method::ReadResource | Method::Complete | Method::Subscribe => {
                let voice = request.voice.clone();
                return Ok(self
                    .start(request)
                    .await
                    .map(Box::new)
                    .map_or_else(|error| voice.answer(Err(error)), Served::Running));
            }
            Method::Listen => return Box::pin(self.listen_statelessly(request)).await,
            Method::Initialize => return Ok(Box::pin(self.initialize(request)).await),
            Method::Discover => Ok(Box::pin(super::handshake::discover(&request)).await),
            Method::Ping => Ok(empty()),
            Method::SetLevel => {
                let level = request
                    .params
                    .get("level")
                    .ok_or_else(|| RpcError::invalid_params("`level` is missing"))
                    .and_then(log_level);
                level
                    .and_then(|level| self.desk(request.desk).map(|desk| desk.lock().log_level = Some(level)))
                    .map(|()| empty())
            }
            Method::Unsubscribe => {
                let uri = request.params.value().str_at("uri").unwrap_or_default();
                self.desks.get(&request.desk).map(|desk| desk.lock().subscriptions.remove(&*uri));
                Ok(empty())
            }
            Method::ListTools | Method::ListPrompts | Method::ListResources | Method::ListTemplates => {
                self.list(&request).await
            }
        };
        Ok(request.voice.answer(result))
    }

    fn take_notification(&self, desk: u64, method: &str, params: &Json) -> Result<Served, Rejection> {
        if !method.starts_with("notifications/") {
            return Err(RpcError::invalid_request("A request needs an `id`").into());
        }
        if let Some(id) = params.get("requestId").filter(|_| method == "notifications/cancelled") {
            self.cancellable.remove(&self.call_key(desk, &id.bytes())).map(|(_, cancel)| cancel.send(()));
        }
        Ok(Served::Accepted)
    }

    /// The session that a request's headers name. A request without one is served too.
    pub(super) fn session(&self, arrival: &Arrival, headers: &HeaderMap) -> Result<Session, Rejection> {
        let said = headers.get(header::PROTOCOL_VERSION).map(|version| String::from_utf8_lossy(version.as_bytes()));
        let said = said
            .map(|version| version.parse().map_err(|_| RpcError::unsupported_version(&shorten(&version, 40))))
            .transpose()?;
        match headers.get(header::SESSION_ID).filter(|_| !said.is_some_and(Revision::is_stateless)) {
            None => Ok(Session { revision: said, ..Session::default() }),
            Some(id) => {
                let open = |id| {
                    self.gateway.state.keys.open(
                        Purpose::Session,
                        &[&arrival.principal.owner, arrival.endpoint.name()],
                        id,
                    )
                };
                id.to_str().ok().and_then(open).ok_or_else(Rejection::unknown_session)
            }
        }
    }

    pub(super) fn desk_key(&self, arrival: &Arrival, session: &Session) -> u64 {
        self.hasher.hash_one((&arrival.principal.owner, arrival.endpoint.name(), session.nonce))
    }

    pub(super) fn call_key(&self, desk: u64, id: &Bytes) -> u64 {
        self.hasher.hash_one((desk, id))
    }
}

/// The `_meta` of a stateless request whose headers agree with it; `None` for a request of the older era.
fn check_stateless<'a>(headers: &HeaderMap, method: &str, params: &'a Json) -> Result<Option<Value<'a>>, RpcError> {
    let meta = params.get("_meta");
    let Some((meta, version)) = meta.and_then(|meta| Some((meta, meta.get(meta::PROTOCOL_VERSION)?))) else {
        let said = header::text(headers, header::PROTOCOL_VERSION).and_then(|version| version.parse().ok());
        return match said.is_some_and(Revision::is_stateless) || (said.is_none() && method == Method::Discover.as_str())
        {
            true => Err(RpcError::invalid_params(format!("`_meta` must have {}", meta::PROTOCOL_VERSION))),
            false => Ok(None),
        };
    };
    let version = version
        .as_str()
        .ok_or_else(|| RpcError::invalid_params(format!("{} must be a string", meta::PROTOCOL_VERSION)))?;
    header::require(headers, &header::PROTOCOL_VERSION, |said| said == version)?;
    if !version.parse().is_ok_and(Revision::is_stateless) {
        return version
            .parse::<Revision>()
            .map(|_| None)
            .map_err(|_| RpcError::unsupported_version(&shorten(&version, 40)));
    }
    if !meta.get(meta::CLIENT_CAPABILITIES).is_some_and(Value::is_object) {
        return Err(RpcError::invalid_params(format!("`_meta` must have {}", meta::CLIENT_CAPABILITIES)));
    }
    header::require(headers, &header::METHOD, |said| said == method)?;
    let name_key = method.parse().ok().filter(|method: &Method| method.exists(true)).and_then(Method::name_key);
    if let Some(name) = name_key.and_then(|key| params.get(key)) {
        header::require(headers, &header::NAME, |said| name.is(said))?;
    }
    Ok(Some(meta))
}

fn log_level(level: Value<'_>) -> Result<LogLevel, RpcError> {
    level.deserialize().ok_or_else(|| RpcError::invalid_params("The log level is not one of MCP's"))
}

pub(super) fn masked_name(info: Option<Value<'_>>, snapshot: &crate::gateway::Snapshot) -> Option<String> {
    Some(shorten(&snapshot.config.masker.text(&shorten(&info?.str_at("name")?, 1024)), 100).into())
}

fn trace(headers: &HeaderMap, meta: Option<Value<'_>>) -> Option<Trace> {
    let in_body = meta.and_then(|meta| Trace::read(&meta.str_at("traceparent")?, meta.str_at("tracestate").as_deref()));
    in_body.or_else(|| Trace::read(header::text(headers, "traceparent")?, header::text(headers, "tracestate")))
}
