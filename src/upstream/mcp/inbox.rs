//! A session's own stream of events, and handing each to the call that it belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::channel::{Channel, id_of};
use crate::mcp::Message;
use crate::net::{Resend, retry_after};
use crate::upstream::body::{Events, is_event_stream};
use crate::upstream::diagnose::BadReply;
use crate::upstream::failure::{Failure, FailureKind};

const QUEUE_LEN: usize = 64;
const OPEN_TIMEOUT: Duration = Duration::from_secs(1);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Router {
    /// By request id, so that the last is the newest call.
    calls: Mutex<BTreeMap<u64, mpsc::Sender<Message>>>,
    /// Whether the session is one caller's own.
    is_private: bool,
    opened: CancellationToken,
    /// The session is over.
    ended: CancellationToken,
}

pub(super) struct Inbox {
    router: Arc<Router>,
    _reader: AbortOnDropHandle<()>,
}

/// One call's place in an inbox.
pub(super) struct Mailbox {
    router: Arc<Router>,
    id: u64,
    pub messages: mpsc::Receiver<Message>,
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.router.calls.lock().remove(&self.id);
    }
}

impl Inbox {
    /// The stream of a Streamable HTTP session.
    pub fn open(channel: Channel, is_private: bool) -> Self {
        let router = Arc::new(Router { is_private, ..Router::default() });
        Self { _reader: AbortOnDropHandle::new(tokio::spawn(router.clone().keep_reading(channel))), router }
    }

    /// The stream of the HTTP+SSE transport. Its first event says where `channel` must send from now on.
    pub async fn open_legacy_sse(channel: &mut Channel, is_private: bool) -> Result<Self, Failure> {
        let (client, buffers) = (channel.client.clone(), channel.client.buffers(None));
        let reply = channel.send(|| channel.get(), Resend::Safe, None).await?;
        if !is_event_stream(&reply) {
            let (head, body) = reply.into_parts();
            let body = client.read_body(&head.headers, body, &buffers).await?;
            let json = client.json_in(&body, &buffers)?;
            return Err(
                BadReply { head: &head, body: &body, json: json.as_ref(), is_in_session: false }.diagnose(&client)
            );
        }
        let mut events = client.events(reply, &buffers);
        let first = events.next().await?.filter(|event| event.kind == "endpoint");
        let url = first.and_then(|event| client.config.url.join(str::from_utf8(&event.data).ok()?.trim()).ok());
        // Our credentials go there, so it must be the server that they are meant for.
        let uri =
            url.filter(|url| url.origin() == client.config.url.origin()).and_then(|url| url.as_str().parse().ok());
        channel.uri = uri
            .ok_or_else(|| Failure::new(FailureKind::NotRun, "its event stream named no endpoint on the same host"))?;

        let router = Arc::new(Router { is_private, ..Router::default() });
        router.opened.cancel();
        let (reading, channel) = (router.clone(), channel.clone());
        let reader = tokio::spawn(async move {
            reading.route_all(events, &channel).await;
            reading.ended.cancel();
            reading.calls.lock().clear();
        });
        Ok(Self { router, _reader: AbortOnDropHandle::new(reader) })
    }

    pub fn mailbox(&self, id: u64) -> Mailbox {
        let (sender, messages) = mpsc::channel(QUEUE_LEN);
        let mut calls = self.router.calls.lock();
        if self.is_alive() {
            calls.insert(id, sender);
        }
        Mailbox { router: self.router.clone(), id, messages }
    }

    /// Waits briefly for the stream, because a server drops what it cannot deliver.
    pub async fn opened(&self) {
        let _ = tokio::time::timeout(OPEN_TIMEOUT, self.router.opened.cancelled()).await;
    }

    pub fn is_alive(&self) -> bool {
        !self.router.ended.is_cancelled()
    }

    pub fn end(&self) {
        self.router.ended.cancel();
    }

    pub async fn ended(&self) {
        self.router.ended.cancelled().await;
    }
}

impl Router {
    async fn keep_reading(self: Arc<Self>, channel: Channel) {
        for attempt in 1.. {
            let reply = channel.send(|| channel.get(), Resend::Safe, None).await;
            let mut asked = reply.as_ref().ok().and_then(|reply| retry_after(reply.headers()));
            self.opened.cancel();
            match reply {
                Ok(reply) if is_event_stream(&reply) => {
                    asked = self.route_all(channel.client.events(reply, &channel.client.buffers(None)), &channel).await;
                }
                Ok(reply) if reply.status() == http::StatusCode::TOO_MANY_REQUESTS => {}
                // A stream that worked before and is now turned away means that the session is over.
                Ok(reply) if reply.status().is_client_error() && attempt > 1 => return self.ended.cancel(),
                Ok(reply) if !reply.status().is_server_error() => return,
                Ok(_) | Err(_) => {}
            }
            tokio::time::sleep(asked.unwrap_or_default().max(RECONNECT_DELAY * u32::min(attempt, 10))).await;
        }
    }

    /// Returns how long the server has asked us to wait before coming back.
    async fn route_all(&self, mut events: Events, channel: &Channel) -> Option<Duration> {
        let buffers = channel.client.buffers(None);
        while let Ok(Some(event)) = events.next().await {
            match channel.message_in(&event.data, &buffers) {
                Ok(Some(message)) => self.route(message, channel).await,
                Ok(None) => {}
                // Nothing says which call it was for, so that call runs out of time.
                Err(failure) => tracing::warn!(site = &*channel.notifier.site, %failure, "a site's event was dropped"),
            }
        }
        events.decoder.retry
    }

    async fn route(&self, message: Message, channel: &Channel) {
        let addressee = match &message {
            Message::Response { id, .. } => id.as_ref().and_then(|id| id_of(id.value())),
            Message::Notification { method, params } if method == "notifications/progress" => {
                params.get("progressToken").and_then(id_of)
            }
            Message::Notification { method, params }
                if method.ends_with("/list_changed") || method.ends_with("/updated") =>
            {
                return channel.notifier.on_notification(method, params);
            }
            // Nothing says which call a question or a log line is about. In a caller's own session it goes
            // to that caller's newest call; in a shared one it could be anybody's, so nobody gets it.
            _ if self.is_private => self.calls.lock().keys().next_back().copied(),
            _ => None,
        };
        let call = addressee.and_then(|id| self.calls.lock().get(&id).cloned());
        match (call, message) {
            (Some(call), message) => _ = call.send(message).await,
            (None, Message::Request { id, method, .. }) => channel.answer_for_client(&id, &method).await,
            (None, _) => {}
        }
    }
}
