//! What a node keeps in the store about itself. Writing it also shows whether the store takes writes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use super::gateway::Gateway;
use super::snapshot::Snapshot;
use super::status::NodeStatus;
use crate::store::{Result, Store, Table};

/// A node that has said nothing for this long is taken to have stopped.
const STATUS_LIFETIME: Duration = Duration::from_secs(15);
/// Long, because a node that is stopped now may start again with the same tokens.
const TOKENS_LIFETIME: Duration = Duration::from_secs(30 * 86_400);
const TOKENS_INTERVAL: Duration = Duration::from_secs(3600);

/// By the name of the caller or operator, in hex.
type TokenDigests = BTreeMap<String, BTreeSet<String>>;

/// The digests of the tokens that any node accepts for this name. A token may come from a variable or a
/// file that only the servers can read, and it must be revoked all the same.
pub async fn published_tokens(store: &Store, name: &str) -> Result<BTreeSet<String>> {
    let nodes: Vec<(String, TokenDigests)> = store.read_all(Table::Tokens, "").await?;
    Ok(nodes.into_iter().filter_map(|(_, mut digests)| digests.remove(name)).flatten().collect())
}

#[derive(Default)]
pub(super) struct Heartbeat {
    status: Option<(Instant, NodeStatus)>,
    tokens: Option<(Instant, Weak<Snapshot>)>,
}

impl Heartbeat {
    pub async fn beat(&mut self, gateway: &Gateway) {
        let outcome = async {
            self.publish_tokens(gateway).await?;
            self.publish_status(gateway).await
        };
        let outcome = outcome.await;
        gateway.note_store_write(outcome.as_ref().copied());
        if outcome.is_err() {
            *self = Self::default();
        }
    }

    async fn publish_status(&mut self, gateway: &Gateway) -> Result<()> {
        let (store, status) = (gateway.store(), NodeStatus::of(gateway));
        if self.status.as_ref().is_none_or(|(when, last)| *last != status || when.elapsed() > STATUS_LIFETIME / 3) {
            store.write(Table::Nodes, gateway.node(), &status, Some(STATUS_LIFETIME)).await?;
            self.status = Some((Instant::now(), status));
        } else if store.is_shared {
            store.write(Table::Spent, "heartbeat", &(), Some(STATUS_LIFETIME)).await?;
        }
        Ok(())
    }

    async fn publish_tokens(&mut self, gateway: &Gateway) -> Result<()> {
        let snapshot = gateway.snapshot();
        let is_current = |(when, of): &(Instant, Weak<Snapshot>)| {
            let is_after_loss = gateway.last_loss().is_none_or(|(lost_at, _)| lost_at < when.into_std());
            is_after_loss && when.elapsed() < TOKENS_INTERVAL && of.ptr_eq(&Arc::downgrade(&snapshot))
        };
        if self.tokens.as_ref().is_some_and(is_current) {
            return Ok(());
        }
        let (mut digests, now) = (TokenDigests::new(), Instant::now());
        for account in snapshot.config.accounts() {
            digests
                .entry(account.name.clone())
                .or_default()
                .extend(account.tokens.iter().map(|token| hex::encode(token.digest)));
        }
        gateway.store().write(Table::Tokens, gateway.node(), &digests, Some(TOKENS_LIFETIME)).await?;
        self.tokens = Some((now, Arc::downgrade(&snapshot)));
        Ok(())
    }
}
