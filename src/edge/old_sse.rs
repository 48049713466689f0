//! The HTTP+SSE transport of 2024-11-05: one stream down, and a POST for each message up.

use std::sync::Arc;

use dashmap::DashMap;
use futures_util::stream::{self, StreamExt};
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};

use super::http::accepted;
use super::listen::Listener;
use super::request::{Served, Session};
use super::{Arrival, Edge, Rejection, path_of};
use crate::json::Rope;
use crate::mcp::{self, List, RpcError, sse};
use crate::net::Body;
use crate::store::{Purpose, random_token};

const QUEUE: usize = 16;
const MAX_IN_FLIGHT: usize = 256;

pub(super) type Pipes = DashMap<String, Arc<Pipe>>;

pub(super) struct Pipe {
    /// The key of its desk, which is that of one owner on one endpoint.
    desk: u64,
    session: Mutex<Session>,
    down: mpsc::Sender<Rope>,
    in_flight: Arc<Semaphore>,
}

/// Takes the pipe out of use when its stream is dropped.
struct Registered(Arc<Edge>, String);

impl Drop for Registered {
    fn drop(&mut self) {
        self.0.pipes.remove(&self.1);
    }
}

impl Edge {
    pub async fn serve_old_sse(
        self: &Arc<Self>,
        arrival: Arrival,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Rejection> {
        let session = request.uri().query().and_then(|query| query.strip_prefix("session=")).map(String::from);
        match (request.method(), session) {
            (&Method::GET, _) => self.open_pipe(arrival).await,
            (&Method::POST, Some(session)) => self.post_to_pipe(arrival, &session, request).await,
            // Clients that try Streamable HTTP first fall back on this answer.
            _ => Err(Rejection::new(
                StatusCode::METHOD_NOT_ALLOWED,
                RpcError::INVALID_REQUEST,
                "This is the HTTP+SSE transport: GET it first",
            )),
        }
    }

    async fn open_pipe(self: &Arc<Self>, arrival: Arrival) -> Result<Response<Body>, Rejection> {
        self.check_streams(&arrival.principal)?;
        let (id, session) = (random_token(""), Session { nonce: rand::random::<u64>().max(1), ..Session::default() });
        let desk = self.desk_key(&arrival, &session);
        let listener =
            Listener::new(self, &arrival.principal, arrival.ip, &arrival.endpoint, &List::ALL, self.desk(desk)?).await;
        let (down, answers) = mpsc::channel(QUEUE);
        let in_flight = Arc::new(Semaphore::new(MAX_IN_FLIGHT));
        self.pipes.insert(id.clone(), Arc::new(Pipe { desk, session: session.into(), down, in_flight }));

        let endpoint = format!("event: endpoint\ndata: {}/sse?session={id}\n\n", path_of(arrival.endpoint.site_id()));
        // At shutdown the notices end first. The pipe then goes, and the stream ends after the calls in flight.
        let registered = Registered(self.clone(), id);
        let notices = Served::Listening(listener)
            .messages()
            .chain(stream::once(async move { drop(registered) }).filter_map(async |()| None));
        let answers = stream::unfold(answers, async |mut answers| Some((answers.recv().await?, answers)));
        let events = stream::select(notices, answers).map(|message| sse::message(&message));
        let events = stream::iter([bytes::Bytes::from(endpoint).into()]).chain(events).boxed();
        Ok(self.framed_stream(arrival.principal, arrival.endpoint.site_id().map(Into::into), events))
    }

    async fn post_to_pipe(
        self: &Arc<Self>,
        arrival: Arrival,
        id: &str,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Rejection> {
        let pipe = self.pipes.get(id).map(|pipe| pipe.clone());
        let pipe = pipe
            .filter(|pipe| pipe.desk == self.desk_key(&arrival, &pipe.session.lock()))
            .ok_or_else(Rejection::unknown_session)?;
        let (head, body) = request.into_parts();
        let message = self.read_message(&arrival.snapshot, &head.headers, body).await?;
        let session = pipe.session.lock().clone();
        if !matches!(message, mcp::Message::Request { .. }) {
            return self.handle(arrival, head.headers, Some(session), true, message).await.map(|_| accepted());
        }
        let busy = |_| {
            Rejection::new(
                StatusCode::TOO_MANY_REQUESTS,
                RpcError::REFUSED,
                "Too many requests are in flight on this stream",
            )
        };
        let (place, edge) = (pipe.in_flight.clone().try_acquire_owned().map_err(busy)?, self.clone());
        tokio::spawn(async move {
            let (owner, endpoint) = (arrival.principal.owner.clone(), arrival.endpoint.clone());
            let served = edge.handle(arrival, head.headers, Some(session.clone()), true, message).await;
            if let Ok(Served::Session(sealed, _)) = &served {
                let opened = edge.gateway.state.keys.open(Purpose::Session, &[&owner, endpoint.name()], sealed);
                *pipe.session.lock() = Session { nonce: session.nonce, ..opened.unwrap_or_default() };
            }
            let rejected = |rejection: Rejection| {
                Served::Answer(rejection.status, mcp::response(rejection.id.as_deref(), Err(&rejection.error)))
            };
            let mut messages = served.unwrap_or_else(rejected).messages();
            while let Some(message) =
                tokio::select! { message = messages.next() => message, () = pipe.down.closed() => None }
            {
                let _ = pipe.down.send(message).await;
            }
            drop(place);
        });
        Ok(accepted())
    }
}
