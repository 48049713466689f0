//! Listening to a site for changes, for as long as any client listens to us.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::exchange::next_id;
use super::reply::is_event_stream;
use super::session::Session;
use super::{Failure, FailureKind, Request, Upstream};
use crate::json::{self, Json};
use crate::mcp::{List, Message, Method};

const MAX_WATCHES: usize = 256;
const ESTABLISHING: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub enum Change {
    /// The site says that this list has changed.
    Announced(List),
    Updated {
        uri: Arc<str>,
    },
    /// A catalog, the configuration or an acceptance has changed, and lists may have with it.
    Offerings,
}

#[derive(Clone, Debug)]
pub struct Notice {
    /// `None` for every site.
    pub site: Option<Arc<str>>,
    pub change: Change,
}

/// Interest in an upstream's lists, or in one resource. It ends when the last holder lets go.
#[derive(Debug)]
pub struct Watch {
    established: CancellationToken,
    _stop: DropGuard,
}

impl Watch {
    /// Waits briefly, so that a change just after a client subscribes is not missed.
    pub async fn established(&self) {
        let _ = timeout(ESTABLISHING, self.established.cancelled()).await;
    }
}

#[derive(Default)]
pub(super) struct Watches(Mutex<HashMap<Option<String>, Weak<Watch>>>);

impl Upstream {
    /// Watches one resource, or with `None` the lists.
    pub fn watch(self: &Arc<Self>, uri: Option<&str>) -> Result<Arc<Watch>, Failure> {
        let (mut watches, uri) = (self.watches.0.lock(), uri.map(String::from));
        if let Some(watch) = watches.get(&uri).and_then(Weak::upgrade) {
            return Ok(watch);
        }
        watches.retain(|_, watch| watch.strong_count() > 0);
        if watches.len() >= MAX_WATCHES {
            return Err(Failure::new(
                FailureKind::NotRun,
                format!("{MAX_WATCHES} of its resources are subscribed to already"),
            ));
        }
        let (established, stop) = (CancellationToken::new(), CancellationToken::new());
        let watch = Arc::new(Watch { established: established.clone(), _stop: stop.clone().drop_guard() });
        watches.insert(uri.clone(), Arc::downgrade(&watch));
        tokio::spawn(self.clone().keep_watch(uri, established, stop));
        Ok(watch)
    }

    async fn keep_watch(self: Arc<Self>, uri: Option<String>, established: CancellationToken, stop: CancellationToken) {
        let watching = async {
            let mut pause = Duration::ZERO;
            while self.config.http_tools.is_none() {
                let started = Instant::now();
                if let Ok(false) = self.listen(uri.as_deref(), &established).await {
                    break;
                }
                established.cancel();
                pause = if started.elapsed() > MAX_BACKOFF { Duration::ZERO } else { pause };
                pause = (pause * 2).clamp(Duration::from_millis(500), MAX_BACKOFF);
                sleep(pause).await;
            }
        };
        stop.run_until_cancelled(watching).await;
        established.cancel();
        let is_wanted_again = self.watches.0.lock().get(&uri).is_some_and(|watch| watch.strong_count() > 0);
        let session =
            self.sessions.find(&self, None).filter(|session| !session.revision.is_stateless() && !is_wanted_again);
        if let Some((session, uri)) = session.zip(uri) {
            let _ =
                self.exchange(&session, &Request { name: Some(&uri), ..Request::own(Method::Unsubscribe, &[]) }).await;
        }
    }

    /// Returns when the stream or the session ends, or with false if the site has nothing to announce.
    async fn listen(self: &Arc<Self>, uri: Option<&str>, established: &CancellationToken) -> Result<bool, Failure> {
        let session = self.session(None).await?;
        if uri.is_none() && !session.hello.has_notices {
            return Ok(false);
        }
        if session.revision.is_stateless() {
            return self.listen_statelessly(&session, uri, established).await;
        }
        let inbox = self.inbox_of(&session);
        inbox.opened().await;
        if uri.is_some() && self.send(&Request { name: uri, ..Request::own(Method::Subscribe, &[]) }).await?.is_err() {
            return Ok(false);
        }
        established.cancel();
        inbox.ended().await;
        Ok(true)
    }

    async fn listen_statelessly(
        &self,
        session: &Session,
        uri: Option<&str>,
        established: &CancellationToken,
    ) -> Result<bool, Failure> {
        let lists = List::ALL.into_iter().map(|list| (list.filter_key(), true));
        let filter = uri.map_or_else(|| lists.collect(), |uri| json!({"resourceSubscriptions": [uri]}));
        let request =
            Request::own(Method::Listen, &[("notifications", json::to_bytes(&filter))]).to_http(next_id(), session);
        let reply = self.client().send(request).await.map_err(|error| Failure::of_connection(&error))?;
        if !is_event_stream(&reply) {
            return Ok(reply.status().is_server_error());
        }
        let mut events = self.events(reply);
        while let Some(event) = events.next().await? {
            established.cancel();
            if let Some(Message::Notification { method, params }) = self.message_in(&event.data) {
                self.notice(&method, &params);
            }
        }
        Ok(true)
    }

    /// Takes a notification that is about the site rather than about a call.
    pub(super) fn notice(&self, method: &str, params: &Json) {
        if let Some(list) = List::ALL.into_iter().find(|list| list.changed_notification() == method) {
            self.has_news.store(true, Ordering::Relaxed);
            self.announce(Change::Announced(list));
        } else if let Some(uri) = params.value().str_at("uri").filter(|_| method == "notifications/resources/updated") {
            self.announce(Change::Updated { uri: uri.into() });
        }
    }
}
