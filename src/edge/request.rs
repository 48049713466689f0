//! Reading one request by the rules of its revision.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

use super::endpoint::{Arrival, Endpoint};
use super::rejection::Rejection;
use super::render::Responder;
use super::session::{ClientSession, SessionKey, client_name};
use super::state::Edge;
use crate::audit::RequestId;
use crate::buffers::Share;
use crate::call::RequestContext;
use crate::gateway::Requester;
use crate::json::{Json, Kind, Value};
use crate::mcp::{Capabilities, LogLevel, Method, Revision, RpcError, header, meta};
use crate::telemetry::Trace;
use crate::text::shorten;

/// What a transport knows of a message.
pub(super) struct Envelope {
    pub headers: HeaderMap,
    /// Set by a transport that keeps its own sessions.
    pub session: Option<ClientSession>,
    pub can_stream: bool,
    pub buffers: Arc<Share>,
}

impl Envelope {
    pub fn session(&self, edge: &Edge, arrival: &Arrival) -> Result<ClientSession, Rejection> {
        match &self.session {
            Some(session) => Ok(session.clone()),
            None => ClientSession::named_in(&self.headers, arrival, &edge.gateway.store().keys),
        }
    }
}

/// A request whose envelope has been checked.
pub(super) struct Request {
    pub id: RequestId,
    pub context: Arc<RequestContext>,
    pub endpoint: Endpoint,
    pub responder: Responder,
    pub params: Json,
    pub capabilities: Capabilities,
    pub session: SessionKey,
    pub buffers: Arc<Share>,
    /// The headers of a stateless request.
    pub headers: Option<HeaderMap>,
}

impl Request {
    /// The inner error is the status with which to say that the request's revision has no such method.
    pub fn read(
        edge: &Edge,
        arrival: &Arrival,
        envelope: Envelope,
        id: Bytes,
        method: &str,
        params: Json,
    ) -> Result<Result<Self, StatusCode>, Rejection> {
        let stateless =
            if envelope.session.is_none() { check_stateless(&envelope.headers, method, &params)? } else { None };
        let session = match stateless {
            Some(meta) => ClientSession {
                revision: Some(Revision::STATELESS),
                capabilities: meta.get(meta::CLIENT_CAPABILITIES).map_or(Capabilities::NONE, Capabilities::read),
                client: client_name(meta.get(meta::CLIENT_INFO), &arrival.snapshot),
                nonce: 0,
            },
            None if envelope.session.is_none() && method == Method::Initialize.as_str() => ClientSession::default(),
            None => envelope.session(edge, arrival)?,
        };
        let is_stateless = stateless.is_some();
        let Some(method) = method.parse().ok().filter(|method: &Method| method.exists(is_stateless)) else {
            return Ok(Err(if is_stateless { StatusCode::NOT_FOUND } else { StatusCode::OK }));
        };

        let (key, meta, Envelope { headers, can_stream, buffers, .. }) =
            (session.key(arrival), params.get("_meta"), envelope);
        let log_level = match stateless {
            Some(meta) => meta.get(meta::LOG_LEVEL).map(log_level).transpose()?,
            None => edge.sessions.log_level(key),
        };
        let progress_token = meta.and_then(|meta| meta.get("progressToken"));
        let progress_token =
            progress_token.filter(|token| matches!(token.kind(), Kind::String | Kind::Number)).map(Value::bytes);
        let context = RequestContext {
            gateway: edge.gateway.clone(),
            snapshot: arrival.snapshot.clone(),
            requester: Requester::Caller(arrival.principal.clone()),
            ip: Some(arrival.ip),
            client: session.client,
            trace: trace(&headers, meta).or_else(|| edge.gateway.exports_spans().then(Trace::begin)),
        };
        Ok(Ok(Self {
            id: arrival.id,
            context: Arc::new(context),
            endpoint: arrival.endpoint.clone(),
            responder: Responder { id, method, revision: session.revision, progress_token, log_level, can_stream },
            params,
            // A client that cannot be streamed to cannot be asked anything in the middle of a call.
            capabilities: if can_stream || is_stateless { session.capabilities } else { Capabilities::NONE },
            session: key,
            buffers,
            headers: is_stateless.then_some(headers),
        }))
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

pub(super) fn log_level(level: Value<'_>) -> Result<LogLevel, RpcError> {
    level.deserialize().ok_or_else(|| RpcError::invalid_params("The log level is not one of MCP's"))
}

fn trace(headers: &HeaderMap, meta: Option<Value<'_>>) -> Option<Trace> {
    let in_body = meta.and_then(|meta| Trace::read(&meta.str_at("traceparent")?, meta.str_at("tracestate").as_deref()));
    in_body.or_else(|| Trace::read(header::text(headers, "traceparent")?, header::text(headers, "tracestate")))
}
