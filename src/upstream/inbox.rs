//! A session's own stream of events, and handing each to the call that it belongs to.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::exchange::number_in;
use super::reply::{Events, is_event_stream};
use super::session::Session;
use super::{Failure, FailureKind, Upstream};
use crate::mcp::Message;

const QUEUE: usize = 64;
const OPENING: Duration = Duration::from_secs(1);
const RECONNECT: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Shared {
    /// By request id, so that the last is the newest call.
    calls: Mutex<BTreeMap<u64, mpsc::Sender<Message>>>,
    opened: CancellationToken,
    /// The session is over.
    ended: CancellationToken,
}

pub(super) struct Inbox {
    shared: Arc<Shared>,
    _reader: AbortOnDropHandle<()>,
}

/// One call's place in an inbox.
pub(super) struct Delivered {
    shared: Arc<Shared>,
    id: u64,
    pub messages: mpsc::Receiver<Message>,
}

impl Drop for Delivered {
    fn drop(&mut self) {
        self.shared.calls.lock().remove(&self.id);
    }
}

impl Inbox {
    pub fn expect(&self, id: u64) -> Delivered {
        let (sender, messages) = mpsc::channel(QUEUE);
        let mut calls = self.shared.calls.lock();
        calls.extend(self.is_alive().then_some((id, sender)));
        Delivered { shared: self.shared.clone(), id, messages }
    }

    /// Waits briefly for the stream, because a server drops what it cannot deliver.
    pub async fn opened(&self) {
        let _ = tokio::time::timeout(OPENING, self.shared.opened.cancelled()).await;
    }

    pub fn is_alive(&self) -> bool {
        !self.shared.ended.is_cancelled()
    }

    pub fn end(&self) {
        self.shared.ended.cancel();
    }

    pub async fn ended(&self) {
        self.shared.ended.cancelled().await;
    }
}

impl Upstream {
    /// The inbox of a Streamable HTTP session, opened on first use.
    pub(super) fn inbox_of<'a>(self: &Arc<Self>, session: &'a Arc<Session>) -> &'a Inbox {
        session.inbox.get_or_init(|| {
            let shared = Arc::<Shared>::default();
            let reader = keep_reading(Arc::downgrade(self), Arc::downgrade(session), shared.clone());
            Inbox { shared, _reader: AbortOnDropHandle::new(tokio::spawn(reader)) }
        })
    }

    /// Opens the stream of the HTTP+SSE transport, whose first event says where messages go.
    pub(super) async fn open_sse_inbox(self: &Arc<Self>, draft: &Session) -> Result<(Inbox, http::Uri), Failure> {
        let reply = self.client().send(draft.get()).await.map_err(|error| Failure::of_connection(&error))?;
        if !is_event_stream(&reply) {
            let (head, body) = reply.into_parts();
            return Err(self.diagnose(&head, &self.whole_body(&head.headers, body).await?, false));
        }
        let mut events = self.events(reply);
        let first = events.next().await?.filter(|event| event.kind == "endpoint");
        let url = first.and_then(|event| self.config.url.join(str::from_utf8(&event.data).ok()?.trim()).ok());
        // Our credentials go there, so it must be the server that they are meant for.
        let uri = url.filter(|url| url.origin() == self.config.url.origin()).and_then(|url| url.as_str().parse().ok());
        let uri: http::Uri = uri
            .ok_or_else(|| Failure::new(FailureKind::NotRun, "its event stream named no endpoint on the same host"))?;

        let shared = Arc::<Shared>::default();
        let replier =
            Arc::new(Session { uri: uri.clone(), ..Session::draft(&self.config, draft.revision, draft.key.clone()) });
        let (upstream, theirs) = (Arc::downgrade(self), shared.clone());
        let reader = tokio::spawn(async move {
            deliver_all(events, &upstream, &Arc::downgrade(&replier), &theirs).await;
            theirs.ended.cancel();
            theirs.calls.lock().clear();
        });
        shared.opened.cancel();
        Ok((Inbox { shared, _reader: AbortOnDropHandle::new(reader) }, uri))
    }
}

/// Holds the upstream and the session only weakly, since they own this task.
async fn keep_reading(upstream: Weak<Upstream>, session: Weak<Session>, shared: Arc<Shared>) {
    for failures in 1.. {
        let Some(sent) =
            upstream.upgrade().zip(session.upgrade()).map(|(upstream, session)| upstream.client().send(session.get()))
        else {
            return;
        };
        let reply = sent.await;
        shared.opened.cancel();
        match (reply, upstream.upgrade()) {
            (Ok(reply), Some(alive)) if is_event_stream(&reply) => {
                let events = alive.events(reply);
                drop(alive);
                deliver_all(events, &upstream, &session, &shared).await;
            }
            // A stream that worked before and is now turned away means that the session is over.
            (Ok(reply), _) if reply.status().is_client_error() && failures > 1 => return shared.ended.cancel(),
            (Ok(reply), _) if !reply.status().is_server_error() => return,
            _ => {}
        }
        tokio::time::sleep(RECONNECT * u32::min(failures, 10)).await;
    }
}

async fn deliver_all(mut events: Events, upstream: &Weak<Upstream>, session: &Weak<Session>, shared: &Shared) {
    while let (Ok(Some(event)), Some(upstream), Some(session)) =
        (events.next().await, upstream.upgrade(), session.upgrade())
    {
        let Some(message) = upstream.message_in(&event.data) else { continue };
        let addressee = match &message {
            Message::Response { id, .. } => id.as_ref().and_then(|id| number_in(id.value())),
            Message::Notification { method, params } if method == "notifications/progress" => {
                params.get("progressToken").and_then(number_in)
            }
            Message::Notification { method, params }
                if method.ends_with("/list_changed") || method.ends_with("/updated") =>
            {
                upstream.notice(method, params);
                continue;
            }
            // Nothing says which call a question or a log line is about. In a caller's own session it goes
            // to that caller's newest call; in a shared one it could be anybody's, so nobody gets it.
            _ => session.key.as_ref().and_then(|_| shared.calls.lock().keys().next_back().copied()),
        };
        let call = addressee.and_then(|id| shared.calls.lock().get(&id).cloned());
        match (call, message) {
            (Some(call), message) => _ = call.send(message).await,
            (None, Message::Request { id, method, .. }) => upstream.answer_ourselves(&session, &id, &method).await,
            (None, _) => {}
        }
    }
}
