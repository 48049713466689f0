//! This node's knowledge of freezes, revocations and acceptances.
//!
//! 1. It only ever loses what an operator has ended. Whatever else the store lacks is put back.
//! 2. It is kept in a file, so that it outlasts a restart as well.
//! 3. A write starts only on knowledge that is less than a second old.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, timeout};

use crate::clock::millis;
use crate::store::controls::Controls;
use crate::store::{CheckError, Store};
use crate::text::count;
use crate::{disk, json};

const FILE: &str = "controls.json";
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_AGE: Duration = Duration::from_millis(800);
/// How long a write waits for knowledge that is recent enough.
const FRESHNESS_TIMEOUT: Duration = Duration::from_secs(2);
/// A slow disk must not delay a freeze by more than this.
const SAVE_TIMEOUT: Duration = Duration::from_millis(200);

pub(super) struct ControlsCache {
    current: ArcSwap<Controls>,
    /// Whether the controls have ever been read, by this process or an earlier one.
    is_known: AtomicBool,
    is_readable: AtomicBool,
    started: Instant,
    /// In milliseconds after `started`.
    fresh_until: AtomicU64,
    polled: Notify,
    sync: Mutex<SyncState>,
    /// `None` for a command, which remembers nothing.
    file: Option<Arc<ControlsFile>>,
}

#[derive(Default)]
struct SyncState {
    /// That of the store when it was last read.
    stamp: Option<String>,
    /// Changes that were made here, and have not reached the store yet.
    unsent: Option<Controls>,
}

/// What a poll has found.
#[derive(Default)]
pub(super) struct Polled {
    pub has_changed: bool,
    /// What the store had lost, in a sentence.
    pub loss: Option<String>,
    pub error: Option<CheckError>,
}

impl ControlsCache {
    pub fn for_command(controls: Controls) -> Self {
        Self::new(Some(controls), None)
    }

    pub fn for_node(data_dir: &std::path::Path) -> Self {
        let file = ControlsFile {
            path: data_dir.join(FILE),
            newest: ArcSwap::default(),
            writing: parking_lot::Mutex::default(),
        };
        let saved = file.read().unwrap_or_else(|error| {
            tracing::error!(%error, "{FILE} cannot be read, so nothing is served until the store has been");
            None
        });
        Self::new(saved, Some(Arc::new(file)))
    }

    fn new(known: Option<Controls>, file: Option<Arc<ControlsFile>>) -> Self {
        Self {
            is_known: known.is_some().into(),
            current: known.map_or_else(ArcSwap::default, ArcSwap::from_pointee),
            is_readable: true.into(),
            started: Instant::now(),
            fresh_until: AtomicU64::new(0),
            polled: Notify::new(),
            sync: Mutex::default(),
            file,
        }
    }

    pub fn get(&self) -> Guard<Arc<Controls>> {
        self.current.load()
    }

    pub fn is_known(&self) -> bool {
        self.is_known.load(Ordering::Acquire)
    }

    pub fn is_remembered(&self) -> bool {
        self.file.is_some()
    }

    pub fn is_readable(&self) -> bool {
        self.is_readable.load(Ordering::Relaxed)
    }

    pub fn is_fresh(&self) -> bool {
        millis(self.started.elapsed()) < self.fresh_until.load(Ordering::Acquire)
    }

    /// False if the store fails, or is too slow.
    pub async fn wait_until_fresh(&self) -> bool {
        let wait = async {
            loop {
                let polled = self.polled.notified();
                if self.is_fresh() || !self.is_readable() {
                    return self.is_fresh();
                }
                polled.await;
            }
        };
        timeout(FRESHNESS_TIMEOUT, wait).await == Ok(true)
    }

    /// Takes effect here at once, and reaches the store with the next poll that can. False for no change.
    pub async fn add(&self, change: impl FnOnce(&Controls) -> Option<Controls>) -> bool {
        let mut sync = self.sync.lock().await;
        let mut controls = Controls::clone(&self.get());
        let Some(added) = change(&controls) else { return false };
        sync.unsent.get_or_insert_default().merge(added.clone());
        controls.merge(added);
        self.publish(controls).await;
        true
    }

    pub async fn poll(&self, store: &Store) -> Polled {
        let (mut sync, mut polled) = (self.sync.lock().await, Polled::default());
        let asked_at = self.started.elapsed();
        match self.synchronize(store, &mut sync, &mut polled).await {
            Ok(()) => self.fresh_until.store(millis(asked_at + MAX_AGE), Ordering::Release),
            Err(error) => polled.error = Some(error),
        }
        self.is_readable.store(polled.error.is_none(), Ordering::Relaxed);
        self.polled.notify_waiters();
        polled
    }

    async fn synchronize(&self, store: &Store, sync: &mut SyncState, polled: &mut Polled) -> Result<(), CheckError> {
        if let Some(unsent) = &sync.unsent {
            store.add_controls(unsent).await?;
            sync.unsent = None;
        }
        let stamp = store.controls_stamp().await?;
        if stamp.is_some() && stamp == sync.stamp && self.is_readable() {
            return Ok(());
        }
        let ((), mut stored) = tokio::try_join!(store.check(), async { Ok(store.controls().await?) })?;
        let known = self.current.load_full();
        let (missing, is_emptied) = (known.missing_from(&stored), known.is_from_another_store_than(&stored));
        stored.merge(missing.clone());
        if stored != *known || !self.is_known() {
            self.publish(stored).await;
            polled.has_changed = true;
        }
        // Set only now, so that nobody is served under less than the store had.
        self.is_known.store(true, Ordering::Release);
        if stamp.is_none() || missing != Controls::default() {
            store.add_controls(&missing).await?;
        }
        (sync.stamp, polled.loss) = (stamp, describe_loss(&missing, is_emptied));
        Ok(())
    }

    async fn publish(&self, controls: Controls) {
        let controls = Arc::new(controls);
        if let Some(file) = self.file.clone() {
            file.newest.store(controls.clone());
            // The write goes on after the timeout.
            let _ = timeout(SAVE_TIMEOUT, tokio::task::spawn_blocking(move || file.save())).await;
        }
        self.current.store(controls);
    }
}

fn describe_loss(missing: &Controls, is_emptied: bool) -> Option<String> {
    let (freezes, revocations, acceptances) = (missing.freezes().count(), missing.revocations(), missing.acceptances());
    let put_back = format!(
        "This node has put back {}, {} and {}.",
        count(freezes, "freeze"),
        count(revocations, "revocation"),
        count(acceptances, "accepted definition")
    );
    if is_emptied {
        Some(format!(
            "The store has lost its contents: budgets, rates and what rules remember start afresh, and waiting approvals and OAuth grants are gone. {put_back}"
        ))
    } else if freezes + revocations + acceptances > 0 {
        Some(format!("The store has lost some of its contents, as after a failover or a restore. {put_back}"))
    } else {
        None
    }
}

struct ControlsFile {
    path: PathBuf,
    newest: ArcSwap<Controls>,
    writing: parking_lot::Mutex<()>,
}

impl ControlsFile {
    fn read(&self) -> std::io::Result<Option<Controls>> {
        Ok(disk::if_present(std::fs::read(&self.path))?.map(|text| serde_json::from_slice(&text)).transpose()?)
    }

    fn save(&self) {
        let _writing = self.writing.lock();
        if let Err(error) = disk::replace(&self.path, &json::to_bytes(&**self.newest.load()), disk::Access::Private) {
            tracing::error!(%error, "this node's copy of the freezes and revocations cannot be written");
        }
    }
}
