//! Erasing what the store keeps, and passing an erasure on to the other nodes, whose logs only they can reach.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::controls::Freeze;
use super::{Purpose, Result, Store, StoreError, Table};
use crate::json;

/// How long a node that is stopped can still take an erasure up.
pub const ERASURE_LIFETIME: Duration = Duration::from_secs(30 * 86_400);
const DRY_RUN_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Clone, Serialize, Deserialize)]
pub struct Erasure {
    pub text: String,
    pub by: String,
    pub asked: Timestamp,
    pub is_dry_run: bool,
}

impl Erasure {
    fn lifetime(&self) -> Option<Duration> {
        Some(if self.is_dry_run { DRY_RUN_LIFETIME } else { ERASURE_LIFETIME })
    }
}

/// How many of each kind an erasure has taken, or would take.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Erased {
    pub records: u64,
    /// The records that keep it in their heads.
    pub kept: u64,
    pub undo: u64,
    pub approvals: u64,
    pub rollouts: u64,
    pub freezes: u64,
}

/// Tells what is to be erased.
pub struct Eraser<'a> {
    /// Whether a JSON text has it.
    pub holds: &'a (dyn Fn(&[u8]) -> bool + Sync),
    /// Whether the request or approval with this id was about it.
    pub is_about: &'a (dyn Fn(&str) -> bool + Sync),
    pub is_dry_run: bool,
}

impl Eraser<'_> {
    pub(super) fn finds(&self, value: &impl Serialize) -> bool {
        (self.holds)(&json::to_bytes(value))
    }
}

impl Store {
    pub async fn erase(&self, eraser: &Eraser<'_>) -> Result<Erased> {
        let erased = Erased {
            undo: self.erase_undo(eraser).await?,
            approvals: self.erase_approvals(eraser).await?,
            rollouts: self.erase_rollouts(eraser).await?,
            freezes: self.erase_freezes(eraser).await?,
            ..Erased::default()
        };
        if !eraser.is_dry_run {
            self.data.purge(&[Table::Undo, Table::Approvals, Table::Rollouts]).await?;
        }
        Ok(erased)
    }

    /// They stay in force, without their reasons.
    async fn erase_freezes(&self, eraser: &Eraser<'_>) -> Result<u64> {
        let mut found: Vec<Freeze> = self.controls().await?.freezes;
        found.retain(|freeze| eraser.finds(&freeze.reason));
        for freeze in found.iter().filter(|_| !eraser.is_dry_run) {
            self.forget_reason(freeze).await?;
        }
        Ok(found.len() as u64)
    }

    /// `node` has done its own part. Returns the erasure's id.
    pub async fn pass_on_erasure(&self, erasure: &Erasure, node: &str, erased: Erased) -> Result<String> {
        let id = super::random_token("");
        self.write(Table::Erasures, &format!("done/{id}/{node}"), &erased, erasure.lifetime()).await?;
        let sealed = self.keys.seal(Purpose::Erasure, &[&id], erasure);
        self.write(Table::Erasures, &format!("asked/{id}"), &sealed, erasure.lifetime()).await.map(|()| id)
    }

    /// Those that this node has yet to do, with their ids.
    pub async fn erasures_due(&self, node: &str) -> Result<Vec<(String, Erasure)>> {
        let mut due = Vec::new();
        for (key, sealed) in self.read_all::<String>(Table::Erasures, "asked/").await? {
            let id = key.trim_start_matches("asked/");
            if !self.erased_by_node(id).await?.contains_key(node) {
                let erasure = self.keys.open(Purpose::Erasure, &[id], &sealed);
                due.push((id.into(), erasure.ok_or_else(|| StoreError::new("an erasure is damaged"))?));
            }
        }
        Ok(due)
    }

    pub async fn note_erased(&self, id: &str, erasure: &Erasure, node: &str, erased: Erased) -> Result<()> {
        self.write(Table::Erasures, &format!("done/{id}/{node}"), &erased, erasure.lifetime()).await?;
        self.nodes_behind(id).await.map(drop)
    }

    pub async fn erased_by_node(&self, id: &str) -> Result<BTreeMap<String, Erased>> {
        let prefix = format!("done/{id}/");
        let done = self.read_all(Table::Erasures, &prefix).await?;
        Ok(done.into_iter().map(|(key, erased)| (key.trim_start_matches(&prefix).into(), erased)).collect())
    }

    /// The nodes that have run lately and have not done this erasure. Once there are none, its text is forgotten.
    pub async fn nodes_behind(&self, id: &str) -> Result<BTreeSet<String>> {
        let (known, done) = (self.keys_of(Table::Tokens).await?, self.erased_by_node(id).await?);
        let behind = BTreeSet::from_iter(known.into_iter().filter(|node| !done.contains_key(node)));
        if behind.is_empty() {
            self.forget_erasure(id).await?;
        }
        Ok(behind)
    }

    pub async fn forget_erasure(&self, id: &str) -> Result<()> {
        self.remove(Table::Erasures, &format!("asked/{id}")).await
    }
}
