//! The HTTP+SSE transport of 2024-11-05: one stream down, and a POST for each message up.

use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use http::{Method, Request, Response, StatusCode};
use tokio::sync::{Semaphore, mpsc};

use super::body::{RequestBody, read_message};
use super::endpoint::{Arrival, path_of};
use super::handle::{Served, accepted, handle};
use super::listen::Listener;
use super::rejection::Rejection;
use super::request::Envelope;
use super::session::ClientSession;
use super::state::{Edge, Pipe};
use crate::mcp::{Message, RpcError, sse};
use crate::net::Body;
use crate::store::random_token;

const QUEUE_LEN: usize = 16;
const MAX_IN_FLIGHT: usize = 256;

/// Takes the pipe out of use when its stream is dropped.
struct Registered(Arc<Edge>, String);

impl Drop for Registered {
    fn drop(&mut self) {
        self.0.pipes.remove(&self.1);
    }
}

pub async fn serve_old_sse(
    edge: &Arc<Edge>,
    arrival: Arrival,
    request: Request<impl RequestBody>,
) -> Result<Response<Body>, Rejection> {
    let pipe = request.uri().query().and_then(|query| query.strip_prefix("session=")).map(String::from);
    match (request.method(), pipe) {
        (&Method::GET, _) => open(edge, arrival).await,
        (&Method::POST, Some(pipe)) => post(edge, arrival, &pipe, request).await,
        // Clients that try Streamable HTTP first fall back on this answer.
        _ => Err(Rejection::new(
            StatusCode::METHOD_NOT_ALLOWED,
            RpcError::INVALID_REQUEST,
            "This is the HTTP+SSE transport: GET it first",
        )),
    }
}

async fn open(edge: &Arc<Edge>, arrival: Arrival) -> Result<Response<Body>, Rejection> {
    edge.streams.check_room(&arrival.principal.owner)?;
    let (id, session) = (random_token(""), ClientSession::new());
    let key = session.key(&arrival);
    let listener = Listener::in_session(edge, &arrival, key).await?;
    let (down, answers) = mpsc::channel(QUEUE_LEN);
    let in_flight = Arc::new(Semaphore::new(MAX_IN_FLIGHT));
    edge.pipes.insert(id.clone(), Arc::new(Pipe { key, session: session.into(), down, in_flight }));

    let endpoint = format!("event: endpoint\ndata: {}/sse?session={id}\n\n", path_of(arrival.endpoint.site_id()));
    // At shutdown the notices end first. The pipe then goes, and the stream ends after the calls in flight.
    let registered = Registered(edge.clone(), id);
    let notices = Served::Listening(listener)
        .messages()
        .chain(stream::once(async move { drop(registered) }).filter_map(async |()| None));
    let answers = stream::unfold(answers, async |mut answers| Some((answers.recv().await?, answers)));
    let events = stream::select(notices, answers).map(|message| sse::message(&message));
    let events = stream::iter([bytes::Bytes::from(endpoint).into()]).chain(events).boxed();
    Ok(edge.streams.of_events(arrival.principal, &arrival.endpoint, events))
}

async fn post(
    edge: &Arc<Edge>,
    arrival: Arrival,
    id: &str,
    request: Request<impl RequestBody>,
) -> Result<Response<Body>, Rejection> {
    let pipe = edge.pipes.get(id).map(|pipe| pipe.clone());
    let pipe =
        pipe.filter(|pipe| pipe.key == pipe.session.lock().key(&arrival)).ok_or_else(Rejection::unknown_session)?;
    let ((head, body), buffers) = (request.into_parts(), edge.gateway.buffers().share(&arrival.principal.owner));
    let message = read_message(&head.headers, body, &arrival.snapshot.config.limits, &buffers).await?;
    let envelope =
        Envelope { headers: head.headers, session: Some(pipe.session.lock().clone()), can_stream: true, buffers };
    if !matches!(message, Message::Request { .. }) {
        handle(edge, &arrival, envelope, message).await?;
        return Ok(accepted());
    }
    let Ok(permit) = pipe.in_flight.clone().try_acquire_owned() else {
        return Err(Rejection::new(
            StatusCode::TOO_MANY_REQUESTS,
            RpcError::REFUSED,
            "Too many requests are in flight on this stream",
        ));
    };
    let edge = edge.clone();
    tokio::spawn(async move {
        let served = handle(&edge, &arrival, envelope, message).await;
        let served = served.unwrap_or_else(|rejection| Served::Answer(rejection.status, rejection.message()));
        if let Served::Initialized(initialized, _) = &served {
            let mut session = pipe.session.lock();
            *session = ClientSession { nonce: session.nonce, ..initialized.clone() };
        }
        let mut messages = served.messages();
        while let Some(message) =
            tokio::select! { message = messages.next() => message, () = pipe.down.closed() => None }
        {
            let _ = pipe.down.send(message).await;
        }
        drop(permit);
    });
    Ok(accepted())
}
