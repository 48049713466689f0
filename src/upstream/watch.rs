//! Listening to a site for changes, for as long as any client listens to us.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::backoff::Traffic;
use super::failure::{Failure, FailureKind};
use super::health::Health;
use super::transport::{Listened, Transport};

const MAX_WATCHES: usize = 256;
const ESTABLISH_TIMEOUT: Duration = Duration::from_secs(2);
const MIN_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// Interest in an upstream's lists, or in one resource. It ends when the last holder lets go.
#[derive(Debug)]
pub struct Watch {
    established: CancellationToken,
    _stop: DropGuard,
}

impl Watch {
    /// Waits briefly, so that a change just after a client subscribes is not missed.
    pub async fn established(&self) {
        let _ = timeout(ESTABLISH_TIMEOUT, self.established.cancelled()).await;
    }
}

/// By resource. `None` is the lists.
#[derive(Clone, Default)]
pub(super) struct Watches(Arc<Mutex<HashMap<Option<String>, Weak<Watch>>>>);

impl Watches {
    pub fn watch(
        &self,
        transport: &Arc<dyn Transport>,
        health: &Arc<Health>,
        uri: Option<&str>,
    ) -> Result<Arc<Watch>, Failure> {
        let (mut watches, uri) = (self.0.lock(), uri.map(String::from));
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
        let (all, transport, health) = (self.clone(), transport.clone(), health.clone());
        tokio::spawn(async move {
            stop.run_until_cancelled(keep_listening(&*transport, &health, uri.as_deref(), &established)).await;
            let is_wanted_again = all.0.lock().get(&uri).is_some_and(|watch| watch.strong_count() > 0);
            if !is_wanted_again && let Some(uri) = uri {
                transport.unsubscribe(&uri).await;
            }
        });
        Ok(watch)
    }
}

async fn keep_listening(
    transport: &dyn Transport,
    health: &Health,
    uri: Option<&str>,
    established: &CancellationToken,
) {
    let mut backoff = MIN_BACKOFF;
    loop {
        let started = Instant::now();
        let mut listened = async {
            health.backoff.check()?;
            transport.listen(uri, established).await
        }
        .await;
        if let Err(failure @ Failure { kind: FailureKind::SignIn, .. }) = &mut listened {
            health.record_failure(failure, Traffic::Introspection);
        }
        established.cancel();
        if listened == Ok(Listened::Unsupported) {
            return;
        }
        if started.elapsed() > MAX_BACKOFF {
            backoff = MIN_BACKOFF;
        }
        sleep(backoff).await;
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}
