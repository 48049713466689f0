//! Sending audit records on: to webhooks, and as spans to a trace collector.
//!
//! A sink reads the log itself, at its own pace. So it can never slow a call, gets only what has been
//! masked, and takes up after a restart where it left off.

mod slack;
mod spans;
mod webhook;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

pub use spans::Collector;

use crate::audit::{self, Follower, Line};
use crate::gateway::Gateway;

const POLL: Duration = Duration::from_millis(100);

/// Keeps one task for each sink of the current configuration. Runs until it is dropped.
pub async fn deliver(gateway: Arc<Gateway>) {
    let _spans =
        Collector::from_env().map(|collector| AbortOnDropHandle::new(tokio::spawn(collector.run(gateway.clone()))));
    let (mut changes, mut running) = (gateway.watch_access(), HashMap::new());
    loop {
        let names = webhook::names(&gateway, &gateway.snapshot().config.webhooks);
        running.retain(|name, _| names.contains(name));
        gateway.metrics().webhook_backlog.reset();
        for name in names {
            let start = || {
                AbortOnDropHandle::new(tokio::spawn(webhook::run(
                    gateway.clone(),
                    name.clone(),
                    gateway.audit().head().seq,
                )))
            };
            running.entry(name.clone()).or_insert_with(start);
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}

/// A sink's place in the log.
struct Reader {
    gateway: Arc<Gateway>,
    follower: Follower,
}

impl Reader {
    fn after(gateway: &Arc<Gateway>, seq: u64) -> Self {
        Self { gateway: gateway.clone(), follower: Follower::after(audit::dir(&gateway.snapshot().config), seq) }
    }

    async fn wait(&self) {
        while self.gateway.audit().head().seq <= self.follower.seq {
            tokio::time::sleep(POLL).await;
        }
    }

    /// At most `most` of the new records that `pick` takes.
    async fn read<T: Send + 'static>(
        &mut self,
        max: usize,
        pick: impl Fn(Line<'_>) -> Option<T> + Send + 'static,
    ) -> Vec<T> {
        let mut follower = self.follower.clone();
        let read = tokio::task::spawn_blocking(move || {
            let mut picked = Vec::new();
            let read = follower.read(|line| {
                if picked.len() < max {
                    picked.extend(pick(line));
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            });
            read.map(|()| (follower, picked))
                .inspect_err(|error| tracing::warn!(%error, "the audit log cannot be read for a sink"))
                .ok()
        });
        match read.await.ok().flatten().filter(|(follower, _)| follower.seq > self.follower.seq) {
            Some((follower, picked)) => {
                self.follower = follower;
                picked
            }
            None => {
                tokio::time::sleep(10 * POLL).await;
                Vec::new()
            }
        }
    }
}
