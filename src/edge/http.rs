//! Streamable HTTP: each POST is answered with JSON or with a stream of events.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};

use tokio::time::timeout;

use super::body::{RequestBody, read_message};
use super::endpoint::Arrival;
use super::handle::{Served, accepted, handle};
use super::listen::Listener;
use super::rejection::{Rejection, json_response};
use super::request::Envelope;
use super::session::ClientSession;
use super::state::Edge;
use super::streams::KEEP_ALIVE;
use crate::mcp::{Revision, RpcError, header, sse};
use crate::net::Body;

#[derive(Clone, Copy)]
struct Accepts {
    json: bool,
    events: bool,
}

impl Accepts {
    fn of(headers: &HeaderMap) -> Self {
        let ranges = || {
            headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok()).flat_map(|value| value.split(','))
        };
        let has = |kinds: [&str; 3]| ranges().any(|range| kinds.iter().any(|kind| header::is_media_type(range, kind)));
        let events = has([header::EVENT_STREAM, "text/*", "*/*"]);
        Self { json: !events || has([header::JSON, "application/*", "*/*"]), events }
    }

    /// A stream cannot carry an error status.
    fn wants_json(self, status: StatusCode) -> bool {
        self.json || status != StatusCode::OK
    }
}

pub async fn serve(
    edge: &Arc<Edge>,
    arrival: Arrival,
    request: Request<impl RequestBody>,
) -> Result<Response<Body>, Rejection> {
    let (head, body) = request.into_parts();
    let accepts = Accepts::of(&head.headers);
    let revision = || header::text(&head.headers, header::PROTOCOL_VERSION)?.parse().ok();
    match head.method {
        Method::POST => {}
        Method::GET if accepts.events && !revision().is_some_and(Revision::is_stateless) => {
            return Box::pin(listen(edge, arrival, &head.headers)).await;
        }
        _ => {
            let message = "This is an MCP endpoint: POST a JSON-RPC message";
            return Err(Rejection::new(StatusCode::METHOD_NOT_ALLOWED, RpcError::INVALID_REQUEST, message));
        }
    }
    let buffers = edge.gateway.buffers().share(&arrival.principal.owner);
    let message = read_message(&head.headers, body, &arrival.snapshot.config.limits, &buffers).await?;
    let envelope = Envelope { headers: head.headers, session: None, can_stream: accepts.events, buffers };
    let served = handle(edge, &arrival, envelope, message).await?;
    let events = |messages| edge.streams.of_messages(arrival.principal.clone(), &arrival.endpoint, messages);
    Ok(match served {
        Served::Accepted => accepted(),
        Served::Initialized(session, answer) => {
            let id = HeaderValue::try_from(session.id(&arrival, &edge.gateway.store().keys));
            let mut response = if accepts.json {
                json_response(StatusCode::OK, answer)
            } else {
                events(stream::iter([answer]).boxed())
            };
            response.headers_mut().extend(id.map(|id| (header::SESSION_ID, id)));
            response
        }
        Served::Answer(status, answer) if accepts.wants_json(status) => json_response(status, answer),
        Served::Running(mut call) => {
            // Clients and proxies give up on a request that sends them nothing.
            let first = match timeout(if accepts.events { KEEP_ALIVE } else { Duration::MAX }, call.next()).await {
                Ok(Some((Some(status), answer))) if accepts.wants_json(status) => {
                    return Ok(json_response(status, answer));
                }
                Ok(first) => first.map(|(_, message)| sse::message(&message)),
                Err(_) => Some(Bytes::from_static(sse::KEEP_ALIVE).into()),
            };
            let rest = Served::Running(call).messages().map(|message| sse::message(&message));
            edge.streams.of_events(
                arrival.principal.clone(),
                &arrival.endpoint,
                stream::iter(first).chain(rest).boxed(),
            )
        }
        served => events(served.messages()),
    })
}

async fn listen(edge: &Arc<Edge>, arrival: Arrival, headers: &HeaderMap) -> Result<Response<Body>, Rejection> {
    edge.streams.check_room(&arrival.principal.owner)?;
    let session = ClientSession::named_in(headers, &arrival, &edge.gateway.store().keys)?;
    let listener = Listener::in_session(edge, &arrival, session.key(&arrival)).await?;
    Ok(edge.streams.of_messages(arrival.principal, &arrival.endpoint, Served::Listening(listener).messages()))
}
